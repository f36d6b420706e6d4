//! Checks names, shadows, exceptions, messages, the other hooks, and the warnings of `check`.

use hookwire_sdk::{Answer, Harness, proto::v1::Verdict};
use serde_json::{Value, json};

use crate::policy::{plugin, review};

fn policy(config: Value) -> Harness {
    Harness::new(plugin()).config(config)
}

async fn run(harness: &Harness, command: &str) -> Answer {
    let args = json!({"command": command});
    let payload = json!({"tool_name": "terminal", "session_id": "s", "args": args});
    harness.decide("pre_tool_call", payload).await.unwrap()
}

#[tokio::test]
async fn a_shadow_rule_is_reported_and_changes_nothing() {
    let harness = policy(json!({"rules": [
        {"name": "no-ls", "when": "args.command == 'ls'", "block": "No."},
        {"name": "trial", "mode": "shadow", "when": "size(commands) > 0", "ask": "Sure?"},
        {"mode": "shadow", "when": "args.command.a", "block": "No."},
    ]}));
    let shadowed = |answer: Answer, trial| {
        let answer = answer.with_shadow_rule("trial", trial);
        answer.with_shadow_rule("rule-3", Verdict::Unspecified)
    };
    assert_eq!(
        run(&harness, "pwd").await,
        shadowed(Answer::allow(), Verdict::Ask)
    );
    let blocked = Answer::block("No.").with_rule("no-ls");
    assert_eq!(run(&harness, "ls").await, shadowed(blocked, Verdict::Ask));
    let too_long = "a".repeat(200_000);
    assert_eq!(
        run(&harness, &too_long).await,
        shadowed(Answer::allow(), Verdict::Unspecified)
    );
}

#[tokio::test]
async fn a_message_is_computed_and_its_failure_keeps_the_verdict() {
    let rule = |expression| json!({"when": true, "ask": "Sure?", "message_expression": expression});
    for (expression, message) in [
        ("'Run ' + commands[0].program + '?'", "Run ls?"),
        ("args.none", "Sure?"),
    ] {
        let harness = policy(json!({"rules": [rule(expression)]}));
        assert_eq!(run(&harness, "/bin/ls -l").await, Answer::ask(message));
    }
}

#[tokio::test]
async fn a_rule_without_a_plain_message_says_why_its_expression_failed() {
    let harness = policy(json!({"rules": [{"when": true, "message_expression": "args.none"}]}));
    let answer = run(&harness, "ls").await;
    assert_eq!(answer.verdict(), Verdict::Block);
    assert!(answer.message().contains("none"), "{}", answer.message());
}

#[tokio::test]
async fn an_exception_switches_off_one_rule_or_makes_room_for_its_replacement() {
    let own = json!({"name": "git-clean", "when": "args.command == 'git clean -f'", "ask": "?"});
    let except = ["git-force-with-lease", "git-clean", "mine"];
    let mine = json!({"name": "mine", "when": true, "block": "No."});
    let harness = policy(
        json!({"presets": ["git"], "except": except, "rules": [mine], "extra_rules": [own]}),
    );
    for (command, verdict) in [
        ("git push --force-with-lease", Verdict::Allow),
        ("git push --force", Verdict::Block),
        ("git clean -f", Verdict::Ask),
    ] {
        assert_eq!(run(&harness, command).await.verdict(), verdict, "{command}");
    }
}

#[tokio::test]
async fn rules_guard_requests_and_messages_and_those_about_tools_stay_out() {
    let harness = policy(json!({"rules": [
        {"when": "tool != 'read_file'", "block": "Only reading."},
        {"when": "model != 'small'", "block": "Too costly."},
        {"when": "sender == '7' && platform == 'irc'", "ask": "Serve 7?"},
    ]}));
    let request =
        |sent: &str| json!({"session_id": "s", "model": "small", "request": {"model": sent}});
    let ask = async |hook: &str, payload: Value| harness.decide(hook, payload).await.unwrap();
    assert_eq!(ask("llm_request", request("small")).await, Answer::allow());
    assert_eq!(
        ask("llm_request", request("large")).await,
        Answer::block("Too costly.")
    );

    assert_eq!(
        ask("pre_tool_call", json!({"tool_name": "read_file"})).await,
        Answer::allow()
    );

    let message = json!({"text": "Hi", "event": {"source": {"user_id": 7, "platform": "irc"}}});
    assert_eq!(
        ask("pre_gateway_dispatch", message).await,
        Answer::block("Serve 7?")
    );

    let parent = json!({"session_id": "p", "sender_id": "7", "platform": "irc"});
    let child = json!({"session_id": "s", "parent_session_id": "p", "platform": "subagent"});
    for turn_start in [parent, child] {
        assert_eq!(ask("pre_llm_call", turn_start).await, Answer::allow());
    }
    assert_eq!(
        ask("llm_request", request("small")).await,
        Answer::ask("Serve 7?")
    );
}

