//! Decides whether an assigned value is a secret, or code, a type or a sentence.
//!
//! The same word can be either: `hunter2` in a YAML file is a password, and `str` in a signature is
//! not. So the less the syntax promises a literal, the more the value must look like a password.

use super::{
    code,
    target::{Sign, Target},
    value::{Form, Value},
};
use crate::{
    names::{Kind, mentions_a_secret, normalise},
    spelling::{
        has_digit, has_letter, is_identifier, is_listed, is_prose_word, is_upper_case,
        looks_random, looks_scrambled,
    },
    stand_ins::{is_location, is_secret_literal, is_stand_in},
};

/// The punctuation of the code or the sentence around a value.
const CLOSERS: [char; 7] = [',', ';', ')', ']', '}', ':', '.'];

pub(super) fn is_secret(target: &Target, value: &Value) -> bool {
    let is_type = target.sign == Sign::Colon && code::is_common_word(value.text);
    if value.form == Form::Bare && (is_type || is_in_statement(target, value)) {
        return false;
    }
    let is_own_line = target.indentation.is_some() && stands_alone(target, value);
    let is_literal = value.form == Form::Quoted || target.is_variable() || is_own_line;
    if is_literal && looks_scrambled(value.text) {
        return is_secret_literal(target.name, target.kind, value.text);
    }
    match value.form {
        Form::Quoted => is_secret_string(target, value),
        Form::Block => is_secret_literal(target.name, target.kind, value.text),
        Form::Bare if target.is_variable() => is_secret_in_variable(target, value),
        Form::Bare if target.is_header() && value.text.contains([' ', '=']) => {
            is_secret_literal(target.name, target.kind, value.text)
        }
        Form::Bare => is_secret_word(target, value),
    }
}

/// Whether a bare value ends a statement or a field. Such languages put quotes around a secret.
fn is_in_statement(target: &Target, value: &Value) -> bool {
    let is_code = match target.sign {
        Sign::Spaced => true,
        Sign::Colon => target.indentation.is_some() && !target.is_header(),
        _ => false,
    };
    let operand = value.text.strip_suffix([',', ';']).filter(|_| is_code);
    // A generated password may end with a comma too, but has other stray symbols.
    operand.is_some_and(|operand| !operand.contains(['#', '^', '~', '@', '%', '$', '=', '+']))
}

fn is_secret_string(target: &Target, value: &Value) -> bool {
    let text = value.text;
    // In `print("Token: " + token)`, the quote closes a string, and code follows it.
    let is_code = text.starts_with([' ', ')', ',', ';', '+', '.', ']', '}', '%', ':']);
    let is_unclosed = !value.after.starts_with(['"', '\'', '\\']) && text.ends_with(CLOSERS);
    if (is_code || is_unclosed) && (text.contains([' ', '(']) || !looks_like_password(text)) {
        return false;
    }
    if target.is_variable() {
        return is_secret_in_variable(target, value);
    }
    if target.sign == Sign::Colon && code::is_quoted_type(text) {
        return false;
    }
    let is_name = code::is_compound(text) && code::is_variable(text) && repeats_name(target, text);
    let needs_more = matches!(target.kind, Kind::Ambiguous | Kind::Cookie) && !text.contains('=');
    is_secret_literal(target.name, target.kind, text)
        && !is_name
        && (!needs_more || looks_like_password(text) || is_number_of(6, text))
}

/// Decides about `NAME=value`.
fn is_secret_in_variable(target: &Target, value: &Value) -> bool {
    let text = value.text;
    // The shell runs a command in these quotes.
    if text.starts_with('`') {
        return false;
    }
    // A whole document, such as a service account's file.
    if text.starts_with("{\"") {
        return !text.contains("${");
    }
    // Python's `dict(API_KEY=key)` looks much the same.
    let word = text.trim_end_matches(CLOSERS);
    let is_argument =
        text.ends_with([',', ')']) || (word.contains('.') && repeats_name(target, word));
    let callee = word.split_once(['(', '[']).map(|(callee, _)| callee);
    let is_call = callee.is_some_and(code::is_variable) && code::is_expression(word);
    let is_code = value.form == Form::Bare && (is_call || (is_argument && code::is_variable(word)));
    let is_file = target.kind == Kind::Ambiguous && is_location(text);
    let is_switch = matches!(text, "0" | "1");
    !(is_code || is_file || is_switch || is_stand_in(text) || is_stand_in(word))
}

