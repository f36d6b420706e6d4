//! Checks what rules decide, and which mistakes in them are found before any call.

use hookwire_sdk::Harness;

use super::*;

async fn judge(rules: Value, args: Value) -> Result<Answer> {
    let harness = Harness::new(plugin())
        .profile("work")
        .config(json!({"rules": rules}));
    harness
        .decide(
            "pre_tool_call",
            json!({"tool_name": "terminal", "session_id": "s", "args": args}),
        )
        .await
}

#[tokio::test]
async fn a_condition_matches_fails_or_passes() {
    let args = json!({
        "command": "Git push -f",
        "timeout": 30,
        "paths": ["a", "/etc/b"],
        "env": {"A": null},
    });
    for (when, wanted) in [
        (
            r#"tool == "terminal" && profile == "work" && session == "s""#,
            Some(true),
        ),
        (
            r#"args.command.lowerAscii().matches("^git .*-f$")"#,
            Some(true),
        ),
        (r#"matches(args["command"], "rm")"#, Some(false)),
        ("args.timeout + 1 == 31 && args.timeout > 29.5", Some(true)),
        (
            r#"args.paths.exists(path, path.startsWith("/etc"))"#,
            Some(true),
        ),
        (r#"args.url.contains("a")"#, Some(false)),
        (r#"!args["url"].contains("a")"#, Some(false)),
        ("!has(args.url)", Some(true)),
        (
            r#"args.url.contains("a") || args.command.contains("push")"#,
            Some(true),
        ),
        (
            r#"args.timeout.contains("a") || args.url.contains("a")"#,
            None,
        ),
        (
            r#"args.url.contains("a") || args.timeout.contains("a")"#,
            None,
        ),
        (
            r#"tool == "other" && args.timeout.contains("a")"#,
            Some(false),
        ),
        (r#"args.env.B == "b""#, None),
        ("args.command", None),
    ] {
        match judge(json!([{"when": when, "block": "No."}]), args.clone()).await {
            Ok(answer) => assert_eq!(Some(answer == Answer::block("No.")), wanted, "{when}"),
            Err(error) => assert!(
                wanted.is_none() && error.to_string().contains("has(args"),
                "{when}: {error}"
            ),
        }
    }
}

#[tokio::test]
async fn every_rule_counts_in_any_order() {
    let [ask, broken, block] = [
        json!({"when": true, "ask": "Sure?"}),
        json!({"when": "args.a.b", "ask": ""}),
        json!({"when": true, "block": "No."}),
    ];
    assert_eq!(
        judge(json!([ask, broken, block]), json!({"a": 1}))
            .await
            .unwrap(),
        Answer::block("No.")
    );
    assert!(
        judge(json!([ask, broken]), json!({"a": 1}))
            .await
            .unwrap_err()
            .to_string()
            .starts_with("rule 2")
    );
    assert_eq!(
        judge(json!([broken, ask]), json!({})).await.unwrap(),
        Answer::ask("Sure?")
    );
}

#[tokio::test]
async fn a_schema_tells_the_model_what_to_fix() {
    let metadata = json!({"required": ["owner"], "properties": {"tests": {"type": "integer"}}});
    let rules = json!([{"schema": {"properties": {"metadata": metadata}}, "block": "Not done."}]);
    let answer = judge(
        rules.clone(),
        json!({"metadata": {"tests": "x".repeat(999)}}),
    )
    .await
    .unwrap();
    for words in [
        "Not done. Fix",
        r#"args.metadata: "owner" is a required"#,
        "args.metadata.tests: value is not of type",
    ] {
        assert!(answer.message().contains(words), "{}", answer.message());
    }
    assert_eq!(
        judge(rules, json!({"metadata": {"owner": "a"}}))
            .await
            .unwrap(),
        Answer::allow()
    );
}

#[test]
fn mistakes_are_found_before_any_call() {
    let when = |source: &str| json!({"when": source, "block": "No."});
    for (rule, key, words) in [
        (when("tool =="), "when", "is not CEL"),
        (
            when(r#"false && tol == "a""#),
            "when",
            "did you mean `tool`",
        ),
        (
            when(r#"args.command.contain("a")"#),
            "when",
            "did you mean `contains`",
        ),
        (
            when(r#"args.command.matches("(")"#),
            "when",
            "unclosed group",
        ),
        (when("tool"), "when", "must give true or false"),
        (when("tool.contains(1)"), "when", "overload"),
        (when(&"(".repeat(5000)), "when", "is not CEL"),
        (
            when(&format!("{}1 > 0", "1+".repeat(4000))),
            "when",
            "its `when`",
        ),
        (json!({"when": true}), "", "one of `block"),
        (json!({"block": "No."}), "", "a `when`"),
        (
            json!({"when": true, "deny": "No."}),
            "",
            "unknown field `deny`",
        ),
        (
            json!({"schema": {"type": "objet"}}),
            "schema",
            "its schema is wrong",
        ),
        (
            json!({"schema": {"$ref": "file:///schema.json"}}),
            "schema",
            "its schema is wrong",
        ),
    ] {
        let mistakes = Policy::compile(&json!({"rules": [when("true"), rule]}))
            .err()
            .expect(words);
        assert_eq!(mistakes[0].pointer, format!("/rules/1/{key}"));
        assert!(
            mistakes[0].message.contains(words),
            "{}",
            mistakes[0].message
        );
    }
}
