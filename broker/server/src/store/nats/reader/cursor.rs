//! A reader's place in one stream.
//!
//! A cursor outlives the consumers that it reads through, so a message that is read twice is fed
//! once. It does not outlive its stream, because a new stream numbers its messages from 1 again.

use std::{collections::BTreeMap, sync::Arc};

use async_nats::{Subject, jetstream::stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::progress::Progress;
use crate::sidecar::{Ack, StoredRecord};

pub(super) struct Cursor {
    /// When the stream was created, in Unix nanoseconds. This tells it from others of its name.
    pub(super) stream_created: i128,
    /// A message is acknowledged by publishing to its reply subject.
    progress: Mutex<Progress<Subject>>,
    /// The room that each unanswered item takes up at the sidecar, by the item's number.
    rooms: Mutex<BTreeMap<u64, OwnedSemaphorePermit>>,
    /// Notified when there may be more to acknowledge to JetStream.
    progressed: Arc<Notify>,
}

impl Cursor {
    /// Returns a cursor that stands before message number `next` of a stream.
    pub(super) fn new(stream: &stream::Info, next: u64, progressed: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            stream_created: stream.created.unix_timestamp_nanos(),
            progress: Mutex::new(Progress::new(next)),
            rooms: Mutex::default(),
            progressed,
        })
    }

    /// Whether `stream` is still the one that this cursor was made for.
    pub(super) fn is_in(&self, stream: &stream::Info) -> bool {
        stream.created.unix_timestamp_nanos() == self.stream_created
    }

    /// Locks the progress. The sidecar calls [`Ack::ack`] under its own lock, so the caller must
    /// not use the sidecar while it holds this one.
    pub(super) fn progress(&self) -> MutexGuard<'_, Progress<Subject>> {
        self.progress.lock()
    }

    /// The number of the first message that has been neither fed nor replaced by a gap.
    pub(super) fn next(&self) -> u64 {
        self.progress().next()
    }

    /// Moves past all messages before number `end`, for which one item is about to be fed. The item
    /// keeps `room` until the returned record is acknowledged.
    pub(super) fn advance(self: &Arc<Self>, end: u64, room: OwnedSemaphorePermit) -> StoredRecord {
        let number = self.progress().handle_fed(end);
        self.rooms.lock().insert(number, room);
        StoredRecord {
            number,
            queue: self.clone(),
        }
    }

    /// Notes the subject by which message `number` can be acknowledged.
    pub(super) fn handle_read(&self, number: u64, reply_subject: Subject) {
        self.progress().handle_read(number, reply_subject);
        // The observer may have answered the message already.
        self.progressed.notify_one();
    }
}

impl Ack for Cursor {
    fn ack(&self, number: u64) {
        self.progress().handle_answer(number);
        self.rooms.lock().remove(&number);
        self.progressed.notify_one();
    }
}
