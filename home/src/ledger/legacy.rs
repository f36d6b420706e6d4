//! Reads what the first release has noted, each kind in a folder of its own, as notes.
//!
//! | Folder | Each file |
//! |---|---|
//! | `undelivered.v1`, `unpublished.v1` | is named `PLUGIN.PROFILE`, and has a count or is empty |
//! | `sources.v1` | has a source's id as JSON, and then one of its profiles on each line |
//! | `losses.d` | is a `hookwire.v1.LossNote`, which is locked while its gateway runs |
//!
//! A gateway of that release may run beside a later broker, so this is no one-time migration.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use hookwire_proto::v1::LossNote;
use prost::Message;

use super::{LiveSource, Note, Owed, Unsent, files_in, in_path, name_of};
use crate::paths::Home;

/// One of the first release's kinds of note.
pub(super) struct Kind {
    folder: &'static str,
    parse: Parse,
}

/// Makes a note from a file's name and content. The result is `None` if the file is damaged.
type Parse = fn(&str, &[u8]) -> Option<Note>;

pub(super) const UNSENT: Kind = Kind::new("losses.d", unsent);
pub(super) const KINDS: [Kind; 4] = [
    Kind::new("undelivered.v1", owed),
    Kind::new("unpublished.v1", owed),
    Kind::new("sources.v1", live_source),
    UNSENT,
];

impl Kind {
    const fn new(folder: &'static str, parse: Parse) -> Self {
        Self { folder, parse }
    }

    pub(super) fn files(&self, home: &Home) -> io::Result<Vec<PathBuf>> {
        let folder = home.data_dir().join(self.folder);
        let mut paths = files_in(&folder).map_err(|error| in_path(&folder, error))?;
        // A gateway writes its note under a hidden name first.
        paths.retain(|path| !name_of(path).starts_with('.'));
        Ok(paths)
    }

    pub(super) fn read(&self, path: &Path, mut file: &File) -> io::Result<Note> {
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        Ok((self.parse)(name_of(path), &content).unwrap_or(Note::Anything(())))
    }
}

fn owed(name: &str, content: &[u8]) -> Option<Note> {
    let (plugin, profile) = name.split_once('.')?;
    Some(Note::Owed(Owed {
        plugin: plugin.to_owned(),
        profile: profile.to_owned(),
        reason: "broker_restart".to_owned(),
        count: String::from_utf8_lossy(content).parse().ok(),
        exceptions: None,
    }))
}

fn live_source(_name: &str, content: &[u8]) -> Option<Note> {
    let mut lines = str::from_utf8(content).ok()?.lines();
    Some(Note::Source(LiveSource {
        source_id: serde_json::from_str(lines.next()?).ok()?,
        profiles: lines.map(str::to_owned).collect(),
    }))
}

fn unsent(name: &str, content: &[u8]) -> Option<Note> {
    let note = LossNote::decode(content).ok()?;
    let unsent = Unsent {
        source_id: name.strip_suffix(".pb")?.to_owned(),
        losses: note.losses,
        ..Unsent::default()
    };
    (note.format == 1).then_some(Note::Unsent(unsent))
}
