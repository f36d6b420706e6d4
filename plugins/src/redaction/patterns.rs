//! What a secret looks like: in text, and by the name of its key.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

/// Where a pattern has groups, the one that matched is the secret. A token may follow a spelt-out `\n`, and a secret whose
/// end is cut off is masked as far as it goes.
const SOURCES: [&str; 5] = [
    // Private keys.
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?s:.*?)(?:-----END [A-Z0-9 ]{0,50}-----|\z)",
    // Tokens that their issuers give a prefix.
    r"(?:\b|\\[nrt]|_|%[0-9A-Fa-f]{2}|\[[0-9;]{0,20}[mK])((?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|AIza|GOCSPX-|hf_|npm_|pypi-|gsk_|xai-|pplx-|tvly-|dop_v1_|shpat_)[\w-]{16,}|(?:ya29|SG)\.[\w.-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{2,}(?:\.[\w-]*)+)",
    // Telegram's bots, and webhooks whose address is the secret.
    r"\d{8,12}:AA[\w-]{30,}|(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{16,})",
    // Passwords in URLs, and in curl's `-u`.
    r#"://[^\s/:"]*:([^\s/"]+|[0-9]*[^\s/"@0-9][^\s/"@]*/[^\s"@]*)@|\s(?:-u[ =]?|--user[ =])(?:"[\w.@-]+:([^"\n]+)|'[\w.@-]+:([^'\n]+)|[\w.@-]+:([^\s"']+))"#,
    // HTTP's credentials.
    r#"(?i:authorization|cookie)\\*["']?[ \t]*[:=][ \t]*\\*["']?((?:=\\*"[^"\r\n]*"|[^\r\n"'])+)|\b(?i:bearer)[ \t]+([\w.~+/=-]{16,})"#,
];

/// The ends of names whose values are secrets, in text.
const NAMES: &str = "passwords?|passwd|passphrase|[_-]pass|secrets?|token|jwt|credentials?|secret_key_base|\
                     (?:api|access|private|secret|signing|encryption|master|account)[_-]?keys?";

/// The pattern for a value that is given to one of these names, in code, a command line, YAML or an `.env` file.
pub(super) fn assignment(names: &str) -> String {
    let quoted = r#"[bfru]{0,2}"((?:[^"\\\n]|\\.)*)|[bfru]{0,2}'([^'\n]*)|\\+"([^"\n]*)"#;
    // The lines of a YAML block; then a value without quotes, which after a colon runs to the end of its line.
    let after_colon = format!(r#"[|>][+-]?((?:\r?\n[ \t]+[^\n]*)+)|{quoted}|([^\s"'=][^\r\n"]*)"#);
    let after_sign = format!(r#"{quoted}|([^\s"'=][^\s"]*)"#);
    let sign = r"(?::=|=>|(?::[ \t]*[\w\[\]|. ]{1,40}[ \t])?=)";
    format!(
        r#"(?:(?i:{names})\\*["']?[ \t]*{sign}|--[\w-]{{0,30}}(?i:{names})[ \t])[ \t]*(?:{after_sign})|(?i:{names})\\*["']?[ \t]*:[ \t]*(?:{after_colon})"#
    )
}

const SECRET_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "credential",
    "authorization",
    "cookie",
    "apikey",
    "privatekey",
    "jwt",
];
const SECRET_KEY_KINDS: [&str; 8] = [
    "api",
    "access",
    "private",
    "secret",
    "signing",
    "encryption",
    "master",
    "account",
];

pub(super) struct Patterns {
    pub(super) each: Vec<Regex>,
    /// Rules out most strings in one pass.
    pub(super) any: Regex,
}

pub(super) static BUNDLED: LazyLock<Patterns> = LazyLock::new(|| {
    // ASCII classes keep the search on the fast automaton, whatever the text's script.
    let compile = |source: &String| {
        Regex::new(&format!("(?-u){source}")).expect("the bundled patterns are tested")
    };
    let sources: Vec<_> = SOURCES
        .map(str::to_owned)
        .into_iter()
        .chain([assignment(NAMES)])
        .collect();
    let any = sources
        .iter()
        .map(|source| format!("(?:{source})"))
        .collect::<Vec<_>>()
        .join("|");
    Patterns {
        each: sources.iter().map(compile).collect(),
        any: compile(&any),
    }
});

/// Whether a JSON key names a secret. `max_tokens` and `session_key` do not.
pub(super) fn is_secret_name(name: &str) -> bool {
    let squeezed = squeeze(name);
    let singular = squeezed.strip_suffix('s').unwrap_or(&squeezed);
    let is_key_of = |stem: &str| SECRET_KEY_KINDS.iter().any(|kind| stem.ends_with(kind));
    squeezed.ends_with("token")
        || SECRET_WORDS.iter().any(|word| singular.ends_with(word))
        || singular.strip_suffix("key").is_some_and(is_key_of)
}

/// `X-Api-Key`, `api_key` and `apiKey` are one name.
pub(super) fn squeeze(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Each secret that `pattern` finds, in linear time.
///
/// A plain loop over matches can be quadratic, as each search may read to the end of the text before it settles for a
/// short match. So each search is confined to just past the earliest match, and widened only while the match fills it.
pub(super) fn find(pattern: &Regex, text: &[u8], by_group: bool, found: &mut Vec<Range<usize>>) {
    const SLACK: usize = 256;
    let mut from = 0;
    while from < text.len()
        && let Some(earliest_end) = pattern.shortest_match_at(text, from)
    {
        let mut end = earliest_end + SLACK;
        let groups = loop {
            match pattern.captures_at(&text[..end.min(text.len())], from) {
                Some(groups) if end >= text.len() || groups.get_match().end() + SLACK / 2 < end => {
                    break groups;
                }
                None if end >= text.len() => return,
                _ => end += end - from,
            }
        };
        let whole = groups.get_match();
        let secret = groups
            .iter()
            .skip(1)
            .flatten()
            .next()
            .filter(|_| by_group)
            .unwrap_or(whole);
        found.extend(Some(secret.range()).filter(|range| !range.is_empty()));
        from = whole.end().max(from + 1);
    }
}
