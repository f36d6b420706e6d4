//! Reads the left side of an assignment: a secret name and its sign.

use crate::{
    names::{self, Kind},
    spelling::{has_letter, head, is_upper_case, is_word_byte, tail},
};

const MAX_NAME_BYTES: usize = 80;
/// How much indentation, padding or type may stand beside a name.
const MAX_GAP_BYTES: usize = 60;
/// How far before a name the heading of its section is looked for.
const SECTION_REACH: usize = 400;
const BLANKS: [char; 2] = [' ', '\t'];

/// How a value is given to a name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    /// `NAME=value`, `?name=value` or `--name=value`, where a bare word is not code.
    Setting,
    /// `name=value` anywhere else: in a log, or as an argument in Python.
    Tight,
    /// `name = value`, `name := value` or `name => value`: in code, or in an INI file.
    Spaced,
    /// `name: value`: in YAML, a header, an object, a type annotation or a sentence.
    Colon,
    /// `--name value`.
    Flag,
    /// The shell's `${NAME:-value}`.
    Fallback,
}

pub(super) struct Target<'t> {
    pub(super) name: &'t str,
    pub(super) kind: Kind,
    pub(super) sign: Sign,
    /// The name's indentation, if nothing else precedes it on its line.
    pub(super) indentation: Option<usize>,
    /// The quote that opens just before the name and is still open, as in `"password: %s"`.
    pub(super) open_quote: Option<char>,
    /// What parts the settings of a URL's query or a connection string, if the name is in one.
    pub(super) separator: Option<u8>,
    /// The text before the name.
    lead: &'t str,
    pub(super) value_start: usize,
}

impl<'t> Target<'t> {
    /// Reads the assignment whose `=`, `:` or `--` is at `position`, if its name is a secret's.
    pub(super) fn at(text: &'t str, position: usize, keys: &[String]) -> Option<Self> {
        let (left, right) = text.split_at(position);
        if right.starts_with('-') {
            return Self::flag(text, position, keys);
        }
        let (lead, name, gap) = split_name(left);
        let kind = kind(name, keys)?;
        let is_quoted = gap.contains(['"', '\'']);
        let (mut sign, mut length) = read_sign(lead, name, gap, right)?;
        let indentation = indentation(
            lead.strip_suffix(['"', '\''])
                .filter(|_| is_quoted)
                .unwrap_or(lead),
        );
        let is_option = lead.ends_with(['?', '&', ';']) || name.starts_with('-');
        if sign == Sign::Tight && (is_upper_case(name) || is_option || indentation == Some(0)) {
            sign = Sign::Setting;
        }
        if sign == Sign::Colon
            && !is_quoted
            && let Some(annotation) = annotation_length(&right[length..])
        {
            (sign, length) = (Sign::Spaced, length + annotation);
        }
        // In `NAME= command`, the value is empty.
        if matches!(sign, Sign::Spaced | Sign::Colon) {
            length += blanks(&right[length..]);
        }
        let last = lead.chars().next_back();
        Some(Self {
            name,
            kind,
            sign,
            indentation,
            open_quote: last.filter(|last| !is_quoted && matches!(last, '"' | '\'' | '`')),
            separator: match last {
                Some('?' | '&') => Some(b'&'),
                Some(';') if !is_upper_case(name) => Some(b';'),
                _ => None,
            },
            lead,
            value_start: position + length,
        })
    }

    /// Whether it is written as in an `.env` file, where whatever follows is a value.
    pub(super) fn is_variable(&self) -> bool {
        let is_plain = !matches!(self.kind, Kind::AnyKey | Kind::Authorization | Kind::Cookie);
        self.sign == Sign::Setting && is_upper_case(self.name) && is_plain
    }

    /// Whether it is in an INI file, where a bare word after a spaced sign is not a variable.
    pub(super) fn is_in_section(&self) -> bool {
        let is_heading = |line: &str| {
            line.trim_end()
                .strip_suffix(']')
                .and_then(|line| line.split_once('['))
                .is_some_and(|(before, title)| {
                    indentation(before) == Some(0)
                        && title.starts_with(char::is_alphabetic)
                        && !title.contains([',', '('])
                })
        };
        self.indentation.is_some() && tail(self.lead, SECTION_REACH).lines().any(is_heading)
    }

    /// Whether it is an HTTP header, whose value has several words.
    pub(super) fn is_header(&self) -> bool {
        matches!(self.kind, Kind::Authorization | Kind::Cookie)
            && matches!(self.sign, Sign::Colon | Sign::Setting)
    }

    fn flag(text: &'t str, position: usize, keys: &[String]) -> Option<Self> {
        let rest = text[position..].strip_prefix("--")?;
        if !rest.starts_with(char::is_alphabetic) {
            return None;
        }
        let length = rest
            .bytes()
            .take(MAX_NAME_BYTES)
            .take_while(|&byte| is_name_byte(byte));
        let (name, after) = rest.split_at_checked(length.count())?;
        // Several spaces lead to a description in a command's help.
        let takes_a_value = blanks(after) == 1
            && !after.starts_with(" -")
            && !["no-", "with-", "ask-", "show-"]
                .iter()
                .any(|start| name.starts_with(start));
        Some(Self {
            name,
            kind: kind(name, keys).filter(|_| takes_a_value)?,
            sign: Sign::Flag,
            indentation: None,
            open_quote: None,
            separator: None,
            lead: &text[..position],
            value_start: text.len() - after.len() + 1,
        })
    }
}

