//! The items that are on their way to the observers' queues in memory.
//!
//! A sidecar gets its items of one batch together. It is then locked once, and its stream is woken
//! once and has a whole write to make, instead of one for each event.

use std::sync::Arc;

use hookwire_core::exchange::{Entry, Slot};

use crate::sidecar::{Receipt, Sidecar};

/// These limits keep each hold of a sidecar's lock short, and the search for a sidecar too.
const MAX_ITEMS_PER_SIDECAR: usize = 128;
const MAX_SIDECARS: usize = 32;

#[derive(Default)]
pub(super) struct Staged(Vec<Group>);

struct Group {
    sidecar: Arc<Sidecar>,
    entries: Vec<(Slot, Entry<Receipt>)>,
}

impl Staged {
    pub(super) fn push(&mut self, sidecar: &Arc<Sidecar>, slot: Slot, entry: Entry<Receipt>) {
        let mut groups = self.0.iter_mut();
        let Some(group) = groups.find(|group| Arc::ptr_eq(&group.sidecar, sidecar)) else {
            if self.0.len() == MAX_SIDECARS {
                self.flush();
            }
            return self.0.push(Group {
                sidecar: Arc::clone(sidecar),
                entries: vec![(slot, entry)],
            });
        };
        group.entries.push((slot, entry));
        if group.entries.len() == MAX_ITEMS_PER_SIDECAR {
            self.flush();
        }
    }

    /// Puts every item in its queue.
    pub(super) fn flush(&mut self) {
        for Group { sidecar, entries } in self.0.drain(..) {
            sidecar.observe_all(entries);
        }
    }
}
