//! The format of a ledger's file, which is written in place within room that it has reserved.
//!
//! The file is a log of *frames*. A frame is a length, a checksum and a [`Frame`] message, and the
//! first two are 32-bit little-endian numbers. Each checksum is a CRC-32 that continues from the
//! one before, so no frame of an earlier log can pass for part of this one. The first frame has all
//! the notes, and each later one has changes. When the room is used up, the log starts over,
//! unless most of it is still current. The file then only grows.
//!
//! Every write ends with an empty frame, which the next write replaces. A log that lacks this end
//! was torn or damaged, and so stands for [`Note::Anything`] besides the notes that can be read.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use prost::{
    Message,
    bytes::{Buf, Bytes},
};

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
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    /// An encoded [`Change`].
    #[prost(bytes = "bytes", tag = "2")]
    change: Bytes,
}

/// Encoded notes by key, which take a fraction of the memory of decoded ones.
#[derive(Default)]
pub(super) struct EncodedNotes(HashMap<Bytes, Bytes>);

impl EncodedNotes {
    pub(super) fn set(&mut self, key: &str, note: Option<&Note>) {
        self.apply(Entry::new(key, note));
    }

    fn apply(&mut self, Entry { key, change }: Entry) {
        if change.is_empty() {
            self.0.remove(&key);
        } else {
            self.0.insert(key, change);
        }
    }
}

impl Entry {
    fn new(key: &str, note: Option<&Note>) -> Self {
        let note = note.cloned();
        Self {
            key: key.to_owned().into(),
            change: Change { note }.encode_to_vec().into(),
        }
    }
}

/// Sets a note, or clears it.
#[derive(Clone, PartialEq, Message)]
struct Change {
    #[prost(oneof = "Note", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    note: Option<Note>,
}

/// Estimates how much of a log is still current, without keeping the notes or their keys.
#[derive(Default)]
struct Usage {
    entries: usize,
    /// The checksums of the keys that have a note.
    keys: HashSet<u32>,
}

impl Usage {
    fn count(&mut self, entry: &Entry) {
        self.entries += 1;
        let key = crc32fast::hash(&entry.key);
        if entry.change.is_empty() {
            self.keys.remove(&key);
        } else {
            self.keys.insert(key);
        }
    }

    fn is_mostly_current(&self) -> bool {
        2 * self.keys.len() > self.entries
    }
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
    usage: Usage,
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
            usage: Usage::default(),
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
        self.start_over(&Notes::new(), &EncodedNotes::default())
    }

    /// Adds `changes` to the log. Returns `false` if the log must start over instead.
    pub(super) fn append(&mut self, changes: &Changes) -> bool {
        let Some(end) = self.end else {
            return false;
        };
        if changes.is_empty() {
            return true;
        }
        let entries = changes
            .iter()
            .map(|(key, note)| Entry::new(key, note.as_ref()));
        let message = encode(entries.inspect(|entry| self.usage.count(entry)));
        let mut written = self.put(end, &message);
        // Starting over takes memory for all the notes, so it must free enough room to be worth it.
        if written.is_err() && self.usage.is_mostly_current() && self.reserve(2 * self.room).is_ok()
        {
            written = self.put(end, &message);
        }
        written.map(|end| self.end = Some(end)).is_ok()
    }

    /// Returns the notes that have been written here, or none if the file no longer has them all.
    pub(super) fn read_back(&self) -> EncodedNotes {
        let mut notes = EncodedNotes::default();
        let Some(end) = self.end else {
            return notes;
        };
        let mut log = vec![0; end.offset as usize];
        let is_read = self.file.read_exact_at(&mut log, 0).is_ok();
        // A write that has failed may have spoilt the end, so that is supplied here.
        push_frame(&mut log, end, &[]);
        if !is_read || read_into(&mut notes, log.into()).is_none() {
            notes.0.clear();
        }
        notes
    }

    /// Replaces the log. `sessions` are the first to be left out if there is too little room.
    pub(super) fn start_over(&mut self, notes: &Notes, sessions: &EncodedNotes) -> io::Result<()> {
        let losses = || notes.iter().map(|(key, note)| Entry::new(key, Some(note)));
        let sessions = sessions.0.iter().map(|(key, change)| Entry {
            key: key.clone(),
            change: change.clone(),
        });
        self.usage = Usage::default();
        let entries = losses().chain(sessions);
        let all = encode(entries.inspect(|entry| self.usage.count(entry)));
        self.end = None;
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
        if self.put(START, &encode(losses())).is_err() {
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
pub(super) fn read(mut file: &File) -> Notes {
    let mut log = Vec::new();
    let is_read = file.read_to_end(&mut log).is_ok();
    let mut encoded = EncodedNotes::default();
    let mut is_whole = read_into(&mut encoded, log.into()).is_some() && is_read;

    let mut notes = Notes::new();
    for (key, change) in encoded.0 {
        match Change::decode(change).ok().and_then(|change| change.note) {
            Some(note) => drop(notes.insert(String::from_utf8_lossy(&key).into_owned(), note)),
            None => is_whole = false,
        }
    }
    if !is_whole {
        notes.extend(unknown_notes());
    }
    notes
}

/// Returns what a file stands for if it cannot be read.
pub(super) fn unknown_notes() -> Notes {
    Notes::from([("unreadable".to_owned(), Note::Anything(()))])
}

/// Returns `None` unless the log is whole, and of this format.
fn read_into(notes: &mut EncodedNotes, mut log: Bytes) -> Option<()> {
    let mut checksum = FIRST_CHECKSUM;
    loop {
        let length = log.try_get_u32_le().ok()?;
        let stored_checksum = log.try_get_u32_le().ok()?;
        let message = log.split_to(log.len().min(length as usize));
        checksum = next_checksum(checksum, length, &message);
        if checksum != stored_checksum {
            return None;
        }
        if message.is_empty() {
            return Some(());
        }

        let frame = Frame::decode(message).ok()?;
        if frame.format != FORMAT {
            return None;
        }
        for entry in frame.entries {
            notes.apply(entry);
        }
    }
}

fn encode(entries: impl Iterator<Item = Entry>) -> Vec<u8> {
    let frame = Frame {
        format: FORMAT,
        entries: entries.collect(),
    };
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
