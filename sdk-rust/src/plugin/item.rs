//! The items that an observer gets, which are events and gaps, and what tells one from another.

use std::sync::Arc;

use super::{
    Event, Gap, Plugin,
    hold::{Acknowledgement, Handled},
    settlement::Settlement,
};

/// An observed event or a gap.
#[derive(Clone)]
pub(super) enum Item {
    Event(Box<Event>),
    Gap(Gap),
}

/// What is the same each time an item is delivered. Sources choose their events' ids, so an id
/// alone would let one profile's event pass for a repeat of another's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ItemKey {
    pub(super) profile: String,
    /// The id of an event's source. A gap has none.
    source: Option<String>,
    pub(super) id: String,
}

impl Item {
    pub(super) fn key(&self) -> ItemKey {
        match self {
            Self::Event(event) => ItemKey {
                profile: event.profile.clone(),
                source: Some(match &event.source {
                    Some(source) => source.id.clone(),
                    None => String::new(),
                }),
                id: event.id.clone(),
            },
            Self::Gap(gap) => ItemKey {
                profile: gap.profile.clone(),
                source: None,
                id: gap.id.clone(),
            },
        }
    }

    /// The item's session. The broker counts gaps with the events that have no session.
    pub(super) fn session_id(&self) -> &str {
        match self {
            Self::Event(event) => &event.session_id,
            Self::Gap(_) => "",
        }
    }

    /// Runs the item's handler.
    pub(super) async fn handle(self, plugin: &Plugin) -> Handled {
        match self {
            Self::Event(mut event) => {
                let acknowledgement = Arc::new(Acknowledgement::default());
                event.acknowledgement = Arc::downgrade(&acknowledgement);
                let returned = Settlement::of(plugin.handle_observed(*event).await);
                acknowledgement.after_handler(returned)
            }
            Self::Gap(gap) => Handled::Settled(Settlement::of(plugin.handle_gap(gap).await)),
        }
    }
}
