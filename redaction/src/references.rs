//! Recognises the ways in which templates, shells and format strings refer to a secret.

use crate::spelling::{has_digit, is_identifier, is_upper_case, is_word_byte, looks_random, words};

const BRACKETS: [(&str, char); 6] = [
    ("{", '}'),
    ("<", '>'),
    ("$(", ')'),
    ("%(", ')'),
    ("\\(", ')'),
    ("[", ']'),
];

/// What stands on both sides of a name, as in `%TOKEN%`.
const MARKS: [&str; 3] = ["%", "@", "__"];

/// How the address of a secret in a store starts.
const STORES: [&str; 5] = ["env:", "vault:", "op://", "os.environ/", "arn:aws:"];

/// Whether `value` takes the secret from somewhere else, as `$TOKEN` and `{{ token }}` do.
pub(crate) fn is_reference(value: &str) -> bool {
    let mut pieces = value.split([' ', ':', '=', ')', ',', '\\']);
    has_shell_variable(value)
        || BRACKETS.iter().any(|&pair| has_brackets(value, pair))
        || MARKS.iter().any(|mark| is_name_between(value, mark))
        || STORES.iter().any(|store| value.starts_with(store))
        || pieces.any(|piece| matches!(piece, "%s" | "%r" | "%v" | "%q" | "%d"))
}

/// A password may hold brackets too, but has digits or random text around them.
fn has_brackets(value: &str, (open, close): (&str, char)) -> bool {
    let Some((before, rest)) = value.split_once(open) else {
        return false;
    };
    let is_first = before.trim_end_matches(['$', '#']).is_empty();
    let Some((inside, after)) = rest.rsplit_once(close) else {
        // The rest is cut off by a space or by a quote of its own.
        return is_first && !looks_random(rest);
    };
    if words(inside).any(looks_random) {
        return false;
    }
    let is_variable = before.ends_with('$') && is_upper_case(inside);
    let is_among_words = open != "[" && !looks_random(before) && !has_digit(after);
    is_variable || is_among_words || (is_first && !looks_random(after))
}

fn has_shell_variable(value: &str) -> bool {
    let Some((before, rest)) = value.split_once('$') else {
        return false;
    };
    // A Makefile doubles the sign.
    let undoubled = rest.strip_prefix('$').filter(|name| is_upper_case(name));
    let rest = undoubled.unwrap_or(rest);
    let length = rest.bytes().take_while(|&byte| is_word_byte(byte)).count();
    let (name, after) = rest.split_at(length);

    let starts_a_word = before.is_empty() || before.ends_with([' ', ':', '-', '_', '\\', '=']);
    // `$1` and `$KEY2` are variables, but `$ecret123` is not.
    let is_name = length == 1 || is_upper_case(name) || (length > 0 && !has_digit(name));
    starts_a_word
        && is_name
        && !after.starts_with(['!', '#', '@', '*', '^'])
        && ![before, name, after].into_iter().any(looks_random)
}

fn is_name_between(value: &str, mark: &str) -> bool {
    let rest = value.strip_prefix(mark);
    let name = rest.and_then(|rest| rest.strip_suffix(mark));
    // Symfony writes `%env(TOKEN)%`.
    name.is_some_and(|name| {
        (is_identifier(name) || name.starts_with("env(")) && !looks_random(name)
    })
}
