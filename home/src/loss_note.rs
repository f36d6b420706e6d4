//! How a source that ends while the broker is away still gets its losses reported.
//!
//! While it holds events that the broker lacks, a source keeps a note of them in the home, and
//! holds a lock on that file. The system releases the lock however the process ends, and the broker
//! then turns the note into gaps.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use hookwire_proto::v1::{Loss, LossNote};
use prost::Message;

use crate::paths::Home;

const FORMAT: u32 = 1;

fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("losses.d")
}

/// One source's note of the events that the broker lacks.
pub struct Note {
    path: PathBuf,
    /// What the note was last told to say.
    losses: Vec<Loss>,
    /// The note's file, while there is one. The lock on it tells the broker that the source lives.
    locked: Option<File>,
    /// Whether the source has counted its losses for the last time.
    is_final: bool,
}

impl Note {
    /// A note that has yet to be written.
    pub fn new(home: &Home, source_id: &str) -> Self {
        Self {
            path: folder(home).join(format!("{source_id}.pb")),
            losses: Vec::new(),
            locked: None,
            is_final: false,
        }
    }

    /// Whether the note is on disk.
    pub fn is_written(&self) -> bool {
        self.locked.is_some()
    }

    /// Makes the note list `losses`, or removes the note if there are none. Once a note is final,
    /// it can only be removed.
    pub fn set(&mut self, losses: Vec<Loss>, is_final: bool) -> io::Result<()> {
        if losses == self.losses || (self.is_final && !losses.is_empty()) {
            return Ok(());
        }

        // The change counts as made even if the write fails, so that a full disk is reported once.
        self.losses = losses;
        self.is_final = is_final;
        if self.losses.is_empty() {
            self.remove()
        } else {
            self.write()
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let folder = self.path.parent().expect("a note's path is in a folder");
        let note = LossNote {
            format: FORMAT,
            losses: self.losses.clone(),
        };
        Home::create_private(folder)?;

        // The file is locked and complete before it gets its name, and the old file stays locked
        // until then. So the broker never collects a live source's note.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file().lock()?;
        file.write_all(&note.encode_to_vec())?;
        self.locked = Some(file.persist(&self.path)?);
        Ok(())
    }

    fn remove(&mut self) -> io::Result<()> {
        // The lock is held until the file is gone, or the broker could collect it in between.
        if let Some(_lock) = self.locked.take() {
            fs::remove_file(&self.path)?;
        }
        Ok(())
    }
}

/// Removes the note of each source that has ended, and passes its losses to `report`. A damaged
/// note is reported as `None`. The broker calls this.
pub fn collect(home: &Home, mut report: impl FnMut(Option<Vec<Loss>>)) -> io::Result<()> {
    let Some(entries) = unless_missing(fs::read_dir(folder(home)))? else {
        return Ok(());
    };
    for entry in entries {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "pb") {
            continue;
        }
        let Some(bytes) = take_if_abandoned(&path)? else {
            continue;
        };
        match LossNote::decode(bytes.as_slice()) {
            Ok(note) if note.format == FORMAT => report(Some(note.losses)),
            _ => report(None),
        }
    }
    Ok(())
}

/// Reads and removes the note at `path`, unless its source still runs.
fn take_if_abandoned(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(mut file) = unless_missing(File::open(path))? else {
        return Ok(None);
    };
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // A live source may have replaced or removed the file since it was opened, which also releases
    // the lock. Such a file no longer has a name.
    if file.metadata()?.nlink() == 0 {
        return Ok(None);
    }

    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    fs::remove_file(path)?;
    Ok(Some(bytes))
}

/// Turns the error of a missing file into `None`.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
