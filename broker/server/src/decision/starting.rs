//! The wait for a plugin that is starting.
//!
//! A plugin that is starting has done nothing wrong, so its deadline begins only once it has
//! connected, and its circuit breaker hears nothing of the wait. The budget still holds (promise
//! P2).

use std::time::Instant;

use hookwire_core::pipeline::Question;
use hookwire_proto::{Cause, Failure};
use tokio::time::timeout_at;

use crate::{clock, deployment::Subscriber};

/// Waits for the subscriber's sidecar to start, and returns when the question counts as asked, and
/// its deadline.
pub(super) async fn until_started(
    subscriber: &Subscriber,
    question: &Question,
) -> Result<(Instant, Instant), Failure> {
    let sidecar = &subscriber.sidecar;
    sidecar.startup.note_call();
    let settled = timeout_at(question.latest.into(), sidecar.startup.until_settled()).await;
    if settled.is_err() {
        return Err(Cause::Unavailable.with("it did not start within the hook's budget"));
    }
    // A plugin that has failed to start gets no more time than one that was down already.
    if !sidecar.exchange().connected_lanes().decisions {
        return Ok((question.asked_at, question.deadline));
    }
    let now = clock::now();
    Ok((
        now,
        question.latest.min(now + subscriber.subscription.deadline),
    ))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hookwire_proto::v1::{Outcome, Verdict};
    use tokio::time::sleep;

    use crate::{
        decision::rig::{NEVER, Rig, TRANSFORM, VETO, says},
        sidecar::Phase,
    };

    /// Returns a rig whose guard is starting, and has a deadline of one second.
    fn starting() -> Rig {
        let mut rig = Rig::new("pre_tool_call");
        let sidecar = rig.absent("guard", VETO, 1000, true);
        sidecar.startup.set_phase(Phase::Starting);
        rig
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_begins_with_the_start_and_ends_within_the_budget() {
        for (starts_after, answers_after, verdict, ends_after) in [
            (2000, 900, Verdict::Allow, 2900),
            (2000, NEVER, Verdict::Block, 3000),
            (4500, 900, Verdict::Block, 5000),
        ] {
            let rig = starting();
            let sidecar = &rig.subscribers[0].sidecar;
            let start = async {
                sleep(Duration::from_millis(starts_after)).await;
                rig.connect("guard", sidecar, move |_| {
                    (answers_after, says(Outcome::Allow, ""))
                });
                sidecar.startup.set_phase(Phase::Settled);
            };
            let ((decision, took), ()) = tokio::join!(rig.decide("{}"), start);
            assert_eq!((decision.verdict(), took), (verdict, ends_after));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_transform_that_never_starts_leaves_the_next_one_its_time() {
        let mut rig = Rig::new("pre_tool_call");
        let first = rig.absent("first", TRANSFORM, 200, false);
        first.startup.set_phase(Phase::Starting);
        let second = rig.absent("second", TRANSFORM, 1000, true);
        rig.connect("second", &second, |_| (900, says(Outcome::Allow, "")));
        let (decision, took) = rig.decide("{}").await;
        assert_eq!((decision.verdict(), took), (Verdict::Allow, 4900));
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_opens_no_breaker_and_a_failed_start_gives_no_more_time() {
        let rig = starting();
        for _ in 0..10 {
            assert_eq!(rig.decide("{}").await.1, 5000);
        }
        assert!(!rig.subscribers[0].breaker().is_open());

        let fail = async {
            sleep(Duration::from_millis(300)).await;
            let startup = &rig.subscribers[0].sidecar.startup;
            startup.set_phase(Phase::Settled);
        };
        let ((decision, took), ()) = tokio::join!(rig.decide("{}"), fail);
        assert_eq!((decision.verdict(), took), (Verdict::Block, 1000));
    }
}
