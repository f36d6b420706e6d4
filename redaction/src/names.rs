//! Which names announce a secret, and how strongly.

use crate::spelling::{is_listed, is_upper_case, is_word_byte, tail, words};

/// What a name says about its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The operator or Hermes has said that it is a secret.
    Declared,
    /// A person chose it, so it may be any word or phrase.
    Password,
    /// A service issued it: `api_key`, `access_token`.
    Issued,
    /// The name has other meanings too: a parser's `token`, the `credentials` option of `fetch`.
    Ambiguous,
    /// The name seldom holds a secret: any other `…_KEY` is more often a key of a map or a cache.
    AnyKey,
    Authorization,
    Cookie,
}

/// The variables that Hermes marks as passwords, and whose endings do not give them away.
const HERMES_VARIABLES: &str = "A2A_PEER_TOKENS API_SERVER_KEY FAL_KEY FEISHU_ENCRYPT_KEY \
    GATEWAY_PROXY_KEY GOOGLE_CHAT_SERVICE_ACCOUNT_JSON MATRIX_RECOVERY_KEY \
    TEAMS_INCOMING_WEBHOOK_URL VOICE_TOOLS_OPENAI_KEY WECOM_CALLBACK_ENCODING_AES_KEY";

/// The words that make a following "key" a secret.
const SECRET_KEYS: &[&str] = &[
    "api",
    "access",
    "private",
    "secret",
    "signing",
    "encryption",
    "master",
    "account",
];
/// The words that make a following "key" no secret.
const OPEN_KEYS: &str =
    "public pub publishable site primary foreign partition sort cache idempotency";
/// The words that make a following "token" a piece of text or a place in a list.
const OPEN_TOKENS: &str = "bos eos pad unk sep cls mask start end stop next prev last first per max \
    page continuation cancellation cancel";

/// The words that make a following "pass" a password, and not a compiler's or a renderer's pass.
const LOGINS: &str = "db database user admin root auth login smtp imap mail email ftp ssh sudo \
    mysql pg postgres redis mongo ldap proxy key";

/// The words that tell one secret from its like, as in `DB_PASSWORD_PROD`.
const QUALIFIERS: &str = "prod production staging dev test live old backup primary secondary";

/// How every name in this file ends.
const LAST_LETTERS: [&[u8; 3]; 22] = [
    b"ord", b"rds", b"swd", b"pwd", b"ase", b"ses", b"ass", b"ret", b"ets", b"ken", b"ens", b"jwt",
    b"ial", b"als", b"key", b"eys", b"ion", b"kie", b"ies", b"son", b"url", b"uth",
];

/// What a name says about its value, whatever its case and punctuation. `max_tokens` and
/// `pattern_key` say nothing.
pub(crate) fn kind(name: &str) -> Option<Kind> {
    kind_of_whole(name).or_else(|| kind_of_variable(name))
}

/// A variable may have an abbreviation for a name, or say which of several secrets it holds.
fn kind_of_variable(name: &str) -> Option<Kind> {
    if name.ends_with(char::is_lowercase) {
        return None;
    }
    let (stem, last) = name.rsplit_once('_').filter(|_| is_upper_case(name))?;
    let is_number = (1..=2).contains(&last.len()) && last.bytes().all(|byte| byte.is_ascii_digit());
    match last {
        "PW" => Some(Kind::Password),
        // `…_PAT` is a pattern in most code, and a personal access token only beside such a name.
        "PAT" if is_listed(stem, "GITHUB GH GITLAB AZURE_DEVOPS") => Some(Kind::Issued),
        _ if is_number || is_listed(last, QUALIFIERS) => kind_of_whole(stem),
        _ => None,
    }
}

fn kind_of_whole(name: &str) -> Option<Kind> {
    // This is asked of every key and every assignment, and most fail on their last letters.
    let last_letters = name
        .as_bytes()
        .last_chunk()?
        .map(|byte| byte.to_ascii_lowercase());
    if !LAST_LETTERS.contains(&&last_letters) {
        return None;
    }
    if is_upper_case(name) && is_listed(name, HERMES_VARIABLES) {
        return Some(Kind::Declared);
    }
    let mut letters = tail(name, 40).to_ascii_lowercase();
    letters.retain(|character| character.is_ascii_alphanumeric());
    kind_by_ending(name, &letters)
}

