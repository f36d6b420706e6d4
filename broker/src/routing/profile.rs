//! One profile's part of the routing table.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime},
};

use hookwire_proto::{
    catalogue::Catalogue,
    unix_nanos,
    v1::{BypassStatus, Event, PluginStatus, ProfileStatus, Registration},
};
use parking_lot::RwLock;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::Instant,
};

use super::{Route, Subscriber};
use crate::{
    config::{Plugin, Program, Subscription},
    fair::Seat,
    launch::Post,
    link::Sidecar,
};

/// A profile may have this many calls under way, where each 64 KiB of a large one counts as a call: 256 MiB in all.
const CALL_SLOTS: usize = 4096;
/// And this many to shadows, so that a hung shadow takes no room from a real call.
const SHADOW_SLOTS: usize = 1024;
const BYTES_PER_SLOT: usize = 64 << 10;

/// One plugin in one profile.
pub(crate) struct Member {
    /// As its registration narrows it.
    pub(crate) plugin: Arc<Plugin>,
    registration: Option<Registration>,
    pub(crate) sidecar: Arc<Sidecar>,
    kind: &'static str,
    pub(crate) seat: Seat,
    pub(crate) subscribers: Vec<Arc<Subscriber>>,
}

impl Member {
    /// It goes on with the counts of `previous`, the same plugin in the last table.
    pub(super) fn new(
        configured: &Arc<Plugin>,
        profile: &str,
        post: &Post,
        seat: Seat,
        previous: Option<&Self>,
    ) -> Self {
        let (sidecar, registration) = (
            Arc::clone(&post.sidecar),
            post.sidecar.registration.lock().clone(),
        );
        let plugin = configured.as_registered(registration.as_ref());
        let subscribe = |subscription: &Subscription| {
            let mut earlier = previous.into_iter().flat_map(|member| &member.subscribers);
            let is_same = |it: &Subscription| {
                it.hook == subscription.hook && it.is_shadow == subscription.is_shadow
            };
            let counts = earlier
                .find(|it| is_same(it.subscription()))
                .map(|it| Arc::clone(&it.counts));
            let sidecar = Arc::clone(&sidecar);
            Subscriber::new(
                subscription.clone(),
                profile,
                sidecar,
                seat,
                plugin.breaker,
                counts.unwrap_or_default(),
            )
        };
        let subscribers = plugin
            .subscriptions
            .iter()
            .map(subscribe)
            .map(Arc::new)
            .collect();
        Self {
            plugin,
            registration,
            sidecar,
            kind: post.kind(),
            seat,
            subscribers,
        }
    }

    /// Whether it has registered other hooks since this table was made.
    pub(super) fn is_outdated(&self) -> bool {
        matches!(self.plugin.program, Program::Hosted(_))
            && self.registration != *self.sidecar.registration.lock()
    }
}

/// What a profile keeps from one table to the next.
struct Lasting {
    call_slots: Semaphore,
    shadow_slots: Arc<Semaphore>,
    last_event: AtomicI64,
    /// By plugin.
    bypasses: RwLock<HashMap<String, Bypass>>,
}

struct Bypass {
    reason: String,
    /// By both clocks: one stops while the machine sleeps, and the other can be set back.
    until: (Instant, SystemTime),
}

pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) is_listed: bool,
    pub(crate) members: Vec<Member>,
    /// Somebody wants synthetic closes, so its turns are followed.
    pub(crate) is_followed: bool,
    /// By hook, in configured order.
    routes: HashMap<String, Vec<Route>>,
    lasting: Arc<Lasting>,
}

