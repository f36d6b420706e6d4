//! Supervises the store's tasks: one that fails or panics is reported, and started again.
//!
//! A task keeps nothing of value to itself. The outbox and the cursors belong to the queue, so a
//! new attempt goes on where the last one stopped.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use tokio::time::{Instant, sleep};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Makes attempts until one succeeds, and passes each failure to `report`.
pub(super) async fn until_done<T, Attempt: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> Attempt,
    report: impl Fn(anyhow::Error),
) -> T {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let started = Instant::now();
        match AssertUnwindSafe(attempt()).catch_unwind().await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => report(error),
            Err(_) => report(anyhow!("a task has panicked; report this with the log")),
        }
        if started.elapsed() > LONGEST_PAUSE {
            pause = SHORTEST_PAUSE;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use anyhow::bail;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_or_fails_is_reported_and_started_again() {
        let reports = RefCell::new(Vec::new());
        let attempt = || async {
            let failures = reports.borrow().len();
            match failures {
                0 => panic!("on purpose"),
                1 => bail!("refused"),
                _ => Ok("done"),
            }
        };
        let report = |error: anyhow::Error| reports.borrow_mut().push(error.to_string());

        assert_eq!(until_done(attempt, report).await, "done");
        assert!(reports.borrow()[0].contains("panicked"));
        assert_eq!(reports.borrow()[1], "refused");
    }
}
