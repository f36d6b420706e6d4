//! What must hold for each parser, whatever its input. No parser may panic, hang or take unbounded
//! memory, and each function here checks some further properties.
//!
//! Start reading at [`PARSERS`]. `main.rs` hands one of them to the fuzzer.

use std::{path::Path, sync::LazyLock};

use hookwire::Config;
use hookwire_plugins::Redactor;
use hookwire_sdk::{event_file, proto::json};
use serde_json::value::RawValue;

/// A function that parses its input, and panics if a property fails.
pub type Parser = fn(&[u8]);

/// Every parser, with the name of its folder in `inputs/`.
pub const PARSERS: [(&str, Parser); 6] = [
    ("configuration", configuration),
    ("event-file", event_line),
    ("shell-reply", shell_reply),
    ("shell-command", shell_command),
    ("redaction", redaction),
    ("frames", hookwire::read_plugin_frames),
];

/// Checks that a mistake in a configuration comes with its place.
fn configuration(input: &[u8]) {
    let Ok(source) = str::from_utf8(input) else {
        return;
    };
    // An address to listen on would be looked up in DNS.
    if source.contains("listen") {
        return;
    }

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

/// Checks that an event that was read can be written, as one line that reads the same.
fn event_line(input: &[u8]) {
    event_file::read_verdict(input);
    let Ok(Some(event)) = event_file::read_line(input) else {
        return;
    };
    let line = event_file::event_line(&event);
    let again = event_file::read_line(line.as_bytes())
        .expect("it can be read again")
        .expect("it is an event");
    assert_eq!(line.matches('\n').count(), 1);
    assert_eq!(event_file::event_line(&again), line);
}

/// Checks that rewritten arguments are an object, and that exit code 2 always blocks.
fn shell_reply(input: &[u8]) {
    if let Ok(answer) = hookwire_plugins::read_shell_reply(0, input) {
        answer
            .value::<hookwire_sdk::Object>()
            .expect("the arguments are an object");
    }

    let answer = hookwire_plugins::read_shell_reply(2, input).expect("exit code 2 is an answer");
    assert_eq!(answer.verdict().name(), Some("block"));
}

/// Checks that the facts about a command are of the form that rules rely on.
fn shell_command(input: &[u8]) {
    // The shell's parser panics at a huge number. The analysis catches that, but a fuzzer
    // would stop there.
    let mut numbers = input.split(|byte| !byte.is_ascii_digit());
    if numbers.all(|digits| digits.len() < 10)
        && let Ok(command) = str::from_utf8(input)
    {
        hookwire_plugins::analyse_command(command);
    }
}

/// Checks that redacted JSON is still JSON, and that a token is masked whatever text precedes it.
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
    let masked = REDACTOR
        .field("result", &text)
        .expect("something is masked");
    // An input that holds the start of a token may spell the token by itself.
    let input_has_token_prefix = input.windows(4).any(|window| window == b"ghp_");
    assert!(!masked.contains(TOKEN) || input_has_token_prefix);
}

#[test]
fn every_kept_input_is_survived() {
    let all_inputs = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs");
    for (name, parse) in PARSERS {
        let mut count = 0;
        for entry in std::fs::read_dir(all_inputs.join(name)).unwrap() {
            parse(&std::fs::read(entry.unwrap().path()).unwrap());
            count += 1;
        }
        assert!(count > 0, "{name} has no inputs");
    }
}
