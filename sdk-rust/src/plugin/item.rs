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
    /// The profile, the source's id, the item's id and its session's, one after another.
    text: Arc<str>,
    /// Where each of the first three ends.
    ends: [u32; 3],
    is_gap: bool,
}

impl ItemKey {
    fn new(parts: [&str; 4], is_gap: bool) -> Self {
        let mut end = 0;
        let ends = std::array::from_fn(|part| {
            end += parts[part].len() as u32;
            end
        });
        Self {
            text: parts.concat().into(),
            ends,
            is_gap,
        }
    }

    pub(super) fn profile(&self) -> &str {
        &self.text[..self.ends[0] as usize]
    }

    pub(super) fn id(&self) -> &str {
        &self.text[self.ends[1] as usize..self.ends[2] as usize]
    }

    /// The item's session, which plays no part in telling items apart.
    pub(super) fn session_id(&self) -> &str {
        &self.text[self.ends[2] as usize..]
    }

    fn identity(&self) -> &[u8] {
        &self.text.as_bytes()[..self.ends[2] as usize]
    }
}

impl PartialEq for ItemKey {
    fn eq(&self, other: &Self) -> bool {
        (self.ends, self.is_gap, self.identity()) == (other.ends, other.is_gap, other.identity())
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
