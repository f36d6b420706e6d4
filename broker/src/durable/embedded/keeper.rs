//! Keeps all the durable queues in one store, and carries on whatever the store does.

use std::collections::HashMap;

use super::{
    backlog::Backlog,
    disk::{Disk, Totals},
};
use crate::{
    delivery::Gap,
    durable::{Arrival, FindOutlet, QueueName},
};

const READ_RECORDS: usize = 1024;
const READ_BYTES: u64 = 2 << 20;
/// How long `status` shows damage that has been worked around.
const DAMAGE_SHOWN_SECONDS: i64 = 3600;

pub(super) struct Keeper {
    disk: Box<dyn Disk>,
    find_outlet: FindOutlet,
    backlogs: HashMap<QueueName, Backlog>,
    is_feeding: bool,
    /// Why the store is failing, and when it was last tried.
    failure: Option<(String, i64)>,
    damage: Option<(String, i64)>,
}

impl Keeper {
    pub(super) fn new(disk: Box<dyn Disk>, find_outlet: FindOutlet) -> Self {
        Self {
            disk,
            find_outlet,
            backlogs: HashMap::new(),
            is_feeding: true,
            failure: None,
            damage: None,
        }
    }

    pub(super) fn switch(&mut self, find_outlet: FindOutlet) {
        self.backlogs
            .iter_mut()
            .for_each(|(name, backlog)| backlog.lead_to(find_outlet(name)));
        self.find_outlet = find_outlet;
    }

    pub(super) fn stop_feeding(&mut self) {
        self.is_feeding = false;
    }

    /// One commit: the arrivals, and the removal of what observers are done with. `now` is in Unix seconds.
    pub(super) fn commit(&mut self, arrivals: Vec<Arrival>, now: i64) {
        // A failing store is tried once a second, or when there is something to lose.
        let is_resting = self
            .failure
            .as_ref()
            .is_some_and(|(_, tried)| *tried == now);
        if is_resting && arrivals.is_empty() && self.is_feeding {
            return;
        }
        if !self.disk.is_open() && !is_resting {
            self.open(now);
        }
        self.backlogs.values_mut().for_each(Backlog::stage_removals);
        for (name, item) in arrivals {
            let new = |name: &QueueName| Backlog::new((self.find_outlet)(name), Totals::default());
            self.backlogs
                .entry(name)
                .or_insert_with_key(new)
                .admit(item, now);
        }
        self.backlogs
            .values_mut()
            .for_each(|backlog| backlog.stage_gaps(now));

        let staged = self
            .backlogs
            .iter()
            .map(|(name, backlog)| (name, backlog.staged.as_slice()));
        let staged: Vec<_> = staged.filter(|(_, changes)| !changes.is_empty()).collect();
        let mut is_committed = self.disk.is_open();
        if is_committed && !staged.is_empty() {
            let committed = self.disk.commit(&staged);
            is_committed = committed.is_ok();
            self.note(committed, now);
        }
        self.backlogs.values_mut().for_each(if is_committed {
            Backlog::handle_commit
        } else {
            Backlog::handle_failed_commit
        });
        self.report(now);
    }

    /// Feeds each observer that has room, and says whether there may be more to do at once.
    pub(super) fn feed(&mut self, now: i64) -> bool {
        let (mut has_progressed, mut failure) = (false, None);
        for (name, backlog) in self.backlogs.iter_mut().filter(|_| self.is_feeding) {
            if let Some(after) = backlog.wants_to_read(now).filter(|_| self.disk.is_open()) {
                match self.disk.read(name, after, READ_RECORDS, READ_BYTES) {
                    Ok(records) => {
                        if records.iter().any(|record| record.content.is_none()) {
                            self.damage = Some((
                                "a record in the durable queue was damaged, and became a gap"
                                    .to_owned(),
                                now,
                            ));
                        }
                        has_progressed |= backlog.handle_read(records, now);
                    }
                    Err(error) => failure = Some(error),
                }
            }
            backlog.feed_last_gaps();
        }
        if let Some(error) = failure {
            self.note(Err(error), now);
        }
        self.report(now);
        has_progressed
    }

    fn open(&mut self, now: i64) {
        let contents = match self.disk.open() {
            Ok(contents) => contents,
            Err(error) => return self.note(Err(error), now),
        };
        self.note(Ok(()), now);
        let mut found: HashMap<_, _> = contents.queues.into_iter().collect();
        for (name, backlog) in std::mem::take(&mut self.backlogs) {
            let totals = found.remove(&name).unwrap_or_default();
            self.backlogs.insert(name, backlog.reopened(totals));
        }
        for (name, totals) in found
            .into_iter()
            .filter(|(_, totals)| totals.records > 0 || contents.damage.is_some())
        {
            self.backlogs.insert(
                name.clone(),
                Backlog::new((self.find_outlet)(&name), totals),
            );
        }
        if let Some(damage) = contents.damage {
            tracing::error!("{damage}");
            self.backlogs
                .values_mut()
                .for_each(|backlog| backlog.lose(Gap::new("store_damaged", None)));
            self.damage = Some((damage, now));
        }
    }

    /// Logs the first failure and the recovery, not each.
    fn note(&mut self, outcome: anyhow::Result<()>, now: i64) {
        let failure = outcome.err().map(|error| {
            format!("the durable queue is failing, so its events become gaps: {error:#}")
        });
        match (&self.failure, &failure) {
            (None, Some(failure)) => tracing::error!("{failure}"),
            (Some(_), None) => tracing::info!("the durable queue works again"),
            _ => {}
        }
        self.failure = failure.map(|failure| (failure, now));
    }

    fn report(&self, now: i64) {
        let damage = self
            .damage
            .as_ref()
            .filter(|(_, found)| now - found < DAMAGE_SHOWN_SECONDS);
        let problem = self
            .failure
            .as_ref()
            .or(damage)
            .map(|(problem, _)| problem.as_str());
        self.backlogs
            .values()
            .for_each(|backlog| backlog.report(problem));
    }
}
