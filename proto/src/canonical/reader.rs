//! Reads the fields of a canonical message, in the order of their numbers.

use prost::encoding::WireType;

const MAX_VARINT_BYTES: usize = 10;

/// What is left of an encoded message.
///
/// Each method takes the next field only if that field has the given number and is canonical. So a
/// message is canonical if asking for each of its fields in turn leaves nothing. The methods
/// are always inlined, which turns each field's number into a comparison with one byte.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Whether the whole message has been read.
    #[inline(always)]
    pub fn is_done(self) -> bool {
        self.0.is_empty()
    }

    /// Takes a number, or returns 0. A canonical message leaves a zero out.
    #[inline(always)]
    pub fn number(&mut self, number: u32) -> u64 {
        self.take(number, WireType::Varint, |rest| {
            rest.varint().filter(|&value| value != 0)
        })
        .unwrap_or(0)
    }

    /// Takes a boolean.
    #[inline(always)]
    pub fn flag(&mut self, number: u32) -> bool {
        self.take(number, WireType::Varint, |rest| {
            rest.varint().filter(|&value| value == 1)
        })
        .is_some()
    }

    /// Takes an embedded message, or one item of a list.
    #[inline(always)]
    pub fn message(&mut self, number: u32) -> Option<&'a [u8]> {
        self.take(number, WireType::LengthDelimited, Self::delimited)
    }

    /// Takes a field of bytes. A canonical message leaves an empty one out.
    #[inline(always)]
    pub fn bytes(&mut self, number: u32) -> &'a [u8] {
        self.take(number, WireType::LengthDelimited, |rest| {
            rest.delimited().filter(|bytes| !bytes.is_empty())
        })
        .unwrap_or_default()
    }

    /// Takes a string. A canonical message leaves an empty one out.
    #[inline(always)]
    pub fn text(&mut self, number: u32) -> &'a str {
        let mut rest = *self;
        let Some(text) = text(rest.bytes(number)) else {
            return "";
        };
        *self = rest;
        text
    }

    /// Takes one entry of a map whose keys are strings.
    #[inline(always)]
    pub fn entry(&mut self, number: u32) -> Option<(&'a str, &'a [u8])> {
        let mut rest = *self;
        let mut entry = Self(rest.message(number)?);
        let pair = (entry.text(1), entry.bytes(2));
        if !entry.is_done() {
            return None;
        }
        *self = rest;
        Some(pair)
    }

    /// Moves past the field with this key, if `value` can read it.
    #[inline(always)]
    fn take<T>(
        &mut self,
        number: u32,
        wire_type: WireType,
        value: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut rest = *self;
        if rest.varint()? != u64::from(number << 3 | wire_type as u32) {
            return None;
        }
        let value = value(&mut rest)?;
        *self = rest;
        Some(value)
    }

    #[inline(always)]
    fn delimited(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        match *self.0 {
            [] => None,
            [only @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(only.into())
            }
            [low, high @ 1..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(u64::from(high) << 7 | u64::from(low & 0x7f))
            }
            _ => self.long_varint(),
        }
    }

    fn long_varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for (index, &byte) in self.0.iter().take(MAX_VARINT_BYTES).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                // A canonical varint has no more bytes than it needs, and no more than 64 bits.
                let is_canonical = byte != 0 && (index + 1 < MAX_VARINT_BYTES || byte == 1);
                return is_canonical.then_some(value);
            }
        }
        None
    }
}

/// Checks that `bytes` are UTF-8. Ids and names are short and nearly always ASCII, and for those
/// this takes a fraction of the time of the general check.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn text(bytes: &[u8]) -> Option<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}
