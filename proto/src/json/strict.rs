//! Checks in one pass that JSON text can be read in only one way.
//!
//! Parsers disagree about a key that occurs twice in an object, and about how much they forgive.
//! With such text, a guard could judge one value while the host runs another (promise P4).

use std::borrow::Cow;

use super::MAX_DEPTH;

/// Why text is not JSON that every parser reads alike. The message never quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// The value nests deeper than [`MAX_DEPTH`].
    #[error("nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// The text stops being JSON at this offset.
    #[error("is not JSON at byte {0}")]
    Malformed(usize),
    /// The object that starts at this offset has two keys that are equal once they are unescaped.
    #[error("has a duplicate key in the object at byte {0}")]
    DuplicateKey(usize),
}

/// Checks that `text` is one JSON value within [`MAX_DEPTH`], and that no object in it has the same
/// key twice.
pub fn check_strictly(text: &[u8]) -> Result<(), Flaw> {
    let text =
        simdutf8::compat::from_utf8(text).map_err(|error| Flaw::Malformed(error.valid_up_to()))?;
    let mut reader = Reader {
        text,
        position: 0,
        keys: Vec::new(),
    };
    reader.value(0)?;
    match reader.next_token() {
        None => Ok(()),
        Some(_) => Err(reader.malformed()),
    }
}

/// Each method that is named after a part of JSON's grammar moves past one such part.
struct Reader<'a> {
    text: &'a str,
    position: usize,
    /// The keys of the open objects so far, outermost first.
    keys: Vec<Cow<'a, str>>,
}

impl<'a> Reader<'a> {
    /// `depth` is the number of lists and objects around the value.
    fn value(&mut self, depth: usize) -> Result<(), Flaw> {
        match self.next_token() {
            Some(b'[' | b'{') if depth == MAX_DEPTH => Err(Flaw::TooDeep),
            Some(b'[') => self.items(b']', |reader| reader.value(depth + 1)),
            Some(b'{') => self.object(depth),
            Some(b'"') => self.string().map(drop),
            Some(b't') => self.word("true"),
            Some(b'f') => self.word("false"),
            Some(b'n') => self.word("null"),
            _ => self.number(),
        }
    }

    fn object(&mut self, depth: usize) -> Result<(), Flaw> {
        let start = self.position;
        let outer_keys = self.keys.len();
        self.items(b'}', |reader| {
            let key = reader.string()?;
            reader.keys.push(unescape(key));
            reader.token(b':')?;
            reader.value(depth + 1)
        })?;

        let keys = &mut self.keys[outer_keys..];
        keys.sort_unstable();
        if keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Flaw::DuplicateKey(start));
        }
        self.keys.truncate(outer_keys);
        Ok(())
    }

    /// Moves past an opening bracket, the items with their commas, and the `closing` bracket.
    fn items(
        &mut self,
        closing: u8,
        item: impl Fn(&mut Self) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.position += 1;
        if self.next_token() != Some(closing) {
            item(self)?;
            while self.next_token() == Some(b',') {
                self.position += 1;
                item(self)?;
            }
        }
        self.token(closing)
    }

    /// Returns the text between the quotes.
    fn string(&mut self) -> Result<&'a str, Flaw> {
        self.token(b'"')?;
        let start = self.position;
        loop {
            self.position += plain_length(self.rest());
            self.position += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'u', rest @ ..] if hex_unit(rest).is_some() => 6,
                [b'\\', letter, ..] if escaped_by(*letter).is_some() => 2,
                _ => return Err(self.malformed()),
            };
        }
        let content = &self.text[start..self.position];
        self.position += 1;
        Ok(content)
    }

    fn number(&mut self) -> Result<(), Flaw> {
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), Flaw> {
        let digits = self.rest().iter().take_while(|byte| byte.is_ascii_digit());
        let count = digits.count();
        if count == 0 {
            return Err(self.malformed());
        }
        self.position += count;
        Ok(())
    }

    fn word(&mut self, word: &str) -> Result<(), Flaw> {
        if !self.rest().starts_with(word.as_bytes()) {
            return Err(self.malformed());
        }
        self.position += word.len();
        Ok(())
    }

    fn token(&mut self, expected: u8) -> Result<(), Flaw> {
        if self.next_token() != Some(expected) {
            return Err(self.malformed());
        }
        self.position += 1;
        Ok(())
    }

    /// Moves past white space, and returns the byte after it.
    fn next_token(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\n' | b'\r', ..] = self.rest() {
            self.position += 1;
        }
        self.rest().first().copied()
    }

    fn skip_one_of(&mut self, bytes: &[u8]) -> bool {
        let is_there = self.rest().first().is_some_and(|next| bytes.contains(next));
        self.position += usize::from(is_there);
        is_there
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    fn malformed(&self) -> Flaw {
        Flaw::Malformed(self.position)
    }
}

/// Returns how many bytes come before the first quote, backslash or control character. Strings are
/// most of a payload, so this looks at many bytes at a time.
pub(super) fn plain_length(text: &[u8]) -> usize {
    const BLOCK_BYTES: usize = 64;

    // Most strings, and most runs between two escapes, end within the first block.
    let first = plain_length_by_words(&text[..text.len().min(BLOCK_BYTES)]);
    if first < BLOCK_BYTES {
        return first;
    }
    // With no branch for each byte, the compiler checks a block in a few vector instructions.
    let is_plain = |block: &&[u8; BLOCK_BYTES]| {
        let is_special = |&byte: &u8| (byte == b'"') | (byte == b'\\') | (byte < b' ');
        !block
            .iter()
            .fold(false, |found, byte| found | is_special(byte))
    };
    let blocks = text.as_chunks().0.iter().take_while(is_plain).count();
    blocks * BLOCK_BYTES + plain_length_by_words(&text[blocks * BLOCK_BYTES..])
}

