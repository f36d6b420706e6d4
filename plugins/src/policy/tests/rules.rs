//! Checks what rules decide, and which mistakes in them are found before any call.

use hookwire_sdk::Harness;

use crate::policy::*;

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
        (when("[1, 2].map(n, n)"), "when", "must give true or false"),
        (
            when("tool.replace('a', 'b')"),
            "when",
            "must give true or false",
        ),
        (
            when("[1, 2].exists(n, tool.contains(n))"),
            "when",
            "overload",
        ),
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

#[test]
fn a_costly_rule_is_checked_without_being_run() {
    let range = "lists.range(3000)";
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    for when in [
        format!("{range}.all(a, {range}.all(b, {range}.all(c, c >= 0)))"),
        format!("{ten}.all(a, ").repeat(12) + "true" + &")".repeat(12),
        "lists.range(1000000).distinct().size() > 0".to_owned(),
        format!("'a'{} == ''", ".replace('a', 'aaaaaaaaaa')".repeat(20)),
        format!("'ab'{} == ''", ".split('').join('0123456789')".repeat(20)),
        format!("{}'a'{} == ''", "strings.quote(".repeat(28), ")".repeat(28)),
        format!("['a']{} == []", ".map(a, a + a + a + a + a + a)".repeat(20)),
    ] {
        let checked = review(&json!({"rules": [{"when": when, "block": "No."}]}));
        assert!(checked.is_ok(), "{when}: {checked:?}");
    }
}

#[tokio::test]
async fn a_number_of_any_size_is_judged() {
    let rules = json!([
        {"when": "args.n > 100", "block": "Too many."},
        {"schema": {"properties": {"n": {"type": "integer", "minimum": 0}}}, "ask": "Sure?"},
    ]);
    let harness = Harness::new(plugin()).config(json!({"rules": rules}));
    let huge = "9".repeat(400);
    for (args, verdict) in [
        (format!(r#"{{"other": [{huge}], "n": 1}}"#), Verdict::Allow),
        (format!(r#"{{"n": {huge}}}"#), Verdict::Block),
        (format!(r#"{{"n": -{huge}}}"#), Verdict::Ask),
        (r#"{"n": 1e999}"#.to_owned(), Verdict::Block),
    ] {
        let payload = format!(r#"{{"tool_name": "calc", "args": {args}}}"#);
        let answer = harness.decide("pre_tool_call", payload).await.unwrap();
        assert_eq!(answer.verdict(), verdict, "{args}");
    }
}

#[test]
fn the_rules_that_are_shown_are_those_that_are_compiled() {
    let own = |name: &str| json!({"name": name, "when": "tool == 'x'", "block": "No."});
    let replaced = &presets::RULE_NAMES[0];
    for except in [json!([]), json!(["mine"]), json!(["extra", replaced])] {
        let mut rules = vec![own("mine")];
        rules.extend((except[1] == *replaced).then(|| own(replaced)));
        let config = json!({
            "presets": ["git", "self", "git"],
            "rules": rules,
            "extra_rules": [own("extra")],
            "except": except,
        });
        let policy = hookwire_sdk::proto::v1::Policy {
            config: config.to_string(),
            ..Default::default()
        };
        let shown = Rehearsal::rules_of(&policy).into_iter().map(|it| it.0);
        let compiled = Policy::compile(&config).unwrap().rules;
        let compiled: Vec<_> = compiled.into_iter().map(|it| it.rule.name).collect();
        assert_eq!(Vec::from_iter(shown), compiled);
    }
}
