//! What must hold for each parser, whatever its input. None may panic, hang or take unbounded memory.

use std::{path::Path, sync::LazyLock};

use hookwire::Config;
use hookwire_plugins::Redactor;
use hookwire_sdk::{event_file, proto::json};
use serde_json::value::RawValue;

/// Parses, and panics if a property fails.
pub type Parser = fn(&[u8]);

/// Each with its folder in `inputs/`.
pub const PARSERS: [(&str, Parser); 5] = [
    ("configuration", configuration),
    ("event-file", event_line),
    ("shell-reply", shell_reply),
    ("redaction", redaction),
    ("frames", hookwire::read_plugin_frames),
];

fn configuration(input: &[u8]) {
    // An address to listen on is looked up in DNS.
    let Some(source) = str::from_utf8(input)
        .ok()
        .filter(|source| !source.contains("listen"))
    else {
        return;
    };
    let environment = [("HOME".to_owned(), "/nonexistent".to_owned())].into();
    if let Err(mistakes) =
        Config::parse(source, Path::new("/nonexistent/hookwire.yaml"), environment)
    {
        assert!(
            mistakes.0[0].starts_with("/nonexistent/hookwire.yaml:"),
            "a mistake has no place: {mistakes}"
        );
    }
}

/// What is read can be written, as one line that reads the same.
fn event_line(input: &[u8]) {
    event_file::read_verdict(input);
    let Ok(Some(event)) = event_file::read_line(input) else {
        return;
    };
    let line = event_file::event_line(&event);
    let again = event_file::read_line(line.as_bytes())
        .expect("it can be read again")
        .expect("it is an event");
    assert_eq!(
        (line.matches('\n').count(), event_file::event_line(&again)),
        (1, line)
    );
}

/// A rewrite is an object, and exit code 2 always blocks.
fn shell_reply(input: &[u8]) {
    if let Ok(answer) = hookwire_plugins::read_shell_reply(0, input) {
        answer
            .value::<hookwire_sdk::Object>()
            .expect("the arguments are an object");
    }
    assert!(
        hookwire_plugins::read_shell_reply(2, input)
            .is_ok_and(|answer| answer.verdict().name() == Some("block"))
    );
}

/// The result is JSON, and a token that follows any text is masked.
fn redaction(input: &[u8]) {
    const TOKEN: &str = "ghp_0123456789abcdefghij";
    static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| {
        let mut redactor = Redactor::default();
        redactor.add_pattern(r"T-\d+|é.").expect("it is a pattern");
        redactor.add_key("pin");
        redactor
    });
    if let Some(masked) = REDACTOR.field("args", input) {
        serde_json::from_str::<&RawValue>(&masked).expect("it is still JSON");
    }
    let text = json::string(&format!("{} {TOKEN}", String::from_utf8_lossy(input)));
    assert!(
        REDACTOR.field("result", &text).is_some_and(
            |masked| !masked.contains(TOKEN) || input.windows(4).any(|it| it == b"ghp_")
        )
    );
}

#[test]
fn every_kept_input_is_survived() {
    for (name, parse) in PARSERS {
        let inputs = std::fs::read_dir(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("inputs")
                .join(name),
        )
        .unwrap();
        assert!(
            inputs
                .map(|entry| parse(&std::fs::read(entry.unwrap().path()).unwrap()))
                .count()
                > 0
        );
    }
}
