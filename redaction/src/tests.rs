//! Checks what is masked, what keeps its exact text, and that the time stays linear.

use serde_json::{Value, json};

use super::*;
use crate::edits::MASK;

/// Not in the source as one piece, so that no scanner takes it for a real key.
fn token(prefix: &str) -> String {
    format!("{prefix}{}", "Zq9X".repeat(9))
}

fn masked(value: &Value) -> Value {
    Redactor::default()
        .field("args", value.to_string().as_bytes())
        .map_or(value.clone(), |text| text.parse().unwrap())
}

#[test]
fn each_kind_of_secret_is_masked_whole() {
    let key = format!(
        "-----BEGIN RSA PRIVATE KEY-----\n{}",
        "Zq9X/+\n".repeat(500)
    );
    let mut secrets: Vec<_> = [
        "sk-",
        "sk-ant-api03-",
        "sk_live_",
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-1-",
        "AIza",
        "hf_",
        "ya29.",
        "123456789:AA",
    ]
    .map(token)
    .into();
    secrets.extend([
        format!("AKIA{}", "Z9".repeat(8)),
        format!("{0}.{0}.Zq9X-_", token("eyJ")),
        format!("{key}-----END RSA PRIVATE KEY-----"),
    ]);
    for secret in secrets {
        assert_eq!(
            masked(&json!(format!("é {secret}, and\\n{secret} é"))),
            "é [REDACTED], and\\n[REDACTED] é",
            "{secret}"
        );
    }
    for (text, wanted) in [
        (&*format!("cut off: {key}"), "cut off: [REDACTED]"),
        (
            "postgres://me:p@ss:w0rd@db:5432/a?x=a@b",
            "postgres://me:[REDACTED]@db:5432/a?x=a@b",
        ),
        (
            "export DB_PASSWORD='two words' && ls",
            "export DB_PASSWORD='[REDACTED]' && ls",
        ),
        (
            "AWS_SECRET_ACCESS_KEY=a/b+c;d&e\nHOME=/a",
            "AWS_SECRET_ACCESS_KEY=[REDACTED]\nHOME=/a",
        ),
        (
            r#"got {"apiKey": "a\"b", "n": 1"#,
            r#"got {"apiKey": "[REDACTED]", "n": 1"#,
        ),
        (
            "curl -H 'Authorization: Basic dXNlcg==' -u me:pw url",
            "curl -H 'Authorization: [REDACTED]' -u me:[REDACTED] url",
        ),
        (
            "mysql --password hunter2 db",
            "mysql --password [REDACTED] db",
        ),
        (&format!("Bearer {}", token("")), "Bearer [REDACTED]"),
    ] {
        assert_eq!(masked(&json!(text)), wanted);
    }
}

#[test]
fn what_is_no_secret_keeps_its_exact_text() {
    let text = r#"{"max_tokens": 1.0, "usage": {"input_tokens": 9007199254740993}, "pattern_key": "rm", "session_key": "a", "token": null,
        "password": "", "has_secret": true, "a": ["task-0123456789abcdefghij", "if token == other:", "http://host:80/a@b", "\ud800"]}"#;
    assert_eq!(Redactor::default().field("args", text.as_bytes()), None);
    let with_secret = text.replace("null", "1234");
    assert_eq!(
        Redactor::default()
            .field("args", with_secret.as_bytes())
            .unwrap(),
        text.replace("null", MASK_AS_JSON)
    );
}

#[test]
fn secret_names_count_at_any_depth_and_within_strings() {
    let build = |value: Value| {
        let inner = json!({"X-Api-Key": value, "clientSecret": value, "ok": 1});
        json!({"a": [{"b": inner}], "held": json!({"deeper": inner.to_string()}).to_string()})
    };
    assert_eq!(
        masked(&build(json!({"nested": ["}\"", 1]}))),
        build(json!(MASK))
    );
    assert_eq!(
        Redactor::default().field("password", b"\"x\"").unwrap(),
        MASK_AS_JSON
    );
}

