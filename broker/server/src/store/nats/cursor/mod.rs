//! A broker's place in one stream.
//!
//! The place belongs to the broker, and not to a consumer on JetStream. A cursor so outlives every
//! election and every restart of NATS, and a message that is read twice is fed once. A cursor does
//! not outlive its stream, because a new stream numbers its messages from 1 again.

mod progress;
mod ranges;
mod saved;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedSemaphorePermit};

pub(super) use self::{
    progress::Progress,
    saved::{FORMAT, SavedCursor, Share, Stamp},
};
use crate::sidecar::{Ack, StoredRecord};

pub(super) struct Cursor {
    progress: Mutex<Progress>,
    /// The room that each unanswered item takes up at the sidecar, by the item's number.
    rooms: Mutex<BTreeMap<u64, OwnedSemaphorePermit>>,
    /// What NATS has last confirmed of this cursor.
    pub(super) last_saved: Mutex<Option<SavedCursor>>,
    /// Notified when there may be more to save.
    progressed: Arc<Notify>,
}

impl Cursor {
    pub(super) fn new(progress: Progress, progressed: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            progress: Mutex::new(progress),
            rooms: Mutex::default(),
            last_saved: Mutex::default(),
            progressed,
        })
    }

    /// Returns a cursor that feeds again whatever is not settled. Answers to what this cursor has
    /// fed do not reach the new one.
    pub(super) fn rewound(&self) -> Arc<Self> {
        let mut progress = self.progress().clone();
        progress.rewind();
        Self::new(progress, Arc::clone(&self.progressed))
    }

    /// Locks the progress. The sidecar calls [`Ack::ack`] under its own lock, so the caller must
    /// not use the sidecar while it holds this one.
    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    /// Passes the messages before `end`, for which nothing needs to be fed.
    pub(super) fn skip_to(&self, end: u64) {
        self.progress().skip_to(end);
        self.progressed.notify_one();
    }

    /// Notes the stream's newest message, and has that saved although the observer may be stalled.
    /// After a crash, only the saved cursor shows that the stream has had the message.
    pub(super) fn note_newest(&self, newest: Stamp) {
        self.progress().handle_newest(newest);
        self.progressed.notify_one();
    }

    /// Returns the record for an item that is about to be fed. The item keeps `room` until the
    /// record is acknowledged.
    pub(super) fn record(
        self: &Arc<Self>,
        number: u64,
        room: OwnedSemaphorePermit,
    ) -> StoredRecord {
        self.rooms.lock().insert(number, room);
        StoredRecord {
            number,
            queue: self.clone(),
        }
    }
}

impl Ack for Cursor {
    fn ack(&self, number: u64) {
        self.progress().handle_answer(number);
        self.rooms.lock().remove(&number);
        self.progressed.notify_one();
    }
}

#[cfg(test)]
mod tests;
