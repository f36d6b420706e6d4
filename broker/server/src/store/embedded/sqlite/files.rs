//! The store's own descriptors of the database and its write-ahead log.
//!
//! Through the descriptors the store reserves room, notices that something else has touched the
//! files, and can still read a file that has been deleted. Closing a descriptor releases SQLite's
//! lock on that file, so the descriptors must outlive the connection.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use hookwire_home::FileId;
use rustix::{
    fs::{FallocateFlags, StatVfsMountFlags},
    io::Errno,
};

/// The size of the database's pages.
pub(super) const PAGE_BYTES: u64 = 4096;

pub(super) struct Files {
    pub(super) database: HeldFile,
    pub(super) log: HeldFile,
}

impl Files {
    /// Whether both paths still lead to these files.
    pub(super) fn are_in_place(&self) -> bool {
        self.database.is_in_place() && self.log.is_in_place()
    }

    /// Whether both files are in place, and as they were at the last [`Self::note_own_writes`].
    pub(super) fn are_untouched(&self) -> bool {
        self.database.is_untouched() && self.log.is_untouched()
    }

    pub(super) fn note_own_writes(&mut self) -> io::Result<()> {
        for held in [&mut self.database, &mut self.log] {
            held.stamp = Stamp::of(&held.file.metadata()?);
        }
        Ok(())
    }
}

/// Returns the path of the write-ahead log of the database at `path`.
pub(super) fn log_path(path: &Path) -> PathBuf {
    path.with_extension("sqlite-wal")
}

/// An open file, with the path at which it was opened.
pub(super) struct HeldFile {
    pub(super) file: File,
    path: PathBuf,
    stamp: Stamp,
}

#[derive(PartialEq, Eq)]
struct Stamp {
    id: FileId,
    length: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            id: FileId::of(metadata),
            length: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }
}

impl HeldFile {
    /// Opens or creates the file.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(path)?;
        Ok(Self {
            stamp: Stamp::of(&file.metadata()?),
            file,
            path: path.to_owned(),
        })
    }

    pub(super) fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        FileId::at(path) == Some(self.stamp.id)
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.is_at(&self.path)
    }

    fn is_untouched(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| Stamp::of(&found) == self.stamp)
    }

    /// Makes the file at least `length` long, with room on the disk for what is added. SQLite
    /// ignores zeros after the end of a database or of a log.
    pub(super) fn reserve(&self, length: u64) -> io::Result<()> {
        let start = self.length()?;
        if start >= length {
            return Ok(());
        }
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), start, length - start) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => {}
            outcome => return Ok(outcome?),
        }
        for offset in (start..length).step_by(PAGE_BYTES as usize) {
            self.file.write_all_at(&[0; PAGE_BYTES as usize], offset)?;
        }
        Ok(())
    }

    /// Reserves as much of `extra` after `length` as the disk has room for.
    pub(super) fn try_to_reserve(&self, length: u64, mut extra: u64) {
        while extra >= PAGE_BYTES && self.reserve(length + extra).is_err() {
            extra = extra / 2 / PAGE_BYTES * PAGE_BYTES;
        }
    }

    /// Returns the state of the file system that the file is on.
    pub(super) fn space(&self) -> io::Result<Space> {
        let state = rustix::fs::fstatvfs(&self.file)?;
        let mut space = Space {
            available: state.f_bavail.saturating_mul(state.f_frsize),
            capacity: state.f_blocks.saturating_mul(state.f_frsize),
            is_read_only: state.f_flag.contains(StatVfsMountFlags::RDONLY),
        };
        // A file system that has no limit, or does not know it, reports no blocks.
        if space.capacity == 0 {
            space.capacity = 1 << 50;
            space.available = space.capacity;
        }
        Ok(space)
    }
}

/// The state of a file system, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Space {
    pub(super) available: u64,
    pub(super) capacity: u64,
    pub(super) is_read_only: bool,
}

impl Space {
    /// The room that is reserved for the write-ahead log.
    pub(super) fn log_reserve(self) -> u64 {
        (self.capacity / 16 / PAGE_BYTES).clamp(32, 2048) * PAGE_BYTES
    }

    /// The room that is reserved after the end of the database.
    pub(super) fn database_reserve(self) -> u64 {
        self.log_reserve() / 4 / PAGE_BYTES * PAGE_BYTES
    }

    /// Whether the disk is so full that the store should keep nothing that it can do without.
    pub(super) fn is_short(self) -> bool {
        self.available < 4 * self.log_reserve()
    }
}
