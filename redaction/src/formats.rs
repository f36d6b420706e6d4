//! Finds tokens in the formats of their issuers, such as `ghp_…`. The script in `build/` makes the
//! table of formats.
//!
//! The search narrows in three steps, so that ordinary text costs one pass and compiles nothing:
//! the stretches around words that may be random, the keywords in each stretch, and the patterns of
//! those keywords.

use std::{
    ops::Range,
    sync::{LazyLock, OnceLock},
};

use regex::bytes::{Regex, RegexBuilder};

use crate::{
    keywords::Keywords,
    search,
    spelling::{has_letter, has_oddities, is_word_byte},
    stand_ins,
};

const TABLE: &str = include_str!(concat!(env!("OUT_DIR"), "/formats.tsv"));

/// No format is shorter.
const MIN_TOKEN_BYTES: usize = 14;
/// How far before a token the name that announces it may start.
const NAME_REACH: usize = 64;
/// A shorter keyword often occurs by chance.
const DISTINCTIVE_BYTES: usize = 4;

static FORMATS: LazyLock<Formats> = LazyLock::new(Formats::read);

struct Formats {
    each: Vec<Format>,
    /// Each belongs to an index of `each`.
    keywords: Keywords,
}

struct Format {
    source: &'static str,
    /// Whether its keywords are too long to occur by chance.
    is_distinctive: bool,
    /// Compiled when one of its keywords is first seen.
    pattern: OnceLock<Option<Regex>>,
}

/// Adds to `found` the range of each token in `text`.
pub(crate) fn find(text: &[u8], found: &mut Vec<Range<usize>>) {
    for stretch in stretches(text) {
        let part = &text[stretch.clone()];
        for format in FORMATS.named_in(part) {
            let in_text =
                |token: Range<usize>| stretch.start + token.start..stretch.start + token.end;
            found.extend(format.tokens(part).into_iter().map(in_text));
        }
    }
}

/// The parts of `text` that hold a long, oddly spelt word and what precedes it. They do not
/// overlap.
fn stretches(text: &[u8]) -> Vec<Range<usize>> {
    let mut stretches: Vec<Range<usize>> = Vec::new();
    let mut start = 0;
    // Reading backwards from where a long word would end skips most bytes of short words.
    while let Some(window) = text.get(start..start + MIN_TOKEN_BYTES) {
        if let Some(offset) = window.iter().rposition(|&byte| ends_a_word(byte)) {
            start += offset + 1;
            continue;
        }
        let rest = &text[start..];
        let length = rest.iter().position(|&byte| ends_a_word(byte));
        let end = start + length.unwrap_or(rest.len());
        if has_oddities(&text[start..end], 2) {
            let reach = start.saturating_sub(NAME_REACH);
            match stretches.last_mut() {
                Some(last) if reach <= last.end => last.end = end,
                _ => stretches.push(reach..end),
            }
        }
        start = end;
    }
    stretches
}

fn ends_a_word(byte: u8) -> bool {
    // A table, because this is asked of most bytes of every text.
    const ENDS_A_WORD: [bool; 256] = {
        let mut table = [true; 256];
        let mut byte = b'!';
        while byte <= b'~' {
            table[byte as usize] = matches!(byte, b'"' | b'\'' | b'(' | b')' | b'[' | b']');
            byte += 1;
        }
        table
    };
    ENDS_A_WORD[usize::from(byte)]
}

impl Formats {
    fn read() -> Self {
        let (mut each, mut keywords) = (Vec::new(), Vec::new());
        for (own_keywords, source) in TABLE.lines().filter_map(|line| line.rsplit_once('\t')) {
            let own_keywords = own_keywords.split('\t').map(str::as_bytes);
            keywords.extend(own_keywords.clone().map(|keyword| (keyword, each.len())));
            let shortest = own_keywords.map(<[u8]>::len).min();
            each.push(Format {
                source,
                is_distinctive: shortest >= Some(DISTINCTIVE_BYTES),
                pattern: OnceLock::new(),
            });
        }
        let keywords = Keywords::new(keywords);
        Self { each, keywords }
    }

    /// The formats that have a keyword in `text`, each once.
    fn named_in(&self, text: &[u8]) -> impl Iterator<Item = &Format> {
        let mut indices = Vec::new();
        self.keywords.find(text, |position, (keyword, index)| {
            if !is_chance(keyword, &text[..position])
                && let Err(place) = indices.binary_search(&index)
            {
                indices.insert(place, index);
            }
        });
        indices.into_iter().map(|index| &self.each[index])
    }
}

