//! How the store opens its disk, notices that the disk fails, and finds that it works again.
//!
//! Recovery needs no new event: once a second a failing disk is probed, and a closed one is opened.

use std::collections::HashMap;

use anyhow::Result;

use super::{Failure, Queues, SeenDamage};
use crate::store::embedded::disk::{Damage, Expected, Size, UnixSeconds};

/// A probe writes as much as the commit that failed, within these bounds.
const MIN_PROBE_BYTES: u64 = 4096;
const MAX_PROBE_BYTES: u64 = 1 << 20;

impl Queues {
    /// Opens the disk if it is closed, unless that has failed within this second.
    pub(super) fn reopen(&mut self, now: UnixSeconds) {
        if self.disk.is_open() || self.open_failed_at == Some(now) {
            return;
        }
        if self.has_opened && self.open_failed_at.is_none() {
            // A salvage can take long, and the queues must not be shown as working meanwhile.
            self.failure.get_or_insert_with(|| Failure {
                message: "the durable queue's files are being checked, and new events wait".into(),
                bytes: 0,
            });
            for index in 0..self.queues.len() {
                self.publish(index, now);
            }
        }
        let is_first = !self.has_opened;
        match self.open(now) {
            Ok(()) => {
                self.open_failed_at = None;
                // A disk that can be read may still refuse every write.
                if is_first && let Err(error) = self.disk.probe(MIN_PROBE_BYTES) {
                    self.note_failure(&error, 0);
                }
                self.look_after_disk();
            }
            Err(error) => {
                self.disk.close();
                if self.open_failed_at.replace(now).is_none() {
                    tracing::error!("cannot open the durable queue: {error:#}");
                }
                self.note_failure(&error, 0);
            }
        }
        self.make_all_due();
    }

    /// Has the disk give room back, and takes a failure back if its cause is gone.
    pub(super) fn look_after_disk(&mut self) {
        let was_giving = std::mem::take(&mut self.has_room_to_give);
        if !self.disk.is_open() {
            return;
        }
        let outcome = self.disk.tidy().and_then(|has_more| {
            // The room that has been given back may have ended a queue's problem.
            if was_giving && !has_more {
                self.make_all_due();
            }
            self.has_room_to_give = has_more;
            self.room = self.disk.room()?;
            self.probe()
        });
        if let Err(error) = outcome {
            self.note_failure(&error, 0);
            self.discard_if_drained();
        }
    }

    pub(crate) fn scrub(&mut self) -> anyhow::Result<()> {
        self.disk.scrub()
    }

    pub(super) fn measure_room(&mut self) {
        if !self.disk.is_open() {
            return;
        }
        match self.disk.room() {
            Ok(room) => self.room = room,
            Err(error) => self.note_failure(&error, 0),
        }
    }

    /// The log gets only the first failure in a row.
    pub(super) fn note_failure(&mut self, error: &anyhow::Error, bytes: u64) {
        let message = format!(
            "the durable queue is failing, so its events become gaps: {error:#}; \
             make room in that folder, or make it writable"
        );
        let earlier = self.failure.take();
        if earlier.is_none() {
            tracing::error!("{message}");
            self.make_all_due();
        }
        self.failure = Some(Failure {
            message,
            bytes: bytes.max(earlier.map_or(0, |earlier| earlier.bytes)),
        });
    }

    pub(super) fn note_success(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!("the durable queue works again");
            self.make_all_due();
        }
    }

    fn probe(&mut self) -> Result<()> {
        if let Some(failure) = &self.failure {
            let bytes = failure.bytes.clamp(MIN_PROBE_BYTES, MAX_PROBE_BYTES);
            self.disk.probe(bytes)?;
            self.note_success();
        }
        Ok(())
    }

    /// The last resort of a disk that is full of records which it cannot even remove.
    fn discard_if_drained(&mut self) {
        let mut backlogs = self.queues.iter().map(|queue| &queue.backlog);
        if backlogs.clone().any(|backlog| backlog.has_removals())
            && !backlogs.any(|backlog| backlog.depends_on_disk())
            && let Err(error) = self.disk.discard()
        {
            tracing::warn!("cannot discard the drained durable queue: {error:#}");
        }
    }

    /// Opens the disk, and brings the backlogs into line with what it holds.
    fn open(&mut self, now: UnixSeconds) -> Result<()> {
        let backlogs = self.queues.iter().map(|queue| &queue.backlog);
        let held = backlogs.map(|backlog| (backlog.name.clone(), backlog.numbers()));
        let contents = self.disk.open(&Expected {
            configured: self.destinations.known.clone(),
            earlier: self.earlier.clone(),
            held: self.has_opened.then(|| held.collect()),
        })?;
        if let Some(damage) = &contents.damage {
            self.note_damage(damage, now);
        }

        let mut last_numbers = HashMap::new();
        for (name, last_number) in &contents.last_numbers {
            let index = self.index_of(name);
            last_numbers.insert(index, *last_number);
            if !self.has_opened {
                self.queues[index].backlog.handle_first_open(*last_number);
            }
        }
        self.has_opened = true;
        self.earlier.clear();

        for (index, queue) in self.queues.iter_mut().enumerate() {
            let backlog = &mut queue.backlog;
            match last_numbers.get(&index) {
                Some(&last_number) => {
                    let unread = self.disk.size_after(&backlog.name, backlog.cursor())?;
                    backlog.handle_open(last_number, unread);
                }
                None => backlog.handle_open(0, Size::default()),
            }
            queue.read_failure = None;
        }
        Ok(())
    }

    fn note_damage(&mut self, damage: &Damage, now: UnixSeconds) {
        tracing::error!(queues_with_gaps = damage.queues.len(), "{}", damage.message);
        for name in &damage.queues {
            let index = self.index_of(name);
            if self.has_opened {
                self.queues[index].backlog.handle_damage();
            }
            self.queues[index].damage = Some(SeenDamage {
                message: damage.message.clone(),
                seen_at: now,
            });
        }
    }
}
