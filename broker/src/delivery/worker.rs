//! The delivery thread: takes each entry in its source's order, follows its turn, and fans it out.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, SystemTime},
};

use hookwire_proto::{
    unix_nanos,
    v1::{Event, Loss, OpenSession, Source, entry::Entry},
};
use hookwire_sdk::{Home, gateway::loss_note};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Batch, Job, Work,
    fan_out::FanOut,
    ledger::Ledger,
    roll::Roll,
    sources::{Live, Sources},
};
use crate::{
    closing::{Reason, Tracker},
    decision::{account, ask_shadows},
    durable::{self, Durable},
    routing::Table,
};

const TICK: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    home: Home,
    fan_out: FanOut,
    sources: Sources,
    roll: Roll,
    tracker: Tracker,
    durable: Durable,
    refused: Arc<Mutex<Vec<Loss>>>,
    /// Sources cannot be heard any more, so their silence means nothing.
    is_stopping: bool,
    can_read_notes: bool,
}

impl Worker {
    pub(super) fn new(table: Arc<Table>, home: &Home, refused: Arc<Mutex<Vec<Loss>>>) -> Self {
        let mut worker = Self {
            home: home.clone(),
            sources: Sources::default(),
            roll: Roll::new(home),
            tracker: Tracker::new(table.config.closing),
            durable: Durable::new(Arc::clone(&table), home),
            fan_out: FanOut::new(
                Arc::clone(&table),
                Ledger::at(home.data_dir().join("undelivered.v1")),
            ),
            refused,
            is_stopping: false,
            can_read_notes: true,
        };
        table
            .profiles()
            .iter()
            .for_each(|profile| drop(worker.fan_out.profile(&profile.name)));
        worker
            .roll
            .read()
            .into_iter()
            .for_each(|(id, profiles)| worker.sources.expect(id, profiles, Instant::now()));
        worker
    }

