//! Runs real shell scripts through the `exec` builtin.

use hookwire_sdk::{Answer, Harness};
use serde_json::json;

use super::*;

const CALL: &str = r#"{"tool_name":"terminal","args":{"command":"ls \u00e9 a\/b","n":1.0,"id":9007199254740993},
    "session_id":"s1","turn_id":"t, 1"}"#;

fn harness(script: &str) -> Harness {
    Harness::new(plugin())
        .profile("work")
        .config(json!({"command": ["sh", "-c", script], "timeout": "200ms"}))
}

async fn says(script: &str) -> Result<Answer, String> {
    harness(script)
        .decide("pre_tool_call", CALL)
        .await
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn stdin_is_what_hermes_writes_to_the_byte() {
    let wanted = r#"{"hook_event_name": "pre_tool_call", "tool_name": "terminal", "tool_input": {"command": "ls é a/b", "n": 1.0, "id": 9007199254740993}, "session_id": "s1", "cwd": "", "profile": "work", "extra": {"turn_id": "t, 1"}}"#;
    assert_eq!(says("cat >&2; exit 2").await, Ok(Answer::block(wanted)));
}

#[tokio::test]
async fn other_hooks_have_null_tool_fields_and_the_parents_session() {
    let answer = harness("cat >&2; exit 2")
        .decide("pre_verify", json!({"parent_session_id": "p"}))
        .await
        .unwrap();
    assert!(
        answer
            .message()
            .contains(r#""tool_name": null, "tool_input": null, "session_id": "p""#)
    );
}

#[tokio::test]
async fn each_directive_is_understood() {
    for (script, wanted) in [
        ("true", Answer::allow()),
        ("echo '{}'", Answer::allow()),
        (
            r#"echo '{"action": "block", "message": "m"}'"#,
            Answer::block("m"),
        ),
        (
            r#"echo '{"decision": "block", "reason": "r"}'"#,
            Answer::block("r"),
        ),
        (
            r#"echo '{"action": "approve", "decision": "block", "reason": 3}'"#,
            Answer::block(""),
        ),
        (
            r#"echo '{"action": "block", "message": "m"}'; exit 1"#,
            Answer::block("m"),
        ),
        (
            r#"echo '{"action": "approve", "message": "sure?"}'"#,
            Answer::ask("sure?"),
        ),
        ("echo junk; echo why >&2; exit 2", Answer::block("why")),
    ] {
        assert_eq!(says(script).await, Ok(wanted), "{script}");
    }
    let added = harness(r#"echo '{"context": "c"}'"#)
        .decide("pre_llm_call", "{}")
        .await
        .unwrap();
    assert_eq!(added.context(), Some("c"));
    let verify = harness(r#"echo '{"action": "continue", "message": "more"}'"#)
        .decide("pre_verify", "{}")
        .await;
    assert_eq!(verify.unwrap(), Answer::block("more"));
}

#[tokio::test]
async fn modify_keeps_the_other_arguments_exactly() {
    let wanted =
        Answer::allow().with_json(r#"{"command":"pwd","n":1.0,"id":9007199254740993,"new":1}"#);
    for said in [
        r#""action": "modify", "args""#,
        r#""decision": "modify", "tool_input""#,
    ] {
        assert_eq!(
            says(&format!(
                r#"echo '{{{said}: {{"command": "pwd", "new": 1}}}}'"#
            ))
            .await,
            Ok(wanted.clone())
        );
    }
}

#[tokio::test]
async fn anything_else_is_a_failure() {
    for (script, reason) in [
        ("echo oops >&2; exit 1", "exit status: 1: oops"),
        ("kill -9 $$", "signal: 9"),
        ("echo hello", "one JSON object"),
        ("echo '[]'", "one JSON object"),
        (r#"echo '{"action": "deny"}'"#, "none of block"),
        (r#"echo '{"action": true}'"#, "not a string"),
        (
            r#"echo '{"action": "modify", "args": []}'"#,
            "without an object",
        ),
        (
            r#"echo '{"hookSpecificOutput": {"permissionDecision": "deny"}}'"#,
            "Hermes does not know",
        ),
        (
            r#"echo '{"action": "block", "action": "allow"}'"#,
            "duplicate key",
        ),
        ("yes", "32 MiB"),
    ] {
        let failure = says(script).await.unwrap_err();
        assert!(failure.contains(reason), "{script}: {failure}");
    }
}

#[tokio::test]
async fn a_script_need_not_read_a_large_input() {
    let payload = json!({"args": {"text": "x".repeat(1 << 20)}});
    assert_eq!(
        harness("true")
            .decide("pre_tool_call", payload)
            .await
            .unwrap(),
        Answer::allow()
    );
}

#[tokio::test]
async fn an_observing_script_has_a_time_limit() {
    let error = harness("sleep 600")
        .observe("on_session_end", "{}")
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "the script was killed after 200ms");
}

#[tokio::test]
async fn exit_code_75_is_a_retry_for_an_observer_and_a_failure_on_a_call() {
    let exiting = |code: u8| {
        let command = json!(["sh", "-c", format!("exit {code}")]);
        Harness::new(plugin()).config(json!({"command": command}))
    };
    for (code, is_retry) in [(75, true), (1, false)] {
        let error = exiting(code)
            .observe("post_tool_call", CALL)
            .await
            .unwrap_err();
        assert_eq!(error.is::<Retry>(), is_retry);
    }
    assert!(says("exit 75").await.unwrap_err().contains("75"));
}

#[tokio::test]
async fn a_script_that_cannot_start_or_is_terminated_does_not_consume_its_event() {
    for command in [json!(["/no/such/script"]), json!(["sh", "-c", "kill $$"])] {
        let harness = Harness::new(plugin()).config(json!({"command": command}));
        let error = harness.observe("post_tool_call", CALL).await.unwrap_err();
        assert!(error.is::<Retry>(), "{command}: {error}");
    }
}

#[tokio::test]
async fn a_script_that_has_ended_has_answered_and_what_it_left_behind_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let [go, done] = ["go", "done"].map(|name| folder.path().join(name));
    let (go_path, done_path) = (go.display(), done.display());
    let notifier = format!(
        "(for _ in $(seq 600); do [ -e {go_path} ] && break; sleep 0.1; done; \
         echo late && echo late >&2 && touch {done_path}) &"
    );
    for (answer, wanted) in [
        ("", Answer::allow()),
        (
            r#"echo '{"action": "block", "message": "m"}'"#,
            Answer::block("m"),
        ),
    ] {
        assert_eq!(says(&format!("{notifier} {answer}")).await, Ok(wanted));
    }
    std::fs::write(go, "").unwrap();
    let finished = async {
        while !done.exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), finished)
        .await
        .unwrap();
}

#[tokio::test]
async fn an_answer_that_a_child_passes_on_after_the_script_has_ended_counts() {
    let mut command = Command::new("sh");
    command.args(["-c", r#"(sleep 0.2; echo '{"action": "block"}') &"#]);
    let finished = process::run(command, b"", Duration::from_secs(60))
        .await
        .unwrap();
    assert_eq!(finished.stdout, b"{\"action\": \"block\"}\n");
}

#[tokio::test]
async fn with_a_dialect_only_a_crash_or_a_block_that_cannot_be_read_is_a_failure() {
    for (script, fails_open, fails_closed) in [
        ("echo '{}'", false, false),
        ("exit 1", false, true),
        ("echo fine", false, true),
        ("echo Traceback >&2; exit 1", true, true),
        ("no-such-program 2>/dev/null", true, true),
        ("kill -9 $$", true, true),
        (r#"echo '{"action": "block", "n": NaN}'"#, true, true),
    ] {
        for (fail_closed, wanted) in [(false, fails_open), (true, fails_closed)] {
            let config = json!({
                "command": ["sh", "-c", script],
                "dialect": "hermes-0.22",
                "fail_closed": fail_closed,
            });
            let answer = harness("")
                .config(config)
                .decide("pre_tool_call", CALL)
                .await;
            assert_eq!(answer.is_err(), wanted, "{script}, {fail_closed}");
        }
    }
}