fn kind(name: &str, keys: &[String]) -> Option<Kind> {
    if names::ends_with_key(name, keys) {
        return Some(Kind::Declared);
    }
    names::kind(name)
}

fn is_name_byte(byte: u8) -> bool {
    is_word_byte(byte) || matches!(byte, b'.' | b'-') || !byte.is_ascii()
}

fn blanks(text: &str) -> usize {
    let start = head(text, MAX_GAP_BYTES);
    start.len() - start.trim_start_matches(BLANKS).len()
}

/// Splits the text before a sign into what leads up to the name, the name, and what follows it.
fn split_name(left: &str) -> (&str, &str, &str) {
    let count_back = |end: usize, limit: usize, is_inside: fn(u8) -> bool| {
        let bytes = left.as_bytes()[..end].iter().rev().take(limit);
        end - bytes.take_while(|&&byte| is_inside(byte)).count()
    };
    let is_gap = |byte| matches!(byte, b' ' | b'\t' | b'"' | b'\'' | b'\\' | b']' | b'?');
    let end = count_back(left.len(), MAX_GAP_BYTES, is_gap);
    let start = count_back(end, MAX_NAME_BYTES, is_name_byte);
    let mut start = end - tail(&left[..end], end - start).len();
    // The name may follow a spelt-out `\n`.
    if left[..start].ends_with('\\') && left[start..end].starts_with(['n', 'r', 't']) {
        start += 1;
    }
    (&left[..start], &left[start..end], &left[end..])
}

/// The sign that `right` starts with and its length, unless it compares, chooses or qualifies.
fn read_sign(lead: &str, name: &str, gap: &str, right: &str) -> Option<(Sign, usize)> {
    let is_quoted = gap.contains(['"', '\'']);
    let is_choice = gap.ends_with(' ')
        && right.starts_with(':')
        && lead
            .strip_suffix(['"', '\''])
            .unwrap_or(lead)
            .ends_with("? ");
    let is_variable = gap.is_empty() && is_upper_case(name) && indentation(lead) == Some(0);
    let is_closing = gap.contains(']') && !is_quoted;
    match right.as_bytes() {
        _ if is_closing || is_choice => None,
        // In an `.env` file, a value may itself start with a sign.
        [b'=', b'=' | b'>', next, ..] if is_variable && next.is_ascii_graphic() => {
            Some((Sign::Tight, 1))
        }
        [b'=', b'=', ..] | [b':', b':', ..] => None,
        [b':', b'-' | b'=', ..] if lead.ends_with("${") => Some((Sign::Fallback, 2)),
        [b':', ..] if lead.ends_with("${") => None,
        // An arm of Rust's `match`.
        [b'=', b'>', ..] if !is_quoted && name.starts_with(char::is_uppercase) => None,
        [b':', b'=', ..] | [b'=', b'>', ..] => Some((Sign::Spaced, 2)),
        // A slice, or the path that grep prints before a line.
        [b':', ..] if gap.ends_with(']') || lead.ends_with('/') && !lead.ends_with("//") => None,
        // A part of a longer name, such as an ARN.
        [b':', next, ..] if lead.ends_with(':') && next.is_ascii_alphabetic() => None,
        [b':', ..] => Some((Sign::Colon, 1)),
        _ if gap.ends_with(BLANKS) || gap.ends_with('?') => Some((Sign::Spaced, 1)),
        _ => Some((Sign::Tight, 1)),
    }
}

/// The length of ` str =`, if `text` starts with such a type and a sign.
fn annotation_length(text: &str) -> Option<usize> {
    let (annotation, after) = head(text, MAX_GAP_BYTES).split_once('=')?;
    let is_in_type = |byte: u8| is_word_byte(byte) || b" []<>|.,&'?:".contains(&byte);
    // A comma outside brackets starts the next parameter.
    let pieces = || annotation.split(['[', ']', '<', '>']);
    let mut outside_brackets = pieces().take(1).chain(pieces().next_back());
    let is_type = has_letter(annotation) && annotation.bytes().all(is_in_type)
        && !outside_brackets.any(|piece| piece.contains(','))
        // Base64 and cookies have signs of their own, with no space before them.
        && (annotation.ends_with([' ', ']']) || annotation.trim_start() == "str");
    (is_type && !after.starts_with(['=', '>'])).then_some(annotation.len() + 1)
}

/// The indentation that `lead` ends with, if a line starts there. A line may start with its number,
/// as `read_file`, `grep` and `cat -n` print it, or with the mark of a diff, a list or a comment.
fn indentation(lead: &str) -> Option<usize> {
    let near = tail(lead, MAX_GAP_BYTES);
    let before = near.trim_end_matches([' ', '\t', '-', '+', '#']);
    let ends_with_digit = |text: &str| text.ends_with(|last: char| last.is_ascii_digit());
    let gap = &near[before.len()..];
    let is_numbered = before.strip_suffix(['|', ':']).is_some_and(ends_with_digit)
        || (ends_with_digit(before) && gap.starts_with(['\t', '-']));
    let starts_line = before.is_empty() || before.ends_with('\n') || before.ends_with("\\n");
    (starts_line || is_numbered).then(|| gap.trim_start_matches(['+', '-']).len())
}
