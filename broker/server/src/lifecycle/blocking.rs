//! Runs work that may hang, such as reading a file on a mount that has gone away.
//!
//! Such work cannot be cancelled, so each hang costs a thread of the blocking pool. A [`FilePool`]
//! bounds that cost for one kind of work, and work that hangs does not keep other work waiting.

use std::{io, sync::Arc, time::Duration};

use tokio::{runtime, sync::Semaphore, time::timeout};

/// Work that has run for this long counts as hung.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(5);
/// How much quick work runs at once, so that a burst of it does not start hundreds of threads.
const MAX_QUICK: usize = 8;
/// Work that has run for this long no longer counts as quick, and lets the next begin.
const QUICK_WITHIN: Duration = Duration::from_millis(50);

pub(crate) struct FilePool {
    runtime: runtime::Handle,
    quick: Semaphore,
    threads: Arc<Semaphore>,
    max_threads: usize,
}

impl FilePool {
    pub(crate) fn new(runtime: &runtime::Handle, max_threads: usize) -> Self {
        Self {
            runtime: runtime.clone(),
            quick: Semaphore::new(MAX_QUICK),
            threads: Arc::new(Semaphore::new(max_threads)),
            max_threads,
        }
    }

    /// Runs `work` for as long as it takes, and calls `report_hang` once it counts as hung.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        report_hang: impl FnOnce(),
    ) -> io::Result<T> {
        let turn = self.quick.acquire().await;
        let Ok(thread) = Arc::clone(&self.threads).try_acquire_owned() else {
            return Err(io::Error::other(format!(
                "{} earlier file operations still hang; repair their files, or restart the broker",
                self.max_threads
            )));
        };
        let mut running = self.runtime.spawn_blocking(move || {
            let _thread = thread;
            work()
        });

        if let Ok(outcome) = timeout(QUICK_WITHIN, &mut running).await {
            return Ok(outcome?);
        }
        drop(turn);
        if let Ok(outcome) = timeout(HUNG_AFTER, &mut running).await {
            return Ok(outcome?);
        }
        report_hang();
        Ok(running.await?)
    }

    /// Runs `work`, and stops waiting for it once it counts as hung.
    pub(crate) async fn try_run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let hung = tokio::sync::Notify::new();
        tokio::select! {
            outcome = self.run(work, || hung.notify_one()) => outcome,
            () = hung.notified() => Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no answer within {HUNG_AFTER:?}; see whether a pipe or a mount hangs"),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn hung_work_holds_up_no_other_until_it_has_all_the_threads() {
        let max_threads = MAX_QUICK + 1;
        let pool = FilePool::new(&runtime::Handle::current(), max_threads);
        let barrier = Arc::new(Barrier::new(max_threads + 1));
        let hang = || {
            let barrier = Arc::clone(&barrier);
            let hanging = pool.run(move || barrier.wait().is_leader(), || {});
            timeout(QUICK_WITHIN / 5, hanging)
        };
        for _ in 0..MAX_QUICK {
            assert!(hang().await.is_err());
        }
        assert_eq!(pool.try_run(|| 7).await.unwrap(), 7);

        assert!(hang().await.is_err());
        let refusal = pool.try_run(|| 7).await.unwrap_err();
        barrier.wait();
        assert!(refusal.to_string().contains("still hang"));
    }
}
