//! How a source that ends while the broker is away still gets its losses reported.
//!
//! While it holds events that the broker lacks, a source keeps a note of them in the home, and holds a lock on that file.
//! The system releases the lock however the process ends, and the broker then turns the note into gaps.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::PathBuf,
};

use hookwire_proto::v1::{Loss, LossNote};
use prost::Message;

use crate::Home;

const FORMAT: u32 = 1;

fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("losses.d")
}

/// One source's note.
pub(super) struct Note {
    path: PathBuf,
    losses: Vec<Loss>,
    locked: Option<File>,
    is_final: bool,
}

impl Note {
    pub(super) fn new(home: &Home, source_id: &str) -> Self {
        Self {
            path: folder(home).join(format!("{source_id}.pb")),
            losses: Vec::new(),
            locked: None,
            is_final: false,
        }
    }

    pub(super) fn is_written(&self) -> bool {
        self.locked.is_some()
    }

    /// Makes the note say this, or removes it if there is nothing to say. A final note can only be removed.
    pub(super) fn set(&mut self, losses: Vec<Loss>, is_final: bool) -> io::Result<()> {
        if losses == self.losses || (self.is_final && !losses.is_empty()) {
            return Ok(());
        }
        // Taken as done even if it fails, so that a full disk is reported once.
        (self.losses, self.is_final) = (losses, is_final);
        let (false, Some(folder)) = (self.losses.is_empty(), self.path.parent()) else {
            return self
                .locked
                .take()
                .map_or(Ok(()), |_held| fs::remove_file(&self.path));
        };
        Home::create_private(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file().lock()?;
        file.write_all(
            &LossNote {
                format: FORMAT,
                losses: self.losses.clone(),
            }
            .encode_to_vec(),
        )?;
        self.locked = Some(file.persist(&self.path)?);
        Ok(())
    }
}

/// For the broker: hands `report` the note of each source that has ended, or `None` for one that is damaged, and removes it.
pub fn collect(home: &Home, mut report: impl FnMut(Option<Vec<Loss>>)) -> io::Result<()> {
    let Some(entries) = unless_missing(fs::read_dir(folder(home)))? else {
        return Ok(());
    };
    for entry in entries {
        let path = entry?.path();
        let is_note = path.extension().is_some_and(|extension| extension == "pb");
        let Some(mut file) = is_note
            .then(|| unless_missing(File::open(&path)))
            .transpose()?
            .flatten()
        else {
            continue;
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => continue,
            locked => locked?,
        }
        // A live source may have replaced or removed it since it was opened.
        if std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) > 0 {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            fs::remove_file(&path)?;
            report(
                LossNote::decode(bytes.as_slice())
                    .ok()
                    .filter(|note| note.format == FORMAT)
                    .map(|note| note.losses),
            );
        }
    }
    Ok(())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}
