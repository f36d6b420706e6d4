//! Takes the notes out of the files of processes that have ended.
//!
//! A file is cleared only after its notes have been passed on. Whoever takes them is to put them in
//! its own ledger first, so that no moment is without a note.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use hookwire_proto::v1::Loss;

use super::{
    GATEWAY_ROOM, Note, file, file::LedgerFile, folder, gateway_files, in_path, legacy,
    lock_if_abandoned, new_gateway_file,
};
use crate::{paths::Home, saved_plan};

/// How many gateways can start on a full disk, and still have room for their notes.
pub(super) const SPARE_FILES: usize = 4;

/// Collects the notes that are left in one home.
pub struct Collector {
    home: Home,
    /// The files whose notes have been passed on, and that are not cleared yet.
    taken: HashSet<PathBuf>,
}

impl Collector {
    /// Returns a collector that has taken nothing yet.
    pub fn new(home: &Home) -> Self {
        Self {
            home: home.clone(),
            taken: HashSet::new(),
        }
    }

    /// Passes the notes of each gateway that has ended to `take`, and then clears them. The same
    /// goes for what the first release has noted in its own formats.
    ///
    /// `take` returns whether all that it has been given is safe. Until then the files stay, and
    /// each later collection asks it again, with no notes.
    ///
    /// One file's error does not keep the others from being collected. The result is the last
    /// error.
    pub fn collect(&mut self, mut take: impl FnMut(Vec<Note>) -> bool) -> io::Result<()> {
        let mut outcome = Ok(());
        for kind in &legacy::KINDS {
            outcome = self.collect_legacy(kind, &mut take).and(outcome);
        }

        let folder = folder(&self.home);
        let mut spares = 0;
        for path in gateway_files(&folder).map_err(|error| in_path(&folder, error))? {
            match self.collect_file(&path, spares < SPARE_FILES, &mut take) {
                Ok(is_spare) => spares += usize::from(is_spare),
                Err(error) => outcome = Err(in_path(&path, error)),
            }
        }
        for _ in spares..SPARE_FILES {
            // A disk that has no room for a spare file loses no note by that.
            if add_spare(&folder).is_err() {
                break;
            }
        }
        outcome
    }

    /// Collects only the gateways' notes, and leaves an earlier broker's own for the next broker.
    pub(crate) fn collect_unsent(
        &mut self,
        mut take: impl FnMut(Vec<Note>) -> bool,
    ) -> io::Result<()> {
        self.collect_legacy(&legacy::UNSENT, &mut take)?;
        for path in gateway_files(&folder(&self.home))? {
            self.collect_file(&path, true, &mut take)?;
        }
        Ok(())
    }

    fn collect_legacy(
        &mut self,
        kind: &legacy::Kind,
        take: &mut impl FnMut(Vec<Note>) -> bool,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        for path in kind.files(&self.home)? {
            let mut collect = || {
                let Some(file) = lock_if_abandoned(&path)? else {
                    return Ok(());
                };
                let note = kind.read(&path, &file)?;
                self.take_once(&path, vec![note], take, || fs::remove_file(&path))
            };
            outcome = collect()
                .map_err(|error| in_path(&path, error))
                .and(outcome);
        }
        outcome
    }

    /// Collects one file, unless its gateway still runs. Returns whether it is now a spare one.
    fn collect_file(
        &mut self,
        path: &Path,
        is_spare_wanted: bool,
        take: &mut impl FnMut(Vec<Note>) -> bool,
    ) -> io::Result<bool> {
        let Some(file) = lock_if_abandoned(path)? else {
            return Ok(false);
        };
        let notes = file::read(&file);
        let mut file = LedgerFile::new(file, path.to_owned(), GATEWAY_ROOM);
        let mut is_spare = notes.is_empty();
        if !is_spare {
            let clear = || {
                is_spare = file.clear().is_ok();
                if is_spare {
                    Ok(())
                } else {
                    fs::remove_file(path)
                }
            };
            self.take_once(path, notes.into_values().collect(), take, clear)?;
        }
        if is_spare && !is_spare_wanted {
            fs::remove_file(path)?;
        }
        Ok(is_spare && is_spare_wanted)
    }

    /// Takes a file's notes and clears it. No note is passed on twice.
    fn take_once(
        &mut self,
        path: &Path,
        notes: Vec<Note>,
        take: &mut impl FnMut(Vec<Note>) -> bool,
        clear: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let is_new = self.taken.insert(path.to_owned());
        if !take(if is_new { notes } else { Vec::new() }) {
            return Ok(());
        }
        clear()?;
        self.taken.remove(path);
        Ok(())
    }
}

/// Returns what a gateway of this home is to note as its [connection](super::Unsent::connection).
pub fn connection_of(home: &Home) -> String {
    if saved_plan::is_local(home) {
        return String::new();
    }
    home.connection("gateway").fingerprint()
}

/// The note of a gateway that has ended. Nobody else collects it while this value lives.
pub struct LeftNote {
    /// What that gateway has not got to the broker.
    pub losses: Vec<Loss>,
    file: LedgerFile,
}

impl LeftNote {
    /// Returns the notes of the gateways that had this home's connection to a broker elsewhere.
    /// Only the bearer of the same token is sure to be allowed to speak for the same profiles.
    pub fn find_all(home: &Home) -> io::Result<Vec<Self>> {
        let connection = connection_of(home);
        let mut found = Vec::new();
        for path in gateway_files(&folder(home))? {
            // A file that cannot be opened is another user's.
            if let Ok(Some(file)) = lock_if_abandoned(&path)
                && let Some((_, Note::Unsent(unsent))) = file::read(&file).pop_last()
                && unsent.connection == connection
            {
                found.push(Self {
                    losses: unsent.losses,
                    file: LedgerFile::new(file, path, GATEWAY_ROOM),
                });
            }
        }
        Ok(found)
    }

    /// Clears the note, which leaves a spare file. The losses must be in the caller's own ledger.
    pub fn clear(mut self) -> io::Result<()> {
        let cleared = self.file.clear();
        cleared.map_err(|error| in_path(self.file.path(), error))
    }
}

fn add_spare(folder: &Path) -> io::Result<()> {
    let mut file = new_gateway_file(folder)?;
    file.clear().or_else(|error| {
        fs::remove_file(file.path())?;
        Err(error)
    })
}
