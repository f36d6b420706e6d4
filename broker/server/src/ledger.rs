//! What an observer is owed across a restart of the broker, for events that wait only in memory.
//!
//! The ledger has a file for each observer and profile whose events are at risk. An orderly stop
//! removes the file, or writes in it how many events were left over. So a file that is there at the
//! next start means a gap (promise P7), and an empty file means a gap of unknown size.

use std::{fs, io, path::PathBuf};

use hookwire_core::item::{Gap, GapReason};
use hookwire_home::Home;

pub(crate) struct Ledger {
    folder: PathBuf,
}

impl Ledger {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Returns the gap that the previous broker has left for the observer, if any.
    pub(crate) fn owed(&self, plugin: &str, profile: &str) -> Option<Gap> {
        let count = match fs::read_to_string(self.path(plugin, profile)) {
            Ok(text) => text.parse().ok(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            // A file that cannot be read still says that something was at risk.
            Err(_) => None,
        };
        Some(Gap::new(GapReason::BrokerRestart, count))
    }

    /// Notes that an unknown number of events will be lost if the broker ends now.
    pub(crate) fn mark_at_risk(&self, plugin: &str, profile: &str) {
        self.note_undelivered(plugin, profile, None);
    }

    /// Notes that the observer is owed nothing.
    pub(crate) fn clear(&self, plugin: &str, profile: &str) {
        self.note_undelivered(plugin, profile, Some(0));
    }

    /// Notes how many events the observer will have missed, or `None` if that is unknown.
    pub(crate) fn note_undelivered(&self, plugin: &str, profile: &str, events: Option<u64>) {
        let path = self.path(plugin, profile);
        let outcome = match events {
            Some(0) if !path.exists() => Ok(()),
            Some(0) => fs::remove_file(&path),
            _ => {
                let text = events.map(|count| count.to_string()).unwrap_or_default();
                Home::create_private(&self.folder).and_then(|()| fs::write(&path, text))
            }
        };
        if let Err(error) = outcome {
            tracing::error!(
                %error,
                "cannot write {}, so the next start may misreport what was lost",
                path.display()
            );
        }
    }

    /// A name holds no dot, so each pair of names has a path of its own.
    fn path(&self, plugin: &str, profile: &str) -> PathBuf {
        self.folder.join(format!("{plugin}.{profile}"))
    }
}
