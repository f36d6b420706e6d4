//! `data/hosts.json`: the files in which `enable` has registered hookwire's hooks.
//!
//! With this list `doctor` finds each project, and can tell hooks that have vanished from hooks
//! that were never there (promise P10).

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hookwire_home::Home;
use serde::{Deserialize, Serialize};

use super::registration::Kept;
use crate::files::{read_text, replace_file};

const FORMAT: u32 = 1;

#[derive(Deserialize, Serialize)]
struct File {
    format: u32,
    registrations: Vec<Record>,
}

/// One file of settings that has been enabled.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Record {
    /// The host's subcommand.
    pub(super) host: String,
    pub(super) settings: PathBuf,
    /// The project whose settings those are, unless they are the user's.
    pub(super) project: Option<PathBuf>,
    pub(super) profile: String,
    /// The host's executable, for a `doctor` that runs with another `PATH`.
    pub(super) program: Option<PathBuf>,
    /// Whether `enable` made the folder of the settings.
    pub(super) made_folder: bool,
    pub(super) kept: Kept,
}

fn path(home: &Home) -> PathBuf {
    home.data_dir().join("hosts.json")
}

pub(super) fn read_all(home: &Home) -> Result<Vec<Record>> {
    let path = path(home);
    let Some(text) = read_text(&path)? else {
        return Ok(Vec::new());
    };
    let unusable = || {
        let path = path.display();
        format!("{path} is not of format {FORMAT}; delete it, and enable each host again")
    };
    let file: File = serde_json::from_str(&text).with_context(unusable)?;
    ensure!(file.format == FORMAT, unusable());
    Ok(file.registrations)
}

/// Replaces the record of the file `settings`, or with `None` removes it.
pub(super) fn write(home: &Home, settings: &Path, record: Option<Record>) -> Result<()> {
    let mut registrations = read_all(home)?;
    registrations.retain(|other| other.settings != settings);
    registrations.extend(record);
    let file = File {
        format: FORMAT,
        registrations,
    };
    let folder = home.data_dir();
    Home::create_private(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    replace_file(&path(home), &serde_json::to_string_pretty(&file)?)
}