/// Does what [`plain_length`] does, eight bytes at a time.
fn plain_length_by_words(mut text: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    const QUOTES: u64 = ONES * b'"' as u64;
    const BACKSLASHES: u64 = ONES * b'\\' as u64;
    const SPACES: u64 = ONES * b' ' as u64;
    const HIGH_BITS: u64 = ONES << 7;

    let mut length = 0;
    while let Some((bytes, rest)) = text.split_first_chunk() {
        // Each subtraction sets the high bit of the first ASCII byte that is of its kind.
        let word = u64::from_le_bytes(*bytes);
        let borrows = (word ^ QUOTES).wrapping_sub(ONES)
            | (word ^ BACKSLASHES).wrapping_sub(ONES)
            | word.wrapping_sub(SPACES);
        let found = borrows & !word & HIGH_BITS;
        if found != 0 {
            return length + found.trailing_zeros() as usize / 8;
        }
        length += 8;
        text = rest;
    }
    let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..b' ');
    length + text.iter().take_while(is_plain).count()
}

/// Returns what a well-formed string's content stands for. A lone surrogate becomes U+FFFD, as it
/// does in many parsers, so keys that differ only in such surrogates are duplicates.
fn unescape(content: &str) -> Cow<'_, str> {
    if !content.contains('\\') {
        return Cow::Borrowed(content);
    }
    let mut units = Vec::new();
    let mut rest = content;
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (unit, length) = match escape.as_bytes() {
            [b'u', digits @ ..] => (hex_unit(digits), 5),
            [letter, ..] => (escaped_by(*letter).map(u16::from), 1),
            [] => (None, 0),
        };
        units.extend(unit);
        rest = &escape[length..];
    }
    units.extend(rest.encode_utf16());
    Cow::Owned(String::from_utf16_lossy(&units))
}

/// Returns the character that a backslash and `letter` stand for.
fn escaped_by(letter: u8) -> Option<u8> {
    match letter {
        b'"' | b'\\' | b'/' => Some(letter),
        b'b' => Some(0x08),
        b'f' => Some(0x0c),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        _ => None,
    }
}

/// Reads the four hexadecimal digits that `text` starts with.
fn hex_unit(text: &[u8]) -> Option<u16> {
    let mut unit = 0;
    for &digit in text.get(..4)? {
        unit = unit * 16 + char::from(digit).to_digit(16)? as u16;
    }
    Some(unit)
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn a_key_is_a_duplicate_however_it_is_spelt_and_wherever_it_is() {
        for (text, object) in [
            (r#"{"a":1,"b":2,"a":3}"#, 0),
            (r#"[0,{"x":{"a":1,"\u0061":1}}]"#, 8),
            (r#"{"a":{"b":1},"a":2}"#, 0),
            (r#"{"/\n":1,"\/\u000A":2}"#, 0),
            (r#"{"😀":1,"\ud83d\ude00":2}"#, 0),
            (r#"{"\ud800":1,"\ud801":2}"#, 0),
        ] {
            let flaw = check_strictly(text.as_bytes());
            assert_eq!(flaw, Err(Flaw::DuplicateKey(object)), "{text}");
        }
        let distinct = r#"{"a":{"a":"a","b":1},"A":[{"b":1},{"b":1}],"b":1,"\\n":1,"\n":1}"#;
        assert_eq!(check_strictly(distinct.as_bytes()), Ok(()));
    }

    #[test]
    fn a_long_string_ends_at_its_first_special_byte() {
        for length in 0..300 {
            for special in [b'"', b'\\', 0x1f] {
                let mut text = "é ".repeat(200).into_bytes();
                text[length] = special;
                assert_eq!(plain_length(&text), length);
                assert_eq!(plain_length(&text[..length]), length);
            }
        }
    }

    #[test]
    fn depth_is_limited_exactly() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(check_strictly(nested(MAX_DEPTH).as_bytes()), Ok(()));
        let flaw = check_strictly(nested(MAX_DEPTH + 1).as_bytes());
        assert_eq!(flaw, Err(Flaw::TooDeep));
    }

    #[test]
    fn the_grammar_is_that_of_serde_json() {
        let valid = r#" {"key": [-0.5e+10, 1e999, 20, true, null, "a long é string\\\"\ud800", {}],
                         "other": false} "#;
        let mut variants = Vec::new();
        for position in 0..valid.len() {
            let (before, after) = valid.as_bytes().split_at(position);
            variants.push(before.to_vec());
            variants.push([before, &after[1..]].concat());
            for byte in 0..=u8::MAX {
                variants.push([before, &[byte], &after[1..]].concat());
                variants.push([before, &[byte], after].concat());
            }
        }
        for text in variants {
            let is_valid = serde_json::from_slice::<&RawValue>(&text).is_ok();
            let shown = String::from_utf8_lossy(&text);
            assert_eq!(check_strictly(&text).is_ok(), is_valid, "{shown}");
        }
    }
}
