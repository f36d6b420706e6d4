//! Remembers what became of each item, so that an item whose reply was lost is not handled twice.
//!
//! A repeat gets the reply that the first delivery would have got, and no sooner. An item that has
//! to be retried is not remembered.

use std::{collections::HashMap, sync::Arc};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

use super::{
    hold::Acknowledgement, item::ItemKey, log::log, recent::Recent, settlement::Settlement,
};

/// The end of a held event.
#[derive(Clone)]
pub(super) struct Release {
    /// This is ready once the event's last hold is gone.
    pub(super) settlement: Shared<BoxFuture<'static, Settlement>>,
    pub(super) awaits_later_event: bool,
}

/// Where an item stands that no handler needs to see any more.
pub(super) enum Standing {
    Settled(Settlement),
    Held(Release),
}

/// The latest items. Clones share one memory, which outlives each stream.
#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<Memory>>);

#[derive(Default)]
struct Memory {
    settled: Recent,
    /// An entry here lasts exactly as long as the plugin keeps a hold on its event.
    held: HashMap<ItemKey, Release>,
}

impl Repeats {
    /// Items without an id cannot be told apart, and never count as repeats.
    pub(super) fn standing(&self, key: &ItemKey) -> Option<Standing> {
        if !key.has_id() {
            return None;
        }
        let memory = self.0.lock();
        match memory.held.get(key) {
            Some(release) => Some(Standing::Held(release.clone())),
            None => memory.settled.get(key).map(Standing::Settled),
        }
    }

    /// Remembers an item's settlement, unless the item is to be retried.
    pub(super) fn settle(&self, key: &ItemKey, settlement: &Settlement) {
        // The broker only counts a failure, so the log is the one place where its cause can show.
        if let Settlement::Failed(why) = settlement {
            log!("failed to observe event {}: {why}", key.id());
        }
        let mut memory = self.0.lock();
        // Even a removal from an empty map would hash the key.
        if !memory.held.is_empty() {
            memory.held.remove(key);
        }
        if settlement.retry().is_none() && key.has_id() {
            memory.settled.insert(key, settlement);
        }
    }

    /// Remembers that an event is held, and settles it when its last hold is gone.
    pub(super) fn hold(&self, key: &ItemKey, acknowledgement: Arc<Acknowledgement>) -> Release {
        let (sender, released) = oneshot::channel();
        let settlement = released
            .map(|settlement| settlement.unwrap_or(Settlement::Abandoned))
            .boxed()
            .shared();
        let release = Release {
            settlement,
            awaits_later_event: acknowledgement.awaits_later_event(),
        };
        self.0.lock().held.insert(key.clone(), release.clone());

        let repeats = self.clone();
        let key = key.clone();
        acknowledgement.on_release(move |settlement| {
            repeats.settle(&key, &settlement);
            // The send fails if no stream waits. The broker then sends the event again.
            let _ = sender.send(settlement);
        });
        release
    }
}
