//! The commit of one round.
//!
//! Normally all queues share one commit. If that fails, the changes are made in smaller commits:
//! first the removals, which free room, and then the arrivals of one queue at a time. So a queue
//! loses events only if its own do not fit (promise P8).

use anyhow::Result;
use hookwire_core::item::Item;

use super::Queues;
use crate::store::{
    QueueName,
    embedded::{backlog::Part, disk::UnixSeconds},
};

/// How many removals are tried together after a commit has failed.
const FEW_REMOVALS: usize = 64;

impl Queues {
    /// Writes the arrivals, and removes the acknowledged records. When this returns, each arrival
    /// is on the disk, or has become a gap that is on the disk or in the ledger.
    pub(crate) fn commit(&mut self, arrivals: Vec<(QueueName, Vec<Item>)>, now: UnixSeconds) {
        self.take_acks();
        let is_check_due = self.checked_at.replace(now) != Some(now);
        // A failing disk is tried only once a second, unless there are new arrivals to lose.
        let may_write = self.failure.is_none() || is_check_due || !arrivals.is_empty();
        if is_check_due {
            self.disk.check();
            self.make_all_due();
        }
        self.reopen(now);

        if !arrivals.is_empty() {
            self.measure_room();
            self.stage(arrivals, now);
        }
        if may_write {
            self.write_due(now);
        }
        if is_check_due || self.has_room_to_give {
            self.look_after_disk();
        }
        // A commit may have gone into a file that was deleted at that moment.
        self.reopen(now);
        for index in self.due.clone() {
            self.publish(index, now);
        }
    }

    fn stage(&mut self, arrivals: Vec<(QueueName, Vec<Item>)>, now: UnixSeconds) {
        let mut share = self.disk_share();
        for (name, items) in arrivals {
            let index = self.index_of(&name);
            for item in items {
                self.queues[index].backlog.stage(item, &mut share, now);
            }
            self.due.insert(index);
        }
    }

    fn write_due(&mut self, now: UnixSeconds) {
        let due: Vec<usize> = self.due.iter().copied().collect();
        let mut sizes = due
            .iter()
            .map(|&index| self.queues[index].backlog.arriving());
        let has_events = sizes.any(|size| size.records > 0);

        let mut outcome = self.write(&due, Part::All, now);
        if outcome.is_err() {
            self.reopen(now);
            outcome = self.write_apart(&due, now);
        }
        match outcome {
            // Removals succeed even on a full disk, so they do not show that the disk works.
            Ok(()) if has_events => self.note_success(),
            Ok(()) => {}
            Err(error) => {
                let mut bytes = 0;
                for index in due {
                    let backlog = &mut self.queues[index].backlog;
                    bytes = bytes.max(backlog.arriving().bytes);
                    backlog.give_up_arrivals(now);
                }
                // For a closed disk, the error of opening it is the one that names the cause.
                if self.disk.is_open() || self.failure.is_none() {
                    self.note_failure(&error, bytes);
                }
            }
        }
    }

    fn write_apart(&mut self, due: &[usize], now: UnixSeconds) -> Result<()> {
        let mut outcome = Ok(());
        for &index in due {
            outcome = self.write_upkeep(index, now).and(outcome);
        }
        for &index in due {
            if self.queues[index].backlog.arriving().records > 0 {
                outcome = self.write(&[index], Part::All, now).and(outcome);
            }
        }
        outcome
    }

    /// Makes the queue's removals and writes its gaps, in commits as small as need be.
    fn write_upkeep(&mut self, index: usize, now: UnixSeconds) -> Result<()> {
        let mut removals = FEW_REMOVALS;
        while self.queues[index].backlog.has_upkeep() {
            match self.write(&[index], Part::Removals(removals), now) {
                Ok(()) => removals = FEW_REMOVALS.min(2 * removals),
                Err(error) if removals == 1 => return Err(error),
                Err(_) => removals = 1,
            }
        }
        Ok(())
    }

    /// Makes `part` of the changes of these queues, in one commit.
    fn write(&mut self, indexes: &[usize], part: Part, now: UnixSeconds) -> Result<()> {
        let mut staged = Vec::new();
        for &index in indexes {
            let backlog = &self.queues[index].backlog;
            let changes = backlog.changes(part, now);
            if !changes.is_empty() {
                staged.push((&backlog.name, changes));
            }
        }
        if staged.is_empty() {
            return Ok(());
        }

        let changes: Vec<_> = staged.iter().map(|(name, all)| (*name, &all[..])).collect();
        self.disk.commit(&changes)?;
        for &index in indexes {
            self.queues[index].backlog.handle_commit(part);
        }
        Ok(())
    }
}
