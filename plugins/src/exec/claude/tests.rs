//! Runs real scripts that were written for Claude Code on Hermes's events.

use hookwire_sdk::{Answer, Harness};
use serde_json::{Value, json};

use crate::exec::plugin;

/// Blocks with the script's own input as the message.
const ECHO: &str = "cat >&2; exit 2";

async fn answer(script: &str, config: Value, hook: &str, payload: Value) -> Result<Answer, String> {
    let mut whole = json!({"command": ["sh", "-c", script], "dialect": "claude"});
    let more = config.as_object().unwrap().clone();
    whole.as_object_mut().unwrap().extend(more);
    let harness = Harness::new(plugin()).config(whole);
    harness
        .decide(hook, payload)
        .await
        .map_err(|it| it.to_string())
}

async fn before_tool(script: &str, tool: &str, args: Value) -> Result<Answer, String> {
    let payload = json!({"tool_name": tool, "args": args, "cwd": "/usr", "first_cwd": "/"});
    answer(script, json!({}), "pre_tool_call", payload).await
}

fn prints(reply: &Value) -> String {
    format!("cat >/dev/null; echo '{reply}'")
}

fn specific(members: &Value) -> String {
    prints(&json!({"hookSpecificOutput": members}))
}

#[tokio::test]
async fn a_script_gets_claude_codes_names_and_absolute_paths() {
    for (tool, args, name, input) in [
        (
            "terminal",
            json!({"command": "ls", "timeout": 2}),
            "Bash",
            json!({"command": "ls", "timeout": 2000}),
        ),
        (
            "read_file",
            json!({"path": "a/../.env"}),
            "Read",
            json!({"file_path": "/usr/.env"}),
        ),
        (
            "write_file",
            json!({"path": "/a", "content": "b"}),
            "Write",
            json!({"file_path": "/a", "content": "b"}),
        ),
        (
            "patch",
            json!({"path": "a", "new_string": "c"}),
            "Edit",
            json!({"file_path": "/usr/a", "new_string": "c"}),
        ),
        (
            "search_files",
            json!({"pattern": "a", "file_glob": "b"}),
            "Grep",
            json!({"pattern": "a", "glob": "b"}),
        ),
        (
            "search_files",
            json!({"pattern": "a", "target": "files"}),
            "Glob",
            json!({"pattern": "a"}),
        ),
        (
            "web_extract",
            json!({"urls": ["https://a/"]}),
            "WebFetch",
            json!({"url": "https://a/"}),
        ),
        (
            "mcp__a__b",
            json!({"file_path": "c"}),
            "mcp__a__b",
            json!({"file_path": "c"}),
        ),
    ] {
        let echoed = before_tool(ECHO, tool, args).await.unwrap();
        let seen: Value = serde_json::from_str(echoed.message()).unwrap();
        assert_eq!(seen["hook_event_name"], "PreToolUse");
        assert_eq!(
            (&seen["tool_name"], &seen["tool_input"]),
            (&json!(name), &input)
        );
    }
}

#[tokio::test]
async fn a_script_runs_where_the_command_would() {
    let script = r#"echo "$(pwd) $CLAUDE_PROJECT_DIR" >&2; exit 2"#;
    let args = json!({"command": "ls", "workdir": "lib"});
    assert_eq!(
        before_tool(script, "terminal", args).await,
        Ok(Answer::block("/usr/lib /"))
    );
}

