use hookwire_sdk::event_file::read_payload;
use serde_json::{Value, json};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A tracker, a clock, and one session of one live source unless a step says otherwise.
struct Story {
    tracker: Tracker,
    now: Instant,
    origin: Origin,
    session: String,
    delivered: Vec<Event>,
}

fn source(id: &str) -> Arc<Source> {
    Arc::new(Source {
        id: id.to_owned(),
        ..Source::default()
    })
}

impl Story {
    fn new() -> Self {
        let tracker = Tracker::new(Timeouts {
            max_sessions: 3,
            ..Timeouts::default()
        });
        Self {
            tracker,
            now: Instant::now(),
            origin: Some(source("a")),
            session: "s".into(),
            delivered: Vec::new(),
        }
    }

    fn send(&mut self, hook: &str, turn: &str, payload: Value) -> String {
        let payload = read_payload(payload.to_string().as_bytes()).unwrap();
        let event = Event {
            session_id: self.session.clone(),
            turn_id: turn.into(),
            payload,
            ..Event::new(hook, "work")
        };
        let is_late = self
            .tracker
            .handle_event(&event, self.origin.clone(), self.now);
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

    fn end(&mut self, source_id: &str, reason: Reason) -> String {
        self.tracker.handle_source_end(source_id, reason, self.now);
        self.synthetic()
    }

    fn synthetic(&mut self) -> String {
        let events = self.tracker.take_synthetic();
        let words = events
            .iter()
            .map(|it| {
                format!(
                    "{}({})",
                    it.hook.rsplit('_').next().unwrap(),
                    it.close_reason
                )
            })
            .collect();
        self.delivered.extend(events);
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
        let mut story = Story::new();
        for turn in turns {
            assert_eq!(
                story.play(
                    turn,
                    "pre_llm_call pre_api_request post_api_request post_llm_call on_session_end"
                ),
                ""
            );
            assert_eq!(story.wait(59 * MINUTE), "");
        }
        assert_eq!(
            [
                story.wait(MINUTE),
                story.wait(99 * MINUTE),
                story.end("a", Reason::SourceClosed)
            ],
            ["finalize(idle)", "", ""]
        );
    }
}

#[test]
fn a_last_api_error_and_silence_close_the_turn_with_every_usual_field() {
    let mut story = Story::new();
    story.send(
        "pre_llm_call",
        "t",
        json!({"task_id": "k", "model": "m", "platform": "cli", "user_message": ["hi"]}),
    );
    story.send("api_request_error", "t", last_error());
    assert_eq!(
        [story.wait(MINUTE / 12), story.wait(MINUTE / 12)],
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
        story.payload(0),
        with(
            json!({"user_message": ["hi"], "assistant_response": "", "conversation_history": [], "error": "E: down"})
        )
    );
    assert_eq!(story.payload(1), with(json!({"completed": false})));
}

#[test]
fn an_error_with_retries_left_or_with_a_fallback_closes_nothing() {
    let mut story = Story::new();
    story.send(
        "api_request_error",
        "t",
        json!({"retryable": true, "retry_count": 0, "max_retries": 3}),
    );
    assert_eq!(story.wait(10 * MINUTE), "");
    story.send("api_request_error", "t", last_error());
    assert_eq!(story.play("t", "pre_api_request") + &story.wait(MINUTE), "");
}

#[test]
fn a_turn_whose_host_may_start_its_retries_over_outlasts_the_wait_and_another_turn() {
    let (mut story, mut error) = (Story::new(), last_error());
    error["recovery_wait_s"] = json!(120);
    story.send("api_request_error", "t", error.clone());
    assert_eq!(
        story.wait(2 * MINUTE) + &story.play("other", "pre_llm_call post_llm_call on_session_end"),
        ""
    );
    story.play("t", "pre_api_request");
    story.send("api_request_error", "t", error);
    assert_eq!(
        [story.wait(2 * MINUTE), story.wait(MINUTE / 6)],
        ["", "call(api_error)end(api_error)"]
    );
}

#[test]
fn a_turn_that_ends_without_an_answer_gets_one_and_one_that_has_an_answer_only_an_end() {
    let mut story = Story::new();
    story.play("1", "pre_llm_call");
    assert_eq!(
        story.send("on_session_end", "", json!({"interrupted": true})),
        "call(no_answer)"
    );
    assert_eq!(
        ["failed", "interrupted", "error"].map(|name| story.payload(0)[name].clone()),
        [json!(false), json!(true), json!(null)]
    );
    assert_eq!(
        story.play("2", "pre_llm_call post_llm_call on_session_finalize"),
        "end(session_finalized)"
    );
    assert_eq!(story.payload(1)["completed"], true);
}

#[test]
fn a_long_tool_call_on_a_live_source_is_not_closed() {
    let mut story = Story::new();
    story.play(
        "t",
        "pre_llm_call pre_tool_call pre_tool_call post_tool_call",
    );
    assert_eq!(story.wait(10 * MINUTE) + &story.wait(1000 * MINUTE), "");
    assert_eq!(
        story.play("t", "post_tool_call") + &story.wait(15 * MINUTE),
        "call(idle)end(idle)"
    );

    story.origin = None;
    assert_eq!(
        story.play("unary", "pre_llm_call pre_tool_call") + &story.wait(15 * MINUTE),
        "call(idle)end(idle)"
    );
}

#[test]
fn what_comes_after_a_close_is_late_and_a_new_turn_reopens_the_session() {
    let mut story = Story::new();
    story.play("1", "pre_llm_call");
    assert_eq!(
        story.end("a", Reason::SourceLost),
        "call(source_lost)end(source_lost)finalize(source_lost)"
    );
    assert_eq!(
        story.play(
            "1",
            "post_tool_call transform_tool_result on_session_end on_session_finalize"
        ),
        "late".repeat(4)
    );
    assert_eq!(
        story.play("2", "pre_llm_call post_llm_call on_session_end"),
        ""
    );
    assert_eq!(
        story.end("a", Reason::SourceClosed),
        "finalize(source_closed)"
    );
}

#[test]
fn without_turn_ids_a_new_turn_closes_the_last_and_without_a_session_nothing_opens() {
    let mut story = Story::new();
    assert_eq!(
        story.play("", "pre_llm_call pre_tool_call pre_llm_call"),
        "call(new_turn)end(new_turn)"
    );
    story.session.clear();
    story.origin = Some(source("b"));
    assert_eq!(
        story.play("t", "on_session_start pre_llm_call") + &story.end("b", Reason::SourceLost),
        ""
    );
}

#[test]
fn a_session_that_two_sources_use_ends_with_the_last_of_them() {
    let mut story = Story::new();
    story.play("1", "pre_llm_call");
    story.origin = Some(source("b"));
    story.play("2", "pre_llm_call");
    assert_eq!(
        story.end("b", Reason::SourceLost),
        "call(source_lost)end(source_lost)"
    );
    assert_eq!(
        story.play("1", "post_llm_call on_session_end") + &story.end("a", Reason::SourceClosed),
        "finalize(source_closed)"
    );
}

#[test]
fn what_must_be_evicted_is_closed() {
    let mut story = Story::new();
    assert_eq!(
        (0..9)
            .map(|turn| story.play(&turn.to_string(), "pre_llm_call"))
            .collect::<String>(),
        "call(evicted)end(evicted)"
    );
    for session in ["t", "u", "v"] {
        story.wait(Duration::from_secs(1));
        story.session = session.to_owned();
        let closes = story.play("", "on_session_start");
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
            story.tracker.sessions.len(),
            story.delivered.last().unwrap().session_id.as_str()
        ),
        (3, "s")
    );
}

