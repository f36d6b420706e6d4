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
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use hookwire_proto::v1::LossNote;
use prost::Message;

use super::{LiveSource, Note, Owed, Unsent, files_in, in_path, lock_if_abandoned, name_of};
use crate::paths::Home;

/// Makes a note from a file's name and content. The result is `None` if the file is damaged.
type Parse = fn(&str, &[u8]) -> Option<Note>;

const UNSENT_FOLDER: &str = "losses.d";
const FOLDERS: [(&str, Parse); 4] = [
    ("undelivered.v1", owed),
    ("unpublished.v1", owed),
    ("sources.v1", live_source),
    (UNSENT_FOLDER, unsent),
];

/// Passes each file's note to `take`, and then removes the file. The result is the last error.
pub(super) fn collect(home: &Home, take: &mut impl FnMut(Vec<Note>)) -> io::Result<()> {
    let mut outcome = Ok(());
    for (name, parse) in FOLDERS {
        let folder = home.data_dir().join(name);
        if let Err(error) = collect_folder(&folder, parse, take) {
            outcome = Err(in_path(&folder, error));
        }
    }
    outcome
}

/// Collects only the notes of gateways.
pub(super) fn collect_unsent(home: &Home, take: &mut impl FnMut(Vec<Note>)) -> io::Result<()> {
    collect_folder(&home.data_dir().join(UNSENT_FOLDER), unsent, take)
}

fn collect_folder(folder: &Path, parse: Parse, take: &mut impl FnMut(Vec<Note>)) -> io::Result<()> {
    for path in files_in(folder)? {
        // A gateway writes its note under a hidden name first.
        if name_of(&path).starts_with('.') {
            continue;
        }
        if let Some(file) = lock_if_abandoned(&path)? {
            let note = parse(name_of(&path), &content(&file)?);
            take(vec![note.unwrap_or(Note::Anything(()))]);
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn content(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn owed(name: &str, content: &[u8]) -> Option<Note> {
    let (plugin, profile) = name.split_once('.')?;
    Some(Note::Owed(Owed {
        plugin: plugin.to_owned(),
        profile: profile.to_owned(),
        reason: "broker_restart".to_owned(),
        count: String::from_utf8_lossy(content).parse().ok(),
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
        is_goodbye: false,
    };
    (note.format == 1).then_some(Note::Unsent(unsent))
}