impl Profile {
    pub(super) fn new(
        name: &str,
        is_listed: bool,
        members: Vec<Member>,
        catalogue: &Catalogue,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let mut routes: HashMap<_, Vec<_>> = HashMap::new();
        for (position, member) in members.iter().enumerate() {
            for (hook, traits) in &catalogue.hooks {
                if let Some(index) = member.plugin.subscription(hook, catalogue) {
                    let route = Route::new(
                        Arc::clone(&member.subscribers[index]),
                        position,
                        traits,
                        catalogue,
                    );
                    routes.entry(hook.clone()).or_default().push(route);
                }
            }
        }
        let lasting = previous
            .map(|previous| Arc::clone(&previous.lasting))
            .unwrap_or_else(|| {
                let (call_slots, shadow_slots) = (
                    Semaphore::new(CALL_SLOTS),
                    Semaphore::new(SHADOW_SLOTS).into(),
                );
                Arc::new(Lasting {
                    call_slots,
                    shadow_slots,
                    last_event: 0.into(),
                    bypasses: RwLock::default(),
                })
            });
        let is_followed = members
            .iter()
            .any(|member| member.plugin.hears_closes(catalogue));
        Arc::new(Self {
            name: name.to_owned(),
            is_listed,
            members,
            is_followed,
            routes,
            lasting,
        })
    }

    pub(crate) fn member(&self, plugin: &str) -> Option<&Member> {
        self.members
            .iter()
            .find(|member| member.plugin.name == plugin)
    }

    /// To those who subscribe to this hook and tool in any role, in configured order.
    pub(crate) fn routes<'a>(
        &'a self,
        hook: &str,
        tool: &'a str,
    ) -> impl Iterator<Item = &'a Route> + use<'a> {
        self.routes
            .get(hook)
            .into_iter()
            .flatten()
            .filter(move |route| route.covers(tool))
    }

    /// Room for one more call of this size. Each profile has its own, so that a busy one starves no other.
    pub(crate) fn admit(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.lasting.call_slots.try_acquire_many(slots(bytes)).ok()
    }

    pub(crate) fn admit_shadow(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.lasting.shadow_slots)
            .try_acquire_many_owned(slots(bytes))
            .ok()
    }

    pub(crate) fn note_event(&self, event: &Event) {
        if !event.is_trial() {
            self.lasting
                .last_event
                .store(unix_nanos(SystemTime::now()), Ordering::Relaxed);
        }
    }

    /// Starts, replaces or, with no time, ends a bypass.
    pub(crate) fn bypass(&self, plugin: &str, time: Duration, reason: String) {
        let until = (Instant::now() + time, SystemTime::now() + time);
        self.lasting
            .bypasses
            .write()
            .insert(plugin.to_owned(), Bypass { reason, until });
    }

    pub(crate) fn bypass_of(&self, plugin: &str) -> Option<BypassStatus> {
        let bypasses = self.lasting.bypasses.read();
        let Bypass { reason, until } = bypasses.get(plugin)?;
        let left = (until.0 - Instant::now()).min(until.1.duration_since(SystemTime::now()).ok()?);
        (!left.is_zero()).then(|| BypassStatus {
            reason: reason.clone(),
            seconds_left: left.as_secs_f64().ceil() as u32,
        })
    }

    pub(crate) fn status(&self) -> ProfileStatus {
        let plugin = |member: &Member| {
            let status = member
                .sidecar
                .status(member.seat, &self.name, member.plugin.lanes());
            PluginStatus {
                name: member.plugin.name.clone(),
                kind: member.kind.to_owned(),
                state: if member.is_outdated() {
                    "starting".to_owned()
                } else {
                    status.state.clone()
                },
                hooks: member
                    .subscribers
                    .iter()
                    .map(|subscriber| subscriber.status())
                    .collect(),
                ignored: member
                    .registration
                    .iter()
                    .flat_map(|it| it.ignored.clone())
                    .collect(),
                bypass: self.bypass_of(&member.plugin.name),
                ..status
            }
        };
        ProfileStatus {
            name: self.name.clone(),
            listed: self.is_listed,
            plugins: self.members.iter().map(plugin).collect(),
            last_event_unix_nano: Some(self.lasting.last_event.load(Ordering::Relaxed))
                .filter(|&time| time > 0),
        }
    }
}

fn slots(bytes: usize) -> u32 {
    u32::try_from(1 + bytes / BYTES_PER_SLOT).unwrap_or(u32::MAX >> 3)
}
