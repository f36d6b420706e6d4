//! Which sources are alive, kept on disk, so that the next broker misses one that dies with this
//! one.
//!
//! Each source has a file in `data/sources.v1`. Its first line is the source's id as JSON, and each
//! further line is one of its profiles. An orderly stop removes all the files.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use hookwire_core::id;
use hookwire_home::Home;

pub(super) struct SourceFiles {
    folder: PathBuf,
}

impl SourceFiles {
    pub(super) fn new(home: &Home) -> Self {
        Self {
            folder: home.data_dir().join("sources.v1"),
        }
    }

    /// Returns the id and the profiles of each source that the previous broker has left.
    pub(super) fn read_all(&self) -> Vec<(String, Vec<String>)> {
        let Ok(entries) = fs::read_dir(&self.folder) else {
            return Vec::new();
        };
        let files = entries.flatten();
        files.filter_map(|file| read(&file.path())).collect()
    }

    /// Notes that a source has sent events of `profile`.
    pub(super) fn add(&self, source_id: &str, profile: &str) {
        self.log_failure(self.append(source_id, profile));
    }

    pub(super) fn remove(&self, source_id: &str) {
        self.log_failure(fs::remove_file(self.path(source_id)));
    }

    pub(super) fn clear(&self) {
        self.log_failure(fs::remove_dir_all(&self.folder));
    }

    fn append(&self, source_id: &str, profile: &str) -> io::Result<()> {
        Home::create_private(&self.folder)?;
        let path = self.path(source_id);
        let mut file = File::options().append(true).create(true).open(path)?;
        let mut text = String::new();
        if file.metadata()?.len() == 0 {
            text = serde_json::to_string(source_id)? + "\n";
        }
        text += &format!("{profile}\n");
        file.write_all(text.as_bytes())
    }

    /// A source chooses its own id, so the file is named by a hash.
    fn path(&self, source_id: &str) -> PathBuf {
        self.folder.join(id::derived(&[source_id]))
    }

    fn log_failure(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::error!(
                %error,
                "cannot write in {}, so a start after a crash may misreport what was lost",
                self.folder.display()
            );
        }
    }
}

fn read(path: &Path) -> Option<(String, Vec<String>)> {
    let text = fs::read_to_string(path).ok()?;
    let mut lines = text.lines();
    let source_id = serde_json::from_str(lines.next()?).ok()?;
    Some((source_id, lines.map(str::to_owned).collect()))
}
