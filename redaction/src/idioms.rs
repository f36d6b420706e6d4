//! Finds the secrets that particular languages, files and commands announce without a sign.
//!
//! The same words occur in prose and in code, so a value counts only if it mixes letters and
//! digits.

use std::{ops::Range, sync::OnceLock};

use regex::bytes::Regex;

use crate::{
    names::{self, Kind},
    search,
    spelling::{has_digit, has_letter},
    stand_ins::is_secret_literal,
};

/// No idiom with a secret in it is shorter.
const MIN_BYTES: usize = 16;

/// The texts of which one must be there, and the pattern. The group `value` is the secret, if the
/// group `name` is absent or is a secret's name.
const IDIOMS: [(&[&str], &str); 10] = [
    // XML.
    (&["</"], r"<(?<name>[\w.-]{3,60})>(?<value>[^\s<]+)</"),
    // Kubernetes's variables in YAML or JSON, and .NET's settings.
    (
        &["value"],
        r#"\b(?:name|key)"?[:=] ?"?(?<name>[\w.-]{3,60})"?,?\s+(?:\d+\| +)?"?value"?[:=] ?["']?(?<value>[^\s"']+)"#,
    ),
    // PHP.
    (
        &["define("],
        r#"define\( ?["'](?<name>\w+)["'], ?["'](?<value>[^\s"']+)"#,
    ),
    // A setter or a builder's method.
    (
        &["assword(\"", "ecret(\"", "Key(\""],
        r#"\.(?<name>(?:set|with)[A-Z]\w{2,40})\("(?<value>[^\s"]+)"\)"#,
    ),
    // A Dockerfile, and the command line of AWS.
    (
        &["ENV ", "configure set "],
        r#"\b(?:ENV|configure set) (?<name>\w+) ["']?(?<value>[^\s"'=]+)"#,
    ),
    // SQL.
    (
        &["PASSWORD '", "IDENTIFIED BY '"],
        r"(?:PASSWORD|IDENTIFIED BY) '(?<value>[^\s']+)'",
    ),
    // `.netrc`.
    (
        &["login "],
        r"\blogin \S+\s+(?:\d+\| *)?password (?<value>\S+)",
    ),
    // Redis's settings, and the commands that take a password as an option.
    (
        &["requirepass ", "redis-cli ", "sshpass ", "docker login "],
        r#"\b(?:requirepass|redis-cli(?: \S+){0,6}? -a|(?:sshpass|docker login)(?: \S+){0,6}? -p) ["']?(?<value>[^\s"']+)"#,
    ),
    // A kubeconfig.
    (&["client-key-data"], r"client-key-data: (?<value>[\w+/=]+)"),
    // `.pgpass`.
    (&[":5432:"], r":5432:[^\s:]+:[^\s:]+:(?<value>\S+)"),
];

/// Each pattern is compiled when a text first needs it.
static COMPILED: [OnceLock<Regex>; IDIOMS.len()] = [const { OnceLock::new() }; IDIOMS.len()];

/// Adds to `found` the range of each such secret in `text`.
pub(crate) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    if text.len() < MIN_BYTES {
        return;
    }
    for ((signs, source), compiled) in IDIOMS.iter().zip(&COMPILED) {
        if !signs.iter().any(|sign| text.contains(sign)) {
            continue;
        }
        let pattern = compiled.get_or_init(|| search::compile(source));
        for groups in search::matches(pattern, text.as_bytes()) {
            let name = groups.name("name").and_then(|name| text.get(name.range()));
            let value = groups.name("value").map(|value| value.range());
            found.extend(value.filter(|range| {
                text.get(range.clone())
                    .is_some_and(|value| is_secret(name, value))
            }));
        }
    }
}

fn is_secret(name: Option<&str>, value: &str) -> bool {
    let kind = name.map_or(Some(Kind::Password), names::kind);
    has_letter(value)
        && has_digit(value)
        && kind.is_some_and(|kind| is_secret_literal(name.unwrap_or("password"), kind, value))
}
