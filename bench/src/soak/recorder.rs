//! The soak's observer. The recorder writes each event and gap to a file before it acknowledges
//! it, so whatever the broker takes for delivered is in the file, even after a kill.

use std::{env, fs::File, future::ready, io::Write, path::PathBuf};

use hookwire_sdk::{Event, Plugin, Profile, Result};
use serde::{Deserialize, Serialize};

/// The file in each profile's data folder, with one [`Record`] on each line.
pub(super) const FILE: &str = "records.jsonl";

/// What identifies an event that a source has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) source: u32,
    /// The event's position among those of its source, counted from 0.
    pub(super) number: usize,
}

impl Mark {
    /// Reads the payload field `mark`, which holds the two numbers with a space between them.
    fn parse(text: &str) -> Option<Self> {
        let (source, number) = text.split_once(' ')?;
        Some(Self {
            source: source.parse().ok()?,
            number: number.parse().ok()?,
        })
    }
}

/// One thing that the recorder has received.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Record {
    Event {
        /// A synthetic event, which the broker makes, has no mark.
        mark: Option<Mark>,
        hook: String,
        turn: String,
    },
    Gap {
        id: String,
        count: Option<u64>,
    },
}

impl Record {
    pub(super) fn mark(&self) -> Option<Mark> {
        match self {
            Self::Event { mark, .. } => *mark,
            Self::Gap { .. } => None,
        }
    }

    pub(super) fn is_gap(&self) -> bool {
        matches!(self, Self::Gap { .. })
    }
}

pub(crate) fn plugin() -> Plugin {
    Plugin::new()
        .observe("*", |event| ready(record_event(&event)))
        .on_gap(|gap| {
            let record = Record::Gap {
                id: gap.id.clone(),
                count: gap.count,
            };
            ready(append(gap.settings(), &record))
        })
}

fn record_event(event: &Event) -> Result<()> {
    let record = Record::Event {
        mark: event.field::<&str>("mark")?.and_then(Mark::parse),
        hook: event.hook.clone(),
        turn: event.turn_id.clone(),
    };
    append(event.settings(), &record)
}

fn append(profile: &Profile, record: &Record) -> Result<()> {
    let path = data_folder(profile).join(FILE);
    let mut file = File::options().append(true).create(true).open(path)?;
    // The line feed comes first, so that a line which a kill has cut short spoils no other line.
    let line = format!("\n{}", serde_json::to_string(record)?);
    file.write_all(line.as_bytes())?;
    Ok(())
}

/// A process that was launched for one profile files everything under that profile, whatever an
/// event claims. That is how the checker sees an event that went to the wrong process.
fn data_folder(profile: &Profile) -> PathBuf {
    if env::var_os("HOOKWIRE_PROFILE").is_some()
        && let Some(own_folder) = env::var_os("HOOKWIRE_DATA_DIR")
    {
        return own_folder.into();
    }
    profile.data_dir().to_owned()
}
