//! From an event's profile, hook and tool to its subscribers. Nothing here can reach from one profile to another.

mod plan;
mod profile;
mod route;
mod subscriber;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use hookwire_proto::{
    names,
    v1::{Event, Plan, StatusResponse},
};
use indexmap::IndexMap;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use crate::{
    config::{Config, Delivery},
    launch::Fleet,
};
pub(crate) use profile::{Member, Profile};
pub(crate) use route::Route;
pub(crate) use subscriber::{Counts, Subscriber};

type Profiles = IndexMap<String, Arc<Profile>>;

/// The table that is in force. Take it anew for each event.
#[derive(Clone)]
pub(crate) struct Router(watch::Sender<Arc<Table>>);

impl Router {
    pub(crate) fn new(table: Arc<Table>) -> Self {
        Self(watch::Sender::new(table))
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        Arc::clone(&self.0.borrow())
    }

    /// This table, and each that follows it.
    pub(crate) fn tables(&self) -> WatchStream<Arc<Table>> {
        WatchStream::new(self.0.subscribe())
    }

    pub(crate) fn switch(&self, table: Arc<Table>) {
        self.0.send_replace(table);
    }
}

/// The routing table. It never changes, except that unlisted profiles join it as they are first seen.
pub(crate) struct Table {
    pub(crate) config: Arc<Config>,
    pub(crate) plan: Plan,
    listed: Profiles,
    unlisted: RwLock<Profiles>,
    unroutable: AtomicU64,
    fleet: Arc<Fleet>,
}

impl Table {
    /// Compiles the table, and has the fleet start the listed profiles' plugins.
    pub(crate) fn new(config: Arc<Config>, fleet: Arc<Fleet>) -> Self {
        let listed = config.profiles.iter().map(|(name, plugins)| {
            (name.clone(), Profile::new(name, true, plugins, &config.catalogue, |plugin| fleet.seat(plugin, name)))
        });
        let listed = listed.collect();
        Self::of(config, fleet, listed, IndexMap::new(), 0)
    }

    fn of(config: Arc<Config>, fleet: Arc<Fleet>, listed: Profiles, unlisted: Profiles, unroutable: u64) -> Self {
        let plan = plan::compile(&config, listed.values().chain(unlisted.values()));
        Self { config, plan, listed, unlisted: unlisted.into(), unroutable: unroutable.into(), fleet }
    }

    /// The same sidecars with the hooks that they have now registered, unless nothing has changed.
    pub(crate) fn as_registered(&self) -> Option<Self> {
        let renew = |profiles: &Profiles| {
            profiles
                .iter()
                .map(|(name, profile)| (name.clone(), profile.as_registered(&self.config.catalogue)))
                .collect()
        };
        self.profiles().iter().any(|profile| profile.is_outdated()).then(|| {
            let (listed, unlisted) = (renew(&self.listed), renew(&self.unlisted.read()));
            let unroutable = self.unroutable.load(Ordering::Relaxed);
            Self::of(Arc::clone(&self.config), Arc::clone(&self.fleet), listed, unlisted, unroutable)
        })
    }

    /// The profile of this name. `None` if the name is empty or invalid, or there are too many unlisted ones.
    pub(crate) fn profile(&self, name: &str) -> Option<Arc<Profile>> {
        let known = self.listed.get(name).cloned().or_else(|| self.unlisted.read().get(name).cloned());
        let profile = known.or_else(|| self.admit(name));
        if profile.is_none() && self.unroutable.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!("an event's profile is missing, invalid or one too many; `hookwire status` counts these");
        }
        profile
    }

    fn admit(&self, name: &str) -> Option<Arc<Profile>> {
        let mut unlisted = self.unlisted.write();
        if !unlisted.contains_key(name)
            && names::is_valid(name)
            && unlisted.len() < self.config.limits.unlisted_profiles
        {
            tracing::info!(profile = name, "first event of a profile that is not listed");
            let plugins = self.config.every_profile.as_deref().unwrap_or_default();
            let profile = Profile::new(name, false, plugins, &self.config.catalogue, |it| self.fleet.seat(it, name));
            unlisted.insert(name.to_owned(), profile);
        }
        unlisted.get(name).cloned()
    }

    /// Whether any subscriber of this event has a durable queue.
    pub(crate) fn is_durable(&self, event: &Event) -> bool {
        self.profile(&event.profile).is_some_and(|profile| {
            let mut routes = profile.routes(&event.hook, &event.tool).into_iter();
            routes.any(|route| matches!(profile.members[route.member].plugin.delivery, Delivery::Durable(_)))
        })
    }

    /// The listed profiles, and the unlisted ones that have been seen.
    pub(crate) fn profiles(&self) -> Vec<Arc<Profile>> {
        self.listed.values().chain(self.unlisted.read().values()).cloned().collect()
    }

    pub(crate) fn status(&self) -> StatusResponse {
        let profiles: Vec<_> = self.profiles().iter().map(|profile| profile.status()).collect();
        let mut states = profiles.iter().flat_map(|profile| &profile.plugins).map(|plugin| plugin.state.as_str());
        StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            ready: states.all(|state| matches!(state, "ready" | "degraded")),
            plan_id: self.plan.id.clone(),
            unroutable_events: self.unroutable.load(Ordering::Relaxed),
            profiles,
        }
    }
}
