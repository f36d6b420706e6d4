//! One profile's part of the routing table.

use std::{collections::HashMap, sync::Arc};

use hookwire_proto::{
    catalogue::Catalogue,
    v1::{PluginStatus, ProfileStatus, Registration},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Route, Subscriber};
use crate::{
    config::{Plugin, Program},
    fair::Seat,
    link::Sidecar,
};

/// A profile may have this many calls under way, where each 64 KiB of a large one counts as a call: 256 MiB in all.
const CALL_SLOTS: usize = 4096;
const BYTES_PER_SLOT: usize = 64 << 10;

/// One plugin in one profile.
pub(crate) struct Member {
    configured: Arc<Plugin>,
    registration: Option<Registration>,
    /// As that registration narrows it.
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) sidecar: Arc<Sidecar>,
    pub(crate) seat: Seat,
    subscribers: Vec<Arc<Subscriber>>,
}

impl Member {
    fn is_outdated(&self) -> bool {
        matches!(self.configured.program, Program::Hosted(_)) && self.registration != *self.sidecar.registration.lock()
    }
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
        let member = |configured: &Arc<Plugin>| {
            let (sidecar, seat) = seat(configured);
            let registration = sidecar.registration.lock().clone();
            let plugin = configured.as_registered(registration.as_ref());
            let subscribe =
                |subscription| Subscriber::new(subscription, name, Arc::clone(&sidecar), seat, plugin.breaker);
            let subscribers = plugin.subscriptions.iter().cloned().map(subscribe).map(Arc::new).collect();
            Member { configured: Arc::clone(configured), registration, plugin, sidecar, seat, subscribers }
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
        let is_followed = members.iter().any(|member| member.plugin.hears_closes(catalogue));
        Arc::new(Self {
            name: name.to_owned(),
            is_listed,
            members,
            is_followed,
            routes,
            call_slots: Semaphore::new(CALL_SLOTS),
        })
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.members.iter().any(Member::is_outdated)
    }

    pub(super) fn as_registered(self: &Arc<Self>, catalogue: &Catalogue) -> Arc<Self> {
        if !self.is_outdated() {
            return Arc::clone(self);
        }
        let plugins: Vec<_> = self.members.iter().map(|member| Arc::clone(&member.configured)).collect();
        Self::new(&self.name, self.is_listed, &plugins, catalogue, |plugin| {
            let member = self.members.iter().find(|it| it.plugin.name == plugin.name).expect("it is one of them");
            (Arc::clone(&member.sidecar), member.seat)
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
            ignored: member.registration.iter().flat_map(|it| it.ignored.clone()).collect(),
            ..match member.sidecar.status(member.seat, &self.name, member.plugin.lanes()) {
                status if member.is_outdated() => PluginStatus { state: "starting".to_owned(), ..status },
                status => status,
            }
        };
        ProfileStatus {
            name: self.name.clone(),
            listed: self.is_listed,
            plugins: self.members.iter().map(plugin).collect(),
        }
    }
}
