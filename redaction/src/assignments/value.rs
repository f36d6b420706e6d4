//! Reads the right side of an assignment: where the value starts and ends.

use std::ops::Range;

use super::target::{Sign, Target};
use crate::names::Kind;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Quoted,
    /// The indented lines after YAML's `|` or `>`.
    Block,
    Bare,
}

pub(super) struct Value<'t> {
    pub(super) form: Form,
    /// Where `text` is. The range holds no quotes.
    pub(super) range: Range<usize>,
    pub(super) text: &'t str,
    /// What follows `text`, starting with its closing quote if it has one.
    pub(super) after: &'t str,
}

impl<'t> Value<'t> {
    /// Reads the value that `text` starts with. A value that is cut off goes as far as the text.
    pub(super) fn read(text: &'t str, target: &Target) -> Self {
        let (form, range) = if let Some(range) = quoted(text) {
            (Form::Quoted, range)
        } else if let Some(range) = block(text).filter(|_| target.sign == Sign::Colon) {
            (Form::Block, range)
        } else {
            (Form::Bare, 0..bare_length(text, target))
        };
        Self {
            form,
            text: text.get(range.clone()).unwrap_or_default(),
            after: text.get(range.end..).unwrap_or_default(),
            range,
        }
    }
}

/// The inside of a string such as `"a"`, `b'a'`, `"""a"""` or, within another string, `\"a\"`.
fn quoted(text: &str) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let count = |from: usize, limit: usize, wanted: &[u8]| {
        let run = bytes[from..].iter().take(limit);
        run.take_while(|byte| wanted.contains(byte)).count()
    };
    let prefix = count(0, 2, b"bfru");
    let backslashes = count(prefix, 8, b"\\");
    let opening = prefix + backslashes;
    let quote = *bytes.get(opening).filter(|byte| b"\"'".contains(byte))?;
    let start = opening
        + if count(opening, 3, &[quote]) == 3 {
            3
        } else {
            1
        };

    let mut end = start;
    while let Some(&byte) = bytes.get(end) {
        let closes = match backslashes {
            0 => byte == quote,
            _ => byte == quote || bytes[end..].starts_with(&bytes[prefix..=opening]),
        };
        if closes || byte == b'\n' {
            break;
        }
        let escapes = byte == b'\\' && matches!(bytes.get(end + 1), Some(b'"' | b'\\'));
        end += if escapes && quote == b'"' { 2 } else { 1 };
    }
    Some(start..end)
}

/// The lines of a YAML block, which are indented at least as far as the first of them.
fn block(text: &str) -> Option<Range<usize>> {
    let after_mark = text.strip_prefix(['|', '>'])?;
    let after_mark = after_mark.strip_prefix(['+', '-']).unwrap_or(after_mark);
    let lines = after_mark
        .strip_prefix("\r\n")
        .or(after_mark.strip_prefix('\n'))?;
    let indentation = |line: &str| {
        let line = &line[line_number_length(line)..];
        line.len() - line.trim_start_matches([' ', '\t']).len()
    };
    let first = indentation(lines);
    let inside = lines
        .split_inclusive('\n')
        .take_while(|line| indentation(line) >= first.max(1));
    let length: usize = inside.map(str::len).sum();
    let start = text.len() - lines.len();
    let end = start + lines[..length].trim_end().len();
    Some((start + line_number_length(lines) + first).min(end)..end)
}

/// The length of the `12|` with which Hermes's `read_file` starts a line, or else 0.
fn line_number_length(line: &str) -> usize {
    let digits = line.bytes().take(10).take_while(u8::is_ascii_digit).count();
    if digits > 0 && line[digits..].starts_with('|') {
        digits + 1
    } else {
        0
    }
}

/// The length of a value without quotes.
fn bare_length(text: &str, target: &Target) -> usize {
    let end = if target.kind == Kind::Declared && text.starts_with("{\"") {
        text.find(['\r', '\n'])
    } else if target.is_header() {
        end_of_header(text.as_bytes())
    } else {
        (0..text.len()).find(|&index| ends_value(&text.as_bytes()[index..], target))
    };
    text[..end.unwrap_or(text.len())].trim_end().len()
}

/// Whether a bare value ends where `rest` starts.
fn ends_value(rest: &[u8], target: &Target) -> bool {
    // A password may hold any punctuation, but a letter or a digit usually follows it there.
    let is_last = !rest.get(1).is_some_and(u8::is_ascii_alphanumeric);
    let ends_word = rest[1..]
        .iter()
        .take(4)
        .find(|byte| !b",;)]}".contains(byte))
        .is_none_or(|&byte| byte.is_ascii_whitespace() || byte == b'"');
    let fills_line = target.indentation.is_some();
    match rest {
        [b'\n' | b'\r' | b'"', ..] | [b'\\', b'"' | b'n', ..] | [b' ' | b'\t', b'#', ..] => true,
        [b'\\', b'r', b'\\', ..] => true,
        [b' ' | b'\t', ..] => !(target.sign == Sign::Colon && fills_line),
        [quote @ (b'\'' | b'`'), ..] => {
            target.open_quote == Some(char::from(*quote)) || (is_last && !fills_line)
        }
        [b'}', ..] if target.sign == Sign::Fallback => true,
        [b',' | b')' | b'}', ..] => ends_word && !fills_line && !target.is_variable(),
        [byte, ..] => target.separator == Some(*byte),
        [] => true,
    }
}

/// Where a header's value ends: with its line, or with the string that it stands in.
fn end_of_header(text: &[u8]) -> Option<usize> {
    // A header's parameters have quotes of their own: `key="value"`.
    let mut is_in_parameter = false;
    (0..text.len()).find(|&index| {
        let (before, rest) = text.split_at(index);
        let follows_sign = before.ends_with(b"=") || before.ends_with(b"=\\");
        match rest {
            [b'"', next, ..]
                if is_in_parameter || (follows_sign && next.is_ascii_alphanumeric()) =>
            {
                is_in_parameter = !is_in_parameter;
                false
            }
            [b'"'] => !is_in_parameter,
            [b'\\', b'"', ..] => !is_in_parameter && !follows_sign,
            _ => matches!(
                rest,
                [b'\n' | b'\r' | b'"' | b'\'' | b'`', ..] | [b'\\', b'n' | b'r', ..]
            ),
        }
    })
}
