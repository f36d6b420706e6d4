//! The rules of a decision, one at a time. Each plugin is given as `(delay, reply)`.

use std::time::Duration;

use hookwire_core::subscription::Capture;
use hookwire_proto::v1::{
    Decision,
    Outcome::{self, Allow, Ask, Block},
    Reply, Verdict,
};

use super::rig::*;
use crate::pool::{Owner, tests::occupy};

fn appends(suffix: &'static str) -> impl Fn(&Seen) -> Behaviour {
    move |seen| {
        (
            5,
            rewrites(
                Allow,
                format!("{}{suffix}\"", seen.value.strip_suffix('"').unwrap()),
            ),
        )
    }
}

fn value(decision: &Decision) -> &str {
    std::str::from_utf8(decision.value()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn block_wins_in_every_ordering() {
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        for roles in [VETO, BOTH] {
            let guards =
                order.map(|index| [("a", Allow, 1), ("b", Ask, 2), ("c", Block, 900)][index]);
            let rig = guards.into_iter().fold(
                Rig::new("pre_tool_call"),
                |rig, (name, outcome, delay)| {
                    rig.with(name, roles, move |_| (delay, says(outcome, name)))
                },
            );
            let (decision, _) = rig.decide("{}").await;
            assert_eq!(
                (decision.verdict(), &*decision.message, &*decision.cause),
                (Verdict::Block, "c", "policy")
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_block_ends_the_wait_and_always_has_a_message() {
    let rig = Rig::new("pre_tool_call")
        .with("slow", VETO, |_| (NEVER, None))
        .with("no", VETO, |_| (7, says(Block, " ")));
    let (decision, took) = rig.decide("{}").await;
    assert_eq!(
        (decision.message.as_str(), took),
        ("Blocked by plugin `no`.", 7)
    );
    assert!(
        !rig.subscribers[0].sidecar.exchange().has_in_flight(),
        "the other call is cancelled"
    );
}

#[tokio::test(start_paused = true)]
async fn among_asks_the_configured_order_picks() {
    let rig = Rig::new("pre_tool_call")
        .with("a", VETO, |_| (90, says(Ask, "first")))
        .with("b", VETO, |_| (1, says(Ask, "fast")));
    let (decision, took) = rig.decide("{}").await;
    assert_eq!(
        (decision.verdict(), decision.message.as_str(), took),
        (Verdict::Ask, "first", 90)
    );
}

#[tokio::test(start_paused = true)]
async fn a_guard_sees_the_final_arguments_whatever_the_listed_order() {
    let rig = Rig::new("pre_tool_call").with("guard", VETO, |_| (1, says(Allow, "")));
    let rig = rig.with("rewrite", TRANSFORM, |_| {
        (1, rewrites(Allow, r#"{"rm":1}"#))
    });
    rig.decide("{}").await;
    assert_eq!(rig.values_seen_by("guard"), [r#"{"rm":1}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_plugin_with_both_roles_is_asked_again_only_after_anothers_change() {
    let both = |seen: &Seen| {
        (
            1,
            if seen.powers.may_transform {
                rewrites(Ask, r#"{"a":1}"#)
            } else {
                says(Allow, "")
            },
        )
    };
    for (later, asked, verdict) in [
        (r#"{"a":1}"#, 1, Verdict::Ask),
        (r#"{"b":2}"#, 2, Verdict::Allow),
    ] {
        let rig = Rig::new("pre_tool_call").with("both", BOTH, both).with(
            "later",
            TRANSFORM,
            move |_| (1, rewrites(Allow, later)),
        );
        let (decision, _) = rig.decide("{}").await;
        assert_eq!(
            (
                rig.values_seen_by("both").len(),
                decision.verdict(),
                value(&decision)
            ),
            (asked, verdict, later)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn transforms_chain_and_a_failed_one_is_skipped() {
    let rig = Rig::new("transform_tool_result")
        .with("a", TRANSFORM, appends("a"))
        .with("broken", TRANSFORM, |_| (1, None));
    let (decision, _) = rig
        .with("b", TRANSFORM, appends("b"))
        .decide(r#""x""#)
        .await;
    assert_eq!(
        (decision.verdict(), value(&decision)),
        (Verdict::Allow, r#""xab""#)
    );
}

#[tokio::test(start_paused = true)]
async fn the_empty_string_is_a_value() {
    let rig = Rig::new("transform_llm_output")
        .with("erase", TRANSFORM, |_| (1, rewrites(Allow, r#""""#)));
    assert_eq!(value(&rig.decide(r#""x""#).await.0), r#""""#);
}

#[tokio::test(start_paused = true)]
async fn text_is_withheld_when_its_transform_fails_closed() {
    let mut rig = Rig::new("transform_tool_result");
    let sidecar = rig.absent("redact", TRANSFORM, 1000, true);
    rig.connect("redact", &sidecar, |seen| {
        (1, says(Outcome::Error, &seen.value))
    });
    let (decision, _) = rig.decide(r#""a secret""#).await;
    assert!(
        decision.is_block()
            && value(&decision).starts_with("\"[Withheld by hookwire because plugin `redact`")
    );
    assert!(!format!("{decision:?}").contains("a secret"));
}

#[tokio::test(start_paused = true)]
async fn context_adders_run_side_by_side_and_are_joined_in_order() {
    let adds = |delay, text: &'static str| {
        move |_: &Seen| {
            (
                delay,
                Some(Reply {
                    context: Some(text.into()),
                    ..says(Allow, "").unwrap()
                }),
            )
        }
    };
    let rig = Rig::new("pre_llm_call")
        .with("a", TRANSFORM, adds(80, "one"))
        .with("b", TRANSFORM, adds(1, ""));
    let (decision, took) = rig
        .with("c", TRANSFORM, adds(50, "two"))
        .decide("null")
        .await;
    assert_eq!((decision.context(), took), ("one\n\ntwo", 80));
}

#[tokio::test(start_paused = true)]
async fn a_tracker_is_waited_for_and_has_no_powers() {
    let (decision, took) = Rig::new("pre_tool_call")
        .with("taint", TRACK, |_| (40, says(Block, "no")))
        .decide("{}")
        .await;
    assert_eq!(
        (decision.verdict(), decision.steps[0].failure.as_str(), took),
        (Verdict::Allow, "illegal_reply", 40)
    );
}

#[tokio::test(start_paused = true)]
async fn five_slow_plugins_share_one_budget_and_leave_the_guard_its_time() {
    let rig = ["a", "b", "c", "d", "e"]
        .iter()
        .fold(Rig::new("pre_tool_call"), |rig, name| {
            rig.with(name, TRANSFORM, |_| (NEVER, None))
        });
    let (decision, took) = rig
        .with("guard", VETO, |_| (999, says(Allow, "")))
        .decide_within(2500, "{}")
        .await;
    let failures: Vec<_> = decision
        .steps
        .iter()
        .map(|step| step.failure.as_str())
        .collect();
    assert_eq!(
        failures,
        ["timeout", "timeout", "no_time", "no_time", "no_time", ""]
    );
    assert_eq!((decision.verdict(), took), (Verdict::Allow, 2499));
}

#[tokio::test(start_paused = true)]
async fn hung_transforms_leave_time_for_a_guard_that_also_transforms() {
    let rig = ["a", "b"]
        .iter()
        .fold(Rig::new("pre_tool_call"), |rig, name| {
            rig.with(name, TRANSFORM, |_| (NEVER, None))
        });
    let rig = rig
        .with("both", BOTH, |_| (50, says(Allow, "")))
        .with("guard", VETO, |_| (50, says(Allow, "")));
    assert_eq!(
        rig.decide_within(1000, "{}").await.0.verdict(),
        Verdict::Allow
    );
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_failure_follows_the_one_policy() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let with_context = Some(Reply {
        context: Some("x".into()),
        ..says(Allow, "").unwrap()
    });
    for (behaviour, code) in [
        ((NEVER, None), "timeout"),
        ((1, None), "disconnected"),
        ((1, says(Outcome::Error, "")), "error"),
        ((1, says(Outcome::Unspecified, "")), "illegal_reply"),
        (
            (
                1,
                Some(Reply {
                    outcome: 99,
                    ..Reply::default()
                }),
            ),
            "illegal_reply",
        ),
        ((1, with_context), "illegal_reply"),
        ((1, rewrites(Allow, "[]")), "illegal_reply"),
        ((1, rewrites(Allow, "{")), "illegal_reply"),
        ((1, rewrites(Allow, "")), "illegal_reply"),
        ((1, rewrites(Allow, deep)), "illegal_reply"),
        (
            (
                1,
                rewrites(Allow, format!(r#"{{"a":"{}"}}"#, "x".repeat(1 << 20))),
            ),
            "oversize",
        ),
    ] {
        for fail_closed in [true, false] {
            let (mut rig, behaviour) = (Rig::new("pre_tool_call"), behaviour.clone());
            let sidecar = rig.absent("guard", BOTH, 1000, fail_closed);
            rig.connect("guard", &sidecar, move |_| behaviour.clone());
            let (decision, _) = rig.decide("{}").await;
            assert_eq!(
                (
                    decision.is_block(),
                    decision.steps[0].failure.as_str(),
                    &decision.value
                ),
                (fail_closed, code, &None)
            );
            assert_eq!(
                decision.cause == "failure" && decision.message.contains("`guard`"),
                fail_closed
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_twenty_hung_plugins_a_healthy_one_answers_as_fast_as_before() {
    let healthy = Rig::new("pre_tool_call").with("healthy", VETO, |_| (3, says(Allow, "")));
    let hung: Vec<_> = (0..20)
        .map(|_| Rig::new("pre_tool_call").with("hung", VETO, |_| (NEVER, None)))
        .collect();
    let flood = futures::future::join_all(
        hung.iter()
            .flat_map(|rig| (0..20).map(|_| rig.decide("{}"))),
    );
    let (_, (decision, took)) = tokio::join!(flood, healthy.decide("{}"));
    assert_eq!((decision.verdict(), took), (Verdict::Allow, 3));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_fails_at_once_and_a_probe_closes_it() {
    let rig = Rig::new("pre_tool_call").with("guard", VETO, |seen| {
        (if seen.value == "{}" { 1 } else { NEVER }, says(Allow, ""))
    });
    for _ in 0..5 {
        assert_eq!(rig.decide(r#"{"hang":1}"#).await.1, 1000);
    }
    let (decision, took) = rig.decide("{}").await;
    assert_eq!(
        (
            decision.is_block(),
            decision.steps[0].failure.as_str(),
            took
        ),
        (true, "breaker_open", 0)
    );
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(!rig.decide("{}").await.0.is_block());
    assert!(!rig.subscribers[0].status().breaker_open);
}

#[tokio::test(start_paused = true)]
async fn blocks_and_errors_never_trip_a_breaker() {
    for outcome in [Block, Outcome::Error] {
        let rig = Rig::new("pre_tool_call").with("guard", VETO, move |_| (1, says(outcome, "")));
        for _ in 0..20 {
            rig.decide("{}").await;
        }
        assert_eq!(rig.values_seen_by("guard").len(), 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_connection_closes_the_breaker() {
    let mut rig = Rig::new("pre_tool_call");
    let sidecar = rig.absent("guard", VETO, 1000, true);
    for wanted in ["unavailable"; 5].into_iter().chain(["breaker_open"]) {
        assert_eq!(rig.decide("{}").await.0.steps[0].failure, wanted);
    }
    rig.connect("guard", &sidecar, |_| (1, says(Allow, "")));
    assert!(!rig.decide("{}").await.0.is_block());
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_a_duplicate_key_is_illegal() {
    let twice = r#"{"a": {"command": "ls", "\u0063ommand": "rm"}}"#;
    let rig = Rig::new("pre_tool_call").with("rewrite", BOTH, move |_| (1, rewrites(Allow, twice)));
    let (decision, _) = rig.decide("{}").await;
    assert_eq!(decision.steps[0].failure, "illegal_reply");
    assert!(decision.is_block() && decision.message.contains("duplicate key"));
}

#[tokio::test(start_paused = true)]
async fn a_redaction_waits_only_for_those_of_its_own_profiles_calls() {
    let mut rig = Rig::new("pre_tool_call");
    rig.capture = Capture::Redacted(Default::default());
    let rig = rig.with("guard", VETO, |_| (1, says(Allow, "")));

    let _other_profile = occupy(&rig.pool, Owner::Redactions("noisy".into())).await;
    let _shadows = occupy(&rig.pool, Owner::Shadows("work".into())).await;
    assert_eq!(rig.decide("{}").await.0.verdict(), Verdict::Allow);

    let _own = occupy(&rig.pool, Owner::Redactions("work".into())).await;
    let (decision, millis) = rig.decide("{}").await;
    assert_eq!((&*decision.steps[0].failure, millis), ("overloaded", 1000));
}

#[tokio::test(start_paused = true)]
async fn those_who_see_every_call_are_asked_once_after_a_block_and_the_first_gives_the_message() {
    for roles in [VETO, BOTH] {
        let mut rig = Rig::new("pre_tool_call");
        rig.after_block = true;
        let rig = rig
            .with("slow", roles, |_| (50, says(Block, "first")))
            .with("quick", roles, |_| (1, says(Block, "second")))
            .with("logger", roles, |_| (90, says(Allow, "")));
        let (decision, _) = rig.decide("{}").await;
        assert_eq!(
            (decision.verdict(), &*decision.message),
            (Verdict::Block, "first")
        );
        assert_eq!(decision.steps.len(), 3);
        assert_eq!(rig.seen.lock().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_or_a_timeout_after_a_block_changes_nothing() {
    let mut rig = Rig::new("pre_tool_call").with("guard", BOTH, |_| (1, says(Block, "No.")));
    rig.after_block = true;
    let rig = rig
        .with("rewriter", BOTH, |_| (1, rewrites(Allow, r#"{"a":1}"#)))
        .with("hung", VETO, |_| (NEVER, None));
    let (decision, _) = rig.decide("{}").await;
    assert_eq!((&*decision.message, decision.value), ("No.", None));
    assert_eq!(rig.seen.lock().len(), 3);
}
