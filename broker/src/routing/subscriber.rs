//! A subscription at work: its sidecar, its breaker and its counts.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use hookwire_proto::v1::{HookStatus, Step};
use parking_lot::{Mutex, MutexGuard};

use super::Counts;
use crate::{
    config::Subscription,
    decision::{Breaker, BreakerPolicy},
    fair::Seat,
    link::Sidecar,
};

/// One plugin's subscription to one hook, in one profile.
pub(crate) struct Subscriber {
    subscription: Subscription,
    profile: String,
    pub(crate) sidecar: Arc<Sidecar>,
    pub(crate) seat: Seat,
    pub(crate) counts: Arc<Counts>,
    breaker: Mutex<Breaker>,
    is_failing: AtomicBool,
}

impl Subscriber {
    pub(crate) fn new(
        subscription: Subscription,
        profile: &str,
        sidecar: Arc<Sidecar>,
        seat: Seat,
        breaker: BreakerPolicy,
        counts: Arc<Counts>,
    ) -> Self {
        let (profile, breaker) = (profile.to_owned(), Mutex::new(Breaker::new(breaker)));
        Self {
            subscription,
            profile,
            sidecar,
            seat,
            counts,
            breaker,
            is_failing: false.into(),
        }
    }

    pub(crate) fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    pub(crate) fn covers(&self, tool: &str) -> bool {
        self.subscription.interest.covers(tool)
    }

    /// Its breaker, which a new connection closes.
    pub(crate) fn breaker(&self) -> MutexGuard<'_, Breaker> {
        let connected_at = self.sidecar.exchange().connected_at;
        let mut breaker = self.breaker.lock();
        if let Some(at) = connected_at {
            breaker.handle_alive(at);
        }
        breaker
    }

    /// Whether, when it fails, the host goes on without its verdict or transform.
    pub(crate) fn fails_open(&self) -> bool {
        let Subscription {
            roles,
            is_shadow,
            interest,
            ..
        } = &self.subscription;
        roles.has_powers() && !interest.fail_closed && !is_shadow
    }

    /// Counts a call's end. The log gets the first failure and the recovery, not each call.
    pub(crate) fn count(&self, step: &Step) {
        self.counts.count_step(step, self.fails_open());
        let has_failed = !step.failure.is_empty();
        if step.bypassed || self.is_failing.swap(has_failed, Ordering::Relaxed) == has_failed {
            return;
        }
        let Subscription { hook, interest, .. } = &self.subscription;
        let (plugin, profile) = (&interest.plugin, &self.profile);
        let on_failure = if interest.fail_closed {
            "block"
        } else {
            "skip"
        };
        match has_failed {
            true => tracing::warn!(
                plugin,
                profile,
                hook,
                cause = step.failure,
                on_failure,
                "calls are failing"
            ),
            false => tracing::info!(plugin, profile, hook, "calls succeed again"),
        }
    }

    pub(crate) fn status(&self) -> HookStatus {
        HookStatus {
            hook: self.subscription.hook.clone(),
            roles: self.subscription.roles.names(),
            shadow: self.subscription.is_shadow,
            breaker_open: self.breaker().is_open(),
            ..self.counts.status()
        }
    }
}