#[tokio::test]
async fn cel_agrees_with_its_specification() {
    for when in [
        "cel.bind(n, size(args.command), n * n == 4)",
        "timestamp('2026-12-31T23:30:00Z').getDayOfWeek('Europe/Berlin') == 5",
        "now - timestamp('2020-01-01T00:00:00Z') > duration('24h')",
        r"'éls'.matches(r'\bls\b') && !'٣'.matches(r'[\d]') && !'é'.matches(r'\w')",
        r"'a\\d'.matches(r'a\\d')",
        "'/a/b'.within('/a') && !'/ab'.within('/a') && !'/a'.within('')",
    ] {
        let harness = policy(json!({"rules": [{"when": when, "block": "Yes."}]}));
        assert_eq!(run(&harness, "ls").await, Answer::block("Yes."), "{when}");
    }
}

#[tokio::test]
async fn a_rule_that_loops_for_hours_fails_at_the_deadline() {
    let range = "lists.range(3000)";
    let when = format!("{range}.exists(a, {range}.exists(b, {range}.exists(c, c < 0)))");
    let harness = policy(json!({"rules": [{"when": when, "block": "No."}]}));
    let error = harness
        .decide("pre_tool_call", json!({"args": {}}))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("ran out of time"), "{error}");
}

#[test]
fn a_test_that_can_never_succeed_gets_a_warning() {
    for (when, words) in [
        (r#"args.command.matches("\bls\b")"#, "backspace"),
        ("commands.exists(c, '-rf' in c.flags)", "one by one"),
        (
            "commands.exists(c, sets.intersects(c.flags, ['--a=b']))",
            "without their values",
        ),
        (
            "commands.exists(c, c.program in ['rm', '/bin/rm'])",
            "base name",
        ),
        ("writes.exists(p, p.startsWith('~/a'))", "absolute"),
        ("'.env' in reads", "absolute"),
        ("sender in ['1', 2]", "in quotes"),
        ("'npm' in commands", "one of its fields"),
        ("'https://a.example' in domains", "bare host"),
        ("files.exists(f, f.action == 'remove')", "unknown action"),
    ] {
        let found = review(&json!({"rules": [{"when": when, "block": "No."}]})).unwrap();
        assert_eq!(found.warnings.len(), 1, "{when}");
        assert!(found.warnings[0].message.contains(words), "{found:?}");
    }
}

#[test]
fn a_wrong_name_is_a_mistake() {
    let rule = |name| json!({"name": name, "when": true, "block": "No."});
    let when = |when| json!({"rules": [{"when": when, "block": "No."}]});
    for (config, pointer, words) in [
        (json!({}), "", "neither"),
        (json!({"presets": ["gti"]}), "/presets/0", "git"),
        (
            json!({"presets": [], "except": ["git-clen"]}),
            "/except/0",
            "`git-clean`",
        ),
        (
            json!({"rules": [rule("a")], "extra_rules": [rule("a")]}),
            "/extra_rules/0/name",
            "same name",
        ),
        (json!({"rules": [rule("a\nb")]}), "/rules/0/name", "letters"),
        (
            when("commands.exists(c, c.progam == 'a')"),
            "/rules/0/when",
            "`program`",
        ),
        (
            json!({"rules": [{"when": true, "message_expression": "1"}]}),
            "/rules/0/message_expression",
            "a string",
        ),
    ] {
        let mistakes = review(&config).unwrap_err();
        assert_eq!(mistakes[0].pointer, pointer);
        assert!(mistakes[0].message.contains(words), "{mistakes:?}");
    }
}
