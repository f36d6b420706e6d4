//! The count of the events that got no message of their own.
//!
//! The count lives only in its file, which a crash, a reload and an idle stop all leave in place.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use hookwire_sdk::Result;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const FILE: &str = "summary.json";
const FORMAT: u32 = 1;
/// Further kinds are counted together.
const MAX_KINDS: usize = 10;
const OTHERS: &str = "others";

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Summary {
    format: u32,
    /// The id of the first event.
    pub(super) first_id: String,
    pub(super) first_unix_nano: i64,
    pub(super) last_unix_nano: i64,
    /// How many events there were of each kind, such as "Blocked terminal (git-force-push)".
    pub(super) kinds: BTreeMap<String, u64>,
}

impl Summary {
    pub(super) fn count(&self) -> u64 {
        self.kinds.values().sum()
    }
}

/// One profile's file.
pub(super) struct SummaryFile(PathBuf);

impl SummaryFile {
    pub(super) fn in_folder(folder: &Path) -> Self {
        Self(folder.join(FILE))
    }

    pub(super) fn exists(&self) -> bool {
        self.0.exists()
    }

    pub(super) fn read(&self) -> Result<Option<Summary>> {
        let text = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| self.failure(error))?,
        };
        match serde_json::from_slice::<Summary>(&text) {
            Ok(summary) if summary.format == FORMAT => Ok(Some(summary)),
            _ => Err(self.failure("it is damaged or of a later format; delete it")),
        }
    }

    pub(super) fn add(&self, id: &str, unix_nano: i64, kind: &str) -> Result<()> {
        let mut summary = self.read()?.unwrap_or_else(|| Summary {
            format: FORMAT,
            first_id: id.to_owned(),
            first_unix_nano: unix_nano,
            ..Summary::default()
        });
        summary.last_unix_nano = unix_nano;
        let has_room = summary.kinds.len() < MAX_KINDS || summary.kinds.contains_key(kind);
        let kind = if has_room { kind } else { OTHERS };
        *summary.kinds.entry(kind.to_owned()).or_default() += 1;
        self.write(&summary).map_err(|error| self.failure(error))
    }

    pub(super) fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.failure(error)),
            _ => Ok(()),
        }
    }

    fn write(&self, summary: &Summary) -> Result<()> {
        let mut file = NamedTempFile::new_in(self.0.with_file_name(""))?;
        file.write_all(&serde_json::to_vec(summary)?)?;
        file.persist(&self.0)?;
        Ok(())
    }

    fn failure(&self, why: impl std::fmt::Display) -> hookwire_sdk::Error {
        format!("cannot use {}: {why}", self.0.display()).into()
    }
}