/// Decides about any other value without quotes, by its first word.
fn is_secret_word(target: &Target, value: &Value) -> bool {
    let first = value.text.split([' ', '\t']).next().unwrap_or_default();
    let word = first.trim_end_matches(CLOSERS);
    let is_harmless = code::is_expression(word)
        || code::is_common_word(word)
        || is_minified(target, word)
        || is_stand_in(first)
        || !is_secret_literal(target.name, target.kind, word);
    if is_harmless {
        return false;
    }
    let is_alone = word == value.text && stands_alone(target, value);
    let is_constant = is_upper_case(word) && code::is_compound(word);
    let is_token = word.len() >= 12 && !is_constant;
    if looks_random(word) && !code::is_variable(word) && (is_alone || is_token) {
        return true;
    }
    if !has_letter(word) && word.is_ascii() {
        let digits = if target.kind == Kind::Password { 4 } else { 6 };
        let is_operand = target.sign == Sign::Spaced && !is_alone;
        return target.kind == Kind::Declared || (is_number_of(digits, word) && !is_operand);
    }
    if !looks_like_password(word) {
        return is_secret_plain_word(target, value, word, is_alone);
    }
    if is_alone {
        // `token2` is a variable, but a file of settings may hold `password1`.
        let is_path = word.contains('.');
        let is_statement = target.sign == Sign::Spaced && !target.is_in_section();
        let is_argument = target.sign == Sign::Tight && target.indentation.is_some();
        let is_snake_case = word.contains('_') && word.ends_with(char::is_lowercase);
        if is_statement && is_snake_case && is_identifier(word) {
            return false;
        }
        return !(code::is_variable(word) && (is_path || is_statement || is_argument));
    }
    target.sign != Sign::Spaced && !code::is_variable(word) && !code::is_compound(word)
}

/// Decides about a value that has nothing but letters and separators.
fn is_secret_plain_word(target: &Target, value: &Value, word: &str, is_alone: bool) -> bool {
    let is_password = matches!(target.kind, Kind::Password | Kind::Declared);
    if !is_alone {
        let is_yaml = target.sign == Sign::Colon && target.indentation.is_some();
        return is_password && is_yaml && is_passphrase(value.text);
    }
    let is_compound = code::is_compound(word);
    let is_name = repeats_name(target, word)
        || (is_compound && (mentions_a_secret(word) || word.contains('.')));
    // Compose files are full of such passwords.
    let is_weakest = is_upper_case(target.name) && matches!(word, "password" | "secret");
    if is_prose_word(word) || (is_name && !(is_weakest && target.sign != Sign::Spaced)) {
        return false;
    }
    let is_constant = is_upper_case(word);
    match target.sign {
        Sign::Setting | Sign::Fallback => true,
        Sign::Tight => !is_compound && !is_constant && target.indentation.is_none(),
        Sign::Flag => is_password && !is_constant,
        Sign::Spaced => target.is_in_section() || (target.kind == Kind::Declared && !is_compound),
        Sign::Colon if target.kind == Kind::Ambiguous => false,
        Sign::Colon => {
            let is_class = word.starts_with(char::is_uppercase)
                && !is_constant
                && (is_compound || mentions_a_secret(word) || !is_password);
            !is_class && (is_password || target.indentation.is_some())
        }
    }
}

/// Whether nothing follows the value that would make it a part of an expression or a sentence.
fn stands_alone(target: &Target, value: &Value) -> bool {
    let next = value.after.trim_start_matches([' ', '\t']);
    match target.sign {
        Sign::Colon | Sign::Spaced => {
            next.is_empty()
                || next.starts_with(['\n', '\r', '#', '\\'])
                || target
                    .open_quote
                    .is_some_and(|quote| value.after.starts_with(quote))
        }
        _ => {
            let is_operator = |word| is_listed(word, "or and if + - * / % || && ??");
            let goes_on =
                target.sign == Sign::Tight && next.split(' ').next().is_some_and(is_operator);
            !value.after.starts_with([',', ')', '}']) && !goes_on
        }
    }
}

/// Whether `word` is a short expression that further code follows with no space: `e,next:t`.
fn is_minified(target: &Target, word: &str) -> bool {
    let Some((start, _)) = word.split_once([',', ';', ')', '}', '|', '&', '?', '=']) else {
        return false;
    };
    let is_operand = start.len() <= 2 || code::is_variable(start) || code::is_expression(start);
    is_operand
        && target.indentation.is_none()
        && target.sign != Sign::Flag
        && !target.name.starts_with('-')
}

/// Whether `word` repeats the name, as in `self.api_key = key` or `secret: tls-secret`.
fn repeats_name(target: &Target, word: &str) -> bool {
    let (name, value) = (normalise(target.name), normalise(word));
    let may_extend = is_identifier(word) || target.kind != Kind::Password;
    let is_extended = value.ends_with(&name) && (code::is_compound(word) || word.contains('-'));
    name.ends_with(&value) || (may_extend && is_extended)
}

/// Whether `text` mixes letters with digits or symbols, as chosen passwords do.
fn looks_like_password(text: &str) -> bool {
    let has_symbol = text.contains(['!', '@', '#', '$', '%', '^', '&', '*', '+', '~']);
    looks_random(text) || (text.len() >= 4 && has_letter(text) && (has_digit(text) || has_symbol))
}

/// Whether `text` is a number of at least so many `digits`.
fn is_number_of(digits: usize, text: &str) -> bool {
    text.len() >= digits && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is several words that make no sentence, such as `correct horse battery staple`.
fn is_passphrase(text: &str) -> bool {
    let is_unrelated = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_lowercase())
            && !is_prose_word(word)
            && !code::is_common_word(word)
            && !mentions_a_secret(word)
    };
    text.split(' ').count() >= 3 && text.split(' ').all(is_unrelated)
}
