//! Reads a `.env` file as python-dotenv does for a host: the format `dotenv`.
//!
//! This differs from the format `plain` in two ways. `${NAME}` and `${NAME:-default}` are filled
//! in, whatever the quotes, and characters beyond ASCII are dropped from credentials. A test in
//! `sdk-python` compares the result with the host's own. The `dotenvy` crate is not used because it
//! also fills in `$NAME`, reads the broker's environment, and stops at the first bad line.

use std::{collections::BTreeMap, io, path::Path, sync::LazyLock};

use hookwire_core::template::Environment;
use hookwire_home::env_file;
use regex::{Captures, Regex};

/// References can double a value with each line, and no system starts a process with more.
const MAX_TOTAL_BYTES: usize = 4 << 20;
/// How the names of credentials end. Pasting one often brings invisible characters along.
const CREDENTIAL_SUFFIXES: [&str; 3] = ["_KEY", "_TOKEN", "_SECRET"];

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {$(
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
    )*};
}
patterns! {
    NAME = r"\A(?:export[\s&&[^\n]]+)?(?:'([^']+)'|([^=#\s'][^=#\s]*))[\s&&[^\n]]*";
    QUOTED = r#"\A(?:'((?:\\'|[^'])*)'|"((?:\\"|[^"])*)")"#;
    END_OF_LINE = r"\A[\s&&[^\n]]*(?:#.*)?(?:\n|\z)";
    COMMENT = r"\s+#.*";
    ESCAPE = r#"\\([\\'"abfnrtv])"#;
    REFERENCE = r"\$\{([^}:]*)(?::-([^}]*))?\}";
}

/// Returns the variables that the file at `path` sets. A reference takes its value from an earlier
/// line, or else from `known`.
pub fn read(path: &Path, known: &Environment) -> io::Result<Environment> {
    let text = env_file::read_text(path)?.replace('\r', "\n");
    parse(text.trim_start_matches('\u{feff}'), known).ok_or_else(|| {
        let path = path.display();
        io::Error::other(format!(
            "the variables in {path} expand to over 4 MiB; shorten them"
        ))
    })
}

fn parse(mut rest: &str, known: &Environment) -> Option<Environment> {
    // A name with no `=` sets nothing, and yet counts as empty in a reference.
    let mut bound: BTreeMap<&str, Option<String>> = BTreeMap::new();
    let mut room = MAX_TOTAL_BYTES;
    while !rest.trim_start().is_empty() {
        rest = rest.trim_start();
        let Some((name, written)) = take_binding(&mut rest) else {
            rest = rest.split_once('\n').map_or("", |(_, later)| later);
            continue;
        };
        let value_of = |name: &str| match bound.get(name) {
            Some(value) => Some(value.as_deref().unwrap_or_default()),
            None => known.get(name).map(String::as_str),
        };
        let value = match written {
            Some(written) => Some(fill_in(&written, &mut room, value_of)?),
            None => None,
        };
        bound.insert(name, value);
    }

    let mut variables = Environment::new();
    for (name, value) in bound {
        if let Some(mut value) = value.filter(|_| !name.contains('=')) {
            if CREDENTIAL_SUFFIXES.iter().any(|end| name.ends_with(end)) {
                value.retain(|character| character.is_ascii());
            }
            variables.insert(name.to_owned(), value);
        }
    }
    Some(variables)
}

/// Takes `NAME=VALUE` or `NAME`, and the end of its line. On `None`, `rest` starts where the mistake is.
fn take_binding<'a>(rest: &mut &'a str) -> Option<(&'a str, Option<String>)> {
    let name = take(rest, &NAME)?;
    let name = name.get(1).or(name.get(2))?.as_str();
    let is_space = |character: char| character.is_whitespace() && character != '\n';
    let Some(value) = rest.strip_prefix('=') else {
        return take(rest, &END_OF_LINE).map(|_| (name, None));
    };
    *rest = value.trim_start_matches(is_space);

    let value = if rest.starts_with(['\'', '"']) {
        let quoted = take(rest, &QUOTED)?;
        match quoted.get(1) {
            Some(single) => unescape(single.as_str(), r"\'"),
            None => unescape(&quoted[2], r#"\'"abfnrtv"#),
        }
    } else {
        let line;
        (line, *rest) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
        COMMENT.replace(line, "").trim_end().to_owned()
    };
    take(rest, &END_OF_LINE)?;
    Some((name, Some(value)))
}

fn take<'a>(rest: &mut &'a str, pattern: &Regex) -> Option<Captures<'a>> {
    let found = pattern.captures(rest)?;
    *rest = &rest[found[0].len()..];
    Some(found)
}

/// Replaces each backslash that is followed by one of `escapable`.
fn unescape(text: &str, escapable: &str) -> String {
    let replace = |escape: &Captures| {
        let replacement = match &escape[1] {
            letter if !escapable.contains(letter) => &escape[0],
            "a" => "\x07",
            "b" => "\x08",
            "f" => "\x0c",
            "n" => "\n",
            "r" => "\r",
            "t" => "\t",
            "v" => "\x0b",
            itself => itself,
        };
        replacement.to_owned()
    };
    ESCAPE.replace_all(text, replace).into_owned()
}

/// Returns `None` if the values of the references do not fit in `room`.
fn fill_in<'a>(
    written: &str,
    room: &mut usize,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Option<String> {
    let mut filled = String::new();
    let mut copied = 0;
    for reference in REFERENCE.captures_iter(written) {
        let default = reference.get(2).map_or("", |default| default.as_str());
        let value = value_of(&reference[1]).unwrap_or(default);
        *room = room.checked_sub(value.len())?;
        let place = reference.get(0)?.range();
        filled.extend([&written[copied..place.start], value]);
        copied = place.end;
    }
    Some(filled + &written[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_takes_an_earlier_line_before_a_known_variable() {
        let known = Environment::from(["A", "B"].map(|name| (name.into(), "known".into())));
        let text = "A=file\nC='${A} ${B} ${LATER} ${LATER:-default} $A'\nLATER=x";
        assert_eq!(parse(text, &known).unwrap()["C"], "file known  default $A");
    }

    #[test]
    fn references_that_double_without_end_are_refused() {
        let text = format!("A=x\n{}", "A=${A}${A}\n".repeat(64));
        assert_eq!(parse(&text, &Environment::new()), None);
    }
}
