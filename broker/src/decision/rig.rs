//! The real pipeline, breakers and exchanges, with plugins that are closures. Use it on a paused clock.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use hookwire_proto::{
    catalogue::Catalogue,
    encoded::Frame,
    v1::{Call, Decision, Event, Hello, Interest, Outcome, PluginFrame, Reply, plugin_frame},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, sleep};

use super::BreakerPolicy;
use crate::{
    config::{Roles, Subscription},
    delivery::QueueLimits,
    link::Sidecar,
    routing::{Route, Subscriber},
};

pub(super) const VETO: Roles = Roles {
    veto: true,
    transform: false,
    track: false,
    observe: false,
};
pub(super) const TRANSFORM: Roles = Roles {
    veto: false,
    transform: true,
    ..VETO
};
pub(super) const BOTH: Roles = Roles {
    transform: true,
    ..VETO
};
pub(super) const TRACK: Roles = Roles {
    veto: false,
    track: true,
    ..VETO
};
pub(super) const NEVER: u64 = 1_000_000_000;

/// What a plugin does with a call after a delay in milliseconds: reply, or (with `None`) drop its connection.
pub(super) type Conduct = (u64, Option<Reply>);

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
    pub(super) subscribers: Vec<Route>,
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
            subscribers: Vec::new(),
            seen: Arc::default(),
        }
    }

    /// Adds a plugin that never connects.
    pub(super) fn absent(
        &mut self,
        name: &str,
        roles: Roles,
        deadline_ms: u64,
        fail_closed: bool,
    ) -> Arc<Sidecar> {
        let sidecar = Sidecar::new(name, QueueLimits::default());
        let seat = sidecar.exchange().add_profile("work", Default::default());
        let interest = Interest {
            plugin: name.to_owned(),
            fail_closed,
            ..Interest::default()
        };
        let subscription = Subscription {
            hook: self.hook.into(),
            roles,
            deadline: Duration::from_millis(deadline_ms),
            interest,
            capture: Default::default(),
            is_implied: false,
            is_shadow: false,
        };
        let subscriber = Subscriber::new(
            subscription,
            "work",
            Arc::clone(&sidecar),
            seat,
            BreakerPolicy::default(),
            Arc::default(),
        );
        let catalogue = Catalogue::bundled();
        self.subscribers.push(Route::new(
            Arc::new(subscriber),
            0,
            &catalogue.hooks[self.hook],
            catalogue,
        ));
        sidecar
    }

    /// Adds a plugin with a deadline of one second, which fails closed if it is a guard.
    pub(super) fn with(
        mut self,
        name: &str,
        roles: Roles,
        conduct: impl Fn(&Seen) -> Conduct + Send + 'static,
    ) -> Self {
        let sidecar = self.absent(name, roles, 1000, roles.veto);
        self.connect(name, &sidecar, conduct);
        self
    }

    pub(super) fn connect(
        &self,
        name: &str,
        sidecar: &Arc<Sidecar>,
        conduct: impl Fn(&Seen) -> Conduct + Send + 'static,
    ) {
        let (inbound, mut outbound) = sidecar.attach(&Hello {
            max_in_flight: 4096,
            ..Hello::default()
        });
        let (plugin, log) = (name.to_owned(), Arc::clone(&self.seen));
        let inbound = Arc::new(Mutex::new(Some(inbound)));
        tokio::spawn(async move {
            while let Some(frame) = outbound.next().await {
                let Frame::Delivery(delivery) = frame else {
                    continue;
                };
                let powers = delivery.call.unwrap();
                let value = Event::decode(delivery.event)
                    .unwrap()
                    .payload
                    .remove(&powers.field)
                    .unwrap_or_default();
                let seen = Seen {
                    plugin: plugin.clone(),
                    value: String::from_utf8(value.into()).unwrap(),
                    powers,
                    at: Instant::now(),
                };
                let ((delay, reply), inbound) = (conduct(&seen), Arc::clone(&inbound));
                log.lock().push(seen);
                tokio::spawn(async move {
                    sleep(Duration::from_millis(delay)).await;
                    let Some(reply) = reply else {
                        return drop(inbound.lock().take());
                    };
                    let frame = plugin_frame::Frame::Reply(Reply {
                        delivery_id: delivery.id,
                        ..reply
                    });
                    inbound.lock().iter().for_each(|inbound| {
                        inbound.handle(PluginFrame {
                            frame: Some(frame.clone()),
                        })
                    });
                });
            }
        });
    }

    /// The decision, and the milliseconds that it took.
    pub(super) async fn decide_within(&self, budget_ms: u64, value: &str) -> (Decision, u64) {
        let hook = &Catalogue::bundled().hooks[self.hook];
        let mut event = Event::new(self.hook, "work");
        event
            .payload
            .insert(hook.field.clone(), value.to_owned().into());
        let (deciders, started): (Vec<_>, _) = (self.subscribers.iter().collect(), Instant::now());
        let decision = super::decide(
            hook,
            &deciders,
            &mut event,
            Duration::from_millis(budget_ms),
            1 << 20,
            None,
        )
        .await;
        (decision, started.elapsed().as_millis() as u64)
    }

    pub(super) async fn decide(&self, value: &str) -> (Decision, u64) {
        self.decide_within(5000, value).await
    }

    /// The values that a plugin was asked about.
    pub(super) fn values_seen_by(&self, plugin: &str) -> Vec<String> {
        self.seen
            .lock()
            .iter()
            .filter(|seen| seen.plugin == plugin)
            .map(|seen| seen.value.clone())
            .collect()
    }
}
