//! Reads a write-ahead log without SQLite, which would stop at the first damaged frame.
//!
//! The format is that of <https://www.sqlite.org/fileformat.html#the_write_ahead_log>. A frame's
//! checksum continues the one that is stored just before it, so each frame can be checked alone.

use std::{collections::HashMap, fs::File, io, mem};

use super::page::{PAGE_SIZE, PageNumber, read_padded, u32_at};

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
const FRAME_BYTES: usize = FRAME_HEADER_BYTES + PAGE_SIZE;

/// Where in the log each page's newest intact version is.
pub(super) type Offsets = HashMap<PageNumber, u64>;

#[derive(Default)]
pub(super) struct Log {
    /// The pages up to the last commit.
    pub(super) committed: Offsets,
    /// The pages after that. A crash leaves such pages, and so does damage to a commit's end.
    pub(super) unfinished: Offsets,
    /// Whether a frame before the last commit is damaged.
    pub(super) is_damaged: bool,
    /// Where the last intact frame ends.
    pub(super) end: u64,
}

impl Log {
    pub(super) fn read(file: &File) -> io::Result<Self> {
        let mut header = [0; HEADER_BYTES];
        read_padded(file, &mut header, 0)?;
        let mut previous = stored_checksum(&header, 24);
        // The salt tells the current frames from those that an earlier use of the log has left.
        let is_header_intact = header[0] != 0 && checksum([0, 0], &header[..24]) == previous;
        let mut salt = is_header_intact.then(|| header[16..24].to_vec());

        let mut log = Self::default();
        let mut has_skipped = false;
        let mut frame = [0; FRAME_BYTES];
        for offset in (HEADER_BYTES as u64..file.metadata()?.len()).step_by(FRAME_BYTES) {
            read_padded(file, &mut frame, offset)?;
            let page = u32_at(&frame, 0).unwrap_or(0);
            let stored = stored_checksum(&frame, 16);
            let start = mem::replace(&mut previous, stored);
            let is_current = salt.as_ref().is_none_or(|salt| *salt == frame[8..16]);
            if page == 0 || !is_current || frame_checksum(start, &frame) != stored {
                has_skipped = true;
                continue;
            }
            salt.get_or_insert_with(|| frame[8..16].to_vec());
            log.end = offset + FRAME_BYTES as u64;
            let page_offset = offset + FRAME_HEADER_BYTES as u64;
            log.unfinished.insert(page, page_offset);
            let ends_commit = u32_at(&frame, 4) != Some(0);
            if ends_commit {
                log.committed.extend(log.unfinished.drain());
                log.is_damaged = has_skipped;
            }
        }
        Ok(log)
    }
}

fn stored_checksum(bytes: &[u8], at: usize) -> [u32; 2] {
    [at, at + 4].map(|at| u32_at(bytes, at).unwrap_or(0))
}

fn frame_checksum(start: [u32; 2], frame: &[u8]) -> [u32; 2] {
    checksum(checksum(start, &frame[..8]), &frame[FRAME_HEADER_BYTES..])
}

/// SQLite sums the words in the byte order of the machine that wrote the log.
fn checksum([mut first, mut second]: [u32; 2], bytes: &[u8]) -> [u32; 2] {
    for pair in bytes.chunks_exact(8) {
        let word = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|index| pair[at + index]));
        first = first.wrapping_add(word(0)).wrapping_add(second);
        second = second.wrapping_add(word(4)).wrapping_add(first);
    }
    [first, second]
}
