//! The tests that need a receiver are in `broker/tests/e2e/webhook.rs`.

use std::time::Duration;

use hookwire_sdk::{
    Event,
    proto::{
        json,
        v1::{self, Decision, Verdict},
    },
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    flood::{Allowance, Flood},
    format::Format,
    message::Message,
    signature::Secret,
    *,
};

fn blocked(command: &str) -> v1::Event {
    let decision = Decision {
        verdict: Verdict::Block.into(),
        cause: "policy".to_owned(),
        rule: "no-push".to_owned(),
        decided_by: "rules".to_owned(),
        message: command.to_owned(),
        ..Decision::default()
    };
    let args = json!({"command": command}).to_string();
    v1::Event {
        tool: "terminal".to_owned(),
        session_id: command.to_owned(),
        payload: [("args".to_owned(), args.into())].into(),
        decision: Some(Box::new(decision)),
        ..v1::Event::new("pre_tool_call", "work")
    }
}

#[test]
fn when_sees_the_outcome_and_the_facts_of_a_policy() {
    let down = v1::Event {
        payload: [("plugin".to_owned(), json::string("rules"))].into(),
        ..v1::Event::new("on_plugin_down", "work")
    };
    for (when, wanted) in [
        (r#"verdict == "block" && cause == "policy""#, [true, false]),
        (r#"rule.startsWith("no-")"#, [true, false]),
        (
            r#"commands.exists(c, c.subcommand == "push")"#,
            [true, false],
        ),
        (r#"args.command.contains("ls")"#, [false, false]),
        (r#"plugin == "rules""#, [true, true]),
        (
            r#"hook == "on_plugin_down" && verdict == """#,
            [false, true],
        ),
    ] {
        let webhook = Webhook::compile(&json!({"url": "http://localhost", "when": when})).unwrap();
        let matches = |event| webhook.filter.matches(&Event::detached(event, None));
        let found = [matches(&blocked("git push")), matches(&down)];
        assert_eq!(found.map(Result::unwrap), wanted, "{when}");
    }
}

#[test]
fn mistakes_are_all_found_and_quote_no_credential() {
    let config = json!({"url": "hooks/s3cr3t", "when": "verdikt", "secret": "s3cr3t!"});
    let mistakes = review(&config).unwrap_err();
    let pointers: Vec<&str> = mistakes.iter().map(|it| it.pointer.as_str()).collect();
    assert_eq!(pointers, ["/url", "/when", "/secret"]);
    assert!(mistakes.iter().all(|it| !it.message.contains("s3cr3t")));

    let when = r#"verdict == "blocked" || hook == "on_plugin_dead""#;
    let review = review(&json!({"url": "https://localhost", "when": when})).unwrap();
    assert_eq!(review.warnings.len(), 2);
    let guard = json!({"rules": [{"when": "verdict == ''", "block": "No."}]});
    assert!(crate::policy::review(&guard).is_err());
}

#[test]
fn the_signature_is_that_of_openssl() {
    // printf 'msg_1.7.{}' | openssl dgst -sha256 -hmac key -binary | base64
    let secret = Secret::parse("whsec_a2V5").unwrap();
    assert_eq!(
        secret.sign("msg_1", 7, "{}"),
        "v1,UcjtNNKi6osFXxTKDIEbADH0yePbVKgj+tYxGWklV3w="
    );
}

#[test]
fn an_agents_text_stays_text_in_a_chat() {
    let hostile = "<!channel> <@U1> <https://a|b> ```\n@everyone [x](y) \u{202e}".repeat(200);
    let message = Message::of_event(&blocked(&hostile)).unwrap();
    let body = |format: Format| -> Value { format.body(&message).unwrap().parse().unwrap() };

    let slack = body(Format::Slack);
    let text = slack["text"].as_str().unwrap();
    assert!(text.contains("&lt;!channel&gt;") && !text.contains(['<', '>', '\u{202e}']));
    assert_eq!(slack["mrkdwn"], false);

    let discord = body(Format::Discord);
    let content = discord["content"].as_str().unwrap();
    let inside = content.strip_prefix("```\n").unwrap().strip_suffix("\n```");
    assert!(!inside.unwrap().contains("``") && content.chars().count() <= 2000);
    assert_eq!(discord["allowed_mentions"], json!({"parse": []}));

    assert_eq!(
        body(Format::Json)["data"]["payload"]["args"]["command"],
        hostile
    );
}

#[test]
fn a_window_has_its_messages_and_one_summary() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut flood = Flood::new(Allowance {
        max: 2,
        within: Duration::from_secs(60),
    });
    for second in [0, 1] {
        assert!(flood.has_room(at(second)));
        flood.note_message(at(second));
    }
    assert!(!flood.has_room(at(59)) && flood.has_room(at(60)));
    assert_eq!(flood.summary_due(at(2)), at(12));
    flood.note_summary(at(12));
    assert_eq!(flood.summary_due(at(13)), at(72));
    assert_eq!(flood.summary_due(at(200)), at(210));
}
