use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::testing::start_time;

const MINUTE: Duration = Duration::from_secs(60);

/// A tracker, a clock, and one session of one live source unless a step says otherwise.
struct Scenario {
    tracker: Tracker,
    now: Instant,
    source: Option<Arc<Source>>,
    session: String,
    delivered: Vec<Event>,
}

fn source(id: &str) -> Arc<Source> {
    Arc::new(Source {
        id: id.to_owned(),
        ..Source::default()
    })
}

impl Scenario {
    fn new() -> Self {
        let tracker = Tracker::new(ClosingLimits {
            max_sessions: 3,
            ..ClosingLimits::default()
        });
        Self {
            tracker,
            now: start_time(),
            source: Some(source("a")),
            session: "s".into(),
            delivered: Vec::new(),
        }
    }

    /// Sends an event. Returns the synthetic events that it caused, and `late` if it was late.
    fn send(&mut self, hook: &str, turn: &str, payload: Value) -> String {
        let fields = payload.as_object().unwrap().iter();
        let payload = fields
            .map(|(name, value)| (name.clone(), value.to_string().into()))
            .collect();
        let event = Event {
            session_id: self.session.clone(),
            turn_id: turn.into(),
            payload,
            ..Event::new(hook, "work")
        };
        let is_late = self
            .tracker
            .handle_event(&(&event).into(), self.source.clone(), self.now);
        self.synthetic() + if is_late { "late" } else { "" }
    }

    /// Sends hooks with no payload, and returns all that the tracker said of them.
    fn play(&mut self, turn: &str, hooks: &str) -> String {
        hooks
            .split(' ')
            .map(|hook| self.send(hook, turn, json!({})))
            .collect()
    }

    fn wait(&mut self, time: Duration) -> String {
        self.now += time;
        self.tracker.handle_tick(self.now);
        self.synthetic()
    }

    fn end(&mut self, source_id: &str, reason: CloseReason) -> String {
        self.tracker.handle_source_end(source_id, reason, self.now);
        self.synthetic()
    }

    /// Takes the synthetic events, and returns the last word of each hook with the reason.
    fn synthetic(&mut self) -> String {
        let mut words = String::new();
        for event in self.tracker.take_synthetic() {
            let last_word = event.hook.rsplit('_').next().unwrap();
            words += &format!("{last_word}({})", event.close_reason);
            self.delivered.push(event);
        }
        words
    }

    fn payload(&self, index: usize) -> Value {
        self.delivered[index]
            .payload
            .iter()
            .map(|(name, text)| (name, serde_json::from_slice::<Value>(text).unwrap()))
            .collect()
    }
}

fn last_error() -> Value {
    json!({"retryable": true, "retry_count": 2, "max_retries": 3, "error": {"type": "E", "message": "down"}})
}

#[test]
fn three_proper_turns_get_nothing_extra_and_their_abandoned_session_one_close() {
    for turns in [["1", "2", "3"], ["", "", ""]] {
        let mut scenario = Scenario::new();
        for turn in turns {
            assert_eq!(
                scenario.play(
                    turn,
                    "pre_llm_call pre_api_request post_api_request post_llm_call on_session_end"
                ),
                ""
            );
            assert_eq!(scenario.wait(59 * MINUTE), "");
        }
        assert_eq!(
            [
                scenario.wait(MINUTE),
                scenario.wait(99 * MINUTE),
                scenario.end("a", CloseReason::SourceClosed)
            ],
            ["finalize(idle)", "", ""]
        );
    }
}

#[test]
fn a_last_api_error_and_silence_close_the_turn_with_every_usual_field() {
    let mut scenario = Scenario::new();
    scenario.send(
        "pre_llm_call",
        "t",
        json!({"task_id": "k", "model": "m", "platform": "cli", "user_message": ["hi"]}),
    );
    scenario.send("api_request_error", "t", last_error());
    assert_eq!(
        [scenario.wait(MINUTE / 12), scenario.wait(MINUTE / 12)],
        ["", "call(api_error)end(api_error)"]
    );
    let usual = json!({"session_id": "s", "task_id": "k", "turn_id": "t", "model": "m", "platform": "cli",
        "telemetry_schema_version": "hermes.observer.v1", "failed": true, "interrupted": false});
    let with = |more: Value| {
        Value::from_iter(
            usual
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(more.as_object().unwrap().clone()),
        )
    };
    assert_eq!(
        scenario.payload(0),
        with(
            json!({"user_message": ["hi"], "assistant_response": "", "conversation_history": [], "error": "E: down"})
        )
    );
    assert_eq!(scenario.payload(1), with(json!({"completed": false})));
}

