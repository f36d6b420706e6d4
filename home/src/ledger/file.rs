//! The format of a ledger's file, which is written in place within room that it has reserved.
//!
//! The file is a log of *frames*. A frame is a length, a checksum and a [`Frame`] message, and the
//! first two are 32-bit little-endian numbers. Each checksum is a CRC-32 that continues from the
//! one before, so no frame of an earlier log can pass for part of this one. The first frame has all
//! the notes, and each later one has changes. When the room is used up, the log starts over.
//!
//! Every write ends with an empty frame, which the next write replaces. A log that lacks this end
//! was torn or damaged, and so stands for [`Note::Anything`] besides the notes that can be read.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use prost::Message;

use super::{Changes, Note, Notes};
use crate::file_id::FileId;

const FORMAT: u32 = 1;
const HEADER_BYTES: u64 = 8;
/// A file never grows beyond this.
const MAX_ROOM: u64 = 256 << 20;
/// The checksum that the first frame's continues from. With zero, zeros would be a valid end.
const FIRST_CHECKSUM: u32 = u32::from_be_bytes(*b"hook");

#[derive(Message)]
struct Frame {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(btree_map = "string, message", tag = "2")]
    changes: BTreeMap<String, Change>,
}

/// Sets a note, or clears it.
#[derive(Clone, PartialEq, Message)]
struct Change {
    #[prost(oneof = "Note", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    note: Option<Note>,
}

/// The place in a log where the next frame goes.
#[derive(Clone, Copy)]
struct End {
    offset: u64,
    checksum: u32,
}

const START: End = End {
    offset: 0,
    checksum: FIRST_CHECKSUM,
};

pub(super) struct LedgerFile {
    file: File,
    path: PathBuf,
    min_room: u64,
    /// How many bytes can be written without asking the disk for room.
    room: u64,
    /// `None` if the log may lack some of the notes, so that the next write must start it over.
    end: Option<End>,
    /// Whether the last write has recorded every note but those of open sessions.
    pub(super) has_losses: bool,
}

impl LedgerFile {
    pub(super) fn new(file: File, path: PathBuf, min_room: u64) -> Self {
        Self {
            file,
            path,
            min_room,
            room: 0,
            end: None,
            has_losses: false,
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Returns `false` once the file has been deleted, replaced or cut short.
    pub(super) fn is_at_its_path(&self) -> bool {
        let (Ok(open), Ok(named)) = (self.file.metadata(), fs::metadata(&self.path)) else {
            return false;
        };
        FileId::of(&open) == FileId::of(&named) && named.len() >= self.room
    }

    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.start_over(&Notes::new())
    }

    /// Records `changes`, which have resulted in `notes`.
    pub(super) fn write(&mut self, changes: Changes, notes: &Notes) -> io::Result<()> {
        if self.end.is_some() && changes.is_empty() {
            return Ok(());
        }
        if let Some(end) = self.end.take()
            && let Ok(end) = self.put(end, &encode(changes))
        {
            self.end = Some(end);
            return Ok(());
        }
        self.start_over(notes)
    }

    fn start_over(&mut self, notes: &Notes) -> io::Result<()> {
        let snapshot = |is_wanted: fn(&Note) -> bool| {
            let wanted = notes.iter().filter(|(_, note)| is_wanted(note));
            encode(wanted.map(|(key, note)| (key.clone(), Some(note.clone()))))
        };
        let all = snapshot(|_| true);
        self.has_losses = true;
        // Half of the room is kept for changes, so that starting over is rare.
        let reserved = self.reserve((2 * all.len() as u64).next_power_of_two());
        let error = match self.put(START, &all) {
            Ok(end) => {
                self.end = Some(end);
                return Ok(());
            }
            Err(error) => reserved.err().unwrap_or(error),
        };

        // Open sessions take the most room. Without them, the losses can still be told exactly.
        let losses = snapshot(|note| !note.is_about_session());
        if self.put(START, &losses).is_err() {
            self.has_losses = false;
            // An empty file needs no room, and stands for any loss.
            self.file.set_len(0)?;
            self.room = 0;
        }
        Err(error)
    }

    /// Has the disk allocate `bytes` for the file. Zeros are written, because a file that is only
    /// made longer has no room behind it.
    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        let wanted = bytes.clamp(self.min_room, MAX_ROOM);
        let length = self.file.metadata()?.len();
        let zeros = vec![0; wanted.saturating_sub(length) as usize];
        let outcome = self.file.write_all_at(&zeros, length);
        self.room = self.file.metadata()?.len();
        outcome
    }

    /// Writes a frame and the log's end at `at`, and returns the place for the next frame.
    fn put(&self, at: End, message: &[u8]) -> io::Result<End> {
        let mut bytes = Vec::new();
        let end = push_frame(&mut bytes, at, message);
        let after = push_frame(&mut bytes, end, &[]);
        if after.offset > self.room {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(&bytes, at.offset)?;
        Ok(end)
    }
}

/// Returns the notes in a file that has just been opened.
pub(super) fn read(file: &File) -> Notes {
    let mut notes = Notes::new();
    if read_into(&mut notes, BufReader::new(file)).is_none() {
        notes.extend(unknown_notes());
    }
    notes
}

/// Returns what a file stands for if it cannot be read.
pub(super) fn unknown_notes() -> Notes {
    Notes::from([("unreadable".to_owned(), Note::Anything(()))])
}

/// Returns `None` unless the log is whole, and of this format.
fn read_into(notes: &mut Notes, mut log: impl Read) -> Option<()> {
    let mut checksum = FIRST_CHECKSUM;
    loop {
        let length = read_number(&mut log)?;
        let stored_checksum = read_number(&mut log)?;
        let mut message = Vec::new();
        let mut limited = log.by_ref().take(length.into());
        limited.read_to_end(&mut message).ok()?;
        checksum = next_checksum(checksum, length, &message);
        if checksum != stored_checksum {
            return None;
        }
        if message.is_empty() {
            return Some(());
        }

        let frame = Frame::decode(message.as_slice()).ok()?;
        if frame.format != FORMAT {
            return None;
        }
        for (key, change) in frame.changes {
            match change.note {
                Some(note) => notes.insert(key, note),
                None => notes.remove(&key),
            };
        }
    }
}

fn read_number(log: &mut impl Read) -> Option<u32> {
    let mut bytes = [0; 4];
    log.read_exact(&mut bytes).ok()?;
    Some(u32::from_le_bytes(bytes))
}

fn encode(changes: impl IntoIterator<Item = (String, Option<Note>)>) -> Vec<u8> {
    let mut frame = Frame {
        format: FORMAT,
        ..Frame::default()
    };
    for (key, note) in changes {
        frame.changes.insert(key, Change { note });
    }
    frame.encode_to_vec()
}

/// Adds the frame that is to stand at `at` to `bytes`, and returns the place after that frame.
fn push_frame(bytes: &mut Vec<u8>, at: End, message: &[u8]) -> End {
    let length = message.len() as u32;
    let checksum = next_checksum(at.checksum, length, message);
    bytes.extend(length.to_le_bytes());
    bytes.extend(checksum.to_le_bytes());
    bytes.extend(message);
    End {
        offset: at.offset + HEADER_BYTES + message.len() as u64,
        checksum,
    }
}

fn next_checksum(previous: u32, length: u32, message: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(&length.to_le_bytes());
    hasher.update(message);
    hasher.finalize()
}
