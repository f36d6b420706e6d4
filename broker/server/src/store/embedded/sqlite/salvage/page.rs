//! Parses the pages and rows of a SQLite table, from bytes that may be anything.
//!
//! The format is that of <https://www.sqlite.org/fileformat.html#b_tree_pages>.

use std::{fs::File, io, os::unix::fs::FileExt};

use rustix::io::Errno;

use crate::store::embedded::sqlite::files::PAGE_BYTES;

pub(super) const PAGE_SIZE: usize = PAGE_BYTES as usize;
/// How much of a row each of its overflow pages holds, after the number of the next.
pub(super) const OVERFLOW_BYTES: usize = PAGE_SIZE - 4;

const INTERIOR: u8 = 5;
const LEAF: u8 = 13;
/// A row up to this size is wholly in its leaf.
const MAX_LOCAL_BYTES: usize = PAGE_SIZE - 35;
/// A leaf holds at least this much of a larger row.
const MIN_LOCAL_BYTES: usize = (PAGE_SIZE - 12) * 32 / 255 - 23;
/// No row is larger than this, since no event is.
const MAX_ROW_BYTES: usize = 2 * hookwire_proto::wire::MAX_FRAME_BYTES;

/// Pages are counted from 1.
pub(super) type PageNumber = u32;

/// One page of a table's tree.
pub(super) struct Page {
    /// The pages below an interior page, in order.
    pub(super) children: Vec<Child>,
    /// The rows of a leaf.
    pub(super) cells: Vec<Cell>,
    /// Whether the keys are in order, and all the page's room is accounted for. If not, a child or
    /// a row may be missing.
    pub(super) is_sound: bool,
}

pub(super) struct Child {
    pub(super) page: PageNumber,
    /// No key in the child is above this one.
    pub(super) last_key: i64,
}

/// The part of a row that is in its leaf.
pub(super) struct Cell {
    pub(super) key: i64,
    pub(super) row_bytes: usize,
    pub(super) local: Vec<u8>,
    /// The first page with the rest of the row, or 0.
    pub(super) overflow: PageNumber,
}

impl Page {
    /// Returns `None` if the bytes are not a page of a table.
    pub(super) fn parse(bytes: &[u8; PAGE_SIZE]) -> Option<Self> {
        let header_bytes = match bytes[0] {
            LEAF => 8,
            INTERIOR => 12,
            _ => return None,
        };
        let mut page = Self {
            children: Vec::new(),
            cells: Vec::new(),
            is_sound: true,
        };

        let mut used = u16_at(bytes, 5)? + usize::from(bytes[7]) + free_bytes(bytes);
        for index in 0..u16_at(bytes, 3)?.min(PAGE_SIZE / 2) {
            let cell = u16_at(bytes, header_bytes + 2 * index).and_then(|at| bytes.get(at..));
            let size = cell.and_then(|cell| match bytes[0] {
                LEAF => page.add_cell(cell),
                _ => page.add_child(cell),
            });
            page.is_sound &= size.is_some();
            used += size.unwrap_or(0);
        }
        if bytes[0] == INTERIOR {
            page.children.push(Child {
                page: u32_at(bytes, 8)?,
                last_key: i64::MAX,
            });
        }
        page.is_sound &= used == PAGE_SIZE
            && page.cells.is_sorted_by(|a, b| a.key < b.key)
            && page.children.is_sorted_by(|a, b| a.last_key < b.last_key);
        Some(page)
    }

    /// Parses the child at the start of `bytes`, and returns how much of the page that takes up.
    fn add_child(&mut self, bytes: &[u8]) -> Option<usize> {
        let page = u32_at(bytes, 0)?;
        let mut rest = bytes.get(4..)?;
        let last_key = take_varint(&mut rest)?.cast_signed();
        self.children.push(Child { page, last_key });
        Some(bytes.len() - rest.len())
    }

    /// Parses the row at the start of `bytes`, and returns how much of the page that takes up.
    fn add_cell(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut rest = bytes;
        let row_bytes = usize::try_from(take_varint(&mut rest)?).ok()?;
        let key = take_varint(&mut rest)?.cast_signed();
        if row_bytes > MAX_ROW_BYTES {
            return None;
        }
        let local = rest.split_off(..local_bytes(row_bytes))?.to_vec();
        let mut overflow = 0;
        if local.len() < row_bytes {
            overflow = u32_at(rest.split_off(..4)?, 0)?;
        }
        self.cells.push(Cell {
            key,
            row_bytes,
            local,
            overflow,
        });
        Some((bytes.len() - rest.len()).max(4))
    }
}

fn local_bytes(row_bytes: usize) -> usize {
    if row_bytes <= MAX_LOCAL_BYTES {
        return row_bytes;
    }
    let filling_last_page = MIN_LOCAL_BYTES + (row_bytes - MIN_LOCAL_BYTES) % OVERFLOW_BYTES;
    if filling_last_page <= MAX_LOCAL_BYTES {
        filling_last_page
    } else {
        MIN_LOCAL_BYTES
    }
}

/// Adds up the page's list of free blocks, which is in the order of their places.
fn free_bytes(bytes: &[u8]) -> usize {
    let mut total = 0;
    let mut link = 1;
    while let Some(block) = u16_at(bytes, link)
        && block > link
    {
        total += u16_at(bytes, block + 2).unwrap_or(0);
        link = block;
    }
    total
}

/// The value of one column. The store writes no floating-point numbers.
pub(super) enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// Returns the columns of a whole row.
pub(super) fn columns(row: &[u8]) -> Option<Vec<Value<'_>>> {
    let mut after_size = row;
    let header_bytes = usize::try_from(take_varint(&mut after_size)?).ok()?;
    let mut types = row.get(row.len() - after_size.len()..header_bytes)?;
    let mut body = row.get(header_bytes..)?;

    let mut values = Vec::new();
    while !types.is_empty() {
        let kind = usize::try_from(take_varint(&mut types)?).ok()?;
        values.push(match kind {
            0 => Value::Null,
            1..=6 => Value::Integer(integer(body.split_off(..[1, 2, 3, 4, 6, 8][kind - 1])?)),
            8 | 9 => Value::Integer(i64::from(kind == 9)),
            12.. if kind % 2 == 0 => Value::Blob(body.split_off(..(kind - 12) / 2)?),
            13.. => Value::Text(str::from_utf8(body.split_off(..(kind - 13) / 2)?).ok()?),
            _ => return None,
        });
    }
    Some(values)
}

/// Reads a signed integer that has its highest byte first.
fn integer(bytes: &[u8]) -> i64 {
    let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
    let mut value = -i64::from(is_negative);
    for &byte in bytes {
        value = value << 8 | i64::from(byte);
    }
    value
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}

fn u16_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

pub(super) fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Fills `buffer` from `offset` on, with zeros for what is beyond the end of the file. A sector
/// that cannot be read counts as zeros too, so that it costs only the records in it.
pub(super) fn read_padded(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        match file.read_at(buffer, offset) {
            Ok(0) => break,
            Ok(count) => {
                buffer = &mut buffer[count..];
                offset += count as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => break,
            Err(error) => return Err(error),
        }
    }
    buffer.fill(0);
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_sector_reads_as_zeros() {
        // No process has memory at address zero, so this read fails as one of a bad sector does.
        let file = File::open("/proc/self/mem").unwrap();
        let mut page = [7; PAGE_SIZE];
        read_padded(&file, &mut page, 0).unwrap();
        assert_eq!(page, [0; PAGE_SIZE]);
    }
}
