//! How the queues share the disk, and the memory for fed records (promise P8).
//!
//! Both rules have the same shape. Each queue is sure of a small equal share, and may take more
//! only from what is left beside those shares.

use super::disk::{Room, Size};

/// The most of a disk that a backlog leaves free, for small queues, the ledger and the plugins.
const MAX_KEPT_FREE: u64 = 64 << 20;
/// A backlog may be this many times as large as the room that it leaves to other backlogs.
const BACKLOG_TO_ROOM: u64 = 8;

/// How much of one queue may be with its sidecar. This is no less than an observer can hold
/// unanswered, or an observer that holds its replies would wait for ever.
const MAX_FED: Size = Size {
    records: 4096,
    bytes: 16 << 20,
};
/// The memory for fed records that is divided equally, and also the memory that any queue may take.
const FED_POOL_BYTES: u64 = 64 << 20;
/// The memory that a fed record takes beside its content.
const RECORD_OVERHEAD: u64 = 256;

/// The room on the disk during one round.
#[derive(Clone, Copy)]
pub(super) struct DiskShare {
    free: u64,
    kept_free: u64,
    /// What a queue may hold even if that leaves less than `kept_free`.
    sure: u64,
}

impl DiskShare {
    pub(super) fn new(room: Room, queues: usize) -> Self {
        let kept_free = MAX_KEPT_FREE.min(room.capacity / 16);
        Self {
            free: room.free,
            kept_free,
            sure: kept_free / 2 / queues.max(1) as u64,
        }
    }

    /// Whether a queue that holds `held` may add an event of this size.
    pub(super) fn admits(&self, held: Size, bytes: u64) -> bool {
        let Some(left) = self.free.checked_sub(cost(bytes)) else {
            return false;
        };
        let spare = left.saturating_sub(self.kept_free);
        let limit = spare.saturating_mul(BACKLOG_TO_ROOM).max(self.sure);
        held.bytes == 0 || held.bytes + bytes <= limit
    }

    pub(super) fn take(&mut self, bytes: u64) {
        self.free = self.free.saturating_sub(cost(bytes));
    }
}

/// A commit needs room for an event twice: in the write-ahead log, and in the database.
fn cost(bytes: u64) -> u64 {
    2 * (bytes + RECORD_OVERHEAD)
}

/// The memory that this much takes while it is fed.
pub(super) fn memory_of(fed: Size) -> u64 {
    fed.bytes + fed.records * RECORD_OVERHEAD
}

/// Returns how much more a queue may feed, if it has `fed` and all `queues` together have fed
/// `all_memory`. The record that reaches the limit in bytes may exceed that limit.
pub(super) fn feeding_allowance(fed: Size, all_memory: u64, queues: usize) -> Size {
    let sure = FED_POOL_BYTES / queues.max(1) as u64;
    let own_left = sure.saturating_sub(memory_of(fed));
    let memory = own_left.max(FED_POOL_BYTES.saturating_sub(all_memory));
    Size {
        records: (MAX_FED.records.saturating_sub(fed.records))
            .min(memory.div_ceil(RECORD_OVERHEAD)),
        bytes: MAX_FED.bytes.saturating_sub(fed.bytes).min(memory),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_hundred_frozen_observers_hold_a_bounded_sum_and_the_last_still_has_its_share() {
        for record_bytes in [10, 1000, 50_000] {
            let mut all_memory = 0;
            for _ in 0..200 {
                let mut fed = Size::default();
                loop {
                    let allowed = feeding_allowance(fed, all_memory + memory_of(fed), 200);
                    if allowed.records == 0 || allowed.bytes == 0 {
                        break;
                    }
                    fed.add_record(record_bytes);
                }
                assert!(memory_of(fed) >= FED_POOL_BYTES / 200);
                all_memory += memory_of(fed);
            }
            assert!(all_memory <= 2 * FED_POOL_BYTES + 200 * record_bytes);
        }
    }

    #[test]
    fn backlogs_that_take_all_they_can_leave_room_for_each_other_and_for_the_rest() {
        let capacity = 64 << 20;
        let mut free = capacity;
        for _ in 0..200 {
            let mut held = Size::default();
            while DiskShare::new(
                Room {
                    free,
                    capacity,
                    is_short: false,
                },
                200,
            )
            .admits(held, 1000)
            {
                held.add_record(1000);
                free -= 1000;
            }
            assert!(held.records >= 10);
        }
        assert!(free >= capacity / 32);
    }
}
