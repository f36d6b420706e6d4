//! Whether a sidecar is starting or idle, and whether anything is waiting for it.
//!
//! The lifecycle sets the phase, and the callers say what they need. Both are under one lock, so a
//! process is never stopped for idleness between a caller's arrival and its call.

use tokio::sync::watch;

use super::Sidecar;
use crate::clock;

/// What a call to a sidecar can expect.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Phase {
    /// The sidecar has connected, or has failed to. A call has only its own deadline.
    #[default]
    Settled,
    /// The sidecar is expected to connect soon, so a call waits for that.
    Starting,
    /// The process has worked, and was stopped because it had nothing to do.
    Idle,
    /// The process is being started again after it was idle.
    Resuming,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Whether a call or an event has come since the lifecycle last asked.
    has_work: bool,
    /// Whether a call has come since the sidecar was last settled.
    is_called: bool,
}

#[derive(Default)]
pub(crate) struct Startup(watch::Sender<State>);

impl Startup {
    pub(crate) fn phase(&self) -> Phase {
        self.0.borrow().phase
    }

    /// Whether the sidecar counts as working although it has no connection.
    pub(crate) fn is_on_standby(&self) -> bool {
        matches!(self.phase(), Phase::Idle | Phase::Resuming)
    }

    pub(crate) fn set_phase(&self, phase: Phase) {
        self.0.send_modify(|state| {
            state.phase = phase;
            state.is_called &= phase != Phase::Settled;
        });
    }

    /// Notes that the sidecar has something to do, which starts an idle one.
    pub(crate) fn note_work(&self) {
        self.0
            .send_if_modified(|state| !std::mem::replace(&mut state.has_work, true));
    }

    /// Notes that a call is on its way, which also puts the sidecar's start ahead of others.
    pub(crate) fn note_call(&self) {
        self.0.send_if_modified(|state| {
            state.has_work = true;
            state.is_called = state.phase != Phase::Settled;
            state.is_called
        });
    }

    /// Returns whether any work has come since the last time.
    pub(crate) fn take_work(&self) -> bool {
        let mut had_work = false;
        self.0.send_if_modified(|state| {
            had_work = std::mem::take(&mut state.has_work);
            false
        });
        had_work
    }

    pub(crate) async fn until_work(&self) {
        self.until(|state| state.has_work).await;
    }

    pub(crate) async fn until_called(&self) {
        self.until(|state| state.is_called).await;
    }

    pub(crate) async fn until_settled(&self) {
        self.until(|state| state.phase == Phase::Settled).await;
    }

    /// Waits until a start has succeeded or failed. An idle sidecar has started.
    pub(crate) async fn until_tried(&self) {
        self.until(|state| state.phase != Phase::Starting).await;
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // Waiting fails only without a sender, and `self` is one.
        drop(self.0.subscribe().wait_for(condition).await);
    }
}

impl Sidecar {
    /// Closes the streams and makes the sidecar idle, unless it has anything to do. Returns whether
    /// it did. Whatever comes later waits in the exchange for the next process.
    pub(crate) fn try_become_idle(&self) -> bool {
        self.update(|exchange| {
            // Only a stream keeps the time for a retry.
            if exchange.has_unsent() || exchange.has_in_flight() || exchange.has_retries() {
                return false;
            }
            let is_idle = self.startup.0.send_if_modified(|state| {
                if !state.has_work {
                    state.phase = Phase::Idle;
                }
                !state.has_work
            });
            if is_idle {
                exchange.handle_exit(clock::now());
            }
            is_idle
        })
    }
}
