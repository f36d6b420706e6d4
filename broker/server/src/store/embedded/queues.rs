//! All the queues of the embedded store, on one disk.
//!
//! No error of the disk stops the store. What cannot be written or read becomes a gap, `status`
//! says why, and the disk is tried again.

use std::collections::HashMap;

use hookwire_core::item::{Gap, GapReason, Item};

use super::{
    backlog::Backlog,
    disk::{Disk, Totals, UnixSeconds},
};
use crate::store::{QueueName, destination::Destinations};

/// An event or a gap, with the queue that it is for.
type Arrival = (QueueName, Item);

/// How many records are read for one queue in one round, so that each queue gets its turn.
const READ_RECORDS: usize = 1024;
/// The same limit in bytes.
const READ_BYTES: u64 = 2 << 20;
/// How long `status` shows damage that has been worked around.
const DAMAGE_SHOWN_SECONDS: i64 = 3600;

pub(super) struct Queues {
    disk: Box<dyn Disk>,
    destinations: Destinations,
    backlogs: HashMap<QueueName, Backlog>,
    is_feeding: bool,
    /// The last error, until the disk works again.
    failure: Option<Problem>,
    /// The last damage that was found.
    damage: Option<Problem>,
}

struct Problem {
    /// The words for `status`.
    message: String,
    seen_at: UnixSeconds,
}

impl Queues {
    /// The disk is opened by the first [commit](Self::commit).
    pub(super) fn new(disk: Box<dyn Disk>, destinations: Destinations) -> Self {
        let mut queues = Self {
            disk,
            destinations,
            backlogs: HashMap::new(),
            is_feeding: true,
            failure: None,
            damage: None,
        };
        queues.add_known_queues();
        queues
    }

    pub(super) fn switch(&mut self, destinations: Destinations) {
        for (name, backlog) in &mut self.backlogs {
            backlog.switch(name, &destinations);
        }
        self.destinations = destinations;
        self.add_known_queues();
    }

    /// Gives each known queue a backlog, so that `status` hears of it even while it is empty.
    fn add_known_queues(&mut self) {
        for name in &self.destinations.known {
            self.backlogs
                .entry(name.clone())
                .or_insert_with(|| Backlog::new(self.destinations.find(name), Totals::default()));
        }
    }

    pub(super) fn stop_feeding(&mut self) {
        self.is_feeding = false;
    }

    /// Writes the arrivals and removes the acknowledged records, in one commit. When this returns,
    /// each arrival is on the disk or has become a gap.
    pub(super) fn commit(&mut self, arrivals: Vec<Arrival>, now: UnixSeconds) {
        // A failing disk is tried only once a second, unless there is something to lose: new
        // arrivals, or the last changes of a broker that is stopping.
        let has_just_failed = matches!(&self.failure, Some(failure) if failure.seen_at == now);
        if has_just_failed && arrivals.is_empty() && self.is_feeding {
            return;
        }
        if !self.disk.is_open() && !has_just_failed {
            self.open(now);
        }

        self.stage(arrivals, now);
        let is_committed = self.write_staged(now);
        for backlog in self.backlogs.values_mut() {
            if is_committed {
                backlog.handle_commit();
            } else {
                backlog.handle_failed_commit();
            }
        }
        self.report(now);
    }

    /// Feeds each observer that has room, and expires old records. Returns whether any queue has
    /// moved on, in which case there may be more to do at once.
    pub(super) fn feed(&mut self, now: UnixSeconds) -> bool {
        let has_progressed = self.is_feeding && self.feed_backlogs(now);
        self.report(now);
        has_progressed
    }

    fn stage(&mut self, arrivals: Vec<Arrival>, now: UnixSeconds) {
        // Removals come first, so that the arrivals can use the room that they free.
        for backlog in self.backlogs.values_mut() {
            backlog.stage_removals();
        }
        for (name, item) in arrivals {
            let backlog = self.backlogs.entry(name).or_insert_with_key(|name| {
                Backlog::new(self.destinations.find(name), Totals::default())
            });
            backlog.stage_arrival(item, now);
        }
        for backlog in self.backlogs.values_mut() {
            backlog.stage_gaps(now);
        }
    }

