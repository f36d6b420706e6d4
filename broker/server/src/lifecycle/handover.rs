//! Moves one profile's undelivered events from one sidecar to another, and takes a profile away
//! from a sidecar that goes on running for others.
//!
//! A handover is a task of its own, which waits only for a limited time. So no two sidecars can
//! wait for each other, however profiles move between them. The next change of the configuration
//! must wait for [`Lifecycle::until_handed_over`], so a profile has one handover at a time.

use std::{sync::Arc, time::Duration};

use hookwire_config::Config;
use hookwire_core::exchange::Slot;
use tokio::time::timeout;

use super::{Generation, Lifecycle, managed::ManagedSidecar, place::Place, polling::until};
use crate::sidecar::Sidecar;

/// How long a handover waits beyond `limits.drain`. That is enough to end a process, which then
/// cannot handle an event after its successor has.
const HANDOVER_GRACE: Duration = Duration::from_secs(1);

/// One profile's place at a sidecar, as a routing table uses it. A binding holds no lease.
#[derive(Clone)]
pub(crate) struct Binding {
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) managed: Arc<ManagedSidecar>,
    pub(crate) slot: Slot,
}

impl Binding {
    pub(crate) fn sidecar(&self) -> &Arc<Sidecar> {
        &self.managed.handle
    }

    /// The sidecar's `kind` in `hookwire status`.
    pub(crate) fn kind(&self) -> &'static str {
        self.managed.spec.kind()
    }

    /// Arranges for `successor` to get the profile's events that this sidecar does not deliver
    /// within `limits.drain`. Until then the successor holds the profile's later events back, which
    /// keeps them in order. The other profiles of both sidecars go on.
    pub(crate) fn hand_over_to(&self, successor: &Self) {
        if Arc::ptr_eq(&self.managed, &successor.managed) {
            return;
        }
        successor
            .sidecar()
            .update(|exchange| exchange.expect_handover(successor.slot));
        let lifecycle = &self.lifecycle;
        let handover = self.clone().hand_over(successor.clone());
        let supervised = lifecycle.health.supervise("handover", handover);
        lifecycle
            .handovers
            .spawn_on(supervised, &lifecycle.background);
    }

    async fn hand_over(self, successor: Self) {
        let limit = self.lifecycle.timeouts().drain + HANDOVER_GRACE;
        // Taking an event back while it is in flight would have the successor repeat it.
        let hand_over_if_idle = || {
            self.sidecar().hand_over_if(
                self.slot,
                successor.sidecar(),
                successor.slot,
                |exchange| !exchange.is_delivering(self.slot),
            )
        };
        tokio::select! {
            biased;
            outcome = timeout(limit, until(hand_over_if_idle)) => {
                if outcome.is_ok() {
                    return;
                }
            }
            () = self.managed.until_ended() => {}
            () = self.lifecycle.out_of_time.cancelled() => {}
        }
        self.sidecar()
            .hand_over(self.slot, successor.sidecar(), successor.slot);
    }
}

/// A place that the set in force lacks, at a sidecar that goes on running.
pub(super) struct LeftPlace {
    pub(super) sidecar: Arc<ManagedSidecar>,
    pub(super) place: Arc<Place>,
}

impl LeftPlace {
    /// Gives the observer `limits.drain` for the profile's events, as a sidecar that stops has, and
    /// drops what neither the observer nor a successor has taken. Returns whether the place is now
    /// to be withdrawn.
    pub(super) async fn drain(
        &self,
        lifecycle: &Lifecycle,
        config: &Config,
        in_force: Generation,
    ) -> bool {
        let place = &self.place;
        let is_done = || !place.is_delivering() || !place.is_left_by(in_force);
        drop(timeout(config.limits.drain, until(is_done)).await);
        lifecycle.until_handed_over().await;

        // A profile that is no longer listed may yet join as an unlisted one, and its store then
        // counts on the records that it has fed.
        let may_join = self.sidecar.wanted_settings(config, &place.profile);
        if may_join.is_some() && place.has_undelivered() {
            return false;
        }
        place.drop_undelivered(in_force);
        true
    }

    /// Withdraws the place once the decisions that began under an older table have ended.
    pub(super) async fn withdraw(self, lease_limit: Duration, in_force: Generation) {
        let place = self.place;
        let is_unused = || place.leases.is_empty() || !place.is_left_by(in_force);
        drop(timeout(lease_limit, until(is_unused)).await);
        place.drop_undelivered(in_force);
        place.withdraw(in_force);
    }
}
