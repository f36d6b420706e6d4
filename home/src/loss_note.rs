//! The first release's view of the [ledger](crate::ledger), which the SDK still exports.

use std::io;

use hookwire_proto::v1::Loss;

use crate::{
    ledger::{Collector, Note},
    paths::Home,
};

/// Removes the note of each source that has ended, and passes its losses to `report`. A damaged
/// note is reported as `None`. A running broker collects these notes itself.
pub fn collect(home: &Home, mut report: impl FnMut(Option<Vec<Loss>>)) -> io::Result<()> {
    Collector::new(home).collect_unsent(|notes| {
        for note in notes {
            match note {
                Note::Unsent(unsent) if unsent.losses.is_empty() => {}
                Note::Unsent(unsent) => report(Some(unsent.losses)),
                _ => report(None),
            }
        }
        true
    })
}
