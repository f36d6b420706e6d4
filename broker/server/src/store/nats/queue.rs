//! What the publishers and readers of one queue share: its destination, and its problems.

use std::collections::HashMap;

use hookwire_core::limits::Retention;
use parking_lot::{Mutex, MutexGuard};

use super::Partition;
use crate::store::{QueueName, destination::Destination};

/// What a task does with a partition.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Access {
    Read,
    Write,
}

pub(super) struct Queue {
    /// The queue's last destination. It stays when the plugin is no longer configured, because the
    /// publishers still need the retention.
    destination: Mutex<Destination>,
    /// The last error of each task that is failing, by its partition's index and its access.
    problems: Mutex<HashMap<(u32, Access), String>>,
}

impl Queue {
    pub(super) fn new(destination: Destination) -> Self {
        Self {
            destination: Mutex::new(destination),
            problems: Mutex::default(),
        }
    }

    pub(super) fn destination(&self) -> MutexGuard<'_, Destination> {
        self.destination.lock()
    }

    pub(super) fn retention(&self) -> Retention {
        self.destination().retention
    }

    /// Notes that a task has failed. The log gets only the first problem of a healthy queue.
    pub(super) fn note_failure(
        &self,
        partition: &Partition,
        access: Access,
        error: &anyhow::Error,
    ) {
        let problem = match access {
            Access::Read => format!("the queue on NATS cannot be read: {error:#}"),
            Access::Write => format!("the queue on NATS cannot be written: {error:#}"),
        };
        let mut problems = self.problems.lock();
        if problems.is_empty() {
            let QueueName { plugin, profile } = &partition.queue;
            tracing::warn!(plugin, profile, "{problem}");
        }
        problems.insert((partition.index, access), problem);
    }

    /// Notes that a task works. The log is told when the queue's last problem has gone.
    pub(super) fn note_success(&self, partition: &Partition, access: Access) {
        let mut problems = self.problems.lock();
        let was_failing = problems.remove(&(partition.index, access)).is_some();
        if was_failing && problems.is_empty() {
            let QueueName { plugin, profile } = &partition.queue;
            tracing::info!(plugin, profile, "the queue on NATS works again");
        }
    }

    /// Returns one of the queue's problems: the first in the alphabet, so that `status` is steady.
    pub(super) fn problem(&self) -> Option<String> {
        self.problems.lock().values().min().cloned()
    }
}
