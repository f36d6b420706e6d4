//! What the task of one sidecar works with, however the sidecar is reached.
//!
//! The task keeps the sidecar connected until its stop is due. It then lets the plugin finish its
//! queue within the drain limit.

use std::{future::pending, sync::Arc, time::Duration};

use hookwire_core::limits::Limits;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{LEASE_GRACE, Lifecycle, managed::ManagedSidecar, polling::until};
use crate::sidecar::Sidecar;

pub(super) struct SidecarTask {
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) managed: Arc<ManagedSidecar>,
    pub(super) limits: Limits,
    pub(super) leases_expired: CancellationToken,
}

impl SidecarTask {
    pub(super) fn sidecar(&self) -> &Arc<Sidecar> {
        &self.managed.handle
    }

    /// How often the sidecar is checked for signs of life.
    pub(super) fn check_interval(&self) -> Duration {
        (self.limits.unresponsive / 8).min(Duration::from_millis(500))
    }

    pub(super) fn is_stop_due(&self) -> bool {
        let leases = &self.managed.leases;
        self.lifecycle.stopping.is_cancelled()
            || self.leases_expired.is_cancelled()
            || (leases.is_closed() && leases.is_empty())
    }

    pub(super) async fn until_stop_is_due(&self) {
        tokio::select! {
            () = self.lifecycle.stopping.cancelled() => {}
            () = self.leases_expired.cancelled() => {}
            () = self.managed.leases.wait() => {}
        }
    }

    /// Lets the leases expire once the sidecar has been told to stop, and every decision that may
    /// use it has had its time. A thread that hangs cannot keep the sidecar. This never returns.
    pub(super) async fn expire_leases(&self) {
        self.managed.stop_requested.cancelled().await;
        // A slow decision in any profile holds a lease, and must not keep a successor waiting.
        let limit = if self.managed.may_overlap {
            self.lifecycle.timeouts().lease
        } else {
            LEASE_GRACE
        };
        sleep(limit).await;
        self.leases_expired.cancel();
        pending().await
    }

    /// Waits until the stop is due, and a process that has yet to start would have nothing to do or
    /// no time for it.
    pub(super) async fn until_too_late_to_start(&self) {
        self.until_stop_is_due().await;
        let emptied = until(|| !self.sidecar().exchange().has_unsent());
        let emptied = timeout(self.lifecycle.timeouts().drain, emptied);
        self.lifecycle
            .out_of_time
            .run_until_cancelled(emptied)
            .await;
    }

    /// Waits until the stop is due, and then drains the sidecar. If the plugin was there to be
    /// told, this also waits for `departure`. The drain limit covers both.
    pub(super) async fn drain_when_due(&self, departure: impl Future<Output = ()>) {
        self.until_stop_is_due().await;
        let sidecar = self.sidecar();
        let draining = async {
            until(|| !sidecar.exchange().awaits_handover()).await;
            until(|| !sidecar.exchange().has_unsent()).await;
            let was_told = !self.has_no_connection();
            sidecar.update(|exchange| exchange.handle_drain());
            until(|| !sidecar.exchange().has_in_flight()).await;
            if was_told {
                departure.await;
            }
        };
        // What the limit cuts off is handed over to a successor, or the ledger has it as a gap.
        let draining = timeout(self.lifecycle.timeouts().drain, draining);
        self.lifecycle
            .out_of_time
            .run_until_cancelled(draining)
            .await;
    }

    pub(super) fn has_no_connection(&self) -> bool {
        self.sidecar().exchange().connected_lanes().is_empty()
    }
}
