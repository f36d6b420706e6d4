//! Recognises tests that can never succeed, so that `check` can warn of a rule that guards nothing
//! (promise P10).

use std::slice;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators},
};
use hookwire_sdk::proto::{CAUSE_FAILURE, CAUSE_POLICY, catalogue::Catalogue, names};

use super::{
    syntax::{identifier, string_literals},
    variables::{self, Kind},
};
use crate::facts::{Action, Place};

/// If `call` compares something with strings that are spelt out, returns it and the strings.
pub(super) fn compared(call: &CallExpr) -> Option<(&IdedExpr, Vec<&str>)> {
    let (left, right) = match (call.func_name.as_str(), &call.target, &call.args[..]) {
        (operators::EQUALS | operators::NOT_EQUALS | operators::IN, _, [left, right]) => {
            (left, right)
        }
        ("startsWith" | "within", Some(target), [start]) => {
            // The start of a name need not be a name.
            let starts = string_literals(start)?;
            let is_path = starts.iter().all(|it| it.starts_with(['~', '$', '.']));
            return (is_path || call.func_name == "within").then_some((target, starts));
        }
        (_, Some(target), [left, right]) if identifier(target) == Some("sets") => (left, right),
        _ => return None,
    };
    match string_literals(right) {
        Some(texts) => Some((left, texts)),
        None => Some((right, string_literals(left)?)),
    }
}

/// Says why `call` can never be true, if it compares a text variable with a number.
pub(super) fn number_for_text(call: &CallExpr) -> Option<String> {
    let (operators::EQUALS | operators::NOT_EQUALS | operators::IN, [left, right]) =
        (call.func_name.as_str(), &call.args[..])
    else {
        return None;
    };
    let variable = variables::find(identifier(left)?).filter(|it| it.kind == Kind::String)?;
    let values = match &right.expr {
        Expr::List(list) => &list.elements[..],
        _ => slice::from_ref(right),
    };
    let is_number = |value: &IdedExpr| matches!(value.expr, Expr::Literal(LiteralValue::Int(_)));
    let name = variable.name;
    values
        .iter()
        .any(is_number)
        .then(|| format!("`{name}` is a string, and so equals no number; put the number in quotes"))
}

/// Says why `subject` can never be or hold `text`, if that is so.
pub(super) fn never_equal(subject: &str, text: &str) -> Option<String> {
    let one_of = |kind, valid: &[&str]| {
        (!valid.contains(&text)).then(|| names::unknown(kind, text, valid.iter().copied()))
    };
    let quoted = text.escape_debug();
    match subject {
        "reads" | "writes" | "deletes" | "files.named" | "cwd" if !text.starts_with('/') => Some(
            format!("paths are absolute, so none is `{quoted}`; start with `home +` or `cwd +`"),
        ),
        "commands" | "files" => Some(format!(
            "an item of `{subject}` is never the string `{quoted}`; test one of its fields with \
             `{subject}.exists(…)`"
        )),
        "files.path" if text.starts_with(['~', '.']) => never_equal("reads", text),
        "commands.program" if text.contains(['/', ' ']) => Some(format!(
            "`program` is one base name, so it is never `{quoted}`"
        )),
        "commands.flags" if !text.starts_with('-') || text.contains('=') => Some(format!(
            "`flags` has options without their values, so never `{quoted}`; use `args`"
        )),
        // Longer words after one dash are the options of programs such as `find`.
        "commands.flags"
            if text.len() == 3 && text[1..].bytes().all(|it| it.is_ascii_alphabetic()) =>
        {
            Some(format!(
                "`flags` has short options one by one, so never `{quoted}`; test for each"
            ))
        }
        "domains" if text.contains(['/', '*']) || text.chars().any(char::is_uppercase) => Some(
            format!("`domains` has bare host names in lower case, so never `{quoted}`"),
        ),
        "files.action" => one_of("action", &Action::ALL.map(Action::name)),
        "files.place" => one_of("place", &Place::ALL.map(Place::name)),
        "verdict" if !text.is_empty() => one_of("verdict", &["allow", "ask", "block"]),
        "cause" if !text.is_empty() => one_of("cause", &[CAUSE_POLICY, CAUSE_FAILURE]),
        // An operator's own hook is unknown here, and is reported if it is not subscribed to.
        "hook" if !names::is_valid(text) => {
            let hooks = Catalogue::bundled().hooks.keys();
            one_of("hook", &Vec::from_iter(hooks.map(String::as_str)))
        }
        _ => None,
    }
}

/// Says what is doubtful about a regular expression.
pub(super) fn pattern(text: &str) -> Option<String> {
    text.contains('\u{8}').then(|| {
        r#"in a CEL string `\b` is a backspace; for a word boundary, write the pattern as r"…""#
            .to_owned()
    })
}
