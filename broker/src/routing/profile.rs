//! One profile's part of the routing table.

use std::{collections::HashMap, sync::Arc};

use hookwire_proto::{
    catalogue::Catalogue,
    v1::{PluginStatus, ProfileStatus},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Route, Subscriber};
use crate::{config::Plugin, fair::Seat, link::Sidecar};

/// A profile may have this many calls under way, where each 64 KiB of a large one counts as a call: 256 MiB in all.
const CALL_SLOTS: usize = 4096;
const BYTES_PER_SLOT: usize = 64 << 10;

/// One plugin in one profile.
pub(crate) struct Member {
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) sidecar: Arc<Sidecar>,
    pub(crate) seat: Seat,
    subscribers: Vec<Arc<Subscriber>>,
}

pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) is_listed: bool,
    pub(crate) members: Vec<Member>,
    /// Somebody wants synthetic closes, so its turns are followed.
    pub(crate) is_followed: bool,
    /// By hook, in configured order.
    routes: HashMap<String, Vec<Route>>,
    call_slots: Semaphore,
}

impl Profile {
    pub(super) fn new(
        name: &str,
        is_listed: bool,
        plugins: &[Arc<Plugin>],
        catalogue: &Catalogue,
        seat: impl Fn(&Arc<Plugin>) -> (Arc<Sidecar>, Seat),
    ) -> Arc<Self> {
        let member = |plugin: &Arc<Plugin>| {
            let (sidecar, seat) = seat(plugin);
            let subscribe =
                |subscription| Subscriber::new(subscription, name, Arc::clone(&sidecar), seat, plugin.breaker);
            let subscribers = plugin.subscriptions.iter().cloned().map(subscribe).map(Arc::new).collect();
            Member { plugin: Arc::clone(plugin), sidecar, seat, subscribers }
        };
        let members: Vec<_> = plugins.iter().map(member).collect();
        let mut routes: HashMap<_, Vec<_>> = HashMap::new();
        for (position, member) in members.iter().enumerate() {
            for (hook, traits) in &catalogue.hooks {
                if let Some(index) = member.plugin.subscription(hook, catalogue) {
                    routes.entry(hook.clone()).or_default().push(Route::new(
                        Arc::clone(&member.subscribers[index]),
                        position,
                        traits,
                        catalogue,
                    ));
                }
            }
        }
        let is_followed = plugins.iter().any(|plugin| plugin.hears_closes(catalogue));
        Arc::new(Self {
            name: name.to_owned(),
            is_listed,
            members,
            is_followed,
            routes,
            call_slots: Semaphore::new(CALL_SLOTS),
        })
    }

    /// To those who subscribe to this hook and tool in any role, in configured order.
    pub(crate) fn routes<'a>(&'a self, hook: &str, tool: &str) -> Vec<&'a Route> {
        self.routes.get(hook).into_iter().flatten().filter(|route| route.covers(tool)).collect()
    }

    /// Room for one more call of this size. Each profile has its own, so that a busy one starves no other.
    pub(crate) fn admit(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.call_slots.try_acquire_many(u32::try_from(1 + bytes / BYTES_PER_SLOT).ok()?).ok()
    }

    pub(crate) fn status(&self) -> ProfileStatus {
        let plugin = |member: &Member| PluginStatus {
            name: member.plugin.name.clone(),
            hooks: member.subscribers.iter().map(|subscriber| subscriber.status()).collect(),
            ..member.sidecar.status(member.seat, &self.name, member.plugin.lanes())
        };
        ProfileStatus {
            name: self.name.clone(),
            listed: self.is_listed,
            plugins: self.members.iter().map(plugin).collect(),
        }
    }
}
