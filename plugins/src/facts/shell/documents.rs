//! Works around two faults of `brush-parser` with here-documents, both of which everyday commands
//! meet. Each remedy hides some text from the parser, and keeps the positions of all the rest.

use std::{borrow::Cow, sync::LazyLock};

use brush_parser::Token;
use regex::Regex;

/// A hidden ASCII character is moved this far up, into a range of Unicode for private use.
const HIDDEN: u32 = 0x10_FF00;

/// The first line of a substitution that starts a here-document, as in `$(cat <<'EOF'`.
static DOCUMENT_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\$\([^()\n]*<<-?[ \t]*['"\\]?([A-Za-z0-9_.-]+)[^\n]*\n"#)
        .expect("the pattern is tested")
});

/// The operator and the tag of a here-document, and then the rest of their line.
static REST_OF_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:^|[^<])<<-?[ \t]*['"\\]?([A-Za-z0-9_.-]+)([^\n]*)"#)
        .expect("the pattern is tested")
});

/// Replaces the body of each here-document in a substitution by filler of the same length.
///
/// The parser of words knows no here-documents. A stray parenthesis in a commit message would end
/// the substitution for it, and the rest of the message would be read as shell syntax.
pub(super) fn mask_bodies(text: &str) -> Cow<'_, str> {
    let mut masked = Cow::Borrowed(text);
    if !text.contains("<<") {
        return masked;
    }
    let mut position = 0;
    while let Some(found) = DOCUMENT_START.captures_at(text, position) {
        let start = found.get_match().end();
        let lines = text[start..].split_inclusive('\n');
        let body = lines.take_while(|line| line.trim() != &found[1]);
        position = start + body.map(str::len).sum::<usize>();
        // In single quotes the text is no substitution.
        if position == text.len() || text.starts_with('\'') {
            break;
        }
        let filler = "x".repeat(position - start);
        masked.to_mut().replace_range(start..position, &filler);
    }
    masked
}

/// Hides each `${…}` and `$(…)` that follows a here-document's tag on its line, as in
/// `cat <<EOF > "${DIR}/a"`. The tokenizer would move their contents out of their words.
pub(super) fn hide_expansions(text: &str) -> Cow<'_, str> {
    if !text.contains("<<") {
        return Cow::Borrowed(text);
    }
    let mut hidden = String::new();
    let mut copied = 0;
    for rest in REST_OF_LINE.captures_iter(text).filter_map(|it| it.get(2)) {
        let mut position = rest.start();
        while let Some(offset) = text[position..rest.end()].find('$') {
            let start = position + offset;
            position = start + 1;
            if !text[position..].starts_with(['(', '{']) {
                continue;
            }
            let Some(length) = bracketed_length(&text[position..rest.end()]) else {
                break;
            };
            position += length;
            hidden += &text[copied..start];
            hidden.extend(text[start..position].chars().map(hide));
            copied = position;
        }
    }
    Cow::Owned(hidden + &text[copied..])
}

/// Splits `text` into its lines, and keeps each here-document with the line that opens it. A
/// document that lacks its closing tag gets one.
pub(super) fn lines_with_bodies(text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let mut piece = vec![line];
        if let Some(tag) = REST_OF_LINE.captures(line).and_then(|found| found.get(1)) {
            piece.extend(
                lines
                    .by_ref()
                    .take_while(|line| line.trim() != tag.as_str()),
            );
            piece.push(tag.as_str());
        }
        pieces.push(piece.join("\n"));
    }
    pieces
}

/// Undoes [`hide_expansions`] in the tokens of its result.
pub(super) fn reveal(tokens: &mut [Token]) {
    for token in tokens {
        if let Token::Word(text, _) = token
            && !text.is_ascii()
        {
            *text = text.chars().map(show).collect();
        }
    }
}

/// Returns the length of the brackets with which `text` starts, and of what they hold.
fn bracketed_length(text: &str) -> Option<usize> {
    let mut open = 0;
    let end = text.bytes().position(|byte| {
        match byte {
            b'(' | b'{' => open += 1,
            b')' | b'}' => open -= 1,
            _ => {}
        }
        open == 0
    });
    Some(end? + 1)
}

fn hide(character: char) -> char {
    let moved = char::from_u32(HIDDEN + u32::from(character));
    moved.filter(|_| character.is_ascii()).unwrap_or(character)
}

fn show(character: char) -> char {
    let moved = u32::from(character)
        .checked_sub(HIDDEN)
        .and_then(char::from_u32);
    moved.filter(char::is_ascii).unwrap_or(character)
}
