//! Enables and disables the text of files of settings.

use serde_json::json;

use super::*;
use crate::agents::{AGENTS, CLAUDE_CODE, CODEX, GEMINI};

fn registration(profile: &str) -> Registration {
    Registration {
        home: "/my \"home\"; it's $here".into(),
        program: "/a b/hookwire".into(),
        profile: profile.to_owned(),
    }
}

fn parse(agent: &dyn Agent, text: &str) -> Result<Settings> {
    Settings::parse(text.to_owned(), agent.syntax())
}

/// Enables `text` twice and for a second profile, and then disables it.
fn round_trip(agent: &dyn Agent, text: &str) {
    let original = parse(agent, text).unwrap();
    let (kept, others) = (Kept::of(&original), original.handlers().len());
    let enabled = registration("a").add_to(agent, original, &kept).unwrap();
    let once = enabled.text.clone();
    assert!(
        Registration::find(agent, &enabled) == Some(registration("a")),
        "{once}"
    );

    let again = registration("a").add_to(agent, enabled, &kept).unwrap();
    assert_eq!(again.text, once);
    let moved = registration("b").add_to(agent, again, &kept).unwrap();
    assert_eq!(moved.handlers().len(), others + agent.events().len());
    assert_eq!(
        remove_from(agent, moved, &kept).unwrap().as_deref(),
        Some(text)
    );
}

#[test]
fn disabling_gives_back_every_byte_however_the_file_was_laid_out() {
    let own = json!({"matcher": "Bash", "hooks": [{"type": "command", "command": "é \"x\""}]});
    let values = [
        json!({}),
        json!({"hooks": {}}),
        json!({"model": "x", "hooks": {"SessionStart": [], "Other": []}}),
        json!({"a": [1.0, 1e3], "hooks": {"SessionEnd": [own, own]}, "z": null}),
    ];
    let mut random = fastrand::Rng::with_seed(22);
    for (agent, value) in AGENTS
        .into_iter()
        .flat_map(|it| values.iter().map(move |value| (it, value)))
    {
        round_trip(agent, &value.to_string());
        round_trip(agent, &format!("{value:#}\n"));
        round_trip(
            agent,
            &format!("{value:#}")
                .replace('\n', "\r\n")
                .replace("  ", "\t"),
        );
        let mut gaps = vec!["", " ", "\n", "\r\n\t", "\n\n  "];
        if agent.syntax().comments {
            gaps.extend([" // a, ]\n", "/* }, */"]);
        }
        for _ in 0..25 {
            let mut text = String::new();
            for character in value.to_string().chars() {
                let mut gap = || {
                    if "{}[],".contains(character) {
                        gaps[random.usize(..gaps.len())]
                    } else {
                        ""
                    }
                };
                text += &format!("{}{character}{}", gap(), gap());
            }
            round_trip(agent, &text);
        }
    }
    round_trip(CLAUDE_CODE, "\u{feff}{\"a\": 1}");
    round_trip(
        CLAUDE_CODE,
        r#"{"hooks": {"Stop": []}, "hooks": {"a": []}}"#,
    );
    round_trip(CODEX, "");
    round_trip(GEMINI, "// nothing yet");
}

#[test]
fn what_the_user_has_added_since_stays_and_a_file_of_our_own_goes() {
    let kept = Kept::default();
    let enable = || registration("a").add_to(CODEX, parse(CODEX, "").unwrap(), &kept);
    assert_eq!(remove_from(CODEX, enable().unwrap(), &kept).unwrap(), None);

    let mut value = enable().unwrap().value;
    let theirs = json!({"type": "command", "command": "hookwire hook codex"});
    value["hooks"]["Stop"][0]["hooks"]
        .as_array_mut()
        .unwrap()
        .push(theirs.clone());
    let left = remove_from(CODEX, parse(CODEX, &value.to_string()).unwrap(), &kept);
    let wanted = json!({"hooks": {"Stop": [{"hooks": [theirs]}]}});
    assert_eq!(left.unwrap(), Some(wanted.to_string()));
}

#[test]
fn a_file_that_the_host_would_refuse_is_refused_with_the_cause() {
    for (agent, text, cause) in [
        (CLAUDE_CODE, "{\n// a\n}", "line 2"),
        (GEMINI, "{\"a\": 1,}", "not valid JSON"),
        (CODEX, "\u{feff}{}", "byte order mark"),
        (CODEX, "[]", "one JSON object"),
        (CODEX, "null", "one JSON object"),
        (CODEX, r#"{"hooks": null}"#, "`hooks` must be an object"),
        (
            CODEX,
            r#"{"hooks": {"Stop": {}}}"#,
            "`hooks.Stop` must be a list",
        ),
    ] {
        let enable = |settings| registration("a").add_to(agent, settings, &Kept::default());
        let error = parse(agent, text).and_then(enable).err().unwrap();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}
