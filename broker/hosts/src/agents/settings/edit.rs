//! Adds an item to JSON text, or removes one, and leaves every other byte as it is.
//!
//! Removing what was appended gives back the original text. The parser's own editor does not
//! promise that, since it tidies the space around a change.

use anyhow::{Context, Result, ensure};
use jsonc_parser::{
    CollectOptions, ParseOptions, ParseResult, ast,
    common::{Range, Ranged},
    parse_to_ast,
    tokens::Token,
};
use serde::Serialize;
use serde_json::{Value, ser::PrettyFormatter};

use crate::files::without_bom;

const DEFAULT_INDENT: &str = "  ";

/// What a host accepts besides plain JSON.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub(in crate::agents) comments: bool,
    pub(in crate::agents) byte_order_mark: bool,
}

/// One step of a path into a JSON value.
#[derive(Clone, Copy)]
pub(in crate::agents) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// Returns the object that a host with this `syntax` reads from `text`, or null if there is none.
pub(super) fn value_of(text: &str, syntax: Syntax) -> Result<Value> {
    ensure!(
        syntax.byte_order_mark || without_bom(text) == text,
        "it begins with a byte order mark, which the host refuses; save it as plain UTF-8"
    );
    let parsed = parse(without_bom(text), syntax.comments)?;
    let is_object = parsed.value.iter().all(|it| it.as_object().is_some());
    ensure!(is_object, "it must hold one JSON object");
    Ok(parsed.value.map(Value::from).unwrap_or_default())
}

fn parse(text: &str, allow_comments: bool) -> Result<ParseResult<'_>> {
    let collected = CollectOptions {
        tokens: true,
        ..CollectOptions::default()
    };
    let allowed = ParseOptions {
        allow_comments,
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    parse_to_ast(text, &collected, &allowed).context("it is not valid JSON")
}

/// Appends `value` to the list at `path`, or under `key` to the object there. The new text is laid
/// out as its neighbours are.
pub(super) fn append(
    source: &str,
    path: &[Step<'_>],
    key: Option<&str>,
    value: &Value,
) -> Result<String> {
    let text = without_bom(source);
    let parsed = parse(text, true)?;
    let container = find(&parsed, path)?;
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let unit = indent_unit(text);
    let key = key.map_or_else(String::new, |key| format!("{}: ", Value::from(key)));
    let on_own_lines = |indent: &str| -> Result<String> {
        let lines = format!("\n{key}{}", pretty(value, unit)?);
        Ok(lines.replace('\n', &format!("{line_break}{indent}")))
    };

    let (at, insertion) = match children(container).last() {
        Some(last) if text[container.start()..last.start].contains('\n') => {
            let lines = on_own_lines(indent_at(text, last.start))?;
            (last.end, format!(",{lines}"))
        }
        Some(last) => (last.end, format!(", {key}{value}")),
        None => {
            let outer = indent_at(text, container.start());
            let lines = on_own_lines(&format!("{outer}{unit}"))?;
            (container.start() + 1, format!("{lines}{line_break}{outer}"))
        }
    };
    let mut edited = source.to_owned();
    edited.insert_str(source.len() - text.len() + at, &insertion);
    Ok(edited)
}

/// Removes the member or item at `path`, with its comma and the space before it. Comments around
/// it stay.
pub(super) fn remove(source: &str, path: &[Step<'_>]) -> Result<String> {
    let text = without_bom(source);
    let parsed = parse(text, true)?;
    let container = find(&parsed, &path[..path.len().saturating_sub(1)])?;
    let end = find(&parsed, path)?.end();
    let siblings = children(container);
    let index = siblings.iter().position(|sibling| sibling.end == end);
    let index = index.context("there is no such setting")?;

    let start = siblings[index].start;
    let tokens = parsed.tokens.as_deref().unwrap_or_default();
    let before = tokens.iter().rfind(|token| token.range.end <= start);
    let mut span = before.map_or(start, |token| token.range.end)..end;
    // After a comment, the line break may be what ends the comment.
    if !text[span.start..start].trim().is_empty() {
        span.start = start;
    }
    if siblings.len() == 1 {
        let outer = indent_at(text, container.start());
        let closings = [format!("\r\n{outer}"), format!("\n{outer}")];
        let closing = closings.iter().find(|it| text[end..].starts_with(*it));
        span.end += closing.map_or(0, String::len);
    }

    let mut spans = vec![span];
    let comma = match index {
        0 => tokens.iter().find(|token| token.range.start >= end),
        _ => before,
    };
    if let Some(comma) = comma.filter(|token| token.token == Token::Comma) {
        spans.push(comma.range.start..comma.range.end);
    }
    spans.sort_by_key(|span| span.start);
    let mut edited = text.to_owned();
    for span in spans.into_iter().rev() {
        edited.replace_range(span, "");
    }
    Ok(format!("{}{edited}", &source[..source.len() - text.len()]))
}

fn find<'a>(parsed: &'a ParseResult<'a>, path: &[Step<'_>]) -> Result<&'a ast::Value<'a>> {
    let mut value = parsed.value.as_ref();
    for step in path {
        value = match (value, *step) {
            // Of two equal keys, the hosts read the last.
            (Some(ast::Value::Object(object)), Step::Key(key)) => {
                let member = object.properties.iter().rfind(|it| it.name.as_str() == key);
                member.map(|member| &member.value)
            }
            (Some(ast::Value::Array(list)), Step::Index(index)) => list.elements.get(index),
            _ => None,
        };
    }
    value.context("there is no such setting")
}

fn children(container: &ast::Value<'_>) -> Vec<Range> {
    match container {
        ast::Value::Object(object) => object.properties.iter().map(Ranged::range).collect(),
        ast::Value::Array(list) => list.elements.iter().map(Ranged::range).collect(),
        _ => Vec::new(),
    }
}

/// Returns the indentation of the line that `position` is in.
fn indent_at(text: &str, position: usize) -> &str {
    let line = text[..position].rsplit('\n').next().unwrap_or_default();
    indent_of(line)
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn indent_unit(text: &str) -> &str {
    let mut indents = text.lines().map(indent_of);
    indents.find(|it| !it.is_empty()).unwrap_or(DEFAULT_INDENT)
}

fn pretty(value: &Value, indent: &str) -> Result<String> {
    let formatter = PrettyFormatter::with_indent(indent.as_bytes());
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    value.serialize(&mut serializer)?;
    Ok(String::from_utf8(serializer.into_inner())?)
}