    /// Returns whether all the staged changes are now on the disk.
    fn write_staged(&mut self, now: UnixSeconds) -> bool {
        if !self.disk.is_open() {
            return false;
        }
        let mut changes = Vec::new();
        for (name, backlog) in &self.backlogs {
            if !backlog.staged_changes().is_empty() {
                changes.push((name, backlog.staged_changes()));
            }
        }
        if changes.is_empty() {
            return true;
        }

        match self.disk.commit(&changes) {
            Ok(()) => {
                self.note_success();
                true
            }
            Err(error) => {
                self.note_failure(&error, now);
                false
            }
        }
    }

    fn feed_backlogs(&mut self, now: UnixSeconds) -> bool {
        let mut has_progressed = false;
        let mut last_error = None;
        for (name, backlog) in &mut self.backlogs {
            if self.disk.is_open()
                && let Some(after) = backlog.wants_to_read(now)
            {
                match self.disk.read(name, after, READ_RECORDS, READ_BYTES) {
                    Ok(records) => {
                        if records.iter().any(|record| record.content.is_none()) {
                            self.damage = Some(Problem::damaged_record(now));
                        }
                        has_progressed |= backlog.handle_read(records, now);
                    }
                    Err(error) => last_error = Some(error),
                }
            }
            backlog.feed_trailing_gaps();
        }

        if let Some(error) = last_error {
            self.note_failure(&error, now);
        }
        has_progressed
    }

    /// Opens the disk, and brings the backlogs into line with what it holds.
    fn open(&mut self, now: UnixSeconds) {
        let contents = match self.disk.open() {
            Ok(contents) => contents,
            Err(error) => {
                self.note_failure(&error, now);
                return;
            }
        };
        self.note_success();

        let mut on_disk: HashMap<QueueName, Totals> = contents.queues.into_iter().collect();
        for (name, backlog) in &mut self.backlogs {
            backlog.start_over(on_disk.remove(name).unwrap_or_default());
        }
        for (name, totals) in on_disk {
            // After damage, even a queue that looks empty may have lost records, and needs a gap.
            if totals.records > 0 || contents.damage.is_some() {
                let backlog = Backlog::new(self.destinations.find(&name), totals);
                self.backlogs.insert(name, backlog);
            }
        }

        if let Some(message) = contents.damage {
            tracing::error!("{message}");
            for backlog in self.backlogs.values_mut() {
                backlog.note_loss(Gap::new(GapReason::StoreDamaged, None));
            }
            self.damage = Some(Problem {
                message,
                seen_at: now,
            });
        }
    }

    /// The log gets only the first failure in a row.
    fn note_failure(&mut self, error: &anyhow::Error, now: UnixSeconds) {
        let message = format!("the durable queue is failing, so its events become gaps: {error:#}");
        if self.failure.is_none() {
            tracing::error!("{message}");
        }
        self.failure = Some(Problem {
            message,
            seen_at: now,
        });
    }

    fn note_success(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!("the durable queue works again");
        }
    }

    fn report(&self, now: UnixSeconds) {
        let problem = self.current_problem(now);
        for backlog in self.backlogs.values() {
            backlog.report(problem);
        }
    }

    fn current_problem(&self, now: UnixSeconds) -> Option<&str> {
        if let Some(failure) = &self.failure {
            return Some(&failure.message);
        }
        match &self.damage {
            Some(damage) if now - damage.seen_at < DAMAGE_SHOWN_SECONDS => Some(&damage.message),
            _ => None,
        }
    }
}

impl Problem {
    fn damaged_record(now: UnixSeconds) -> Self {
        Self {
            message: "a record in the durable queue was damaged, and became a gap".to_owned(),
            seen_at: now,
        }
    }
}
