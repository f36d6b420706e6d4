//! The state of one queue in this broker, which the queue's tasks share and outlive.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use hookwire_core::{item::Item, limits::Retention};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    connection::Connection,
    cursor::Cursor,
    names::{Names, Scope},
    numbering::Numbering,
    outbox::Outbox,
    retry,
};
use crate::{
    sidecar::StoreStatus,
    store::{Done, QueueName, destination::Destination},
};

/// One of the things that can go wrong with a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Publish,
    Read(Scope),
    SaveCursors,
    Resize,
    WatchShare,
}

impl Task {
    fn describe_failure(self, error: &anyhow::Error) -> String {
        let what = match self {
            Self::Publish => "cannot be written",
            Self::Read(_) => "cannot be read",
            Self::SaveCursors => "cannot save its cursor",
            Self::Resize => "cannot be given its limits",
            Self::WatchShare => "may be delivered twice",
        };
        format!("the queue on NATS {what}: {error:#}")
    }

    /// Whether the queue does its job even while this task fails.
    fn is_optional(self) -> bool {
        matches!(self, Self::Resize | Self::WatchShare)
    }
}

pub(super) struct Queue {
    pub(super) name: QueueName,
    pub(super) names: Names,
    pub(super) connection: Arc<Connection>,
    /// `None` while the plugin is not configured. The queue still takes events then.
    pub(super) destination: Mutex<Option<Destination>>,
    pub(super) outbox: Mutex<Outbox>,
    pub(super) numbering: Mutex<Numbering>,
    /// This broker's cursor in each stream that it has begun to read.
    pub(super) cursors: Mutex<BTreeMap<Scope, Arc<Cursor>>>,
    /// Notified when the outbox has something new.
    pub(super) appended: Notify,
    /// Notified when a cursor has changed.
    pub(super) progressed: Arc<Notify>,
    /// Notified when the stream may need other limits.
    pub(super) check_size: Notify,
    /// How many events retention has taken before they were fed.
    pub(super) expired: AtomicU64,
    /// The last outcome of each task that has had one: `None`, or what has gone wrong.
    outcomes: Mutex<BTreeMap<Task, Option<String>>>,
}

impl Queue {
    pub(super) fn new(name: QueueName, connection: Arc<Connection>) -> Self {
        Self {
            names: Names::new(&connection.settings, &name),
            name,
            connection,
            destination: Mutex::default(),
            outbox: Mutex::default(),
            numbering: Mutex::default(),
            cursors: Mutex::default(),
            appended: Notify::new(),
            progressed: Arc::default(),
            check_size: Notify::new(),
            expired: AtomicU64::new(0),
            outcomes: Mutex::default(),
        }
    }

    pub(super) fn retention(&self) -> Option<Retention> {
        Some(self.destination.lock().as_ref()?.retention)
    }

    /// Has `items` published, and reports `done` once JetStream has all of them.
    pub(super) fn append(&self, items: Vec<Item>, done: Done) {
        let partitions = self.connection.settings.partitions;
        self.outbox.lock().push(items, partitions, done);
        self.appended.notify_one();
    }

    pub(super) fn cursor(&self, scope: Scope) -> Option<Arc<Cursor>> {
        self.cursors.lock().get(&scope).cloned()
    }

    /// How many messages are on NATS and have not been read, as far as this broker knows.
    pub(super) fn unread(&self) -> u64 {
        let cursors = self.cursors.lock();
        let unread = cursors.values().map(|cursor| cursor.progress().unread());
        unread.fold(0, u64::saturating_add)
    }

    /// Makes attempts at a task until one succeeds. Each failure shows in `status`. An attempt is
    /// given up at any await if the client reconnects, since its requests would only time out.
    pub(super) async fn supervise<T, Attempt: Future<Output = Result<T>>>(
        &self,
        task: Task,
        attempt: impl Fn() -> Attempt,
    ) -> T {
        loop {
            let attempts = retry::until_done(&attempt, |error| self.note_failure(task, &error));
            tokio::select! {
                value = attempts => {
                    self.note_success(task);
                    return value;
                }
                () = self.connection.reconnected() => {}
            }
        }
    }

    /// Notes that a task has failed. The log gets only the first problem of a healthy queue.
    pub(super) fn note_failure(&self, task: Task, error: &anyhow::Error) {
        let problem = task.describe_failure(error);
        let mut outcomes = self.outcomes.lock();
        if outcomes.values().all(Option::is_none) {
            let QueueName { plugin, profile } = &self.name;
            tracing::warn!(plugin, profile, "{problem}");
        }
        outcomes.insert(task, Some(problem));
    }

    /// Notes that a task works. The log is told when the queue's last problem has gone.
    pub(super) fn note_success(&self, task: Task) {
        let mut outcomes = self.outcomes.lock();
        let was_failing = matches!(outcomes.insert(task, None), Some(Some(_)));
        if was_failing && outcomes.values().all(Option::is_none) {
            let QueueName { plugin, profile } = &self.name;
            tracing::info!(plugin, profile, "the queue on NATS works again");
        }
    }

    /// Forgets how reading has gone, for readers that have been stopped.
    pub(super) fn forget_readers(&self) {
        let mut outcomes = self.outcomes.lock();
        outcomes.retain(|task, _| !matches!(task, Task::Read(_)));
    }

    /// Returns what `status` is to say, or `None` while nobody knows whether the queue works.
    pub(super) fn status(&self) -> Option<StoreStatus> {
        let mut status = StoreStatus {
            waiting: self.unread(),
            dropped: self.expired.load(Ordering::Relaxed),
            problem: self.connection.problem(),
            damage: None,
        };
        let outcomes = self.outcomes.lock();
        for (task, outcome) in outcomes.iter() {
            let field = if task.is_optional() {
                &mut status.damage
            } else {
                &mut status.problem
            };
            if field.is_none() {
                field.clone_from(outcome);
            }
        }

        let has_been_tried = match self.connection.settings.share {
            Some(_) => outcomes.contains_key(&Task::Read(Scope::Queue)),
            None => self.connection.has_joined(),
        };
        (has_been_tried || status.problem.is_some()).then_some(status)
    }
}
