//! Where the partitions of one queue come together, on their way to the observer.
//!
//! The feed bounds how much of the queue is with the sidecar. It also lets a gap through only once,
//! although each partition has a copy.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use hashlink::LruCache;
use hookwire_core::item::{Gap, GapReason, Item};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{sidecar::StoredRecord, store::nats::queue::Queue};

/// How much of a queue may be with the sidecar at once. This is no less than an observer can hold
/// unanswered, or an observer that answers in batches would wait for ever.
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
    expired: AtomicU64,
}

impl Feed {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        Self {
            queue,
            room: Arc::new(Semaphore::new(MAX_FED_BYTES)),
            gap_ids: Mutex::new(LruCache::new(REMEMBERED_GAPS)),
            expired: AtomicU64::new(0),
        }
    }

    /// Waits until there is room for `item` at the sidecar.
    pub(super) async fn reserve_room(&self, item: &Item) -> OwnedSemaphorePermit {
        let bytes = item.bytes().clamp(MIN_ITEM_BYTES, MAX_ITEM_BYTES);
        let room = Arc::clone(&self.room).acquire_many_owned(bytes as u32);
        room.await.expect("the semaphore is never closed")
    }

    /// Whether `item` is a gap that another partition has brought. If it is a new gap, later copies
    /// of it will be repeats.
    pub(super) fn is_repeat(&self, item: &Item) -> bool {
        let Item::Gap(Gap { id: Some(id), .. }) = item else {
            return false;
        };
        self.gap_ids.lock().insert(id.clone(), ()).is_some()
    }

    /// Hands an item to the sidecar.
    pub(super) fn send(&self, item: Item, record: StoredRecord) {
        if let Item::Gap(gap) = &item
            && gap.reason == GapReason::Expired
            && let Some(count) = gap.count
        {
            self.expired.fetch_add(count, Ordering::Relaxed);
        }
        self.queue.destination().feed(item, record);
    }

    /// How many events retention has taken before they were fed.
    pub(super) fn expired(&self) -> u64 {
        self.expired.load(Ordering::Relaxed)
    }
}