    pub(super) fn run(mut self, jobs: &Receiver<Box<Job>>) {
        // Before any source is heard, so that what was lost earlier comes earlier.
        self.handle_tick(Instant::now());
        let mut next_tick = Instant::now() + TICK;
        loop {
            match jobs.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Ok(job) => self.handle_job(*job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let now = Instant::now();
            if now >= next_tick {
                next_tick = now + TICK;
                self.handle_tick(now);
            }
        }
    }

    fn handle_job(&mut self, Job { work, done, room }: Job) {
        // A stream may begin with repeats of entries that are still on their way to the disk.
        let may_repeat = matches!(work, Work::Batch(Batch { is_first: true, .. }));
        let news = match work {
            Work::Batch(batch) => self.handle_batch(batch),
            Work::Unary {
                event,
                is_standalone,
            } => {
                self.handle_event(*event, None, is_standalone);
                Vec::new()
            }
            Work::Switch(table) => {
                self.tracker.timeouts = table.config.closing;
                self.durable.switch(Arc::clone(&table));
                self.fan_out.switch(table);
                Vec::new()
            }
            Work::Drain => {
                let dead = self.sources.handle_stop();
                self.close_lost(dead);
                self.handle_tick(Instant::now());
                self.is_stopping = true;
                self.durable.stop_feeding();
                Vec::new()
            }
            Work::Finish => {
                self.fan_out.finish();
                self.durable.close();
                self.roll.clear();
                Vec::new()
            }
        };
        // Most unary callers do not wait to hear.
        let (arrivals, acknowledge) = (
            std::mem::take(&mut self.fan_out.to_store),
            Box::new(move || drop(done.send(news))),
        );
        self.durable.store(durable::Batch {
            arrivals,
            follows_all: may_repeat,
            acknowledge,
            room,
        });
    }

    fn handle_batch(
        &mut self,
        Batch {
            source,
            is_first,
            hung_up,
            request,
        }: Batch,
    ) -> Vec<OpenSession> {
        let now = Instant::now();
        let repeats =
            self.sources
                .handle_batch(&source, request.first_sequence, request.entries.len(), now);
        self.sources.note_stream(&source, hung_up);
        if is_first && (request.first_sequence > 1 || repeats > 0) {
            self.tracker.handle_reconnect(&source);
        }
        for session in request.restated {
            if let Some(profile) = self
                .fan_out
                .profile(&session.profile)
                .filter(|profile| profile.is_followed)
            {
                self.note_profile(&source, &profile.name);
                self.tracker.handle_restatement(
                    session,
                    &source,
                    unix_nanos(SystemTime::now()),
                    now,
                );
            }
        }
        self.deliver_synthetic();
        for entry in request
            .entries
            .into_iter()
            .skip(repeats)
            .filter_map(|entry| entry.entry)
        {
            match entry {
                Entry::Event(event) => self.handle_event(event, Some(&source), false),
                Entry::Loss(loss) => self.fan_out.loss(&loss),
                Entry::Goodbye(_) => {
                    if self
                        .sources
                        .end(&source.id)
                        .is_some_and(|live| !live.profiles.is_empty())
                    {
                        self.roll.remove(&source.id);
                        self.tracker
                            .handle_source_end(&source.id, Reason::SourceClosed, now);
                        self.deliver_synthetic();
                    }
                }
            }
        }
        self.tracker.take_news(&source.id)
    }

    fn handle_event(
        &mut self,
        mut event: Event,
        origin: Option<&Arc<Source>>,
        is_standalone: bool,
    ) {
        let Some(profile) = self.fan_out.profile(&event.profile) else {
            return;
        };
        crate::stamp(&mut event);
        if let Some(source) = origin {
            self.note_profile(source, &profile.name);
            event.source.get_or_insert_with(|| Source::clone(source));
        }
        profile.note_event(&event);
        let table = &self.fan_out.table;
        match event
            .decision
            .as_deref()
            .filter(|decision| decision.is_decided())
        {
            Some(decision) if decision.gateway_failures().next().is_some() => {
                account(
                    table,
                    Some(&profile),
                    &event,
                    decision,
                    decision.gateway_failures(),
                );
            }
            Some(_) => {}
            None => table.journal.observed(&event),
        }
        // For a unary call that has been done, as its caller may want to hear them.
        if origin.is_some() {
            ask_shadows(table, &profile, &event);
        }
        if profile.is_followed && !is_standalone {
            event.late = self
                .tracker
                .handle_event(&event, origin.cloned(), Instant::now());
            self.deliver_synthetic();
        }
        self.fan_out.event(&profile, &event);
    }

    fn note_profile(&mut self, source: &Source, profile: &str) {
        if self.sources.note_profile(source, profile) {
            self.roll.add(&source.id, profile);
        }
    }

    fn deliver_synthetic(&mut self) {
        for mut event in self.tracker.take_synthetic() {
            crate::stamp(&mut event);
            self.fan_out.table.journal.observed(&event);
            if let Some(profile) = self.fan_out.profile(&event.profile) {
                self.fan_out.event(&profile, &event);
            }
        }
    }

    fn close_lost(&mut self, sources: Vec<Live>) {
        for lost in sources.into_iter().filter(|lost| !lost.profiles.is_empty()) {
            tracing::info!(source = ?lost.source.id, "a source has ended without a goodbye");
            lost.profiles
                .iter()
                .for_each(|profile| self.fan_out.loss(&unknown(profile, "source_lost")));
            self.roll.remove(&lost.source.id);
            self.tracker
                .handle_source_end(&lost.source.id, Reason::SourceLost, lost.heard);
        }
    }

    fn handle_tick(&mut self, now: Instant) {
        if self.is_stopping {
            return;
        }
        let mut losses = std::mem::take(&mut *self.refused.lock());
        let collected = loss_note::collect(&self.home, |note| {
            let of_any_profile = || {
                self.fan_out
                    .table
                    .profiles()
                    .iter()
                    .map(|it| unknown(&it.name, "source_unsent"))
                    .collect()
            };
            losses.extend(note.unwrap_or_else(of_any_profile));
        });
        if let (true, Err(error)) = (
            std::mem::replace(&mut self.can_read_notes, collected.is_ok()),
            collected,
        ) {
            tracing::error!(%error, "cannot read the sources' notes of lost events in data/losses.d");
        }
        let dead = self.sources.handle_tick(now);
        self.close_lost(dead);
        self.tracker.handle_tick(now);

        losses.iter().for_each(|loss| self.fan_out.loss(loss));
        self.deliver_synthetic();
        let arrivals = std::mem::take(&mut self.fan_out.to_store);
        self.durable.store(durable::Batch {
            arrivals,
            follows_all: false,
            acknowledge: Box::new(|| {}),
            room: None,
        });
    }
}

/// A loss of unknown size.
fn unknown(profile: &str, reason: &str) -> Loss {
    Loss {
        profile: profile.to_owned(),
        reason: reason.to_owned(),
        ..Loss::default()
    }
}
