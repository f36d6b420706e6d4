//! Checks the masking of secrets whose values are known, and which variables hold such secrets.

use hookwire_redaction::{MIN_VALUE_BYTES, Redactor};

fn knowing(values: &[&str]) -> Redactor {
    Redactor::default().with_values(values.iter().map(|value| value.to_string()))
}

#[test]
fn a_value_is_masked_however_it_is_encoded() {
    let redactor = knowing(&["blue \"é\"/😀&sky"]);
    for spelling in [
        "blue \"é\"/😀&sky",
        r#"blue \"é\"/😀&sky"#,
        r#"blue \"\u00e9\"\/\ud83d\ude00\u0026sky"#,
        r#"blue \\\"\\u00e9\\\"/😀&sky"#,
        "blue%20%22%C3%A9%22%2F%F0%9F%98%80%26sky",
        "blue+%22%c3%a9%22/%f0%9f%98%80%26sky",
        "bl\x1b[01;31mue \"é\x1b[m\"/😀&sky",
    ] {
        let masked = redactor.text(&format!("1%21 \\t{spelling}%21"));
        assert_eq!(
            masked.as_deref(),
            Some("1%21 \\t[REDACTED]%21"),
            "{spelling}"
        );
    }
}

#[test]
fn a_value_is_masked_in_the_keys_strings_and_numbers_of_json() {
    let redactor = knowing(&["marmalade", "482913"]);
    let text = br#"{"marmalade": ["a m\u0061rmalade", 482913, 48291], "b": "[-14829130]"}"#;
    assert_eq!(
        redactor.field("result", text).unwrap(),
        r#"{"[REDACTED]": ["a [REDACTED]", "[REDACTED]", 48291], "b": "[\"[REDACTED]\"]"}"#
    );
    assert_eq!(
        redactor.field("result", b"482913").unwrap(),
        r#""[REDACTED]""#
    );
}

#[test]
fn values_that_overlap_share_one_mask() {
    let redactor = knowing(&["abcdef", "defghi", "xabcdefg"]);
    assert_eq!(redactor.text("1 xabcdefghi 2").unwrap(), "1 [REDACTED] 2");
}

#[test]
fn a_copy_adds_long_enough_values_and_never_shows_them() {
    let short = "z".repeat(MIN_VALUE_BYTES - 1);
    let first = knowing(&["marmalade", &short]);
    let second = first.with_values(["custard".to_owned()]);
    assert_eq!(second.values(), ["custard", "marmalade"]);
    assert_eq!(first.text(&format!("custard {short}")), None);
    assert!(!format!("{second:?}").contains("custard"));
}

#[test]
fn a_variable_is_a_secret_by_its_name() {
    let mut redactor = Redactor::default();
    redactor.add_key("door_code");
    for name in "SHOP_TOKEN SHOP_KEY SHOP_SECRET SHOP_PASSWORD DB_PASS TOKEN DOOR_CODE".split(' ') {
        assert!(redactor.is_secret_variable(name), "{name}");
    }
    let others = "LANGFUSE_PUBLIC_KEY TOKEN_URL PASSWORD_FILE KEY_PATH MAX_TOKENS PWD OLDPWD MONKEY \
                  GOOGLE_APPLICATION_CREDENTIALS";
    for name in others.split(' ') {
        assert!(!redactor.is_secret_variable(name), "{name}");
    }
}
