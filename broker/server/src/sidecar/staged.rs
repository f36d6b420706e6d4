//! The items that are on their way to the sidecars' queues.
//!
//! A sidecar gets its items of one batch together. It is then locked once, and its stream is woken
//! once and has a whole write to make, instead of one for each event.

use std::sync::Arc;

use hookwire_core::exchange::{Entry, Slot};

use super::{Receipt, Sidecar};

/// These limits keep each hold of a sidecar's lock short, and the search for a sidecar too.
const MAX_ITEMS_PER_SIDECAR: usize = 128;
const MAX_SIDECARS: usize = 32;

#[derive(Default)]
pub(crate) struct Staged {
    groups: Vec<Group>,
    /// The emptied lists of earlier groups, whose memory the next ones use.
    spare: Vec<Entries>,
}

type Entries = Vec<(Slot, Entry<Receipt>)>;

struct Group {
    sidecar: Arc<Sidecar>,
    entries: Entries,
}

impl Staged {
    pub(crate) fn push(&mut self, sidecar: &Arc<Sidecar>, slot: Slot, entry: Entry<Receipt>) {
        let mut groups = self.groups.iter_mut();
        let Some(group) = groups.find(|group| Arc::ptr_eq(&group.sidecar, sidecar)) else {
            if self.groups.len() == MAX_SIDECARS {
                self.flush();
            }
            let mut entries = self.spare.pop().unwrap_or_default();
            entries.push((slot, entry));
            return self.groups.push(Group {
                sidecar: Arc::clone(sidecar),
                entries,
            });
        };
        group.entries.push((slot, entry));
        if group.entries.len() == MAX_ITEMS_PER_SIDECAR {
            self.flush();
        }
    }

    /// Puts every item in its queue.
    pub(crate) fn flush(&mut self) {
        for Group {
            sidecar,
            mut entries,
        } in self.groups.drain(..)
        {
            sidecar.observe_all(entries.drain(..));
            self.spare.push(entries);
        }
    }
}
