//! The soak's observer. The recorder writes each event and gap to a file before it acknowledges
//! it, so whatever the broker takes for delivered is in the file, even after a kill.

use std::{env, fs::File, future::ready, io::Write, path::PathBuf};

use hookwire_sdk::{Event, Plugin, Profile, Result};
use serde::{Deserialize, Serialize};

/// The folder of the records, in the soak's own. A plugin's data folder would be on the faulty
/// disk.
pub(super) const FOLDER: &str = "records";

/// The file that has one [`Record`] on each line. The path is relative to the soak's folder, which
/// is a plugin's working directory.
pub(super) fn file(observer: &str, profile: &str) -> PathBuf {
    format!("{FOLDER}/{observer}.{profile}.jsonl").into()
}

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
        reason: String,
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

    pub(super) fn gap_reason(&self) -> Option<&str> {
        match self {
            Self::Event { .. } => None,
            Self::Gap { reason, .. } => Some(reason),
        }
    }
}

pub(crate) fn plugin(observer: &str) -> Plugin {
    let (for_events, for_gaps) = (observer.to_owned(), observer.to_owned());
    Plugin::new()
        .observe("*", move |event| ready(record_event(&for_events, &event)))
        .on_gap(move |gap| {
            let record = Record::Gap {
                id: gap.id.clone(),
                reason: gap.reason.clone(),
                count: gap.count,
            };
            ready(append(&for_gaps, gap.settings(), &record))
        })
}

fn record_event(observer: &str, event: &Event) -> Result<()> {
    let record = Record::Event {
        mark: event.field::<&str>("mark")?.and_then(Mark::parse),
        hook: event.hook.clone(),
        turn: event.turn_id.clone(),
    };
    append(observer, event.settings(), &record)
}

fn append(observer: &str, profile: &Profile, record: &Record) -> Result<()> {
    // A process that was launched for one profile files everything under that profile, whatever an
    // event claims. That is how the checker sees an event that went to the wrong process.
    let own_profile = env::var("HOOKWIRE_PROFILE");
    let path = file(observer, own_profile.as_deref().unwrap_or(profile.name()));
    let mut file = File::options().append(true).create(true).open(path)?;
    // The line feed comes first, so that a line which a kill has cut short spoils no other line.
    let line = format!("\n{}", serde_json::to_string(record)?);
    file.write_all(line.as_bytes())?;
    Ok(())
}