impl Format {
    fn pattern(&self) -> Option<&Regex> {
        // Every pattern that is used keeps a cache, for each thread that uses it.
        let compile = || {
            RegexBuilder::new(self.source)
                .dfa_size_limit(256 << 10)
                .build()
        };
        self.pattern.get_or_init(|| compile().ok()).as_ref()
    }

    /// The ranges of this format's tokens in `text`.
    fn tokens(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut tokens: Vec<Range<usize>> = Vec::new();
        let Some(pattern) = self.pattern() else {
            return tokens;
        };
        for groups in search::matches(pattern, text) {
            let mut token = search::first_group(&groups);
            // The full stop of a sentence is no part of a token.
            token.end -= usize::from(text[token.clone()].ends_with(b"."));
            // Following each of many matches in one word to that word's end would be quadratic.
            let is_covered = tokens.last().is_some_and(|last| token.end <= last.end);
            let is_named = groups.len() > 1;
            if !is_covered && self.is_token(text, &token, is_named) {
                tokens.push(token.start..token.end + remainder(&text[token.end..]));
            }
        }
        tokens
    }

    /// Whether a match is a token, and not a name, a placeholder or a piece of something longer.
    fn is_token(&self, text: &[u8], range: &Range<usize>, is_named: bool) -> bool {
        let (before, token) = (&text[..range.start], &text[range.clone()]);
        let is_certain = self.is_distinctive && !is_named;
        let ends_here = !text.get(range.end).is_some_and(u8::is_ascii_alphanumeric);
        let spelt = String::from_utf8_lossy(token);
        (is_named || starts_a_word(before))
            && (self.is_distinctive || ends_here)
            && has_oddities(token, if is_certain { 2 } else { 4 })
            && has_letter(&spelt)
            && !stand_ins::is_blanked(&spelt)
    }
}

/// Whether a keyword after the text `before` is only a piece of a word or of encoded data.
fn is_chance(keyword: &[u8], before: &[u8]) -> bool {
    // No format has its keyword this far from its start.
    const DATA_BYTES: usize = 128;
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let is_in_data = || {
        before
            .last_chunk::<DATA_BYTES>()
            .is_some_and(|data| data.iter().all(is_base64))
    };
    let is_short = keyword.len() < DISTINCTIVE_BYTES;
    keyword.iter().all(is_base64) && ((is_short && !starts_a_word(before)) || is_in_data())
}

/// Whether a token may start after the text `before`.
fn starts_a_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] => true,
        // Telegram's addresses put the token straight after this word.
        [.., b'/', b'b', b'o', b't'] => true,
        [.., last] if last.is_ascii_alphanumeric() => ends_with_colour(before),
        [.., b'+' | b'/' | b'-' | b'_'] => !ends_with_base64(before),
        _ => true,
    }
}

/// Whether `text` ends with what is left of a colour once its escape character is lost: `[31m`.
fn ends_with_colour(text: &[u8]) -> bool {
    let [start @ .., b'm' | b'K'] = text else {
        return false;
    };
    let mut last_bytes = start.iter().rev().take(21);
    last_bytes.find(|byte| !matches!(byte, b'0'..=b'9' | b';')) == Some(&b'[')
}

/// Whether `text` ends with encoded data, such as an image, in which any short prefix turns up.
fn ends_with_base64(text: &[u8]) -> bool {
    const SAMPLE_BYTES: usize = 40;
    text.last_chunk::<SAMPLE_BYTES>().is_some_and(|sample| {
        let is_base64 = |&byte: &u8| is_word_byte(byte) || b"+/-".contains(&byte);
        sample.iter().all(is_base64)
            && sample
                .iter()
                .filter(|byte| byte.is_ascii_uppercase())
                .count()
                >= SAMPLE_BYTES / 5
    })
}

/// How many bytes at the start of `text` still belong to the token that precedes it. A token may be
/// longer than its rule says, or have more parts, and must not be masked only in part.
fn remainder(text: &[u8]) -> usize {
    let part_length = |text: &[u8]| {
        let is_inside = |&&byte: &&u8| is_word_byte(byte) || byte == b'-';
        text.iter().take_while(is_inside).count()
    };
    let mut length = part_length(text);
    while let [b'.' | b'+' | b'/' | b'~', rest @ ..] = &text[length..] {
        let part = &rest[..part_length(rest)];
        // A sentence, a file's extension or a path may follow a token.
        if !has_oddities(part, 2) {
            break;
        }
        length += 1 + part.len();
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_of_the_table_compiles() {
        // The rule set's own build would carry on with no rules if its files were missing.
        assert!(FORMATS.each.len() > 400, "{}", FORMATS.each.len());
        for format in &FORMATS.each {
            assert!(format.pattern().is_some(), "{}", format.source);
        }
    }
}
