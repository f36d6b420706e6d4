//! What an observer whose events wait in memory is owed across a restart of the broker.
//!
//! Each has a file while its events are at risk. An orderly stop removes it, or writes in it how many events were left over. So
//! a file that is there at the next start means a gap, and an empty one a gap of unknown size.

use std::{fs, io, path::PathBuf};

use hookwire_sdk::Home;

use super::Gap;

pub(crate) struct Ledger {
    folder: PathBuf,
}

impl Ledger {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self, plugin: &str, profile: &str) -> PathBuf {
        self.folder.join(format!("{plugin}.{profile}"))
    }

    /// The gap that the last broker left, if any.
    pub(crate) fn owed(&self, plugin: &str, profile: &str) -> Option<Gap> {
        match fs::read_to_string(self.path(plugin, profile)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(Gap::new(
                "broker_restart",
                read.ok().and_then(|count| count.parse().ok()),
            )),
        }
    }

    /// Notes how many events the observer will have missed, or `None` while that is unknown.
    pub(crate) fn note(&self, plugin: &str, profile: &str, undelivered: Option<u64>) {
        let path = self.path(plugin, profile);
        let noted = match undelivered {
            Some(0) if !path.exists() => Ok(()),
            Some(0) => fs::remove_file(&path),
            _ => Home::create_private(&self.folder).and_then(|()| {
                fs::write(
                    &path,
                    undelivered.map(|it| it.to_string()).unwrap_or_default(),
                )
            }),
        };
        if let Err(error) = noted {
            tracing::error!(%error, "cannot write {}, so the next start may misreport what was lost", path.display());
        }
    }
}
