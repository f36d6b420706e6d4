//! The items that an observer gets, which are events and gaps, and what tells one from another.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use futures::FutureExt;

use super::{
    Event, Gap, Plugin,
    hold::{Acknowledgement, Handled},
    settlement::Settlement,
};

/// An observed event or a gap.
#[derive(Clone)]
pub(super) enum Item {
    Event(Event),
    Gap(Gap),
}

/// What is the same each time an item is delivered. Sources choose their events' ids, so an id
/// alone would let one profile's event pass for a repeat of another's.
#[derive(Clone, Debug)]
pub(super) struct ItemKey {
    /// The profile, the source's id and the item's id, then a trailer that says whether the item is
    /// a gap and where the first two end, and last the session's id.
    bytes: Vec<u8>,
    /// Where each of the first three ends.
    ends: [u32; 3],
}

const TRAILER_BYTES: usize = 1 + 2 * size_of::<u32>();

impl ItemKey {
    pub(super) fn new(parts: [&str; 4], is_gap: bool) -> Self {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(length + TRAILER_BYTES);
        let [profile, source, id, session] = parts;
        let ends = [profile, source, id].map(|part| {
            bytes.extend_from_slice(part.as_bytes());
            bytes.len() as u32
        });
        bytes.push(is_gap.into());
        bytes.extend_from_slice(&ends[0].to_le_bytes());
        bytes.extend_from_slice(&ends[1].to_le_bytes());
        bytes.extend_from_slice(session.as_bytes());
        Self { bytes, ends }
    }

    pub(super) fn profile(&self) -> &str {
        text(&self.bytes[..self.ends[0] as usize])
    }

    pub(super) fn has_id(&self) -> bool {
        self.ends[1] < self.ends[2]
    }

    pub(super) fn id(&self) -> &str {
        text(&self.bytes[self.ends[1] as usize..self.ends[2] as usize])
    }

    /// The item's session, which plays no part in telling items apart.
    pub(super) fn session_id(&self) -> &str {
        text(&self.bytes[self.identity().len()..])
    }

    /// The bytes that are equal exactly if two keys are.
    pub(super) fn identity(&self) -> &[u8] {
        &self.bytes[..self.ends[2] as usize + TRAILER_BYTES]
    }
}

fn text(part: &[u8]) -> &str {
    str::from_utf8(part).unwrap_or_default()
}

impl PartialEq for ItemKey {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for ItemKey {}

impl Hash for ItemKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.identity());
    }
}

impl Item {
    pub(super) fn key(&self) -> ItemKey {
        match self {
            Self::Event(Event { encoded, .. }) => {
                let (source, session) = (encoded.source_id(), encoded.session_id());
                ItemKey::new([encoded.profile(), source, encoded.id(), session], false)
            }
            // The broker counts gaps with the events that have no session.
            Self::Gap(gap) => ItemKey::new([&gap.profile, "", &gap.id, ""], true),
        }
    }

    /// Calls the item's handler, and returns the rest of its work.
    pub(super) fn handle(self, plugin: &Plugin) -> impl Future<Output = Handled> + Unpin + use<> {
        let acknowledgement = Arc::new(Acknowledgement::default());
        let handling = match self {
            Self::Event(mut event) => {
                event.acknowledgement = Arc::downgrade(&acknowledgement);
                plugin.handle_observed(event)
            }
            Self::Gap(gap) => plugin.handle_gap(gap),
        };
        handling.map(|returned| acknowledgement.after_handler(Settlement::of(returned)))
    }
}
