//! Finds many short keywords in a text, whatever their case.
//!
//! An automaton for the formats' keywords would take a megabyte in every process, or be several
//! times slower than this filter on encoded data, where nearly every letter starts a keyword.

/// The filter has a bit for each hash of this many bits.
const HASH_BITS: u32 = 16;
/// How many bytes of a keyword's start are hashed.
const HASHED_BYTES: usize = 3;

/// A keyword in lower case, of at least two bytes, and the number of whatever it belongs to.
pub(crate) type Entry = (&'static [u8], usize);

pub(crate) struct Keywords {
    sorted: Vec<Entry>,
    /// Tells which hashes belong to the start of a keyword.
    filter: Vec<u64>,
}

impl Keywords {
    pub(crate) fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable();
        let mut filter = vec![0; (1 << HASH_BITS) / 64];
        let mut admit = |start: &[u8]| filter[hash(start) / 64] |= 1 << (hash(start) % 64);
        for (keyword, _) in &entries {
            match **keyword {
                [first, second] => (b' '..=b'~').for_each(|third| admit(&[first, second, third])),
                _ => admit(keyword),
            }
        }
        Self {
            sorted: entries,
            filter,
        }
    }

    /// Calls `visit` with the position and the entry of each keyword that starts at least three
    /// bytes before the end of `text`.
    pub(crate) fn find(&self, text: &[u8], mut visit: impl FnMut(usize, Entry)) {
        for (position, start) in text.windows(HASHED_BYTES).enumerate() {
            let hash = hash(start);
            if self.filter[hash / 64] & (1 << (hash % 64)) == 0 {
                continue;
            }
            for &entry in self.starting_with([start[0], start[1]]) {
                let written = text.get(position..position + entry.0.len());
                if written.is_some_and(|written| written.eq_ignore_ascii_case(entry.0)) {
                    visit(position, entry);
                }
            }
        }
    }

    fn starting_with(&self, start: [u8; 2]) -> impl Iterator<Item = &Entry> {
        let start = start.map(|byte| byte.to_ascii_lowercase());
        let first = self.sorted.partition_point(|entry| entry.0 < &start[..]);
        let from_first = self.sorted[first..].iter();
        from_first.take_while(move |entry| entry.0.starts_with(&start))
    }
}

/// Hashes the start of `text`, to the same number for either case.
fn hash(text: &[u8]) -> usize {
    const CASE_BITS: u32 = 0x2020_2020;
    const GOLDEN_RATIO: u32 = 0x9e37_79b1;
    let start = u32::from_le_bytes([text[0], text[1], text[2], 0]) | CASE_BITS;
    (start.wrapping_mul(GOLDEN_RATIO) >> (32 - HASH_BITS)) as usize
}
