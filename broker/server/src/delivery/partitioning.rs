//! Finds each event's family, for a store that divides its queues among partitions.
//!
//! The ledger carries the families over a restart. A session would otherwise go on in another
//! partition, where its new events could overtake its old ones (promise P7).

use hookwire_core::families::Families;
use hookwire_home::ledger::{FamilyMember, Note};
use hookwire_proto::canonical::EncodedEvent;

use crate::ledger::Ledger;

pub(super) struct Partitioning {
    /// `None` unless the store has partitions.
    families: Option<Families>,
    ledger: Ledger,
}

impl Partitioning {
    pub(super) fn new(is_partitioned: bool, ledger: Ledger) -> Self {
        let families = is_partitioned.then(Families::default);
        Self { families, ledger }
    }

    pub(super) fn family_of(&mut self, event: &EncodedEvent) -> u64 {
        let Some(families) = &mut self.families else {
            return 0;
        };
        let family = families.of(event);
        note_changes(families, &self.ledger);
        family
    }

    pub(super) fn handle_inherited(&mut self, member: &FamilyMember) {
        if let Some(families) = &mut self.families {
            families.insert(member.session, member.family);
            note_changes(families, &self.ledger);
        }
    }
}

fn note_changes(families: &mut Families, ledger: &Ledger) {
    for (session, family) in families.take_changes() {
        let key = format!("family/{session:x}");
        match family {
            Some(family) => ledger.set(key, Note::Member(FamilyMember { session, family })),
            None => ledger.clear(key),
        }
    }
}
