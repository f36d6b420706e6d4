//! Recognises the pieces of code that stand where a secret could: expressions, variables and types.

use crate::{
    names::mentions_a_secret,
    spelling::{has_digit, is_identifier, is_listed, is_word_byte, looks_random, words},
};

/// The types, keywords and commonest variables of many languages.
const COMMON_WORDS: &str = "str string bytes byte bool boolean int integer number float any object \
    dict list text char varchar unknown never void self this cls await new return raise pass \
    break continue lambda function async yield not if value val data result response input name \
    arg args param var item line part field tmp temp other match";

/// The types whose names end with a size.
const SIZED_TYPES: &str = "u i f int uint float bytes vec base utf sha";

/// Whether `word` is a keyword, a type, a constant or a variable that any program might have.
pub(super) fn is_common_word(word: &str) -> bool {
    // GraphQL marks a required type in this way.
    if is_listed(word, "String! ID! Int! Boolean!") {
        return true;
    }
    let stem = word.trim_end_matches(|last: char| last.is_ascii_digit());
    let digits = word.len() - stem.len();
    let is_type = [
        "Str",
        "String",
        "Bytes",
        "Type",
        "Array",
        "Key",
        "Token",
        "Credentials",
    ]
    .iter()
    .any(|end| word.ends_with(end));
    let is_flag_value = word.starts_with("0x") && word.len() <= 18;
    (digits <= 1 && is_listed(stem, COMMON_WORDS))
        || is_flag_value
        || (digits > 0 && is_listed(stem, SIZED_TYPES))
        || (is_type && is_identifier(word) && word.len() < 24)
}

/// Whether `text` is a call, a lookup or another expression.
pub(super) fn is_expression(text: &str) -> bool {
    let operand = text.trim_start_matches(['&', '*', '!', '$', '@', '-', '+', '~', '.', ':', '\\']);
    let is_in_path = |byte: &u8| is_word_byte(*byte) || b".:?!$".contains(byte);
    let (path, rest) = operand.split_at(operand.bytes().take_while(is_in_path).count());
    if words(path).any(is_generated) {
        return false;
    }
    if let Some(inside) = rest
        .strip_prefix(['(', '[', '{', '<', '`'])
        .or(rest.strip_prefix("->"))
    {
        return is_in_brackets(path, inside);
    }
    let has_operator = operand.len() < text.len() && !text.starts_with('$') && !has_digit(path);
    let is_qualified = path.contains("::")
        || path.contains("?.")
        || (path.contains('.') && path.ends_with(['!', '?']));
    // A grammar's repetition, such as `1*tchar`.
    let is_repetition = path.len() == 1 && rest.strip_prefix('*').is_some_and(is_identifier);
    is_repetition || ((rest.is_empty() || rest == "|") && (has_operator || is_qualified))
}

/// Whether what follows a bracket is code. A generated password may hold a bracket too.
fn is_in_brackets(path: &str, inside: &str) -> bool {
    let (arguments, after) = inside
        .split_once([')', ']', '}', '>'])
        .unwrap_or((inside, ""));
    let is_call_of_name = path.len() >= 3 && !has_digit(path) || path.contains('.');
    let has_stray_symbol = arguments.contains(['#', '^', '~', '@']);
    !after.starts_with(char::is_alphanumeric)
        && !words(inside).any(is_generated)
        && (is_call_of_name || !has_stray_symbol)
}

/// Whether `word` reads as the name of a variable: `args.key`, `new_password`, `token2`.
pub(super) fn is_variable(word: &str) -> bool {
    let is_path = word.contains('.') && !word.ends_with(|last: char| last.is_ascii_digit());
    is_identifier(word)
        && !words(word).any(is_generated)
        && (mentions_a_secret(word) || is_path || !has_digit(word))
}

/// Whether `word` is a name of several words, such as `new_value` or `newValue`.
pub(super) fn is_compound(word: &str) -> bool {
    let mut pairs = word.as_bytes().windows(2);
    let has_hump = pairs.any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    is_identifier(word) && (has_hump || word.contains(['_', '.']))
}

/// Whether `word` is random, and not a name with numbers in it, such as `x25519` or `ed25519Key`.
fn is_generated(word: &str) -> bool {
    let may_be_name = word.len() < 10 || (word.len() < 28 && mentions_a_secret(word));
    !may_be_name && looks_random(word)
}

/// Whether `text` is a type that Python lets a program write in quotes, such as `Optional[str]`.
pub(super) fn is_quoted_type(text: &str) -> bool {
    let is_generic = text.ends_with(']') && !has_digit(text) && is_expression(text);
    is_generic || matches!(text, "str" | "bytes")
}
