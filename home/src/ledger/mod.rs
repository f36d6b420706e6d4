//! The ledger: the one place where a process notes what would be lost if it ended now.
//!
//! Whatever may be lost is noted before it is at risk, and a note that is never cleared becomes a
//! gap (promise P7). The broker and each gateway have a file of their own in `data/ledger.d`, and
//! hold a lock on it. The system releases the lock however the process ends, and the broker then
//! [collects](Collector) the notes that are left.
//!
//! A full disk does not prevent a note, because a file's room is reserved beforehand and is written
//! in place. For a gateway that starts on a full disk, the broker keeps spare files. A file that
//! cannot hold its notes, or is damaged, stands for [`Note::Anything`].
//!
//! # What a gateway notes
//!
//! Once the broker has acknowledged an event of a profile, the broker's own ledger has that source
//! and profile. So a gateway needs an [`Unsent`] note only for a profile that has had no
//! acknowledgement yet, and for the events that wait while the broker is away. A gateway whose
//! goodbye was not acknowledged leaves a note that says so, even if it has lost nothing.
//!
//! No broker sees the home of a gateway on another machine. The next gateway there with the same
//! connection [takes the notes over](LeftNote), and reports their losses as its own.
//!
//! Every function here may block on the disk.

mod collecting;
mod file;
mod legacy;
mod notes;

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use self::file::{EncodedNotes, LedgerFile};
pub use self::{
    collecting::{Collector, LeftNote, connection_of},
    notes::{
        Exceptions, FamilyMember, LiveSource, Note, OpenSessionOf, Owed, Running, StoredQueue,
        Unsent,
    },
};
use crate::paths::{Home, in_path};

const BROKER_FILE: &str = "broker";
const GATEWAY_PREFIX: &str = "gateway-";
/// The room that a file starts with. A file grows when it is half full, if the disk lets it.
const BROKER_ROOM: u64 = 256 << 10;
const GATEWAY_ROOM: u64 = 32 << 10;

/// Notes by key. A key means something only to the process that has chosen it.
pub type Notes = BTreeMap<String, Note>;
/// Notes to be set, or with `None` to be cleared, by key.
pub type Changes = BTreeMap<String, Option<Note>>;

/// One process's notes, and the file that holds them. Dropping a ledger leaves its notes to be
/// collected, exactly as a crash does.
pub struct Ledger {
    folder: PathBuf,
    /// The path of the [witness](witness_of). Only the broker's ledger has one.
    witness: Option<PathBuf>,
    /// The notes, except those about sessions that this process has set.
    notes: Notes,
    /// Those about sessions are many, and so are kept only in the file. While that cannot be
    /// written, they are here.
    sessions: Option<EncodedNotes>,
    /// `None` until a file has been opened, and once that file has been found deleted.
    file: Option<LedgerFile>,
}

impl Ledger {
    /// Returns a gateway's ledger. The first [`write`](Self::write) claims a file for it, so make
    /// one with no changes when the gateway starts.
    pub fn for_gateway(home: &Home) -> Self {
        Self {
            folder: folder(home),
            witness: None,
            notes: Notes::new(),
            sessions: None,
            file: None,
        }
    }

    /// Returns the broker's ledger, with the notes that the previous broker has left. Only the
    /// holder of the home's lock may call this.
    pub fn for_broker(home: &Home) -> Self {
        let notes = match File::open(folder(home).join(BROKER_FILE)) {
            Ok(file) => file::read(&file),
            Err(error) if is_missing(&error) && !witness_of(home).exists() => Notes::new(),
            Err(_) => file::unknown_notes(),
        };
        Self {
            witness: Some(witness_of(home)),
            notes,
            ..Self::for_gateway(home)
        }
    }

    /// The notes that have been read or set, and not cleared, whether or not they could be written.
    /// The ones about sessions are here only if they were read.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Applies `changes`, and brings the file up to date. Once this has succeeded, the notes
    /// survive the end of this process. After an error the changes are kept, and the next call
    /// tries again. A file that has been deleted is made anew.
    pub fn write(&mut self, changes: Changes) -> io::Result<()> {
        let file = self.file.as_mut().filter(|file| file.is_at_its_path());
        let is_in_place = file.is_some();
        if file.is_some_and(|file| file.append(&changes)) {
            self.apply(changes);
            return Ok(());
        }

        if self.sessions.is_none() {
            let written = self.file.as_ref().map(LedgerFile::read_back);
            let sessions = self.sessions.insert(written.unwrap_or_default());
            for key in self.notes.keys() {
                sessions.set(key, None);
            }
        }
        self.apply(changes);
        let file = match self.file.take().filter(|_| is_in_place) {
            Some(file) => file,
            None => self.open().map_err(|error| in_path(&self.folder, error))?,
        };
        let file = self.file.insert(file);
        file.start_over(&self.notes, self.sessions.get_or_insert_default())
            .map_err(|error| in_path(file.path(), error))?;
        self.sessions = None;
        Ok(())
    }

