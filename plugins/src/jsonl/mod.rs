//! The `jsonl` builtin, which appends each event and gap to an event file, and rotates the file by
//! size.
//!
//! An event is acknowledged only once its line is in the file, and is retried until then. One
//! process may serve many profiles: `writer.rs` keeps a profile's failing or hanging file from
//! holding up the others, and `file.rs` does the writing.

mod file;
mod writer;

use std::{collections::HashMap, num::NonZeroUsize, path::PathBuf, sync::Arc};

use bytesize::ByteSize;
use hookwire_sdk::{Plugin, Profile, Result, Retry, event_file};
use parking_lot::Mutex;
use serde::Deserialize;

use writer::Writer;

pub(crate) const DEFAULTS: &str = r#"hooks: {"*": {role: observe}}"#;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// The file. A relative path is in the profile's data folder.
    path: PathBuf,
    rotate_at: ByteSize,
    /// How many rotated files to keep. By default all are kept, as they may be an audit trail.
    keep: Option<NonZeroUsize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            path: "events.jsonl".into(),
            rotate_at: ByteSize::mib(100),
            keep: None,
        }
    }
}

pub(crate) fn plugin() -> Plugin {
    let for_events = Writers::default();
    let for_gaps = for_events.clone();
    let for_removals = for_events.clone();
    Plugin::new()
        .observe_profiles_concurrently()
        .on_profile_removed(move |profile| drop(for_removals.0.lock().remove(profile.name())))
        .observe("*", move |event| {
            let line = event_file::event_line(&event);
            for_events
                .clone()
                .record(Arc::clone(event.settings()), line)
        })
        .on_gap(move |gap| {
            let line = event_file::gap_line(&gap);
            for_gaps.clone().record(Arc::clone(gap.settings()), line)
        })
}

/// Each profile's writer, by the profile's name.
#[derive(Clone, Default)]
struct Writers(Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<Writer>>>>>);

impl Writers {
    /// Writes a line, or asks for a retry. The backlog then waits in the broker, which accounts for
    /// it.
    async fn record(self, profile: Arc<Profile>, line: String) -> Result<()> {
        let config: Config = profile.config()?;
        let path = profile.data_dir().join(&config.path);
        let writer = Arc::clone(self.0.lock().entry(profile.name().to_owned()).or_default());

        let written = writer.lock().await.write(&path, line, config).await;
        if let Err(error) = written {
            let problem = format!("cannot write {}: {error}", path.display());
            profile.report_problem(Some(&problem));
            return Err(Retry::new(problem).into());
        }
        profile.report_problem(None);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
