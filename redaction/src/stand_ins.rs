//! Recognises what people write where a secret would go: references, placeholders and descriptions.

use crate::{
    names::{Kind, mentions_a_secret, normalise},
    spelling::{
        has_digit, has_letter, head, is_identifier, is_listed, is_regular_expression,
        is_upper_case, is_word_byte, looks_random, looks_scrambled, words,
    },
};

/// A value is judged by this much of its start, which keeps the search linear.
pub(crate) const JUDGED_BYTES: usize = 200;

/// How templates, shells and format strings open and close a reference.
const BRACKETS: [(&str, char); 6] = [
    ("{", '}'),
    ("<", '>'),
    ("$(", ')'),
    ("%(", ')'),
    ("\\(", ')'),
    ("[", ']'),
];

/// The words that show a value to be a placeholder.
const PLACEHOLDER_WORDS: &str = "your yours here example placeholder redacted changeme change \
    changethis replace replaceme insert paste todo tbd fixme dummy fake sample xxx xxxx";

/// The values that say whether there is a secret, or what may be done with it.
const SETTINGS: &str = "none null nil undefined true false yes no on off n/a unset empty missing \
    required optional default auto inherit include omit same-origin read write string bearer basic \
    enabled disabled hidden masked unknown not-needed not-required no-key-required value";

/// Whether the literal `value` is a secret, if it is given to a `name` of this `kind`.
pub(crate) fn is_secret_literal(name: &str, kind: Kind, value: &str) -> bool {
    let value = head(value.trim(), JUDGED_BYTES);
    if is_stand_in(value) {
        return false;
    }
    match kind {
        Kind::Declared => true,
        Kind::AnyKey => looks_random(value) && !is_location(value) && !value.contains([' ', '\\']),
        Kind::Authorization => is_authorization(value),
        Kind::Cookie if value.contains('=') => has_cookie(value),
        _ if looks_scrambled(value) => true,
        _ if is_location(value) || is_version(value) || is_prose(kind, value) => false,
        _ => looks_random(value) || !is_name_of_secret(name, value),
    }
}

/// Whether `value` takes the place of a secret, whatever it is given to.
pub(crate) fn is_stand_in(value: &str) -> bool {
    if looks_scrambled(value) {
        return is_blanked(value);
    }
    let has_placeholder_word = || words(value).any(|word| is_listed(word, PLACEHOLDER_WORDS));
    // `changeme` is a placeholder, but `Change-Me-42!` has been somebody's password.
    let has_number = || {
        words(value)
            .next_back()
            .is_some_and(|word| has_digit(word) && word.len() > 1)
    };
    // Code puts a prefix such as `ghp_` before a token, or looks for it.
    let is_prefix = value.len() <= 12
        && value.ends_with(['_', '-'])
        && !has_digit(value)
        && value.starts_with(char::is_lowercase);
    words(value).next().is_none()
        || is_prefix
        || is_listed(value, SETTINGS)
        || is_blanked(value)
        || is_reference(value)
        || is_regular_expression(value)
        || (has_placeholder_word() && !looks_random(value) && !has_number())
}

/// Whether the part that would be secret is left out, as in `sk-xxxxxxxx`, `ghp_***` or `sk-...`.
pub(crate) fn is_blanked(value: &str) -> bool {
    let is_crossed = |word: &str| word.len() >= 3 && word.bytes().all(|byte| byte | 0x20 == b'x');
    ["xxxxxx", "XXXXXX", "***", "...", "…", "•••"]
        .iter()
        .any(|blank| value.contains(blank))
        || words(value).next_back().is_some_and(is_crossed) && !looks_random(value)
}

/// Whether `value` takes the secret from somewhere else, as `$TOKEN` and `{{ token }}` do.
fn is_reference(value: &str) -> bool {
    let is_bracketed = |&(open, close): &(&str, char)| {
        let Some((before, rest)) = value.split_once(open) else {
            return false;
        };
        // A generated password may hold any brackets, but has random text around them.
        match rest.rsplit_once(close) {
            Some((inside, after)) if is_expression(inside) => {
                !has_digit(after) && !looks_random(before) && (open != "[" || before.is_empty())
                    || before.ends_with('$') && is_upper_case(inside)
                    || before.trim_end_matches('$').is_empty() && !looks_random(after)
            }
            // The rest is cut off by a space or by a quote of its own.
            _ => before.trim_end_matches(['$', '#']).is_empty() && !looks_random(rest),
        }
    };
    let is_variable = |name: &str| {
        let length = name.bytes().take_while(|&byte| is_word_byte(byte)).count();
        let (name, after) = name.split_at(length);
        let is_plain = is_upper_case(name) || !has_digit(name) || name.len() == 1;
        !name.is_empty()
            && is_plain
            && !looks_random(name)
            && !looks_random(after)
            && !after.starts_with(['!', '#', '@', '*', '^'])
    };
    let after_dollar = value.split_once('$').filter(|(before, _)| {
        before.is_empty()
            || before.ends_with([' ', ':', '-', '_', '\\', '=']) && !looks_random(before)
    });
    let is_between = |mark: &str| {
        let inside = value
            .strip_prefix(mark)
            .and_then(|rest| rest.strip_suffix(mark));
        inside.is_some_and(|name| is_identifier(name) && !looks_random(name))
    };
    BRACKETS.iter().any(is_bracketed)
        || after_dollar.is_some_and(|(_, name)| {
            is_variable(
                name.strip_prefix('$')
                    .filter(|name| is_upper_case(name))
                    .unwrap_or(name),
            )
        })
        || ["%", "@", "__"].into_iter().any(is_between)
        || value
            .split([' ', ':', '=', ')', ',', '\\'])
            .any(|word| matches!(word, "%s" | "%r" | "%v" | "%q" | "%d"))
        || ["env:", "vault:", "op://", "os.environ/", "arn:aws:"]
            .iter()
            .any(|start| value.starts_with(start))
}

