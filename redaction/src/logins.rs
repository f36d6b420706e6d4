//! Finds the passwords that stand beside a user's name: in URLs, and in the options of commands.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use crate::{
    names, search,
    spelling::{has_digit, has_letter, is_listed, is_upper_case, tail},
    stand_ins::is_stand_in,
};

/// A password may hold an `@` or a `/` that should have been encoded. A port is no password.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    search::compile(r#"://[^\s/:"]*:([^\s/"]+|[0-9]*[^\s/"@0-9][^\s/"@]*/[^\s"@]*)@"#)
});

/// curl's `-u user:password`.
static USER_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    search::compile(
        r#"\s(?:-u[ =]?|--user[ =])(?:"[\w.@-]+:([^"\n]+)|'[\w.@-]+:([^'\n]+)|[\w.@-]+:([^\s"'`]+))"#,
    )
});

/// MySQL's `-ppassword`.
static MYSQL_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    search::compile(
        r#"\bmysql(?:dump|admin)? (?:[^\s|;&]+ )*?-p(?:"([^"\n]+)|'([^'\n]+)|([^\s"'`]+))"#,
    )
});

/// How far before its option a command's name may be.
const COMMAND_REACH: usize = 400;

/// Adds to `found` the range of each such password in `text`.
pub(crate) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    // Each form has a colon or a space, and most keys and identifiers have neither.
    if memchr::memchr2(b':', b' ', text.as_bytes()).is_none() {
        return;
    }
    if text.contains('@') && text.contains("://") {
        found.extend(passwords(&URL, text));
    }
    if text.contains("mysql") {
        found.extend(passwords(&MYSQL_OPTION, text));
    }
    if text.contains("-u") {
        // Other commands use the option for a user and a group, as in `docker run -u 1000:1000`.
        found.extend(passwords(&USER_OPTION, text).filter(|range| {
            let password = &text[range.clone()];
            (has_letter(password) && has_digit(password) && !password.contains('/'))
                || follows_curl(&text[..range.start])
        }));
    }
}

fn passwords(pattern: &Regex, text: &str) -> impl Iterator<Item = Range<usize>> {
    let ranges =
        search::matches(pattern, text.as_bytes()).map(|groups| search::first_group(&groups));
    ranges.filter(|range| text.get(range.clone()).is_some_and(is_password))
}

fn is_password(text: &str) -> bool {
    let is_example = is_listed(text, "password passwd pass pwd token");
    let is_variable = is_upper_case(text) && names::kind(text).is_some();
    // A regular expression that matches addresses.
    let is_pattern = ["[^", "(?", "]+", "]*"]
        .iter()
        .any(|part| text.contains(part));
    !is_example && !is_variable && !is_pattern && !is_stand_in(text)
}

/// Whether the command that `before` ends with is curl.
fn follows_curl(before: &str) -> bool {
    let after_curl = tail(before, COMMAND_REACH).rsplit_once("curl");
    after_curl.is_some_and(|(_, options)| {
        let mut full_lines = options.lines().rev().skip(1);
        full_lines.all(|line| line.ends_with('\\')) && !options.contains("docker ")
    })
}