    fn apply(&mut self, changes: Changes) {
        for (key, note) in changes {
            let about_session = note.as_ref().filter(|note| note.is_about_session());
            if let Some(sessions) = &mut self.sessions {
                sessions.set(&key, about_session);
            }
            match note.filter(|note| !note.is_about_session()) {
                Some(note) => self.notes.insert(key, note),
                None => self.notes.remove(&key),
            };
        }
    }

    /// Whether the last [`write`](Self::write) has recorded every possible loss. That may be so
    /// after an error, if only open sessions found no room.
    pub fn has_written_losses(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.has_losses)
    }

    /// Returns a function that makes what has been written survive a power cut. The function can
    /// run on another thread, so that a stalled sync holds up no write.
    pub fn syncer(&self) -> impl FnOnce() -> io::Result<()> + use<> {
        let file = self.file.as_ref().map(LedgerFile::handle);
        let folder = self.folder.clone();
        move || match file {
            Some(file) => file?
                .sync_data()
                .and_then(|()| File::open(folder)?.sync_all()),
            None => Ok(()),
        }
    }

    /// Makes the file that shows that a broker has had a ledger here, if that file is missing.
    pub fn keep_witness(&self) {
        if let Some(witness) = self.witness.as_ref().filter(|witness| !witness.exists()) {
            // Without the witness the ledger works all the same.
            drop(File::create(witness));
        }
    }

    /// Gives the file up. A file that had no room is removed if there is nothing to note, since it
    /// would stand for [`Note::Anything`].
    pub fn close(mut self) -> io::Result<()> {
        let written = self.write(Changes::new());
        match &self.file {
            Some(file) if written.is_err() && self.notes.is_empty() => {
                if let Some(witness) = &self.witness {
                    // A witness that stays costs only a needless gap.
                    drop(fs::remove_file(witness));
                }
                fs::remove_file(file.path())
            }
            _ => written,
        }
    }

    fn open(&self) -> io::Result<LedgerFile> {
        Home::create_private(&self.folder)?;
        if self.witness.is_some() {
            let path = self.folder.join(BROKER_FILE);
            let mut options = File::options();
            options.read(true).write(true).create(true).mode(0o600);
            let file = options.open(&path)?;
            // A broker whose home another has taken must not write into that one's log.
            file.try_lock()?;
            self.keep_witness();
            return Ok(LedgerFile::new(file, path, BROKER_ROOM));
        }
        for path in gateway_files(&self.folder)? {
            // A file that cannot be opened, such as another user's, is not a spare one.
            if let Ok(Some(file)) = lock_if_abandoned(&path)
                && file::read(&file).is_empty()
            {
                return Ok(LedgerFile::new(file, path, GATEWAY_ROOM));
            }
        }
        new_gateway_file(&self.folder)
    }
}

/// The file is locked before it gets its name, so that it is never taken for an abandoned one.
fn new_gateway_file(folder: &Path) -> io::Result<LedgerFile> {
    let file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    let random = file.path().file_name().unwrap_or_default().display();
    let name = format!("{GATEWAY_PREFIX}{random}").replace(".tmp", "");
    let path = folder.join(name);
    let file = file.persist(&path)?;
    Ok(LedgerFile::new(file, path, GATEWAY_ROOM))
}

/// Opens and locks the file at `path`. Returns `None` if its process still runs.
fn lock_if_abandoned(path: &Path) -> io::Result<Option<File>> {
    let file = match File::options().read(true).write(true).open(path) {
        Ok(file) => file,
        Err(error) if is_missing(&error) => return Ok(None),
        Err(error) => return Err(error),
    };
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // The last holder of the lock may have removed the file since it was opened here.
    let has_name = file.metadata()?.nlink() > 0;
    Ok(has_name.then_some(file))
}

fn gateway_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = files_in(folder)?;
    paths.retain(|path| name_of(path).starts_with(GATEWAY_PREFIX));
    Ok(paths)
}

/// Returns the paths in a folder, in order. A missing folder has none.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    match fs::read_dir(folder) {
        Ok(entries) => {
            for entry in entries {
                paths.push(entry?.path());
            }
        }
        Err(error) if is_missing(&error) => {}
        Err(error) => return Err(error),
    }
    paths.sort();
    Ok(paths)
}

fn name_of(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("ledger.d")
}

/// Returns the path of an empty file which shows that a broker has had a ledger. A ledger that is
/// missing then has been deleted, with notes that nobody knows. The file is outside the data
/// folder, so that it outlasts the deletion of that too.
fn witness_of(home: &Home) -> PathBuf {
    home.path().join(".ledger-used")
}

fn is_missing(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory)
}

#[cfg(test)]
mod tests;
