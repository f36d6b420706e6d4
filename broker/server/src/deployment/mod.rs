//! A routing table, bound to running sidecars.
//!
//! The core's [`Table`] is plain data that names sidecars by key. A *deployment* joins each entry
//! of one table to its sidecar, its circuit breaker and its counts. Decisions and events travel
//! through a deployment.
//!
//! A deployment never changes, except that an unlisted profile joins it with its first event. A
//! reload makes a new one, which carries the counts and bypasses of the old one over. Dropping a
//! deployment frees memory and gives up its leases. Only the `lifecycle` module stops a sidecar.

mod bypass;
mod profile;
mod subscriber;
mod unlisted;
mod usage;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::fast::FixedState;
use futures::future::join_all;
use hookwire_config::Config;
use hookwire_core::{access::Scope, newcomers::Newcomers, plugin::QueueName, routing::Table};
use hookwire_proto::{
    canonical::EncodedEvent,
    catalogue::Hook,
    names,
    v1::{PluginStatus, Problem, StatusResponse},
    wire,
};
use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::timeout;

pub(crate) use self::{
    profile::{BoundMember, BoundProfile, BoundRoute},
    subscriber::Subscriber,
};
use crate::{
    journal::Journal,
    lifecycle::{Lifecycle, SidecarSet},
};

const MAX_LOGGED_NAME_BYTES: usize = 100;

pub(crate) struct Deployment {
    pub(crate) config: Arc<Config>,
    pub(crate) table: Table,
    pub(crate) sidecars: SidecarSet,
    /// The catalogue's hooks, in the form that is quickest to search.
    hooks: HashMap<String, Hook, FixedState>,
    listed: IndexMap<String, Arc<BoundProfile>, FixedState>,
    /// The unlisted profiles that have sent an event, in the order in which they first did.
    unlisted: RwLock<IndexMap<String, Arc<BoundProfile>>>,
    newcomers: Arc<Mutex<Newcomers>>,
    pub(crate) journal: Arc<Journal>,
    /// How many events have had a profile that could not be served.
    unroutable_events: Arc<AtomicU64>,
}

impl Deployment {
    /// Makes a broker's first deployment, and starts the plugins of the listed profiles.
    pub(crate) fn first(config: Arc<Config>, lifecycle: Arc<Lifecycle>) -> Self {
        let sidecars = SidecarSet::first(lifecycle, Arc::clone(&config));
        Self::build(config, sidecars, &[], None)
    }

    /// Makes the deployment for another configuration. It starts only the sidecars that differ, and
    /// those of the plugins in `restart`. This may block.
    pub(crate) fn reconfigured(&self, config: Arc<Config>, restart: &[String]) -> Self {
        let seen = self.unlisted_names();
        let profiles = config.routing.served_profiles(&seen);
        let sidecars = self.sidecars.successor(&config, profiles, restart);
        Self::build(config, sidecars, &seen, Some(self))
    }

    /// Makes a deployment with the same sidecars, and with the hooks that their code has now
    /// registered. Returns `None` if those are the hooks that this one has. This may block.
    pub(crate) fn with_new_registrations(&self) -> Option<Self> {
        let profiles = self.profiles();
        let mut members = profiles.iter().flat_map(|profile| &profile.members);
        if !members.any(BoundMember::is_outdated) {
            return None;
        }
        Some(self.refreshed())
    }

    /// Makes a deployment with the same configuration, and without the profiles that have been
    /// evicted. This may block.
    pub(crate) fn refreshed(&self) -> Self {
        // The set is copied before the names, so every sidecar in the copy has its profile among
        // them.
        let sidecars = self.sidecars.unchanged_successor();
        let seen = self.unlisted_names();
        let served: HashSet<&str> = self.config.routing.served_profiles(&seen).collect();
        sidecars.retain_profiles(|profile| served.contains(profile));
        Self::build(Arc::clone(&self.config), sidecars, &seen, Some(self))
    }

    /// Makes a deployment through which the canaries can try this one, which is not in force yet.
    /// Their profiles join, and their calls trip breakers, only there. This may block.
    pub(crate) fn for_canaries(&self) -> Self {
        let canaries = self.config.canaries.iter();
        let mut profiles: Vec<String> = canaries
            .map(|canary| canary.event.profile.clone())
            .collect();
        profiles.retain(|name| names::is_valid(name));
        profiles.sort();
        profiles.dedup();
        let sidecars = self.sidecars.for_trial(&profiles);
        Self::build(Arc::clone(&self.config), sidecars, &profiles, None)
    }

