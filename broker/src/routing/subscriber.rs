//! A subscription at work: its sidecar, its breaker and its counts.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use hookwire_proto::{Cause, v1::HookStatus};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    config::Subscription,
    decision::{Breaker, BreakerPolicy},
    fair::Seat,
    link::Sidecar,
};

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(crate) calls: AtomicU64,
    pub(crate) observed: AtomicU64,
    pub(crate) failures: AtomicU64,
}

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
    ) -> Self {
        let (counts, is_failing) = Default::default();
        let (profile, breaker) = (profile.to_owned(), Mutex::new(Breaker::new(breaker)));
        Self { subscription, profile, sidecar, seat, counts, breaker, is_failing }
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

    /// Counts a call's end. The log gets the first failure and the recovery, not each call.
    pub(crate) fn count_answer(&self, failure: Option<Cause>) {
        self.counts.failures.fetch_add(failure.is_some().into(), Ordering::Relaxed);
        if self.is_failing.swap(failure.is_some(), Ordering::Relaxed) == failure.is_some() {
            return;
        }
        let Subscription { hook, interest, .. } = &self.subscription;
        let (plugin, profile) = (&interest.plugin, &self.profile);
        let on_failure = if interest.fail_closed { "block" } else { "skip" };
        match failure {
            Some(cause) => tracing::warn!(plugin, profile, hook, cause = cause.code(), on_failure, "calls are failing"),
            None => tracing::info!(plugin, profile, hook, "calls succeed again"),
        }
    }

    pub(crate) fn status(&self) -> HookStatus {
        HookStatus {
            hook: self.subscription.hook.clone(),
            roles: self.subscription.roles.names(),
            calls: self.counts.calls.load(Ordering::Relaxed),
            observed: self.counts.observed.load(Ordering::Relaxed),
            failures: self.counts.failures.load(Ordering::Relaxed),
            breaker_open: self.breaker().is_open(),
        }
    }
}
