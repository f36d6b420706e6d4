//! Limits how many processes start at once, so that each of them starts quickly.
//!
//! Each plugin has limits of its own, so one that hangs as it starts holds up no other (promise
//! P8). A process for which a call is waiting does not queue behind those that nobody needs yet.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::sidecar::{Phase, Startup};

/// How many processes of one plugin may be starting, whatever they are started for.
const ORDINARY_STARTS: usize = 16;
/// The same for a builtin. Its start waits for nothing, so more at once would only each be slower.
const BUILTIN_STARTS: usize = 4;
/// How many more may be starting because a call waits for them.
const URGENT_STARTS: usize = 48;
/// A process that takes longer to start lets the next one begin, and no longer counts as ready if
/// it was idle before.
const SLOW_START: Duration = Duration::from_secs(5);

/// The permits to start a process, by the plugin's name.
#[derive(Default)]
pub(super) struct Starts(Mutex<HashMap<String, Permits>>);

#[derive(Clone)]
struct Permits {
    ordinary: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
}

impl Default for Permits {
    fn default() -> Self {
        Self {
            ordinary: Arc::new(Semaphore::new(ORDINARY_STARTS)),
            urgent: Arc::new(Semaphore::new(URGENT_STARTS)),
        }
    }
}

/// One process's turn to start, which ends when this is dropped.
pub(super) struct StartPermit {
    _permit: Option<OwnedSemaphorePermit>,
}

impl StartPermit {
    /// Keeps the turn until the start has succeeded, failed or turned out slow. This never returns.
    pub(super) async fn hold<Never>(self, startup: &Startup) -> Never {
        let is_slow = timeout(SLOW_START, startup.until_settled()).await.is_err();
        drop(self);
        if is_slow && startup.phase() == Phase::Resuming {
            startup.set_phase(Phase::Starting);
        }
        pending().await
    }
}

impl Starts {
    /// Waits until a process of `plugin` may start, for the sidecar that has this `startup`.
    pub(super) async fn acquire(
        &self,
        plugin: &str,
        is_builtin: bool,
        startup: &Startup,
    ) -> StartPermit {
        let permits = self.0.lock().entry(plugin.to_owned()).or_default().clone();
        let Permits { ordinary, urgent } = permits;
        let weight = if is_builtin {
            ORDINARY_STARTS / BUILTIN_STARTS
        } else {
            1
        };
        let when_called = async {
            startup.until_called().await;
            urgent.acquire_owned().await
        };
        // Acquiring fails only if a semaphore is closed, and these never are.
        let permit = tokio::select! {
            biased;
            permit = ordinary.acquire_many_owned(weight as u32) => permit.ok(),
            permit = when_called => permit.ok(),
        };
        StartPermit { _permit: permit }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_start_waits_its_turn_unless_a_call_waits_or_the_plugin_is_another() {
        let starts = Starts::default();
        let startup = Startup::default();
        startup.set_phase(Phase::Starting);
        let mut permits = Vec::new();
        for _ in 0..ORDINARY_STARTS {
            permits.push(starts.acquire("guard", false, &startup).await);
        }

        let mut next = Box::pin(starts.acquire("guard", false, &startup));
        assert!((&mut next).now_or_never().is_none());
        assert!(
            starts
                .acquire("other", false, &startup)
                .now_or_never()
                .is_some()
        );
        startup.note_call();
        assert!(next.now_or_never().is_some());
    }
}
