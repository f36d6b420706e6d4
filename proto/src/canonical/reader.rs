//! Reads the fields of a canonical message, in the order of their numbers.

use prost::encoding::WireType;

/// What is left of an encoded message.
///
/// Each method takes the next field only if that field has the given number and is canonical. So a
/// message is canonical if asking for each of its fields in turn leaves nothing.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Whether the whole message has been read.
    #[inline]
    pub fn is_done(self) -> bool {
        self.0.is_empty()
    }

    /// Takes a number, or returns 0. A canonical message leaves a zero out.
    #[inline]
    pub fn number(&mut self, number: u32) -> u64 {
        self.take(number, WireType::Varint, |rest| {
            rest.varint().filter(|&value| value != 0)
        })
        .unwrap_or(0)
    }

    /// Takes a boolean.
    #[inline]
    pub fn flag(&mut self, number: u32) -> bool {
        self.take(number, WireType::Varint, |rest| {
            rest.varint().filter(|&value| value == 1)
        })
        .is_some()
    }

    /// Takes an embedded message, or one item of a list.
    #[inline]
    pub fn message(&mut self, number: u32) -> Option<&'a [u8]> {
        self.take(number, WireType::LengthDelimited, Self::delimited)
    }

    /// Takes a field of bytes. A canonical message leaves an empty one out.
    #[inline]
    pub fn bytes(&mut self, number: u32) -> &'a [u8] {
        self.take(number, WireType::LengthDelimited, |rest| {
            rest.delimited().filter(|bytes| !bytes.is_empty())
        })
        .unwrap_or_default()
    }

    /// Takes a string. A canonical message leaves an empty one out.
    #[inline]
    pub fn text(&mut self, number: u32) -> &'a str {
        self.take(number, WireType::LengthDelimited, |rest| {
            text(rest.delimited().filter(|bytes| !bytes.is_empty())?)
        })
        .unwrap_or_default()
    }

    /// Takes one entry of a map whose keys are strings.
    #[inline]
    pub fn entry(&mut self, number: u32) -> Option<(&'a str, &'a [u8])> {
        self.take(number, WireType::LengthDelimited, |rest| {
            let mut entry = Self(rest.delimited()?);
            let pair = (entry.text(1), entry.bytes(2));
            entry.is_done().then_some(pair)
        })
    }

    /// Moves past the field with this key, if `value` can read it.
    #[inline]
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

    #[inline]
    fn delimited(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    #[inline]
    fn varint(&mut self) -> Option<u64> {
        match *self.0 {
            [] => None,
            [only @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(only.into())
            }
            _ => self.long_varint(),
        }
    }

    /// A canonical varint has no more bytes than it needs.
    fn long_varint(&mut self) -> Option<u64> {
        let before = self.0.len();
        let value = prost::encoding::decode_varint(&mut self.0).ok()?;
        (before - self.0.len() == prost::encoding::encoded_len_varint(value)).then_some(value)
    }
}

/// Checks that `bytes` are UTF-8. Ids and names are short and nearly always ASCII, and for those
/// this takes a fraction of the time of the general check.
#[inline]
#[allow(unsafe_code)]
pub(super) fn text(bytes: &[u8]) -> Option<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}
