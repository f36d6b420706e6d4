//! Recognises what people write where a secret would go: references, placeholders and descriptions.

use crate::{
    names::{Kind, mentions_a_secret, normalise},
    references::is_reference,
    spelling::{
        has_digit, has_letter, head, is_identifier, is_listed, is_prose_word,
        is_regular_expression, is_upper_case, looks_random, looks_scrambled, words,
    },
};

/// A value is judged by this much of its start, which keeps the search linear.
pub(crate) const JUDGED_BYTES: usize = 200;

/// The words that show a value to be a placeholder.
const PLACEHOLDER_WORDS: &str = "your yours here example placeholder redacted changeme change \
    changethis replace replaceme insert paste todo tbd fixme dummy fake sample xxx xxxx \
    tu aqui dein deine hier votre ici";

/// The values that say whether there is a secret, or what may be done with it.
const SETTINGS: &str = "none null nil undefined true false yes no on off n/a unset empty missing \
    required optional default auto inherit include omit same-origin read write string bearer basic \
    enabled disabled hidden masked unknown not-needed not-required no-key-required value";

/// "Password", as files of translations have it.
const TRANSLATIONS: &str = "Passwort Kennwort Contraseña Senha Wachtwoord Hasło Lösenord Şifre \
    Пароль パスワード 密码 密碼 비밀번호";

/// Whether the literal `value` is a secret, if it is given to a `name` of this `kind`.
pub(crate) fn is_secret_literal(name: &str, kind: Kind, value: &str) -> bool {
    let value = head(value.trim(), JUDGED_BYTES);
    match kind {
        Kind::Cookie if value.contains('=') => has_cookie(value),
        _ if is_stand_in(value) => false,
        Kind::Declared => true,
        Kind::AnyKey => looks_random(value) && !is_location(value) && !value.contains([' ', '\\']),
        Kind::Authorization => is_authorization(value),
        _ if looks_scrambled(value) => true,
        _ if is_location(value) || is_version(value) || is_prose(kind, value) => false,
        _ => looks_random(value) || !is_name_of_secret(name, value),
    }
}

/// Whether `value` takes the place of a secret, whatever it is given to.
pub(crate) fn is_stand_in(value: &str) -> bool {
    if has_generated_part(value) || looks_scrambled(value) {
        return is_blanked(value);
    }
    words(value).next().is_none()
        || is_reference(value)
        || is_listed(value, SETTINGS)
        || is_prefix(value)
        || is_blanked(value)
        || is_regular_expression(value)
        || is_placeholder(value)
}

/// Whether enough of a token is there to be worth hiding, whatever stands around it.
fn has_generated_part(value: &str) -> bool {
    words(value).any(|word| word.len() >= 20 && looks_random(word))
}

/// Whether `value` is what code puts before a token or looks for, such as `ghp_`.
fn is_prefix(value: &str) -> bool {
    value.len() <= 12
        && value.starts_with(char::is_lowercase)
        && value.ends_with(['_', '-'])
        && !has_digit(value)
}

/// `change-me` is a placeholder, but `Change-Me-42!` has been somebody's password.
fn is_placeholder(value: &str) -> bool {
    let last_word = words(value).next_back().unwrap_or_default();
    let ends_with_number = last_word.len() > 1 && has_digit(last_word);
    words(value).any(|word| is_listed(word, PLACEHOLDER_WORDS))
        && !ends_with_number
        && !words(value).any(looks_random)
}

/// Whether the part that would be secret is left out, as in `sk-xxxxxxxx`, `ghp_***` or `sk-...`.
pub(crate) fn is_blanked(value: &str) -> bool {
    let has_any = |blanks: &[&str]| blanks.iter().any(|blank| value.contains(blank));
    let is_crossed = |word: &str| word.len() >= 3 && word.bytes().all(|byte| byte | 0x20 == b'x');
    let ends_crossed = words(value).next_back().is_some_and(is_crossed) && !looks_random(value);
    // A tool that shortens its output may put dots after most of a real token.
    let is_shortened = has_any(&["***", "...", "…", "•••"]) && !has_generated_part(value);
    has_any(&["xxxxxx", "XXXXXX"]) || ends_crossed || is_shortened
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
    const SOURCES: [&str; 4] = ["workspace:", "npm:", "file:", "catalog:"];
    if value == "latest" || SOURCES.iter().any(|source| value.starts_with(source)) {
        return true;
    }
    let is_number = |part: &str| {
        (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    let number = value.trim_start_matches(['^', '~', '>', '<', '=', 'v', ' ']);
    let Some((major, rest)) = number.split_once('.') else {
        return number.len() <= 2 && is_number(number);
    };
    let minor = words(rest).next().unwrap_or_default();
    is_number(major) && (is_number(minor) || minor == "x") && !looks_random(value)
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
    let is_sentence =
        value.ends_with(['.', ':', '?']) || (is_capitalised && words(value).any(is_prose_word));
    let mentions_it = mentions_a_secret(value) && (kind != Kind::Password || !has_digit(value));
    // A wallet's key may be a list of twelve words.
    let is_chosen = kind == Kind::Password || (value.split(' ').count() >= 12 && !is_capitalised);
    is_sentence || mentions_it || !is_chosen
}

/// Whether `value` is only a name for a secret, as in `ACCESS_TOKEN = "access_token"` or
/// `"api_key": "OPENAI_API_KEY"`.
fn is_name_of_secret(name: &str, value: &str) -> bool {
    let is_compound = is_identifier(value) && value.contains(['_', '.']);
    let is_header = value.starts_with("X-") || value.starts_with("x-");
    let last_word = words(value).next_back().unwrap_or_default();
    let ends_with_digit = value.ends_with(|last: char| last.is_ascii_digit());
    // A form's label, as in `"confirmPassword": "Confirm"`, or its translation.
    let is_label = value.starts_with(char::is_uppercase)
        && !is_upper_case(value)
        && normalise(name).starts_with(&normalise(value));
    normalise(name) == normalise(value)
        || is_label
        || is_listed(value, TRANSLATIONS)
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
        && (looks_random(first) || (is_known && !is_described))
}

/// Whether the value of a `Cookie` header gives any cookie a value.
fn has_cookie(value: &str) -> bool {
    let first = value.split(';').next().unwrap_or_default();
    let is_pair = first
        .split_once('=')
        .is_some_and(|(name, _)| !name.contains([' ', '(', '[']));
    let mut pairs = value.split(';').filter_map(|pair| pair.split_once('='));
    let is_attribute = |name: &str| is_listed(name.trim(), "path domain expires max-age samesite");
    is_pair
        && pairs.any(|(name, value)| {
            !is_attribute(name) && !is_stand_in(value.trim_matches(['"', '\\']))
        })
}