#[test]
fn an_error_with_retries_left_or_with_a_fallback_closes_nothing() {
    let mut scenario = Scenario::new();
    scenario.send(
        "api_request_error",
        "t",
        json!({"retryable": true, "retry_count": 0, "max_retries": 3}),
    );
    assert_eq!(scenario.wait(10 * MINUTE), "");
    scenario.send("api_request_error", "t", last_error());
    assert_eq!(
        scenario.play("t", "pre_api_request") + &scenario.wait(MINUTE),
        ""
    );
}

#[test]
fn a_turn_whose_host_may_start_its_retries_over_outlasts_the_wait_and_another_turn() {
    let (mut scenario, mut error) = (Scenario::new(), last_error());
    error["recovery_wait_s"] = json!(120);
    scenario.send("api_request_error", "t", error.clone());
    assert_eq!(
        scenario.wait(2 * MINUTE)
            + &scenario.play("other", "pre_llm_call post_llm_call on_session_end"),
        ""
    );
    scenario.play("t", "pre_api_request");
    scenario.send("api_request_error", "t", error);
    assert_eq!(
        [scenario.wait(2 * MINUTE), scenario.wait(MINUTE / 6)],
        ["", "call(api_error)end(api_error)"]
    );
}

#[test]
fn a_turn_that_ends_without_an_answer_gets_one_and_one_that_has_an_answer_only_an_end() {
    let mut scenario = Scenario::new();
    scenario.play("1", "pre_llm_call");
    assert_eq!(
        scenario.send("on_session_end", "", json!({"interrupted": true})),
        "call(no_answer)"
    );
    assert_eq!(
        ["failed", "interrupted", "error"].map(|name| scenario.payload(0)[name].clone()),
        [json!(false), json!(true), json!(null)]
    );
    assert_eq!(
        scenario.play("2", "pre_llm_call post_llm_call on_session_finalize"),
        "end(session_finalized)"
    );
    assert_eq!(scenario.payload(1)["completed"], true);
}

#[test]
fn a_long_tool_call_on_a_live_source_is_not_closed() {
    let mut scenario = Scenario::new();
    scenario.play(
        "t",
        "pre_llm_call pre_tool_call pre_tool_call post_tool_call",
    );
    assert_eq!(
        scenario.wait(10 * MINUTE) + &scenario.wait(1000 * MINUTE),
        ""
    );
    assert_eq!(
        scenario.play("t", "post_tool_call") + &scenario.wait(15 * MINUTE),
        "call(idle)end(idle)"
    );

    scenario.source = None;
    assert_eq!(
        scenario.play("unary", "pre_llm_call pre_tool_call") + &scenario.wait(15 * MINUTE),
        "call(idle)end(idle)"
    );
}

#[test]
fn what_comes_after_a_close_is_late_and_a_new_turn_reopens_the_session() {
    let mut scenario = Scenario::new();
    scenario.play("1", "pre_llm_call");
    assert_eq!(
        scenario.end("a", CloseReason::SourceLost),
        "call(source_lost)end(source_lost)finalize(source_lost)"
    );
    assert_eq!(
        scenario.play(
            "1",
            "post_tool_call transform_tool_result on_session_end on_session_finalize"
        ),
        "late".repeat(4)
    );
    assert_eq!(
        scenario.play("2", "pre_llm_call post_llm_call on_session_end"),
        ""
    );
    assert_eq!(
        scenario.end("a", CloseReason::SourceClosed),
        "finalize(source_closed)"
    );
}

#[test]
fn without_turn_ids_a_new_turn_closes_the_last_and_without_a_session_nothing_opens() {
    let mut scenario = Scenario::new();
    assert_eq!(
        scenario.play("", "pre_llm_call pre_tool_call pre_llm_call"),
        "call(new_turn)end(new_turn)"
    );
    scenario.session.clear();
    scenario.source = Some(source("b"));
    assert_eq!(
        scenario.play("t", "on_session_start pre_llm_call")
            + &scenario.end("b", CloseReason::SourceLost),
        ""
    );
}

