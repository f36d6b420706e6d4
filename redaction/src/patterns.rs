//! What a secret looks like, in text and by the name of its key, and a search for secrets that
//! takes linear time.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::{Captures, Regex};

/// The bundled patterns. Where a pattern has groups, the group that matched is the secret.
///
/// A token may follow a spelt-out `\n`. A secret whose end is cut off is masked as far as it goes.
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

/// How the name of a secret ends, in plain text.
const NAMES: &str = "passwords?|passwd|passphrase|[_-]pass|secrets?|token|jwt|credentials?|secret_key_base|\
                     (?:api|access|private|secret|signing|encryption|master|account)[_-]?keys?";

/// The pattern for a value that is assigned to one of `names`, in code, on a command line, in YAML
/// or in an `.env` file.
fn assignment(names: &str) -> String {
    // A value in double quotes, in single quotes, or in escaped double quotes.
    let quoted = r#"[bfru]{0,2}"((?:[^"\\\n]|\\.)*)|[bfru]{0,2}'([^'\n]*)|\\+"([^"\n]*)"#;
    // A name, with its closing quote if it has one.
    let name = format!(r#"(?i:{names})\\*["']?[ \t]*"#);

    // `name = value`, `name := value`, `name => value`, `name: Type = value` or `--name value`.
    let sign = r"(?::=|=>|(?::[ \t]*[\w\[\]|. ]{1,40}[ \t])?=)";
    let flag = format!(r"--[\w-]{{0,30}}(?i:{names})[ \t]");
    let after_sign = format!(r#"{quoted}|([^\s"'=][^\s"]*)"#);
    let with_sign = format!(r"(?:{name}{sign}|{flag})[ \t]*(?:{after_sign})");

    // `name: value`. The value is the lines of a YAML block, or is quoted, or runs to the end of
    // its line.
    let after_colon = format!(r#"[|>][+-]?((?:\r?\n[ \t]+[^\n]*)+)|{quoted}|([^\s"'=][^\r\n"]*)"#);
    let with_colon = format!(r"{name}:[ \t]*(?:{after_colon})");

    format!("{with_sign}|{with_colon}")
}

/// Compiles the pattern for a value that is assigned to a [normalised](normalise) key, however the
/// text punctuates that key.
pub(super) fn assignment_to_key(key: &str) -> Option<Regex> {
    if key.is_empty() {
        return None;
    }
    let characters: Vec<String> = key.chars().map(String::from).collect();
    let spellings = characters.join("[_.-]?");
    let source = assignment(&format!(r"(?-u:\b)(?u:{spellings})"));
    Regex::new(&format!("(?-u){source}")).ok()
}

/// How the normalised name of a secret JSON key ends.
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
/// The words that make a following "key" a secret.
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
    /// All patterns in one, which rules out most strings in a single pass.
    pub(super) any: Regex,
}

pub(super) static BUNDLED: LazyLock<Patterns> = LazyLock::new(|| {
    let mut sources = SOURCES.map(str::to_owned).to_vec();
    sources.push(assignment(NAMES));

    let mut each = Vec::new();
    let mut alternatives = Vec::new();
    for source in sources {
        each.push(compile_bundled(&source));
        alternatives.push(format!("(?:{source})"));
    }
    let any = compile_bundled(&alternatives.join("|"));
    Patterns { each, any }
});

fn compile_bundled(source: &str) -> Regex {
    // ASCII classes keep the search on the fast automaton, whatever the text's script.
    Regex::new(&format!("(?-u){source}")).expect("the bundled patterns are tested")
}

/// Whether a JSON key names a secret. `max_tokens` and `session_key` do not.
pub(super) fn is_secret_name(name: &str) -> bool {
    let normalised = normalise(name);
    let singular = normalised.strip_suffix('s').unwrap_or(&normalised);
    let is_key_of = |stem: &str| SECRET_KEY_KINDS.iter().any(|kind| stem.ends_with(kind));
    normalised.ends_with("token")
        || SECRET_WORDS.iter().any(|word| singular.ends_with(word))
        || singular.strip_suffix("key").is_some_and(is_key_of)
}

/// Drops a name's case and punctuation, so that `X-Api-Key`, `x_api_key` and `xApiKey` are equal.
pub(super) fn normalise(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Which part of a pattern's match is the secret.
#[derive(Clone, Copy)]
pub(super) enum Secret {
    WholeMatch,
    /// The first group that matched, or the whole match if no group did.
    FirstGroup,
}

/// Adds to `found` the range of each secret that `pattern` finds in `text`, in linear time.
pub(super) fn find(pattern: &Regex, text: &[u8], secret: Secret, found: &mut Vec<Range<usize>>) {
    let mut from = 0;
    while from < text.len()
        && let Some(groups) = next_match(pattern, text, from)
    {
        let whole = groups.get_match();
        let range = match secret {
            Secret::WholeMatch => whole.range(),
            Secret::FirstGroup => {
                let first_group = groups.iter().skip(1).flatten().next();
                first_group.unwrap_or(whole).range()
            }
        };
        if !range.is_empty() {
            found.push(range);
        }
        // An empty match must not stop the search from advancing.
        from = whole.end().max(from + 1);
    }
}

/// Finds the next match at or after `from`, reading little more of `text` than the match.
///
/// A plain loop over matches can be quadratic, because each search may read to the end of the text
/// before it settles for a short match. So the search is confined to a window that ends just past
/// the earliest match, and the window doubles only while the match nearly fills it.
fn next_match<'t>(pattern: &Regex, text: &'t [u8], from: usize) -> Option<Captures<'t>> {
    const SLACK: usize = 256;

    let mut window_end = pattern.shortest_match_at(text, from)? + SLACK;
    while window_end < text.len() {
        if let Some(groups) = pattern.captures_at(&text[..window_end], from)
            && groups.get_match().end() + SLACK / 2 < window_end
        {
            return Some(groups);
        }
        window_end += window_end - from;
    }
    pattern.captures_at(text, from)
}
