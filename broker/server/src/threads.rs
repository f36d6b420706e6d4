//! Starts the broker's threads, and notices when one of them stalls.
//!
//! Each thread runs a runtime of its own, with a task that does nothing but show that the thread is
//! running. The watchdog counts the checks at which a thread has not shown that. Counting checks,
//! and not time, keeps a broker that was suspended as a whole from blaming its threads.

use std::{
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{runtime, time::sleep};

use crate::health::Health;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A thread that has missed this many checks in a row keeps the broker from being ready.
const STALLED_AFTER_CHECKS: u32 = 10;
/// After this many, a thread that never waits for a disk is taken to be stuck for good.
const STUCK_AFTER_CHECKS: u32 = 60;

/// What a thread may have to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waits {
    Never,
    /// A restart would not end such a wait, and would take the guards away.
    ForDisk,
}

/// The threads of one broker. Clones share them, and they run until the process ends.
#[derive(Clone, Default)]
pub(crate) struct Threads {
    pub(crate) health: Health,
    watched: Arc<Mutex<Vec<Watched>>>,
    #[cfg(test)]
    stand_ins: Option<Arc<StandIns>>,
}

/// Gives the runtime that stands in for the thread with some name.
#[cfg(test)]
type StandIns = dyn Fn(&str) -> runtime::Handle + Send + Sync;

struct Watched {
    name: &'static str,
    waits: Waits,
    missed_checks: Arc<AtomicU32>,
}

impl Threads {
    /// Starts a thread that the watchdog looks after, and returns the handle of its runtime.
    pub(crate) fn start(&self, name: &'static str, waits: Waits) -> io::Result<runtime::Handle> {
        #[cfg(test)]
        if let Some(stand_ins) = &self.stand_ins {
            return Ok(stand_ins(name));
        }
        let runtime = start_thread(name)?;
        self.watch(name, waits, &runtime);
        Ok(runtime)
    }

    /// Starts the watchdog on a thread of its own. Nothing that runs there may block.
    pub(crate) fn start_watchdog(&self) -> io::Result<runtime::Handle> {
        let runtime = start_thread("watchdog")?;
        runtime.spawn(
            self.health
                .supervise("watchdog", self.clone().run_watchdog()),
        );
        Ok(runtime)
    }

    /// Returns threads that are never started, because `runtime_of` gives a runtime for each.
    #[cfg(test)]
    pub(crate) fn stand_ins(
        runtime_of: impl Fn(&str) -> runtime::Handle + Send + Sync + 'static,
    ) -> Self {
        Self {
            stand_ins: Some(Arc::new(runtime_of)),
            ..Self::default()
        }
    }

    /// Has the watchdog look after the thread that runs `runtime`.
    pub(crate) fn watch(&self, name: &'static str, waits: Waits, runtime: &runtime::Handle) {
        let missed_checks = Arc::new(AtomicU32::new(0));
        self.watched.lock().push(Watched {
            name,
            waits,
            missed_checks: Arc::clone(&missed_checks),
        });
        runtime.spawn(async move {
            loop {
                missed_checks.store(0, Ordering::Relaxed);
                sleep(2 * CHECK_INTERVAL).await;
            }
        });
    }

    async fn run_watchdog(self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            for thread in self.watched.lock().iter() {
                thread.check(&self.health);
            }
        }
    }
}

fn start_thread(name: &'static str) -> io::Result<runtime::Handle> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name(format!("{name}-pool"))
        // A sandbox may tie a plugin's life to that of the thread that has started the plugin.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .build()?;
    let handle = runtime.handle().clone();
    let builder = thread::Builder::new().name(name.into());
    builder.spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

impl Watched {
    fn check(&self, health: &Health) {
        let missed = self.missed_checks.fetch_add(1, Ordering::Relaxed);
        let part = format!("{} thread", self.name);
        let stalled = format!("has not run for {:?}", CHECK_INTERVAL * missed);
        match self.waits {
            _ if missed < STALLED_AFTER_CHECKS => health.report(&part, None),
            Waits::ForDisk => {
                let detail = format!("{stalled}; check the disk that has HOOKWIRE_HOME");
                health.report(&part, Some(detail));
            }
            Waits::Never if missed < STUCK_AFTER_CHECKS => health.report(&part, Some(stalled)),
            Waits::Never => health.report_fatal(&part, format!("{stalled}; restart the broker")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the broker is ready, and whether it is live.
    fn state(threads: &Threads) -> (bool, bool) {
        let health = &threads.health;
        (health.problems().is_empty(), health.is_live())
    }

    #[test]
    fn a_stalled_thread_shows_until_it_runs_again_and_only_a_disk_excuses_a_long_stall() {
        let paused = || {
            let mut builder = runtime::Builder::new_current_thread();
            builder.enable_time().start_paused(true).build().unwrap()
        };
        for (waits, stays_live) in [(Waits::Never, false), (Waits::ForDisk, true)] {
            let threads = Threads::default();
            let (watchdog, watched) = (paused(), paused());
            threads.watch("some", waits, watched.handle());
            watchdog.spawn(threads.clone().run_watchdog());
            let run = |runtime: &runtime::Runtime, seconds| {
                runtime.block_on(async { sleep(Duration::from_secs(seconds)).await });
            };

            run(&watchdog, 3);
            assert_eq!(state(&threads), (true, true));
            run(&watchdog, 3);
            assert_eq!(state(&threads), (false, true));
            run(&watchdog, 30);
            assert_eq!(state(&threads), (false, stays_live));
            run(&watched, 1);
            run(&watchdog, 1);
            assert_eq!(state(&threads), (true, true));
        }
    }

    #[tokio::test]
    async fn a_task_that_panics_ends_the_brokers_liveness() {
        let threads = Threads::default();
        let runtime = threads.start("some", Waits::Never).unwrap();
        let task = threads.health.supervise("task", async { panic!("a bug") });
        assert_eq!(runtime.spawn(task).await.unwrap(), None::<()>);
        assert_eq!(state(&threads), (false, false));
    }
}
