//! Makes one request, and works out from the answer what becomes of its batch.

use backon::BackoffBuilder;

use super::{BACKOFF, Fate, MAX_PAUSE, Worker};
use crate::tracer::{
    backend::{Failure, Outcome, Request},
    export::{record::Record, state::Destination},
    health::Part,
    otlp,
};

impl Worker {
    pub(super) async fn send(&mut self, destination: &Destination, batch: Vec<Record>) -> Fate {
        let count = batch.len();
        let backend = match &destination.backend {
            Ok(backend) => backend,
            Err(mistake) => {
                self.state
                    .send_modify(|state| state.failure = Some(mistake.clone()));
                return Fate::Kept(MAX_PAUSE);
            }
        };
        let outcome = backend.send(request(batch, destination)).await;
        let name = destination.name();
        if destination.settings.is_debug && matches!(outcome, Outcome::Accepted { .. }) {
            eprintln!("sent {count} spans to {name}");
        }
        let (fate, problem) = self.handle_outcome(outcome, count, &name);

        if matches!(fate, Fate::Accepted | Fate::Dropped) {
            self.overdue = self.overdue.saturating_sub(count);
        }
        let is_kept = matches!(fate, Fate::Kept(_));
        if !is_kept {
            self.pauses = BACKOFF.build();
        }
        self.state.send_modify(|state| {
            // A failure of the former backend says nothing about a new one.
            state.failure = problem.clone().filter(|_| is_kept && !state.is_redirected);
            state.is_proven |= !is_kept;
        });
        if fate != Fate::Split {
            self.health
                .set_problem(Part::Backend(self.dialect), problem);
        }
        fate
    }

    /// Returns what becomes of a batch of `count` spans, and the problem to show.
    fn handle_outcome(
        &mut self,
        outcome: Outcome,
        count: usize,
        name: &str,
    ) -> (Fate, Option<String>) {
        match outcome {
            Outcome::Accepted { rejected, message } => {
                self.limit = self.limit.saturating_mul(2);
                let cause = format!("rejected {rejected} spans: {message}");
                let problem =
                    (rejected > 0 || !message.is_empty()).then(|| format!("{name} {cause}"));
                self.count_dropped(
                    rejected,
                    name,
                    &Failure {
                        cause,
                        remedy: "read its log",
                    },
                );
                (Fate::Accepted, problem)
            }
            Outcome::TryAgain(Failure { cause, remedy }, pause) => {
                let problem = format!("{name} {cause}, so its spans wait; {remedy}");
                (Fate::Kept(pause), Some(problem))
            }
            Outcome::Refused(_) if count > 1 => {
                self.limit = count / 2;
                (Fate::Split, None)
            }
            Outcome::Refused(failure) => {
                self.count_dropped(1, name, &failure);
                let Failure { cause, remedy } = failure;
                (
                    Fate::Dropped,
                    Some(format!("{name} {cause}, so a span is lost; {remedy}")),
                )
            }
        }
    }

    /// The count stays in `status` when the problem has passed.
    fn count_dropped(&mut self, count: u64, name: &str, last: &Failure) {
        if count == 0 {
            return;
        }
        self.dropped = self.dropped.saturating_add(count);
        let (dropped, Failure { cause, remedy }) = (self.dropped, last);
        let warning =
            format!("spans dropped: {dropped}, the last because {name} {cause}; {remedy}");
        self.health
            .set_warning(Part::Backend(self.dialect), Some(warning));
    }
}

/// A batch is either one score, or only spans.
fn request(mut batch: Vec<Record>, destination: &Destination) -> Request {
    if let Some(score) = batch.first_mut().and_then(|record| record.score.take()) {
        return Request::Score(score);
    }
    let spans = batch.into_iter().filter_map(|record| record.span).collect();
    Request::Spans(otlp::encode_request(spans, &destination.settings))
}