#[test]
fn a_session_that_two_sources_use_ends_with_the_last_of_them() {
    let mut scenario = Scenario::new();
    scenario.play("1", "pre_llm_call");
    scenario.source = Some(source("b"));
    scenario.play("2", "pre_llm_call");
    assert_eq!(
        scenario.end("b", CloseReason::SourceLost),
        "call(source_lost)end(source_lost)"
    );
    assert_eq!(
        scenario.play("1", "post_llm_call on_session_end")
            + &scenario.end("a", CloseReason::SourceClosed),
        "finalize(source_closed)"
    );
}

#[test]
fn what_must_be_evicted_is_closed() {
    let mut scenario = Scenario::new();
    assert_eq!(
        (0..9)
            .map(|turn| scenario.play(&turn.to_string(), "pre_llm_call"))
            .collect::<String>(),
        "call(evicted)end(evicted)"
    );
    for session in ["t", "u", "v"] {
        scenario.wait(Duration::from_secs(1));
        scenario.session = session.to_owned();
        let closes = scenario.play("", "on_session_start");
        assert_eq!(
            closes,
            if session == "v" {
                "call(evicted)end(evicted)".repeat(8) + "finalize(evicted)"
            } else {
                String::new()
            }
        );
    }
    assert_eq!(
        (
            scenario.tracker.sessions.len(),
            scenario.delivered.last().unwrap().session_id.as_str()
        ),
        (3, "s")
    );
}

#[test]
fn a_restated_turn_is_closed_by_the_next_broker_but_never_twice_by_the_same() {
    let mut scenario = Scenario::new();
    scenario.send("pre_llm_call", "t", json!({"model": "m"}));
    scenario.play("t", "pre_tool_call");
    let news = scenario.tracker.take_news("a").remove(0);

    let mut next = Scenario::new();
    next.tracker
        .handle_restatement(news.clone(), &source("a"), 0, next.now);
    assert_eq!(next.wait(1000 * MINUTE), "", "its call is still open");
    for scenario in [&mut scenario, &mut next] {
        assert_eq!(
            scenario.end("a", CloseReason::SourceLost),
            "call(source_lost)end(source_lost)finalize(source_lost)"
        );
        assert_eq!(scenario.payload(0)["model"], "m");
        scenario
            .tracker
            .handle_restatement(news.clone(), &source("a"), 0, scenario.now);
        assert!(scenario.tracker.take_news("a")[0].closed);
        assert_eq!(scenario.end("a", CloseReason::SourceClosed), "");
    }
}

#[test]
fn a_turn_follows_its_session_to_a_new_id() {
    let mut scenario = Scenario::new();
    scenario.play("s:task:1", "pre_llm_call pre_api_request");
    scenario.session = "compressed".into();
    assert_eq!(
        scenario.play("s:task:1", "post_api_request post_llm_call on_session_end"),
        ""
    );
    assert_eq!(
        scenario.end("a", CloseReason::SourceClosed),
        "finalize(source_closed)".repeat(2)
    );
}

#[test]
fn two_brokers_give_one_close_the_same_id() {
    let ids = [(); 2].map(|()| {
        let mut scenario = Scenario::new();
        scenario.play("t", "pre_llm_call");
        scenario.end("a", CloseReason::SourceLost);
        [
            scenario.delivered[0].id.clone(),
            scenario.delivered[1].id.clone(),
        ]
    });
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0][0], ids[0][1]);
}

#[test]
fn a_closed_turn_frees_the_room_of_its_user_message() {
    let mut scenario = Scenario::new();
    let message = "x".repeat(60 << 10);
    // Together these are more than the tracker keeps at one time.
    for turn in 0..300 {
        let turn = turn.to_string();
        scenario.send("pre_llm_call", &turn, json!({"user_message": message}));
        assert_eq!(scenario.play(&turn, "on_session_end"), "call(no_answer)");
    }
    assert_eq!(scenario.payload(299)["user_message"], message);
}
