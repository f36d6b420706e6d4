//! Random plugins, orders, delays and failures, checked from the outside against promises P2, P3
//! and P4.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use hookwire_core::subscription::Subscription;
use hookwire_proto::v1::{Decision, Outcome, Verdict};
use tokio::time::Instant;

use super::rig::*;

/// What a plugin does depends only on the seed and the call, so the checks can work it out again.
fn behaviour(seed: u64, seen: &Seen) -> Behaviour {
    let call = seen.value.bytes().chain(seen.plugin.bytes());
    let hash = call.fold(seed, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte));
    let mut rng = Rng::with_seed(hash);
    let delay = match rng.u8(..12) {
        0 => rng.u64(..3000),
        _ => rng.u64(..30),
    };
    let outcome = match rng.u8(..14) {
        0 => Outcome::Block,
        1 | 2 => Outcome::Ask,
        _ => Outcome::Allow,
    };
    let changed = format!("{{\"{}\":{}}}", seen.plugin, seen.value);
    match rng.u8(..40) {
        0 => (NEVER, None),
        1 => (delay, None),
        2 => (delay, says(Outcome::Error, "")),
        3 => (delay, says(Outcome::Unspecified, "")),
        4 => (delay, rewrites(outcome, "[]")),
        5 => (delay, rewrites(outcome, changed)),
        6..28 if seen.powers.may_transform => (delay, rewrites(outcome, changed)),
        _ => (delay, says(outcome, "")),
    }
}

/// A legal reply that came in time.
struct ValidAnswer {
    outcome: Outcome,
    /// The value that the reply leaves.
    value: String,
    /// A reply in the deadline's very millisecond may count or not.
    is_borderline: bool,
}

fn valid_answer(seed: u64, seen: &Seen) -> Option<ValidAnswer> {
    let (delay, reply) = behaviour(seed, seen);
    let reply = reply?;
    let time_left = u64::from(seen.powers.time_left_ms);
    let has_power = match reply.outcome() {
        Outcome::Allow => true,
        Outcome::Ask | Outcome::Block => seen.powers.may_block,
        Outcome::Error | Outcome::Retry | Outcome::Unspecified => false,
    };
    let value = match &reply.value {
        None => seen.value.clone(),
        Some(value) if !seen.powers.may_transform || value == "[]" => return None,
        Some(value) => String::from_utf8(value.to_vec()).unwrap(),
    };
    (has_power && delay <= time_left).then_some(ValidAnswer {
        outcome: reply.outcome(),
        value,
        is_borderline: delay == time_left,
    })
}

/// One decision, with all that its plugins were asked.
struct Run {
    seed: u64,
    decision: Decision,
    seen: Vec<Seen>,
}

impl Run {
    fn context(&self) -> String {
        format!("seed {}: {:?}\n{:#?}", self.seed, self.decision, self.seen)
    }

    /// Returns an element for each call to `plugin`.
    fn answers_of(&self, plugin: &str) -> Vec<Option<ValidAnswer>> {
        let calls = self.seen.iter().filter(|seen| seen.plugin == plugin);
        calls.map(|seen| valid_answer(self.seed, seen)).collect()
    }

    /// Checks that a call that was not blocked has passed this plugin.
    fn check_passed(&self, subscription: &Subscription) {
        let plugin = subscription.plugin();
        let fail_closed = subscription.interest.fail_closed;
        let answers = self.answers_of(plugin);
        if fail_closed {
            let has_answered = !answers.is_empty() && answers.iter().all(Option::is_some);
            assert!(has_answered, "P3, {}", self.context());
        }

        if subscription.roles.veto
            && let Some(Some(last)) = answers.last()
        {
            let final_value = self.decision.value.as_deref().unwrap_or(b"{}");
            let mut steps = self.decision.steps.iter();
            let has_failed = steps.any(|step| step.plugin == plugin && !step.failure.is_empty());
            assert!(
                last.value.as_bytes() == final_value || (has_failed && !fail_closed),
                "P4, {}",
                self.context()
            );
        }

        let valid: Vec<_> = answers.iter().flatten().collect();
        for answer in valid.iter().filter(|answer| !answer.is_borderline) {
            let is_block = answer.outcome == Outcome::Block;
            assert!(!is_block, "P4: a block was lost, {}", self.context());
        }
        let is_certain = valid.iter().all(|answer| !answer.is_borderline);
        if is_certain
            && valid
                .last()
                .is_some_and(|last| last.outcome == Outcome::Ask)
        {
            let is_ask = self.decision.verdict() == Verdict::Ask;
            assert!(is_ask, "P4: an ask was lost, {}", self.context());
        }
    }

    /// Checks that the plugin that is named for a block or an ask has given cause for it.
    fn check_deserved(&self, decider: &Subscription) {
        let decision = &self.decision;
        let is_deserved = if decision.cause == "policy" {
            let wanted = if decision.is_block() {
                Outcome::Block
            } else {
                Outcome::Ask
            };
            let answers = self.answers_of(decider.plugin());
            answers
                .iter()
                .flatten()
                .any(|answer| answer.outcome == wanted)
        } else {
            decider.interest.fail_closed && decision.is_block()
        };
        assert!(
            is_deserved && decision.message.contains(&decision.decided_by),
            "a false verdict, {}",
            self.context()
        );
    }
}

/// Makes and checks one decision, and returns its verdict and cause.
async fn simulate(seed: u64) -> (Verdict, String) {
    let mut rng = Rng::with_seed(seed);
    let mut rig = Rig::new("pre_tool_call");
    for index in 0..rng.usize(..7) {
        let name = format!("p{index}");
        let roles = [VETO, TRANSFORM, BOTH, TRACK][rng.usize(..4)];
        let deadline_ms = rng.u64(20..1500);
        let fail_closed = roles != TRACK && rng.bool();
        let sidecar = rig.absent(&name, roles, deadline_ms, fail_closed);
        if rng.u8(..25) > 0 {
            rig.connect(&name, &sidecar, move |seen| behaviour(seed, seen));
        }
    }
    let budget = rng.u64(30..3000);
    let started = Instant::now();
    let (decision, took) = rig.decide_within(budget, "{}").await;
    let seen = rig.seen.lock().clone();
    let run = Run {
        seed,
        decision,
        seen,
    };

    assert!(took <= budget, "P2, {}", run.context());
    for seen in &run.seen {
        let deadline = seen.at + Duration::from_millis(seen.powers.time_left_ms.into());
        assert!(deadline <= started + Duration::from_millis(budget + 1));
    }
    let subscribers = rig.subscribers.iter();
    let mut subscriptions = subscribers.map(|subscriber| &subscriber.subscription);
    for subscription in subscriptions.clone() {
        let max_calls = if subscription.roles == BOTH { 2 } else { 1 };
        let calls = run.answers_of(subscription.plugin()).len();
        assert!(calls <= max_calls, "{}", run.context());
        if !run.decision.is_block() {
            run.check_passed(subscription);
        }
    }
    if run.decision.verdict() != Verdict::Allow {
        let decider = subscriptions.find(|other| other.plugin() == run.decision.decided_by);
        run.check_deserved(decider.unwrap());
    }
    (run.decision.verdict(), run.decision.cause)
}

#[tokio::test(start_paused = true)]
async fn the_pipeline_keeps_its_promises() {
    let mut outcomes = BTreeMap::new();
    for seed in 0..10_000 {
        *outcomes.entry(simulate(seed).await).or_insert(0) += 1;
    }
    assert!(
        outcomes.len() == 4 && outcomes.values().all(|&count| count > 500),
        "too few of one kind: {outcomes:?}"
    );
}