#[tokio::test]
async fn a_script_sees_each_file_of_a_patch_and_each_page_of_a_fetch() {
    let script = r#"input=$(cat); case $input in *secret*) printf %s "$input" >&2; exit 2;; esac"#;
    for (second, name, input) in [
        (
            "Add File: secret\n+a",
            "Write",
            json!({"file_path": "/usr/secret", "content": "a\n"}),
        ),
        (
            "Update File: b\n@@\n c\n-d\n+secret",
            "Edit",
            json!({"file_path": "/usr/b", "old_string": "c\nd\n", "new_string": "c\nsecret\n"}),
        ),
        (
            "Add\x1cFile: secret\n+a",
            "Write",
            json!({"file_path": "/usr/secret", "content": "a\n"}),
        ),
        (
            "Update File: b\n*** Move to: secret",
            "Edit",
            json!({"file_path": "/usr/secret", "old_string": "", "new_string": ""}),
        ),
    ] {
        let patch = format!("*** Begin Patch\n*** Delete File: a\n*** {second}\n*** End Patch");
        let echoed = before_tool(script, "patch", json!({"mode": "patch", "patch": patch})).await;
        let seen: Value = serde_json::from_str(echoed.unwrap().message()).unwrap();
        assert_eq!(
            (&seen["tool_name"], &seen["tool_input"]),
            (&json!(name), &input)
        );
    }
    let pages = json!({"urls": ["https://a/", "https://secret/"]});
    let echoed = before_tool(script, "web_extract", pages).await.unwrap();
    assert!(echoed.message().contains(r#""url":"https://secret/""#));
}

#[tokio::test]
async fn each_verdict_is_understood() {
    let decides =
        |word| specific(&json!({"permissionDecision": word, "permissionDecisionReason": "r"}));
    for (script, wanted) in [
        ("true".to_owned(), Answer::allow()),
        ("echo checked".to_owned(), Answer::allow()),
        (decides("allow"), Answer::allow()),
        (prints(&json!({"decision": "approve"})), Answer::allow()),
        (decides("ask"), Answer::ask("r")),
        (decides("deny"), Answer::block("r")),
        (decides("deny") + "; exit 1", Answer::block("r")),
        (
            prints(&json!({"decision": "block", "reason": "r"})),
            Answer::block("r"),
        ),
        (
            prints(&json!({"continue": false, "stopReason": "r"})),
            Answer::block("r"),
        ),
        (
            decides("allow") + "; echo r >&2; exit 2",
            Answer::block("r"),
        ),
        ("exit 2".to_owned(), Answer::block("Blocked by a hook.")),
    ] {
        let answer = before_tool(&script, "terminal", json!({"command": "ls"})).await;
        assert_eq!(answer, Ok(wanted), "{script}");
    }
}

#[tokio::test]
async fn whatever_claude_code_would_let_pass_with_an_error_is_a_failure() {
    let block = prints(&json!({"decision": "block"}));
    for script in [
        "exit 1".to_owned(),
        "kill -9 $$".to_owned(),
        "/no/such/program".to_owned(),
        "echo '{broken'".to_owned(),
        format!("echo checking; {block}"),
        prints(&json!({"permissionDecision": "deny"})),
        specific(&json!({"permissionDecision": "Deny"})),
        specific(&json!({"updatedInput": "ls"})),
    ] {
        let answer = before_tool(&script, "terminal", json!({"command": "ls"})).await;
        assert!(answer.is_err(), "{script}");
    }
}

#[tokio::test]
async fn a_rewrite_comes_back_in_hermess_terms_and_keeps_what_the_script_never_saw() {
    let script = specific(&json!({"updatedInput": {"command": "b", "run_in_background": true}}));
    let args = json!({"command": "a", "workdir": "/usr", "timeout": 5});
    let wanted = r#"{"command":"b","workdir":"/usr","background":true}"#;
    let answer = before_tool(&script, "terminal", args).await;
    assert_eq!(answer, Ok(Answer::allow().with_json(wanted)));

    let patch = json!({"mode": "patch", "patch": "*** Add File: a\n+b"});
    assert!(before_tool(&script, "patch", patch).await.is_err());
}

#[tokio::test]
async fn a_matcher_is_tried_on_claude_codes_name() {
    let mcp = json!({"mcp_context": {"server_name": "my_db", "tool_name": "drop"}});
    for (matcher, tool, own, is_run) in [
        ("Bash", "terminal", json!({}), true),
        ("terminal", "terminal", json!({}), false),
        ("Task", "Agent", json!({}), true),
        ("mcp__my_db__.*", "mcp_my_db_drop", mcp, true),
    ] {
        let call = json!({"tool_name": tool, "args": {}, "host_payload": own});
        let answer = answer("exit 2", json!({"matcher": matcher}), "pre_tool_call", call).await;
        assert_eq!(answer != Ok(Answer::allow()), is_run);
    }
}

#[tokio::test]
async fn feedback_on_a_result_follows_it_and_only_for_the_event_that_was_asked_for() {
    for (event, exit_code, is_run) in [
        ("PostToolUse", 0, true),
        ("PostToolUse", 1, false),
        ("PostToolUseFailure", 1, true),
    ] {
        let result = json!({"output": "a", "exit_code": exit_code}).to_string();
        let payload = json!({"tool_name": "terminal", "args": {}, "result": result});
        let (script, config) = ("echo lint >&2; exit 2", json!({"event": event}));
        let answer = answer(script, config, "transform_tool_result", payload).await;
        let wanted = match is_run {
            true => Answer::replace(&format!("{result}\n\nlint")).unwrap(),
            false => Answer::allow(),
        };
        assert_eq!(answer, Ok(wanted));
    }
}

#[tokio::test]
async fn a_prompt_can_get_context_or_be_rejected_and_a_stop_can_be_refused() {
    let prompt = json!({"user_message": "hi", "is_first_turn": false});
    let added = answer(
        "echo branch main",
        json!({}),
        "pre_llm_call",
        prompt.clone(),
    )
    .await;
    assert_eq!(added, Ok(Answer::allow().with_context("branch main")));
    let at_start = json!({"event": "SessionStart"});
    let later = answer("echo branch main", at_start, "pre_llm_call", prompt).await;
    assert_eq!(later, Ok(Answer::allow()));

    let messages = json!([{"role": "user", "content": [{"text": "hi"}]}]);
    let request = |number| json!({"request": {"messages": messages}, "api_call_count": number});
    let first = answer(ECHO, json!({}), "llm_request", request(1)).await;
    assert!(first.unwrap().message().contains(r#""prompt":"hi""#));
    let second = answer(ECHO, json!({}), "llm_request", request(2)).await;
    assert_eq!(second, Ok(Answer::allow()));

    let stop = answer(ECHO, json!({}), "pre_verify", json!({"attempt": 1})).await;
    assert!(
        stop.unwrap()
            .message()
            .contains(r#""stop_hook_active":true"#)
    );
    let foreign = answer(ECHO, json!({}), "pre_gateway_dispatch", json!({})).await;
    assert!(foreign.unwrap_err().contains("has no event for"));
}
