//! Random plugins, orders, delays and failures, checked from the outside against promises P2, P3 and P4.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use hookwire_proto::v1::{Outcome, Verdict};
use tokio::time::Instant;

use super::rig::*;

/// What a plugin does depends only on the seed and on the call, so the checker can work it out again.
fn conduct(seed: u64, seen: &Seen) -> Conduct {
    let mut rng = Rng::with_seed(
        seen.value
            .bytes()
            .chain(seen.plugin.bytes())
            .fold(seed, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte)),
    );
    let delay = if rng.u8(..12) == 0 {
        rng.u64(..3000)
    } else {
        rng.u64(..30)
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

/// A legal reply that came in time: its outcome, and the value that it leaves.
fn valid_answer(seed: u64, seen: &Seen) -> Option<(Outcome, String)> {
    let (delay, reply) = conduct(seed, seen);
    let reply = reply.filter(|_| delay <= seen.powers.time_left_ms.into())?;
    let has_power = match reply.outcome() {
        Outcome::Allow => true,
        Outcome::Ask | Outcome::Block => seen.powers.may_block,
        Outcome::Error | Outcome::Unspecified => false,
    };
    let value = reply
        .value
        .as_ref()
        .map(|value| String::from_utf8(value.to_vec()).unwrap());
    let is_legal = has_power
        && value
            .as_ref()
            .is_none_or(|value| seen.powers.may_transform && value != "[]");
    is_legal.then(|| (reply.outcome(), value.unwrap_or(seen.value.clone())))
}

async fn simulate(seed: u64) -> (Verdict, String) {
    let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new("pre_tool_call"));
    for index in 0..rng.usize(..7) {
        let (name, roles) = (
            format!("p{index}"),
            [VETO, TRANSFORM, BOTH, TRACK][rng.usize(..4)],
        );
        let sidecar = rig.absent(
            &name,
            roles,
            rng.u64(20..1500),
            roles != TRACK && rng.bool(),
        );
        if rng.u8(..25) > 0 {
            rig.connect(&name, &sidecar, move |seen| conduct(seed, seen));
        }
    }
    let (budget, started) = (rng.u64(30..3000), Instant::now());
    let (decision, took) = rig.decide_within(budget, "{}").await;
    let seen = rig.seen.lock().clone();
    let final_value = decision
        .value
        .as_ref()
        .map_or("{}", |value| std::str::from_utf8(value).unwrap());
    let context = format!("seed {seed}: {decision:?}\n{seen:#?}");

    assert!(took <= budget, "P2, {context}");
    assert!(seen.iter().all(
        |it| it.at + Duration::from_millis(it.powers.time_left_ms.into())
            <= started + Duration::from_millis(budget + 1)
    ));
    let mut asked = false;
    for subscription in rig
        .subscribers
        .iter()
        .map(|subscriber| subscriber.subscription())
    {
        let calls: Vec<_> = seen
            .iter()
            .filter(|seen| seen.plugin == subscription.interest.plugin)
            .collect();
        let answers: Vec<_> = calls.iter().map(|seen| valid_answer(seed, seen)).collect();
        assert!(
            calls.len() <= if subscription.roles == BOTH { 2 } else { 1 },
            "{context}"
        );
        if decision.is_block() {
            continue;
        }
        if subscription.interest.fail_closed {
            assert!(
                !answers.is_empty() && answers.iter().all(Option::is_some),
                "P3, {context}"
            );
        }
        if let (true, Some(Some((_, judged)))) = (subscription.roles.veto, answers.last()) {
            let was_lost = decision.steps.iter().any(|step| {
                step.plugin == subscription.interest.plugin && !step.failure.is_empty()
            });
            assert!(
                judged == final_value || (was_lost && !subscription.interest.fail_closed),
                "P4, {context}"
            );
        }
        // A reply in the deadline's very millisecond may count or not.
        let outcomes = calls
            .iter()
            .filter(|seen| conduct(seed, seen).0 != u64::from(seen.powers.time_left_ms));
        let outcomes: Vec<_> = outcomes
            .filter_map(|seen| Some(valid_answer(seed, seen)?.0))
            .collect();
        assert!(
            !outcomes.contains(&Outcome::Block),
            "P4: a block was lost, {context}"
        );
        asked |= outcomes.len() == answers.iter().flatten().count()
            && outcomes.last() == Some(&Outcome::Ask);
    }
    assert!(
        !asked || decision.verdict() == Verdict::Ask,
        "P4: an ask was lost, {context}"
    );

    if decision.verdict() != Verdict::Allow {
        let decider = rig
            .subscribers
            .iter()
            .map(|it| it.subscription())
            .find(|it| it.interest.plugin == decision.decided_by)
            .unwrap();
        let mut answers = seen
            .iter()
            .filter(|seen| seen.plugin == decision.decided_by)
            .filter_map(|seen| valid_answer(seed, seen));
        let is_deserved = match decision.cause.as_str() {
            "policy" => answers.any(|(outcome, _)| {
                (outcome == Outcome::Block) == decision.is_block() && outcome != Outcome::Allow
            }),
            _ => decider.interest.fail_closed && decision.is_block(),
        };
        assert!(
            is_deserved && decision.message.contains(&decision.decided_by),
            "a false verdict, {context}"
        );
    }
    (decision.verdict(), decision.cause)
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
