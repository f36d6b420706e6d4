//! For tests: the real pipeline, breakers and exchanges, with plugins that are closures. Use the
//! rig on a paused runtime, where a delay takes no real time.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use hookwire_core::{
    limits::QueueLimits,
    plugin::Plugin,
    program::Program,
    routing::Route,
    subscription::{Capture, Roles, Subscription},
};
use hookwire_proto::{
    catalogue::Catalogue,
    encoded::Frame,
    v1::{Call, Decision, Event, Hello, Interest, Outcome, PluginFrame, Reply, plugin_frame},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::{Options, calls};
use crate::{
    deployment::{BoundRoute, Subscriber},
    pool::Pool,
    sidecar::Sidecar,
};

const NO_ROLE: Roles = Roles {
    veto: false,
    transform: false,
    track: false,
    observe: false,
};
pub(super) const VETO: Roles = Roles {
    veto: true,
    ..NO_ROLE
};
pub(super) const TRANSFORM: Roles = Roles {
    transform: true,
    ..NO_ROLE
};
pub(super) const BOTH: Roles = Roles {
    transform: true,
    ..VETO
};
pub(super) const TRACK: Roles = Roles {
    track: true,
    ..NO_ROLE
};
/// A delay that is beyond every deadline.
pub(super) const NEVER: u64 = 1_000_000_000;

/// What a plugin does with a call: it waits for so many milliseconds, and then it replies or, with
/// `None`, drops its connection.
pub(super) type Behaviour = (u64, Option<Reply>);

/// A call as a plugin got it.
#[derive(Clone, Debug)]
pub(super) struct Seen {
    pub(super) plugin: String,
    pub(super) value: String,
    pub(super) powers: Call,
    pub(super) at: Instant,
}

pub(super) struct Rig {
    hook: &'static str,
    routes: Vec<Route>,
    pub(super) pool: Pool,
    /// What the plugins that are added from now on may see.
    pub(super) capture: Capture,
    /// Whether those plugins are called even after a block.
    pub(super) after_block: bool,
    pub(super) subscribers: Vec<Arc<Subscriber>>,
    pub(super) seen: Arc<Mutex<Vec<Seen>>>,
}

pub(super) fn says(outcome: Outcome, message: &str) -> Option<Reply> {
    Some(Reply {
        outcome: outcome.into(),
        message: message.to_owned(),
        ..Reply::default()
    })
}

pub(super) fn rewrites(outcome: Outcome, value: impl Into<String>) -> Option<Reply> {
    Some(Reply {
        value: Some(value.into().into()),
        ..says(outcome, "")?
    })
}

impl Rig {
    pub(super) fn new(hook: &'static str) -> Self {
        Self {
            hook,
            routes: Vec::new(),
            pool: Pool::default(),
            capture: Capture::default(),
            after_block: false,
            subscribers: Vec::new(),
            seen: Arc::default(),
        }
    }

    /// Adds a plugin that has not connected.
    pub(super) fn absent(
        &mut self,
        name: &str,
        roles: Roles,
        deadline_ms: u64,
        fail_closed: bool,
    ) -> Arc<Sidecar> {
        let subscription = Subscription {
            hook: self.hook.into(),
            roles,
            deadline: Duration::from_millis(deadline_ms),
            interest: Interest {
                plugin: name.to_owned(),
                fail_closed,
                ..Interest::default()
            },
            capture: self.capture.clone(),
            is_implied: false,
            is_shadow: false,
            after_block: self.after_block,
            originals: Default::default(),
        };
        let plugin = Arc::new(Plugin {
            subscriptions: vec![subscription.clone()],
            ..Plugin::new(name, Program::Command(Vec::new()))
        });
        let route = Route::to(&plugin, self.routes.len(), self.hook, Catalogue::bundled());
        self.routes.push(route.unwrap());

        let sidecar = Sidecar::new(name, QueueLimits::default());
        let slot = sidecar.update(|exchange| exchange.add_profile("work", Default::default()));
        self.subscribers.push(Arc::new(Subscriber::new(
            subscription,
            "work",
            Arc::clone(&sidecar),
            slot,
            plugin.breaker,
            Arc::default(),
        )));
        sidecar
    }

    /// Adds a connected plugin with a deadline of one second. It fails closed if it is a guard.
    pub(super) fn with(
        mut self,
        name: &str,
        roles: Roles,
        behaviour: impl Fn(&Seen) -> Behaviour + Send + 'static,
    ) -> Self {
        let sidecar = self.absent(name, roles, 1000, roles.veto);
        self.connect(name, &sidecar, behaviour);
        self
    }

    pub(super) fn connect(
        &self,
        name: &str,
        sidecar: &Arc<Sidecar>,
        behaviour: impl Fn(&Seen) -> Behaviour + Send + 'static,
    ) {
        let (inbound, mut outbound) = sidecar.attach(&Hello {
            max_in_flight: 4096,
            ..Hello::default()
        });
        // Taking the half out of here drops the connection.
        let inbound = Arc::new(Mutex::new(Some(inbound)));
        let plugin = name.to_owned();
        let log = Arc::clone(&self.seen);

        tokio::spawn(async move {
            while let Some(frame) = outbound.next().await {
                let Frame::Delivery(delivery) = frame else {
                    continue;
                };
                let powers = delivery.call.unwrap();
                let mut event = Event::decode(delivery.event).unwrap();
                let value = event.payload.remove(&powers.field).unwrap_or_default();
                let seen = Seen {
                    plugin: plugin.clone(),
                    value: String::from_utf8(value.into()).unwrap(),
                    powers,
                    at: Instant::now(),
                };
                let (delay, reply) = behaviour(&seen);
                log.lock().push(seen);

                let inbound = Arc::clone(&inbound);
                tokio::spawn(async move {
                    sleep(Duration::from_millis(delay)).await;
                    let mut inbound = inbound.lock();
                    match (reply, &*inbound) {
                        (Some(mut reply), Some(inbound)) => {
                            reply.delivery_id = delivery.id;
                            let frame = Some(plugin_frame::Frame::Reply(reply));
                            inbound.handle(PluginFrame { frame });
                        }
                        _ => *inbound = None,
                    }
                });
            }
        });
    }

    /// Returns the decision about `value`, and the milliseconds that it took.
    pub(super) async fn decide_within(&self, budget_ms: u64, value: &str) -> (Decision, u64) {
        let hook = &Catalogue::bundled().hooks[self.hook];
        let mut event = Event::new(self.hook, "work");
        event
            .payload
            .insert(hook.field.clone(), value.to_owned().into());
        let mut deciders = Vec::new();
        for (route, subscriber) in self.routes.iter().zip(&self.subscribers) {
            deciders.push(BoundRoute { route, subscriber });
        }
        let options = Options {
            budget: Duration::from_millis(budget_ms),
            max_answer_bytes: 1 << 20,
            ..Options::for_hook(hook)
        };

        let mut event = (&event).into();
        let started = Instant::now();
        let decision = calls::ask_all(&self.pool, hook, &deciders, &mut event, options, None).await;
        (decision, started.elapsed().as_millis() as u64)
    }

    pub(super) async fn decide(&self, value: &str) -> (Decision, u64) {
        self.decide_within(5000, value).await
    }

    /// Returns the values that a plugin was asked about.
    pub(super) fn values_seen_by(&self, plugin: &str) -> Vec<String> {
        let seen = self.seen.lock();
        let calls = seen.iter().filter(|call| call.plugin == plugin);
        calls.map(|call| call.value.clone()).collect()
    }
}
