//! Checks that code, templates and prose are kept and that weak secrets are masked, in each of the
//! forms in which a tool returns a file.

use hookwire_redaction::Redactor;
use serde_json::json;

/// A file as it is, as `read_file` returns it, and as grep prints it with and without colours.
const FORMS: [fn(&str) -> String; 4] = [
    |text| text.to_owned(),
    |text| json!({"content": each_line(text, "12|", "\n"), "total_lines": 40}).to_string(),
    |text| each_line(text, "src/auth.py:12:", "\n"),
    |text| {
        let start = "\x1b[35m\x1b[Ka.py\x1b[m\x1b[K:\x1b[32m\x1b[K12\x1b[m\x1b[K:";
        each_line(text, start, "\x1b[m\n").replacen("ken", "\x1b[01;31m\x1b[Kken\x1b[m\x1b[K", 1)
    },
];

fn each_line(text: &str, start: &str, end: &str) -> String {
    text.lines()
        .map(|line| format!("{start}{line}{end}"))
        .collect()
}

fn masked(text: &str) -> String {
    match Redactor::default().field("result", json!(text).to_string().as_bytes()) {
        Some(masked) => serde_json::from_str(&masked).expect("it is still a string"),
        None => text.to_owned(),
    }
}

#[test]
fn exactly_the_marked_secrets_are_masked() {
    let lines = include_str!("data/lines.txt").lines();
    let mut mistakes = Vec::new();
    for case in lines.filter(|line| !line.is_empty() && !line.starts_with("##")) {
        let case = case.replace('⏎', "\n");
        let pieces = case.split(['«', '»']).enumerate();
        let wanted: String = pieces
            .map(|(index, piece)| [piece, "[REDACTED]"][index % 2])
            .collect();
        let text = case.replace(['«', '»'], "");
        let mut results = FORMS
            .iter()
            .map(|form| (masked(&form(&text)), form(&wanted)));
        if let Some((got, _)) = results.find(|(got, wanted)| got != wanted) {
            mistakes.push(format!("{case}\n    gave {got:?}"));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn every_variable_that_hermes_marks_as_a_password_is_masked() {
    let names = include_str!("data/hermes_passwords.txt").lines();
    for name in names.filter(|line| !line.starts_with('#')) {
        assert!(Redactor::default().is_secret_variable(name), "{name}");
        for value in [
            "hunter2",
            "swordfish",
            "two-plain-words",
            "12345678",
            "a.b_c/D+e==",
            "https://shop.test/hook/a",
        ] {
            for (before, after) in [("", ""), ("export ", " && run"), ("12|", "\n13|")] {
                for quote in ["", "\"", "'"] {
                    let line = |value| format!("{before}{name}={quote}{value}{quote}{after}");
                    assert_eq!(masked(&line(value)), line("[REDACTED]"));
                }
            }
        }
    }
}

#[test]
fn a_generated_password_is_masked_whatever_symbols_it_holds() {
    const TRIES: usize = 2000;
    let alphabet: Vec<char> = ('!'..='~')
        .filter(|symbol| !"\"'`\\".contains(*symbol))
        .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for form in [
        "DB_PASSWORD=@",
        "password = \"@\"",
        "  password: @",
        r#"{"password": "@"}"#,
    ] {
        let mut missed = Vec::new();
        for _ in 0..TRIES {
            let password: String = (0..20)
                .map(|_| alphabet[rng.usize(..alphabet.len())])
                .collect();
            if masked(&form.replace('@', &password)) != form.replace('@', "[REDACTED]") {
                missed.push(password);
            }
        }

        // A few of them cannot be told from a template or a call.
        assert!(missed.len() <= TRIES / 100, "{form}: {missed:?}");
    }
}

#[test]
fn no_mixture_of_signs_quotes_and_scripts_causes_a_panic() {
    let pieces: Vec<&str> = "password|API_TOKEN|Cookie|Authorization|pin|--|=|:|: |=>|\"|'|\\|\\n|\n| |é|😀|\
        ${|}|(|[|]|,|;|>|://|@| -u |a1|Zq9XZq9XZq9X|ghp_|.|%|\x1b[m|\x08|-----BEGIN |PRIVATE KEY-----"
        .split('|')
        .collect();
    let mut redactor = Redactor::default().with_values(["é😀\"a1".to_owned()]);
    redactor.add_key("pin");
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..10_000 {
        let mut text = String::new();
        for _ in 0..rng.usize(..16) {
            // A long run moves the ends of the bounded readers into the middle of a character.
            let times = if rng.usize(..20) == 0 {
                rng.usize(..90)
            } else {
                1
            };
            text += &pieces[rng.usize(..pieces.len())].repeat(times);
        }
        if let Some(masked) = redactor.text(&text) {
            assert!(!masked.contains('\u{fffd}'), "{text:?}");
        }
    }
}
