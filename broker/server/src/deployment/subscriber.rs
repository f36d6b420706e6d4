//! A subscription at work: its sidecar, its circuit breaker and its counts.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use hookwire_core::{
    breaker::Breaker, exchange::Slot, limits::BreakerPolicy, subscription::Subscription,
};
use hookwire_proto::v1::{HookStatus, Step};
use parking_lot::{Mutex, MutexGuard};

use crate::{counts::Counts, sidecar::Sidecar};

/// One plugin's subscription to one hook, in one profile.
pub(crate) struct Subscriber {
    pub(crate) subscription: Subscription,
    pub(crate) profile: String,
    pub(crate) sidecar: Arc<Sidecar>,
    pub(crate) slot: Slot,
    pub(crate) counts: Arc<Counts>,
    breaker: Mutex<Breaker>,
    /// Whether the last call failed.
    is_failing: AtomicBool,
}

impl Subscriber {
    pub(crate) fn new(
        subscription: Subscription,
        profile: &str,
        sidecar: Arc<Sidecar>,
        slot: Slot,
        breaker: BreakerPolicy,
        counts: Arc<Counts>,
    ) -> Self {
        Self {
            subscription,
            profile: profile.to_owned(),
            sidecar,
            slot,
            counts,
            breaker: Mutex::new(Breaker::new(breaker)),
            is_failing: AtomicBool::new(false),
        }
    }

    /// Locks the breaker. The breaker first hears of any new connection, which closes it, so that a
    /// restarted plugin need not wait out the cooldown.
    pub(crate) fn breaker(&self) -> MutexGuard<'_, Breaker> {
        let connected_at = self.sidecar.exchange().connected_at();
        let mut breaker = self.breaker.lock();
        if let Some(connected_at) = connected_at {
            breaker.handle_alive(connected_at);
        }
        breaker
    }

    /// Counts how a call ended. The log gets the first failure and the recovery, and not each call.
    pub(crate) fn count(&self, step: &Step) {
        self.counts.count_step(step, self.subscription.fails_open());
        if step.bypassed {
            return;
        }
        let has_failed = !step.failure.is_empty();
        let had_failed = self.is_failing.swap(has_failed, Ordering::Relaxed);

        let plugin = self.subscription.plugin();
        let profile = &self.profile;
        let hook = &self.subscription.hook;
        if has_failed && !had_failed {
            let cause = &step.failure;
            let fail_closed = self.subscription.interest.fail_closed;
            let on_failure = if fail_closed { "block" } else { "skip" };
            tracing::warn!(
                plugin,
                profile,
                hook,
                cause,
                on_failure,
                "calls are failing"
            );
        } else if had_failed && !has_failed {
            tracing::info!(plugin, profile, hook, "calls succeed again");
        }
    }

    pub(crate) fn status(&self) -> HookStatus {
        HookStatus {
            hook: self.subscription.hook.clone(),
            roles: self.subscription.roles.names(),
            shadow: self.subscription.is_shadow,
            tools: self.subscription.interest.tools.clone(),
            fail_closed: self.subscription.interest.fail_closed,
            breaker_open: self.breaker().is_open(),
            ..self.counts.status()
        }
    }
}
