//! Hands a queue's messages to the observer, from whichever of the queue's streams they come.
//!
//! Every message number is accounted for (promise P7). The message is fed, or it is settled, or it
//! is another share's, or it is a copy of a gap that has been fed, or a gap is fed in its place.
//! The feed also bounds how much of the queue is with the sidecar.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Result;
use hashlink::LruCache;
use hookwire_core::{
    id,
    item::{Gap, GapReason, Item},
};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::consumer::Fetched;
use crate::{
    clock,
    sidecar::{Staged, StoredRecord},
    store::{
        QueueName,
        nats::{
            cursor::{Cursor, Share},
            message,
            names::Scope,
            queue::Queue,
        },
    },
};

/// How much of a queue may be with the sidecar at once. This is no less than an observer can hold
/// unanswered, or an observer that holds its replies would wait for ever.
const MAX_FED_BYTES: usize = 16 << 20;
/// An item counts for at least this much, which limits the number of fed items to 4096.
const MIN_ITEM_BYTES: usize = MAX_FED_BYTES / 4096;
/// An item counts for at most this much, so that even the largest one can be fed.
const MAX_ITEM_BYTES: usize = MAX_FED_BYTES / 2;
/// A copy of an older gap is fed again. The observer can recognise it by its id.
const REMEMBERED_GAPS: usize = 4096;

pub(super) struct Feed {
    pub(super) queue: Arc<Queue>,
    /// One permit for each byte that may be fed.
    room: Arc<Semaphore>,
    gap_ids: Mutex<LruCache<String, ()>>,
}

impl Feed {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        Self {
            queue,
            room: Arc::new(Semaphore::new(MAX_FED_BYTES)),
            gap_ids: Mutex::new(LruCache::new(REMEMBERED_GAPS)),
        }
    }

    /// Passes the message at which the cursor stands, and feeds it if the observer needs it.
    pub(super) async fn message(&self, cursor: &Arc<Cursor>, fetched: Fetched) -> Result<()> {
        let number = fetched.stamp.number;
        let item = message::decode(fetched.payload, &self.queue.name.profile);
        // A published gap belongs to no one partition, so every share gets it.
        let gap_id = match &item {
            Item::Gap(gap) => gap.id.clone(),
            Item::Event(_) => None,
        };
        let partition = gap_id.is_none().then_some(fetched.partition);
        if !cursor.progress().needs(number, partition) {
            cursor.skip_to(number + 1);
            return Ok(());
        }

        let room = self.reserve_room(item.bytes()).await?;
        // The first copy of a gap stays in its stream until it is answered, so the others can go.
        if gap_id.is_some_and(|id| self.gap_ids.lock().insert(id, ()).is_some()) {
            cursor.skip_to(number + 1);
            return Ok(());
        }
        let number = cursor.progress().handle_fed(number + 1);
        let nanos = clock::unix_now().saturating_sub(fetched.stamp.unix_nanos);
        let waited = Duration::from_nanos(nanos.max(0).cast_unsigned());
        self.send(item, cursor.record(number, room), waited);
        Ok(())
    }

    /// Passes the messages before `end`, which the stream no longer has, and feeds a gap for them.
    pub(super) async fn expired(&self, cursor: &Arc<Cursor>, scope: Scope, end: u64) -> Result<()> {
        let missing = cursor.progress().unsettled_before(end);
        if missing == 0 {
            cursor.skip_to(end);
            return Ok(());
        }
        let room = self.reserve_room(0).await?;

        let mut progress = cursor.progress();
        let newly_missing = progress.count_expired(end);
        let number = progress.handle_fed(end);
        let share = progress.share;
        // The id depends only on what is missing, so the gap has the same one if it is fed again.
        let stream = self.queue.names.stream(scope);
        let what = format!("{} {number} {end} {missing}", share.token());
        let id = id::derived(&[&stream, &progress.stream, &what]);
        drop(progress);

        // Nothing shows which shares the missing messages belonged to.
        let count = (share == Share::ALL).then_some(missing);
        if count.is_some() {
            let expired = &self.queue.expired;
            expired.fetch_add(newly_missing, Ordering::Relaxed);
        } else {
            let QueueName { plugin, profile } = &self.queue.name;
            tracing::warn!(
                plugin,
                profile,
                "{missing} events of all shares expired unread"
            );
        }
        let gap = Gap {
            reason: GapReason::Expired,
            count,
            id: Some(id),
        };
        self.send(Item::Gap(gap), cursor.record(number, room), Duration::ZERO);
        Ok(())
    }

    /// Feeds the gap that the cursor owes, if any.
    pub(super) async fn owed_gap(&self, cursor: &Arc<Cursor>) -> Result<()> {
        let Some(reason) = cursor.progress().gap_to_feed() else {
            return Ok(());
        };
        let room = self.reserve_room(0).await?;
        let number = cursor.progress().handle_owed_gap_fed();
        let gap = Gap::new(reason, None);
        self.send(Item::Gap(gap), cursor.record(number, room), Duration::ZERO);
        Ok(())
    }

    /// Waits until there is room at the sidecar for an item of this size.
    async fn reserve_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let bytes = bytes.clamp(MIN_ITEM_BYTES, MAX_ITEM_BYTES);
        let room = Arc::clone(&self.room).acquire_many_owned(bytes as u32);
        Ok(room.await?)
    }

    fn send(&self, item: Item, record: StoredRecord, waited: Duration) {
        // Without a destination the record stays unanswered, and the next reader feeds it.
        if let Some(destination) = &*self.queue.destination.lock() {
            let mut staged = Staged::default();
            destination.feed(item, record, waited, &mut staged);
            staged.flush();
        }
    }
}
