//! An observer that writes down what it is told before it acknowledges it.

use std::{fs::File, future::ready, io::Write};

use hookwire_sdk::{Plugin, Profile, Result};
use serde::{Deserialize, Serialize};

pub(super) const FILE: &str = "told.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Told {
    Event {
        /// Its source's number, and its own. A synthetic event has none.
        mark: Option<(u32, u64)>,
        hook: String,
        turn: String,
    },
    Gap {
        id: String,
        count: Option<u64>,
    },
}

pub(crate) fn plugin() -> Plugin {
    let told = |event: &hookwire_sdk::Event| -> Result<Told> {
        let mark = event
            .field::<&str>("mark")?
            .and_then(|mark| mark.split_once(' '));
        let mark = mark.and_then(|(source, number)| source.parse().ok().zip(number.parse().ok()));
        Ok(Told::Event {
            mark,
            hook: event.hook.clone(),
            turn: event.turn_id.clone(),
        })
    };
    Plugin::new()
        .observe("*", move |event| {
            ready(told(&event).and_then(|told| record(event.settings(), &told)))
        })
        .on_gap(|gap| {
            ready(record(
                gap.settings(),
                &Told::Gap {
                    id: gap.id.clone(),
                    count: gap.count,
                },
            ))
        })
}

fn record(profile: &Profile, told: &Told) -> Result<()> {
    // A process of one profile files everything under that, whatever the event claims.
    let own = std::env::var_os("HOOKWIRE_PROFILE").and(std::env::var_os("HOOKWIRE_DATA_DIR"));
    let path = own
        .map_or_else(|| profile.data_dir().to_owned(), Into::into)
        .join(FILE);
    // The line feed comes first, so that a line which a kill cut short spoils no other.
    Ok(File::options()
        .append(true)
        .create(true)
        .open(path)?
        .write_all(format!("\n{}", serde_json::to_string(told)?).as_bytes())?)
}
