//! All the queues of the embedded store, on one disk.
//!
//! No error of the disk stops the store. What cannot be written becomes a gap, `status` says why,
//! and the disk is tried again. A round looks only at the queues that are *due*, because something
//! has happened to them, so idle queues cost nothing but a look on each tick.

mod recovery;
mod writing;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
};

use hookwire_core::item::{Gap, GapReason};

use super::{
    acks::Inbox,
    backlog::Backlog,
    disk::{Disk, Room, UnixSeconds},
    sharing::{self, DiskShare},
};
use crate::{
    sidecar::Staged,
    store::{QueueName, destination::Destinations},
};

/// How long `status` shows damage that has been worked around.
const DAMAGE_SHOWN_SECONDS: i64 = 3600;
/// On a disk that stays full, a queue works on its reserve between two bursts. It counts as failing
/// for this long after it has lost an event (promise P10).
const FAILURE_SHOWN_SECONDS: i64 = 60;

const NO_ROOM: &str = "the durable queue is failing, so its events become gaps: the disk has no \
                       room for this queue; free some room, or let the observer catch up";

/// Tells the ledger which gap a queue would be owed if the broker ended now.
pub(super) type NoteUnwritten = Box<dyn Fn(&QueueName, Option<Gap>) + Send>;

pub(super) struct Queues {
    disk: Box<dyn Disk>,
    /// The queues in which the previous broker may have left records, until the disk has opened.
    earlier: Vec<QueueName>,
    destinations: Destinations,
    note_unwritten: NoteUnwritten,
    inbox: Arc<Inbox>,

    queues: Vec<Queue>,
    indexes: HashMap<QueueName, usize>,
    /// The indexes of the queues that the next round looks at.
    due: BTreeSet<usize>,
    /// The memory that the fed records of all queues take.
    fed_memory: u64,
    is_feeding: bool,

    /// Whether the disk has ever been open, so that the backlogs know what it holds.
    has_opened: bool,
    /// The room on the disk when that was last seen.
    room: Room,
    /// Why the disk cannot be written, until a commit or a probe shows that it can.
    failure: Option<Failure>,
    /// When the disk last failed to open, if it has not opened since.
    open_failed_at: Option<UnixSeconds>,
    /// When the disk was last looked after.
    checked_at: Option<UnixSeconds>,
    has_room_to_give: bool,
}

/// A backlog, with what is shown and noted of it.
struct Queue {
    backlog: Backlog,
    /// Why the last read failed.
    read_failure: Option<String>,
    /// Whether the queue had no room when it was last looked at, which the log has been told.
    lacked_room: bool,
    damage: Option<SeenDamage>,
    /// The reason and the count of the gap that the ledger has.
    noted: Option<(GapReason, Option<u64>)>,
    /// The queue's part of [`Queues::fed_memory`].
    fed_memory: u64,
}

struct SeenDamage {
    /// The words for `status`.
    message: String,
    seen_at: UnixSeconds,
}

struct Failure {
    /// The words for `status`.
    message: String,
    /// The size of the events whose commit failed, which a probe must match.
    bytes: u64,
}

impl Queues {
    /// The disk is opened by the first [commit](Self::commit).
    pub(super) fn new(
        disk: Box<dyn Disk>,
        earlier: Vec<QueueName>,
        destinations: Destinations,
        note_unwritten: NoteUnwritten,
    ) -> Self {
        let mut queues = Self {
            disk,
            earlier,
            destinations,
            note_unwritten,
            inbox: Arc::default(),
            queues: Vec::new(),
            indexes: HashMap::new(),
            due: BTreeSet::new(),
            fed_memory: 0,
            is_feeding: true,
            has_opened: false,
            room: Room {
                free: u64::MAX,
                capacity: u64::MAX,
                is_short: false,
            },
            failure: None,
            open_failed_at: None,
            checked_at: None,
            has_room_to_give: false,
        };
        queues.add_known_queues();
        queues
    }

    /// Returns the inbox that wakes the store when an observer has acknowledged a record.
    pub(super) fn inbox(&self) -> Arc<Inbox> {
        Arc::clone(&self.inbox)
    }

    pub(super) fn switch(&mut self, destinations: Destinations) {
        // What has been acknowledged so far need not be fed again.
        self.take_acks();
        // Looking for an empty queue's destination would bring an evicted profile back.
        let known: HashSet<_> = destinations.known.iter().collect();
        self.queues.retain(|queue| {
            let is_settled = queue.noted.is_none() && queue.fed_memory == 0;
            let is_kept =
                known.contains(&queue.backlog.name) || !(queue.backlog.is_empty() && is_settled);
            if !is_kept {
                queue.backlog.report(None, None);
            }
            is_kept
        });
        self.due.clear();
        self.indexes.clear();
        for (index, queue) in self.queues.iter_mut().enumerate() {
            self.indexes.insert(queue.backlog.name.clone(), index);
            queue.backlog.switch(&destinations);
        }
        self.destinations = destinations;
        self.add_known_queues();
        self.make_all_due();
    }

    /// Returns why the disk fails, if there is no observer in whose status that would show.
    pub(super) fn unshown_failure(&self) -> Option<&str> {
        let failure = self.failure.as_ref()?;
        let mut backlogs = self.queues.iter().map(|queue| &queue.backlog);
        (!backlogs.any(Backlog::has_destination)).then_some(&failure.message)
    }