#[test]
fn escapes_keys_and_broken_json_hide_nothing() {
    let secret = token("sk-");
    for text in [
        format!(r#""\ud800 \u0073{}""#, &secret[1..]),
        format!(r#"{{"{secret}": 1}}"#),
        format!("{{oops {secret}"),
        r#"{"pass\u0077ord": "Zq9X"}"#.to_owned(),
    ] {
        let masked = Redactor::default().field("args", text.as_bytes()).unwrap();
        assert!(
            !masked.contains("Zq9X") && masked.parse::<Value>().is_ok(),
            "{masked}"
        );
    }
}

#[test]
fn the_operators_patterns_and_keys_are_added_and_overlaps_are_masked_whole() {
    let mut redactor = Redactor::default();
    redactor.add_pattern(r"ACME-(\d+) sk").unwrap();
    redactor.add_pattern("x*").unwrap();
    redactor.add_key("pin_code");
    let text = json!({"PinCode": 1234, "a": format!("é ACME-1 {}!", token("sk-"))}).to_string();
    assert_eq!(
        redactor.field("args", text.as_bytes()).unwrap(),
        r#"{"PinCode":"[REDACTED]","a":"é [REDACTED]!"}"#
    );
    assert!(redactor.add_pattern("(").is_err());
}

#[test]
fn a_planted_secret_never_survives_and_the_json_stays_valid() {
    const NOISE: [&str; 16] = [
        "\"",
        "\\",
        " ",
        "\n",
        "{",
        "[",
        "é",
        ":",
        "=",
        "'",
        "token",
        "://",
        "@",
        "a",
        "Bearer ",
        "-----BEGIN ",
    ];
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut noise = || {
            (0..rng.usize(..8))
                .map(|_| NOISE[rng.usize(..16)])
                .collect::<String>()
        };
        let mut value = json!(format!("{} {} {}", noise(), token("ghp_"), noise()));
        for wrapper in [seed % 4, seed / 4 % 4, seed / 16 % 4] {
            value = [
                json!([noise(), value]),
                json!({noise(): value}),
                json!(value.to_string()),
                value,
            ][wrapper as usize]
                .clone();
        }
        assert!(
            !masked(&value).to_string().contains("Zq9X"),
            "seed {seed}: {value}"
        );
    }
}

/// Were any of these quadratic, this test would run for hours.
#[test]
fn hostile_input_is_finished() {
    let mut redactor = Redactor::default();
    redactor.add_pattern("(?s)a.*!|a").unwrap();
    let redactor = redactor.with_values(["\\".repeat(1000), "%".repeat(6)]);
    for unit in [
        "-----BEGIN PRIVATE KEY-----",
        "token=\"",
        "://b:",
        "eyJ",
        "\\",
        "a          ",
        "token=$",
        "password: a ",
        "\"\"\"'token':",
        "--token ",
        " -u a:b",
        "mysql a ",
        "ghp_Zq9XZq9XZq9XZq9X.",
        "-----BEGIN ",
        "%25\\",
    ] {
        let text = json!(unit.repeat(200_000 / unit.len())).to_string();
        assert!(
            redactor
                .field("args", text.as_bytes())
                .unwrap_or(text)
                .parse::<Value>()
                .is_ok()
        );
    }
    let harmless = "{\"token\":".repeat(50_000) + "null" + &"}".repeat(50_000);
    assert_eq!(Redactor::default().field("args", harmless.as_bytes()), None);
    let deep = "{\"b\":".repeat(100_000) + "{\"token\":1" + &"}".repeat(100_001);
    assert!(
        redactor
            .field("args", deep.as_bytes())
            .unwrap()
            .contains(MASK)
    );
}

#[test]
fn a_secret_is_masked_however_people_write_it() {
    let mut redactor = Redactor::default();
    redactor.add_key("pin_code");
    redactor.add_pattern("4111[0-9]{12}").unwrap();
    let coloured = format!("\u{1b}[1;31m{}", token("ghp_"));
    let encoded = format!("Bearer%20{}", token("sk-"));
    for text in [
        r#"Cookie: a="b"; session=Zq9X"#,
        r#"Authorization: OAuth key="a", signature="Zq9X""#,
        r#"DB_PASSWORD: str = "Zq9X Zq9X""#,
        r#"password = b"Zq9X""#,
        "password: Zq9X and Zq9X",
        "password: |\n  Zq9X\n  Zq9X\nuser: me",
        "curl -u 'me:Zq9X Zq9X' -ume:Zq9X",
        "postgres://me:Zq9X/Zq9X@db/a",
        "login --client-secret Zq9X --access-token Zq9X",
        "API_KEYS=Zq9X PASSWORDS=Zq9X JWT=Zq9X DB_PASS=Zq9X SECRET_KEY_BASE=Zq9X",
        "PIN-CODE=Zq9X",
        r#"{"card": 4111111111111111}"#,
        &coloured,
        &encoded,
    ] {
        let masked = redactor
            .field("result", json!(text).to_string().as_bytes())
            .unwrap_or(text.to_owned());
        assert!(
            !masked.contains("Zq9X") && !masked.contains("4111"),
            "{masked}"
        );
    }
}

#[test]
fn an_escape_sequence_hides_no_secret_wherever_it_stands() {
    let sequences = [
        "\x1b[01;31m\x1b[K",
        "\x1b[38:2::255:0:0m",
        "\u{9b}1m",
        "\x1b(B\x1b[m",
        "\x1b[m\x0f",
        "\x1b]8;;file:///a\x1b\\",
        "\x1b]0;title\x07",
        "_\x08",
        r"\x1b[0m",
        r"\u001b[0m",
        r"\033[0m",
        "^[[0m",
    ];
    let mut redactor = Redactor::default();
    redactor.add_pattern("pin-[Z]{4}").unwrap();
    redactor.add_key("door_code");
    for line in [
        "é DB_PASSWORD=ZZZZ",
        "ghp_ZZZZZZZZZZZZZZZZZZ",
        "https://me:ZZZZ@host",
        "pin-ZZZZ",
        "door_code: ZZZZ",
    ] {
        for sequence in sequences {
            for (position, _) in line.char_indices() {
                let (before, after) = line.split_at(position);
                let text = quote(format!("{before}{sequence}{after}\nkept"));
                let masked = redactor.field("output", text.as_bytes()).expect(&text);
                assert!(!masked.contains('Z'), "{text} gave {masked}");
                assert!(masked.ends_with("kept\""), "{text} gave {masked}");
            }
        }
    }
}

#[test]
fn colours_stay_around_a_mask_and_coloured_json_is_masked_by_its_keys() {
    let redactor = Redactor::default();
    assert_eq!(redactor.text("\x1b[31mred\x1b[0m \x1b"), None);
    assert_eq!(
        redactor
            .text("\x1b[1mPASSWORD\x1b[m=hunter2 \x1b[0m")
            .unwrap(),
        "\x1b[1mPASSWORD\x1b[m=[REDACTED] \x1b[0m"
    );

    let printed = "\x1b[1m{\x1b[34m\"credentials\"\x1b[0m: [\n\x1b[32m\"hunter2\"\x1b[0m]}";
    let coloured_key = r#"{"pass\u001b[0mword": "hunter2"}"#;
    for text in [quote(printed.to_owned()), coloured_key.to_owned()] {
        let masked = redactor.field("output", text.as_bytes()).unwrap();
        assert!(!masked.contains("hunter2"), "{masked}");
    }
}

#[test]
fn a_link_hides_no_secret_and_encoded_data_is_kept() {
    let redactor = Redactor::default();
    let link = |password| format!("\x1b]8;;https://me:{password}@shop.test\x07shop");
    assert_eq!(redactor.text(&link("hunter2")), Some(link(MASK)));

    let mut rng = fastrand::Rng::with_seed(1);
    let base64: Vec<char> = ('a'..='z')
        .chain('A'..='Z')
        .chain('0'..='9')
        .chain(['+', '/'])
        .collect();
    let image: String = (0..300_000).map(|_| base64[rng.usize(..64)]).collect();
    assert!(
        redactor
            .text(&format!("{image}/{}", token("EAAA")))
            .is_none()
    );
}

#[test]
fn a_secret_on_a_later_line_is_masked_in_a_file_with_numbered_lines() {
    for (text, wanted) in [
        (
            "3|password: |\n4|  Zq81kLmQ0aB7\n5|user: me",
            "3|password: |\n4|  [REDACTED]\n5|user: me",
        ),
        (
            "1|- name: DB_PASSWORD\n2|  value: hunter2",
            "1|- name: DB_PASSWORD\n2|  value: [REDACTED]",
        ),
        (
            "- name: DB_PASSWORD\n  value: hunter2",
            "- name: DB_PASSWORD\n  value: [REDACTED]",
        ),
    ] {
        assert_eq!(Redactor::default().text(text).unwrap(), wanted);
    }
}

#[test]
fn keys_that_are_masked_alike_stay_apart() {
    let mut redactor = Redactor::default();
    redactor.add_pattern(r"TICKET-\d+").unwrap();
    let text = br#"[{"TICKET-1": 1, "TICKET-2": "TICKET-3"}, {"TICKET-2": 2}]"#;
    assert_eq!(
        redactor.field("result", text).unwrap(),
        r#"[{"[REDACTED]": 1, "[REDACTED] (2)": "[REDACTED]"}, {"[REDACTED] (2)": 2}]"#
    );
}