/// `letters` is the end of `name`, in lower case and without punctuation.
fn kind_by_ending(name: &str, letters: &str) -> Option<Kind> {
    let singular = letters.strip_suffix('s').unwrap_or(letters);
    let ends_with_any = |text: &str, list: &[&str]| list.iter().any(|word| text.ends_with(word));
    // `bypass` is no password, so short words count only if punctuation sets them apart.
    let word_before = |list: &str| {
        words(name)
            .nth_back(1)
            .is_some_and(|word| is_listed(word, list))
    };
    let last_word_is = |list: &str| {
        words(name)
            .next_back()
            .is_some_and(|word| is_listed(word, list))
    };

    if let Some(stem) = singular.strip_suffix("key") {
        if ends_with_any(stem, SECRET_KEYS) {
            return Some(Kind::Issued);
        }
        let is_variable = name.ends_with("_KEY") && is_upper_case(name);
        return (is_variable && !word_before(OPEN_KEYS)).then_some(Kind::AnyKey);
    }
    if let Some(stem) = letters.strip_suffix("token") {
        // An agent needs these to get the next page of a list.
        if ends_with_any(stem, &["page", "continuation", "next"]) {
            return None;
        }
        let is_ambiguous = stem.is_empty() || name.ends_with(".token") || word_before(OPEN_TOKENS);
        return Some(if is_ambiguous {
            Kind::Ambiguous
        } else {
            Kind::Issued
        });
    }
    match singular {
        _ if ends_with_any(singular, &["password", "passwd", "passphrase"]) => Some(Kind::Password),
        _ if ends_with_any(letters, &["secrets", "existingsecret"]) => Some(Kind::Ambiguous),
        _ if ends_with_any(singular, &["secret", "jwt", "secretkeybase"]) => Some(Kind::Issued),
        _ if singular.ends_with("credential") => Some(Kind::Ambiguous),
        _ if singular.ends_with("authorization") => Some(Kind::Authorization),
        _ if singular.ends_with("cookie") => Some(Kind::Cookie),
        _ if name == "_auth" => Some(Kind::Issued),
        // Docker keeps a login in base 64 under this name, which elsewhere names a method.
        _ if name == "auth" => Some(Kind::AnyKey),
        // `PWD` alone is the shell's working folder, and `pass` alone is a keyword.
        _ if letters.len() > 4 && last_word_is("pass pwd") => {
            let is_password = (is_upper_case(name) && !word_before(OPEN_TOKENS))
                || last_word_is("pwd")
                || word_before(LOGINS);
            Some(if is_password {
                Kind::Password
            } else {
                Kind::Ambiguous
            })
        }
        _ if name == "Pwd" => Some(Kind::Password),
        _ => None,
    }
}

/// Whether `name` ends with one of the operator's [normalised](normalise) `keys`, as a whole word.
pub(crate) fn ends_with_key(name: &str, keys: &[String]) -> bool {
    keys.iter().any(|key| {
        let mut wanted = key.chars().rev().peekable();
        let letters = name
            .char_indices()
            .filter(|(_, letter)| letter.is_alphanumeric());
        for (start, letter) in letters.rev() {
            if !letter
                .to_lowercase()
                .rev()
                .all(|lower| wanted.next() == Some(lower))
            {
                return false;
            }
            if wanted.peek().is_none() {
                return !name[..start].bytes().next_back().is_some_and(is_word_byte);
            }
        }
        false
    })
}

/// Drops a name's case and punctuation, so that `X-Api-Key`, `x_api_key` and `xApiKey` are equal.
pub(crate) fn normalise(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether `text` speaks of a secret, as a variable's name or a description does.
pub(crate) fn mentions_a_secret(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let parts = [
        "pass", "pwd", "secret", "token", "key", "cred", "auth", "cookie", "jwt",
    ];
    parts.iter().any(|part| lower.contains(part)) || is_listed(text, "pw tok")
}