    pub(super) fn stop_feeding(&mut self) {
        self.is_feeding = false;
    }

    /// Makes the queues due that wait for time to pass, or for their observer to connect.
    pub(super) fn tick(&mut self) {
        for (index, queue) in self.queues.iter().enumerate() {
            if queue.backlog.is_waiting() {
                self.due.insert(index);
            }
        }
    }

    /// Feeds each due queue whose observer has room, and expires old records. Returns whether there
    /// may be more to do at once.
    pub(super) fn feed(&mut self, now: UnixSeconds) -> bool {
        for index in mem::take(&mut self.due) {
            if self.is_feeding && self.feed_queue(index, now) {
                self.due.insert(index);
            }
            self.publish(index, now);
        }
        !self.due.is_empty() || self.has_room_to_give
    }

    /// Records the last acknowledgements, and closes the disk.
    pub(super) fn close(mut self, now: UnixSeconds) {
        self.checked_at = None;
        self.open_failed_at = None;
        self.commit(Vec::new(), now);
        self.disk.close();
    }

    fn feed_queue(&mut self, index: usize, now: UnixSeconds) -> bool {
        let queue_count = self.queues.len();
        let queue = &mut self.queues[index];
        let backlog = &mut queue.backlog;
        let allowance = sharing::feeding_allowance(backlog.fed(), self.fed_memory, queue_count);
        let Some(limit) = backlog.wants_to_read(allowance, now) else {
            return false;
        };

        let mut records = Vec::new();
        if backlog.is_behind_disk() {
            if !self.disk.is_open() {
                return false;
            }
            match self.disk.read(&backlog.name, backlog.cursor(), limit) {
                Ok(read) => records = read,
                Err(error) => {
                    backlog.handle_read_failure();
                    queue.read_failure = Some(format!("cannot read the durable queue: {error:#}"));
                    // A disk that has met damage has closed itself, and the next round opens it.
                    return !self.disk.is_open();
                }
            }
        }
        queue.read_failure = None;
        if records.iter().any(|record| record.content.is_none()) {
            queue.damage = Some(SeenDamage {
                message: "a record in the durable queue was damaged, and became a gap".to_owned(),
                seen_at: now,
            });
        }
        let mut staged = Staged::default();
        let has_more_to_do = backlog.handle_read(records, allowance, now, &mut staged);
        staged.flush();
        has_more_to_do
    }

    /// Brings `status`, the ledger and the sum of fed records into line with the queue.
    fn publish(&mut self, index: usize, now: UnixSeconds) {
        let share = self.disk_share();
        let queue = &mut self.queues[index];
        let backlog = &queue.backlog;

        self.fed_memory -= queue.fed_memory;
        queue.fed_memory = sharing::memory_of(backlog.fed());
        self.fed_memory += queue.fed_memory;

        // A closed disk's files may have been deleted, and would then end with the broker.
        let gap = if !self.disk.is_open() && backlog.depends_on_disk() {
            Some(Gap::new(GapReason::StoreDamaged, None))
        } else {
            backlog.unsaved_gap()
        };
        let noted = gap.as_ref().map(|gap| (gap.reason, gap.count));
        if mem::replace(&mut queue.noted, noted) != noted {
            (self.note_unwritten)(&backlog.name, gap);
        }

        let has_just_failed = backlog
            .failed_at
            .is_some_and(|at| now - at < FAILURE_SHOWN_SECONDS);
        let lacks_room = !backlog.has_room(&share) || (self.room.is_short && has_just_failed);
        if lacks_room && !queue.lacked_room {
            let QueueName { plugin, profile } = &backlog.name;
            tracing::error!(plugin, profile, "{NO_ROOM}");
        }
        queue.lacked_room = lacks_room;
        let problem = match &self.failure {
            Some(failure) => Some(failure.message.as_str()),
            None if lacks_room => Some(NO_ROOM),
            None => queue.read_failure.as_deref(),
        };
        let is_recent = |damage: &&SeenDamage| now - damage.seen_at < DAMAGE_SHOWN_SECONDS;
        let damage = queue.damage.as_ref().filter(is_recent);
        backlog.report(problem, damage.map(|damage| damage.message.as_str()));
    }

    fn take_acks(&mut self) {
        for ack in self.inbox.take() {
            if let Some(&index) = self.indexes.get(&*ack.queue) {
                self.queues[index].backlog.handle_ack(ack.pass, ack.number);
                self.due.insert(index);
            }
        }
    }

    fn disk_share(&self) -> DiskShare {
        DiskShare::new(self.room, self.queues.len())
    }

    fn make_all_due(&mut self) {
        self.due.extend(0..self.queues.len());
    }

    /// Each configured queue has a backlog, so that it is reported even while it is empty.
    fn add_known_queues(&mut self) {
        for name in self.destinations.known.clone() {
            self.index_of(&name);
        }
    }

    /// Returns the index of the queue called `name`, which is added if it is new.
    fn index_of(&mut self, name: &QueueName) -> usize {
        if let Some(&index) = self.indexes.get(name) {
            return index;
        }
        let index = self.queues.len();
        self.queues.push(Queue {
            backlog: Backlog::new(name.clone(), self.destinations.find(name), self.inbox()),
            read_failure: None,
            lacked_room: false,
            damage: None,
            noted: None,
            fed_memory: 0,
        });
        self.indexes.insert(name.clone(), index);
        index
    }
}