/// Whether the text between two brackets could be code or a description.
fn is_expression(text: &str) -> bool {
    words(text).all(|word| !looks_random(word))
}

/// Whether `value` says where a secret is kept or issued.
pub(crate) fn is_location(value: &str) -> bool {
    let is_path = ["/", "./", "../", "~/"]
        .iter()
        .any(|start| value.starts_with(start));
    let extension = value.rsplit_once('.').unwrap_or_default().1;
    let is_file = is_listed(extension, "json yaml yml toml txt pem key env js ts py md");
    let is_address = value.starts_with("https://") || value.starts_with("http://");
    (is_path || is_file || is_address) && !looks_random(value)
}

/// Whether `value` is the version of a dependency whose name ends in "token" or "cookie".
fn is_version(value: &str) -> bool {
    let number = value.trim_start_matches(['^', '~', '>', '<', '=', 'v', ' ']);
    let is_number = |part: &str| {
        (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    let mut parts = number.split(['.', '-', ' ', ',']);
    let starts_with_numbers = parts.next().is_some_and(is_number)
        && parts
            .next()
            .map_or(number.len() <= 2, |minor| is_number(minor) || minor == "x");
    starts_with_numbers && (number.contains('.') || number.len() <= 2) && !looks_random(value)
        || value == "latest"
        || ["workspace:", "npm:", "file:", "catalog:"]
            .iter()
            .any(|start| value.starts_with(start))
}

/// Whether `value` is a label or a message. Only a password may be a phrase itself.
fn is_prose(kind: Kind, value: &str) -> bool {
    let is_other_script = !has_letter(value) && !has_digit(value);
    if kind != Kind::Password && is_other_script {
        return true;
    }
    if !value.contains(' ') || words(value).any(looks_random) {
        return false;
    }
    let is_capitalised = value.starts_with(char::is_uppercase);
    let is_sentence = value.ends_with(['.', ':', '?']) || (is_capitalised && !has_digit(value));
    let mentions_it = mentions_a_secret(value) && (kind != Kind::Password || !has_digit(value));
    let is_chosen = kind == Kind::Password || value.split(' ').count() >= 12;
    is_sentence || mentions_it || !is_chosen
}

/// Whether `value` is only a name for a secret, as in `ACCESS_TOKEN = "access_token"` or
/// `"api_key": "OPENAI_API_KEY"`.
fn is_name_of_secret(name: &str, value: &str) -> bool {
    let is_compound = is_identifier(value) && value.contains(['_', '.']);
    let is_header = value.starts_with("X-") || value.starts_with("x-");
    let last_word = words(value).next_back().unwrap_or_default();
    let ends_with_digit = value.ends_with(|last: char| last.is_ascii_digit());
    normalise(name) == normalise(value)
        || (is_compound && is_upper_case(value) && !ends_with_digit)
        || (is_header && mentions_a_secret(last_word))
}

/// Whether the value of an `Authorization` header holds credentials.
fn is_authorization(value: &str) -> bool {
    let Some((scheme, credentials)) = value.split_once(' ') else {
        return looks_random(value) || (has_digit(value) && has_letter(value) && value.len() >= 6);
    };
    let first = credentials.split(' ').next().unwrap_or_default();
    let is_known = is_listed(
        scheme,
        "bearer basic token bot apikey key digest oauth negotiate ntlm",
    );
    let is_word = first
        .bytes()
        .all(|byte| byte.is_ascii_alphabetic() || b"_-.,".contains(&byte));
    let is_described =
        is_word && (credentials.contains(' ') || mentions_a_secret(first) || is_upper_case(first));
    !is_stand_in(credentials)
        && !is_stand_in(first)
        && (looks_random(first) || first.contains('=') && is_known || is_known && !is_described)
}

/// Whether the value of a `Cookie` header gives any cookie a value.
fn has_cookie(value: &str) -> bool {
    let first = value.split(';').next().unwrap_or_default();
    let is_pair = first
        .split_once('=')
        .is_some_and(|(name, _)| !name.contains([' ', '(', '[']));
    let mut pairs = value.split(';').filter_map(|pair| pair.split_once('='));
    is_pair && pairs.any(|(_, value)| !is_stand_in(value.trim_matches(['"', '\\'])))
}
