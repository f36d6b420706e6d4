//! Which sources are live, kept on disk, so that one that dies with the broker is still missed by the next.
//!
//! Each has a file of its id, as JSON, and then a line for each of its profiles. An orderly stop removes them all.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use hookwire_sdk::Home;

pub(super) struct Roll {
    folder: PathBuf,
}

impl Roll {
    pub(super) fn new(home: &Home) -> Self {
        Self {
            folder: home.data_dir().join("sources.v1"),
        }
    }

    /// Each source that the last broker left, with its profiles.
    pub(super) fn read(&self) -> Vec<(String, Vec<String>)> {
        let source = |entry: fs::DirEntry| {
            let text = fs::read_to_string(entry.path()).ok()?;
            let mut lines = text.lines();
            Some((
                serde_json::from_str(lines.next()?).ok()?,
                lines.map(str::to_owned).collect(),
            ))
        };
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(source)
            .collect()
    }

    pub(super) fn add(&self, source_id: &str, profile: &str) {
        let add = || {
            Home::create_private(&self.folder)?;
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(self.path(source_id))?;
            let heading = if file.metadata()?.len() == 0 {
                serde_json::to_string(source_id)? + "\n"
            } else {
                String::new()
            };
            file.write_all(format!("{heading}{profile}\n").as_bytes())
        };
        self.report(add());
    }

    pub(super) fn remove(&self, source_id: &str) {
        self.report(fs::remove_file(self.path(source_id)));
    }

    pub(super) fn clear(&self) {
        self.report(fs::remove_dir_all(&self.folder));
    }

    fn path(&self, source_id: &str) -> PathBuf {
        self.folder.join(crate::digest_id(&[source_id]))
    }

    fn report(&self, outcome: io::Result<()>) {
        if let Some(error) = outcome
            .err()
            .filter(|error| error.kind() != io::ErrorKind::NotFound)
        {
            tracing::error!(%error, "cannot write in {}, so a start after a crash may misreport what was lost", self.folder.display());
        }
    }
}
