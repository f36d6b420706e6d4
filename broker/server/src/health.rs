//! What is wrong with the broker itself, for `status` and the probes (promise P10).
//!
//! Each *part* of the broker, such as a thread or a file, reports its own problem here and takes it
//! back when the cause is gone. The broker is not ready while any part has a problem.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use hookwire_proto::v1::Problem;
use parking_lot::Mutex;

/// The problems of one broker. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Health {
    problems: Arc<Mutex<BTreeMap<String, Entry>>>,
}

struct Entry {
    detail: String,
    /// Whether only a restart of the broker can help.
    is_fatal: bool,
}

impl Health {
    /// Sets a part's problem, or takes it back. The log gets only the changes between the two.
    pub(crate) fn report(&self, part: &str, problem: Option<String>) {
        match problem {
            Some(detail) => self.insert(part, detail, false),
            None => {
                if self.problems.lock().remove(part).is_some() {
                    tracing::info!(part, "works again");
                }
            }
        }
    }

    /// Reports a problem that only a restart of the broker can fix.
    pub(crate) fn report_fatal(&self, part: &str, detail: String) {
        self.insert(part, detail, true);
    }

    /// Runs `task`, which the broker cannot do without. If the task panics, that is a fatal problem
    /// and the result is `None`.
    pub(crate) fn supervise<F: Future>(
        &self,
        part: &str,
        task: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let health = self.clone();
        let part = part.to_owned();
        async move {
            let outcome = AssertUnwindSafe(task).catch_unwind().await;
            if outcome.is_err() {
                let detail = "has failed; restart the broker, and report this with its log";
                health.report_fatal(&part, detail.to_owned());
            }
            outcome.ok()
        }
    }

    pub(crate) fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (part, entry) in self.problems.lock().iter() {
            problems.push(Problem {
                part: part.clone(),
                detail: entry.detail.clone(),
            });
        }
        problems
    }

    /// Whether the broker can go on without a restart.
    pub(crate) fn is_live(&self) -> bool {
        !self.problems.lock().values().any(|entry| entry.is_fatal)
    }

    fn insert(&self, part: &str, detail: String, is_fatal: bool) {
        let mut problems = self.problems.lock();
        if !problems.contains_key(part) {
            tracing::error!(part, "{detail}");
        }
        problems.insert(part.to_owned(), Entry { detail, is_fatal });
    }
}
