//! Undoes the encodings that a secret passes through on its way into a URL or a string literal.

use std::ops::Range;

/// A way to spell a character with several others.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// `%2F`, as in a URL.
    Percent,
    /// `\"` or `\u00e9`, as in JSON.
    Backslash,
}

/// A text with one layer of an encoding undone.
pub(crate) struct Decoded {
    pub(crate) bytes: Vec<u8>,
    /// Where each escape ends, in order.
    escape_ends: Vec<Position>,
}

/// One place, in each of the two texts.
struct Position {
    decoded: usize,
    original: usize,
}

impl Decoded {
    /// Returns `None` if `original` has no escape of this encoding.
    pub(crate) fn of(original: &[u8], encoding: Encoding) -> Option<Self> {
        let marker = match encoding {
            Encoding::Percent => b'%',
            Encoding::Backslash => b'\\',
        };
        let (mut bytes, mut escape_ends) = (Vec::new(), Vec::new());
        let mut kept_from = 0;
        for start in memchr::memchr_iter(marker, original) {
            if start < kept_from {
                continue;
            }
            let mut buffer = [0; 4];
            let Some((meaning, length)) = read_escape(&original[start..], &mut buffer) else {
                continue;
            };
            bytes.extend_from_slice(&original[kept_from..start]);
            bytes.extend_from_slice(meaning);
            kept_from = start + length;
            escape_ends.push(Position {
                decoded: bytes.len(),
                original: kept_from,
            });
        }
        if escape_ends.is_empty() {
            return None;
        }
        bytes.extend_from_slice(&original[kept_from..]);
        Some(Self { bytes, escape_ends })
    }

    /// The part of the original that decodes to `range`.
    pub(crate) fn original_range(&self, range: &Range<usize>) -> Range<usize> {
        self.original_position(range.start)..self.original_position(range.end)
    }

    fn original_position(&self, position: usize) -> usize {
        let ends = &self.escape_ends;
        match ends[..ends.partition_point(|end| end.decoded <= position)].last() {
            Some(end) => end.original + (position - end.decoded),
            None => position,
        }
    }
}

/// The bytes that the escape at the start of `text` stands for, and the escape's length.
fn read_escape<'b>(text: &[u8], buffer: &'b mut [u8; 4]) -> Option<(&'b [u8], usize)> {
    let (character, length) = match text {
        [b'%', digits @ ..] => {
            buffer[0] = u8::try_from(hex(digits.get(..2)?)?).ok()?;
            return Some((&buffer[..1], 3));
        }
        [_, b'u', ..] => read_unicode_escape(text)?,
        [_, b'n', ..] => ('\n', 2),
        [_, b'r', ..] => ('\r', 2),
        [_, b't', ..] => ('\t', 2),
        [_, sign, ..] if sign.is_ascii_punctuation() => (char::from(*sign), 2),
        _ => return None,
    };
    Some((character.encode_utf8(buffer).as_bytes(), length))
}

/// Reads `\u00e9`, or the two such escapes of a surrogate pair.
fn read_unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |start: usize| hex(text.get(start..start + 6)?.strip_prefix(b"\\u")?);
    let units = [unit(0)?, unit(6).unwrap_or_default()];
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

fn hex(digits: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