    fn build(
        config: Arc<Config>,
        sidecars: SidecarSet,
        seen: &[String],
        previous: Option<&Self>,
    ) -> Self {
        let routing = Arc::clone(&config.routing);
        let table = Table::compile(routing, seen, &|key| sidecars.declared(key));

        let mut listed = IndexMap::default();
        let mut unlisted = IndexMap::new();
        for routes in table.profiles() {
            let before = previous.and_then(|previous| previous.known_profile(&routes.name));
            let profile = BoundProfile::new(Arc::clone(routes), &sidecars, before.as_deref());
            if routes.is_listed {
                listed.insert(routes.name.clone(), profile);
            } else {
                unlisted.insert(routes.name.clone(), profile);
            }
        }

        let (newcomers, journal, unroutable_events) = match previous {
            Some(previous) => (
                Arc::clone(&previous.newcomers),
                Arc::clone(&previous.journal),
                Arc::clone(&previous.unroutable_events),
            ),
            None => Default::default(),
        };
        Self {
            hooks: config.routing.catalogue.hooks.clone().into_iter().collect(),
            config,
            table,
            sidecars,
            listed,
            unlisted: RwLock::new(unlisted),
            newcomers,
            journal,
            unroutable_events,
        }
    }

    /// Returns the hook called `name`, if the catalogue has it.
    pub(crate) fn hook(&self, name: &str) -> Option<&Hook> {
        self.hooks.get(name)
    }

    /// Returns the listed profiles, and then the unlisted ones that have joined.
    pub(crate) fn profiles(&self) -> Vec<Arc<BoundProfile>> {
        let unlisted = self.unlisted.read();
        let profiles = self.listed.values().chain(unlisted.values());
        profiles.cloned().collect()
    }

    /// Returns the profile called `name`, if it is listed or has joined.
    pub(crate) fn known_profile(&self, name: &str) -> Option<Arc<BoundProfile>> {
        match self.listed.get(name) {
            Some(profile) => Some(Arc::clone(profile)),
            None => self.unlisted.read().get(name).cloned(),
        }
    }

    /// Returns the profile that is to serve an event. An unlisted profile joins if it has not yet,
    /// which starts its plugins. Returns `None` if the name is invalid, or finds no place.
    pub(crate) fn profile_for_event(&self, name: &str) -> Option<Arc<BoundProfile>> {
        let known = self.known_profile(name).filter(|known| !known.is_evicted());
        let profile = known.or_else(|| self.add_unlisted(name));
        if profile.is_none() {
            let earlier = self.unroutable_events.fetch_add(1, Ordering::Relaxed);
            if earlier == 0 {
                tracing::warn!(
                    profile = ?wire::cut(name.to_owned(), MAX_LOGGED_NAME_BYTES),
                    "an event's profile is missing, invalid or one too many for \
                     `limits.unlisted_profiles` or the limit on open files; \
                     `hookwire status` counts these"
                );
            }
        }
        profile
    }

    /// Returns the durable queues of the plugins that subscribe to this event.
    pub(crate) fn durable_queues(&self, event: &EncodedEvent) -> Vec<QueueName> {
        let Some(profile) = self.known_profile(event.profile()) else {
            return Vec::new();
        };
        let routes = profile.routes(event.hook(), event.tool());
        let members = routes.map(|route| profile.member_of(route));
        let durable = members.filter(|member| member.plugin().is_durable());
        durable.map(|member| profile.queue_name(member)).collect()
    }

    /// Waits until each sidecar has connected or failed to, but for no longer than `limit`. The
    /// future holds no lease.
    pub(crate) fn until_started(&self, limit: Duration) -> impl Future<Output = ()> + use<> {
        let sidecars = self.sidecars.all();
        async move {
            let starting = sidecars.iter().map(|sidecar| sidecar.until_ready(limit));
            // The log and `status` tell of each sidecar that has not started.
            drop(timeout(limit, join_all(starting)).await);
        }
    }

    /// How many events have had no profile to serve them since the broker started.
    pub(crate) fn unroutable_events(&self) -> u64 {
        self.unroutable_events.load(Ordering::Relaxed)
    }

    /// Returns the state of the profiles in `scope`. The caller adds that of the broker itself.
    pub(crate) fn status(&self, scope: &Scope) -> StatusResponse {
        let mut profiles = Vec::new();
        let mut store_problem = None;
        for profile in self.profiles() {
            if scope.includes(profile.name()) {
                profiles.push(profile.status(&self.config, self.table.plan()));
                let mut members = profile.members.iter();
                store_problem =
                    store_problem.or_else(|| members.find_map(BoundMember::store_problem));
            }
        }
        // The broker cannot start a plugin elsewhere, so such a one only has to have been tried.
        let is_awaited = |plugin: &PluginStatus| {
            plugin.state == "starting" || (plugin.state == "down" && plugin.kind == "launched")
        };
        let mut plugins = profiles.iter().flat_map(|profile| &profile.plugins);
        let ready = !plugins.any(is_awaited);
        let config_digest = match scope {
            Scope::All => self.config.digest.clone(),
            Scope::Only(_) => String::new(),
        };

        StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            ready,
            plan_id: self.table.plan().id.clone(),
            config_digest,
            unroutable_events: self.unroutable_events(),
            unknown_hook_events: self.journal.unknown_hook_events(),
            profiles,
            problems: Vec::from_iter(store_problem.map(|detail| Problem {
                part: "store".to_owned(),
                detail,
            })),
            ..StatusResponse::default()
        }
    }
}