#[test]
fn a_restated_turn_is_closed_by_the_next_broker_but_never_twice_by_the_same() {
    let mut story = Story::new();
    story.send("pre_llm_call", "t", json!({"model": "m"}));
    story.play("t", "pre_tool_call");
    let news = story.tracker.take_news("a").remove(0);

    let mut next = Story::new();
    next.tracker
        .handle_restatement(news.clone(), &source("a"), 0, next.now);
    assert_eq!(next.wait(1000 * MINUTE), "", "its call is still open");
    for story in [&mut story, &mut next] {
        assert_eq!(
            story.end("a", Reason::SourceLost),
            "call(source_lost)end(source_lost)finalize(source_lost)"
        );
        assert_eq!(story.payload(0)["model"], "m");
        story
            .tracker
            .handle_restatement(news.clone(), &source("a"), 0, story.now);
        assert!(story.tracker.take_news("a")[0].closed);
        assert_eq!(story.end("a", Reason::SourceClosed), "");
    }
}

#[test]
fn a_turn_follows_its_session_to_a_new_id() {
    let mut story = Story::new();
    story.play("s:task:1", "pre_llm_call pre_api_request");
    story.session = "compressed".into();
    assert_eq!(
        story.play("s:task:1", "post_api_request post_llm_call on_session_end"),
        ""
    );
    assert_eq!(
        story.end("a", Reason::SourceClosed),
        "finalize(source_closed)".repeat(2)
    );
}

#[test]
fn two_brokers_give_one_close_the_same_id() {
    let ids = [(); 2].map(|()| {
        let mut story = Story::new();
        story.play("t", "pre_llm_call");
        story.end("a", Reason::SourceLost);
        [story.delivered[0].id.clone(), story.delivered[1].id.clone()]
    });
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0][0], ids[0][1]);
}
