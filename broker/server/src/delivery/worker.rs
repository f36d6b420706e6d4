//! The delivery thread: takes each entry in its source's order, follows its turn, and fans it out.
//!
//! A batch is acknowledged to its source only when its events are in every queue, and stored for
//! the durable ones. Until then the source keeps the batch, and sends it again after a reconnect.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use hookwire_core::{
    closing::{CloseReason, Tracker},
    item::GapReason,
    sources::{SourceState, Sources},
};
use hookwire_home::{Home, loss_note};
use hookwire_proto::v1::{Event, OpenSession, Source, entry::Entry};

use super::{
    fan_out::FanOut,
    job::{Job, OverflowedProfiles, SourceBatch, Work},
    source_files::SourceFiles,
};
use crate::{
    clock, decision,
    deployment::{BoundProfile, Deployment},
    ledger::Ledger,
    store::{Batch, StoreHandle},
};

const TICK: Duration = Duration::from_secs(1);

/// How an event has reached the broker.
#[derive(Clone, Copy)]
enum Origin<'a> {
    /// On a source's `Publish` stream.
    Stream(&'a Arc<Source>),
    /// In a unary `Decide`.
    Unary,
    /// In a unary `Decide` whose caller has said that the event opens and closes no turn.
    Standalone,
}

pub(super) struct Worker {
    home: Home,
    fan_out: FanOut,
    sources: Sources,
    source_files: SourceFiles,
    tracker: Tracker,
    store: StoreHandle,
    overflowed: OverflowedProfiles,
    /// Once the broker is stopping, sources cannot be heard, and their silence means nothing.
    is_stopping: bool,
    /// Whether the loss notes could be read the last time, so that a failure is logged only once.
    could_read_notes: bool,
}

impl Worker {
    pub(super) fn new(
        deployment: Arc<Deployment>,
        home: &Home,
        overflowed: OverflowedProfiles,
    ) -> Self {
        let tracker = Tracker::new(deployment.config.closing);
        let store = StoreHandle::new(Arc::clone(&deployment), home);
        let ledger = Ledger::at(home.data_dir().join("undelivered.v1"));
        let fan_out = FanOut::new(deployment, ledger, store.is_partitioned());

        let source_files = SourceFiles::new(home);
        let mut sources = Sources::default();
        for (id, profiles) in source_files.read_all() {
            sources.expect(id, profiles, clock::now());
        }
        Self {
            home: home.clone(),
            fan_out,
            sources,
            source_files,
            tracker,
            store,
            overflowed,
            is_stopping: false,
            could_read_notes: true,
        }
    }

    /// Works until the dispatcher is dropped.
    pub(super) fn run(mut self, jobs: &Receiver<Box<Job>>) {
        // The first tick comes before any source is heard, so that earlier losses are told earlier.
        self.handle_tick();
        let mut next_tick = clock::now() + TICK;
        loop {
            match jobs.recv_timeout(next_tick - clock::now()) {
                Ok(job) => self.handle_job(*job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            // This is checked after every job, so that a flood cannot put the tick off.
            if clock::now() >= next_tick {
                next_tick = clock::now() + TICK;
                self.handle_tick();
            }
        }
    }

    fn handle_job(&mut self, Job { work, done, room }: Job) {
        let mut news = Vec::new();
        let mut follows_all = false;
        match work {
            Work::Batch(batch) => {
                // A stream may begin with repeats, which are skipped. Their first copies may still
                // be on their way to the store, and the acknowledgement must not overtake those.
                follows_all = batch.is_first;
                news = self.handle_batch(batch);
            }
            Work::Unary {
                event,
                is_standalone,
            } => match is_standalone {
                true => self.handle_event(*event, Origin::Standalone),
                false => self.handle_event(*event, Origin::Unary),
            },
            Work::Switch(deployment) => {
                self.tracker.set_limits(deployment.config.closing);
                self.store.switch(Arc::clone(&deployment));
                self.fan_out.switch(deployment);
            }
            Work::Drain => {
                let hung_up = self.sources.handle_stop();
                self.close_lost_sources(hung_up);
                self.handle_tick();
                self.is_stopping = true;
                self.store.stop_feeding();
            }
            Work::Finish => {
                self.fan_out.finish();
                self.store.close();
                self.source_files.clear();
            }
        }

        self.store.store(Batch {
            arrivals: self.fan_out.take_arrivals(),
            follows_all,
            // Sending fails if nobody is waiting, which is so for most unary callers.
            acknowledge: Box::new(move || drop(done.send(news))),
            room,
        });
    }

    /// Returns the news of open sessions for the batch's source.
    fn handle_batch(&mut self, batch: SourceBatch) -> Vec<OpenSession> {
        let SourceBatch {
            source,
            is_first,
            hang_up,
            request,
        } = batch;
        let first = request.first_sequence;
        let count = request.entries.len();
        let repeats = self
            .sources
            .handle_batch(&source, first, count, clock::now());
        self.sources.note_stream(&source, hang_up);

        let has_reconnected = is_first && (first > 1 || repeats > 0);
        if has_reconnected {
            self.tracker.handle_reconnect(&source);
        }
        for session in request.restated {
            self.handle_restatement(session, &source);
        }
        self.deliver_synthetic();

        for entry in request.entries.into_iter().skip(repeats) {
            match entry.entry {
                Some(Entry::Event(event)) => self.handle_event(event, Origin::Stream(&source)),
                Some(Entry::Loss(loss)) => self.fan_out.deliver_loss(&loss),
                Some(Entry::Goodbye(_)) => self.handle_goodbye(&source),
                // The entry was out of its token's scope, or is of a kind that this broker lacks.
                None => {}
            }
        }
        self.tracker.take_news(&source.id)
    }

    fn handle_restatement(&mut self, session: OpenSession, source: &Arc<Source>) {
        if let Some(profile) = self.fan_out.profile(&session.profile)
            && profile.table.is_tracked
        {
            self.note_profile(source, profile.name());
            self.tracker
                .handle_restatement(session, source, clock::unix_now(), clock::now());
        }
    }

    fn handle_goodbye(&mut self, source: &Source) {
        if let Some(ended) = self.sources.end(&source.id)
            && !ended.profiles.is_empty()
        {
            self.source_files.remove(&source.id);
            self.tracker
                .handle_source_end(&source.id, CloseReason::SourceClosed, clock::now());
            self.deliver_synthetic();
        }
    }

    fn handle_event(&mut self, mut event: Event, origin: Origin) {
        let Some(profile) = self.fan_out.profile(&event.profile) else {
            return;
        };
        clock::stamp(&mut event);
        let mut source = None;
        if let Origin::Stream(sender) = origin {
            self.note_profile(sender, profile.name());
            event.source.get_or_insert_with(|| Source::clone(sender));
            source = Some(Arc::clone(sender));
        }
        // The source comes first, because its labels tell a trial from a host's event.
        profile.note_event(&event);
        self.record(&profile, &event);

        // A unary call has asked the shadows itself, since its caller may want to hear them.
        if source.is_some() {
            decision::ask_shadows(self.fan_out.deployment(), &profile, &event);
        }
        if profile.table.is_tracked && !matches!(origin, Origin::Standalone) {
            event.late = self.tracker.handle_event(&event, source, clock::now());
            self.deliver_synthetic();
        }
        self.fan_out.deliver(&profile, &event);
    }

    /// Puts an event in the journal, unless it got there when the broker decided it.
    fn record(&self, profile: &BoundProfile, event: &Event) {
        let deployment = self.fan_out.deployment();
        let decision = event.decision.as_deref();
        let Some(decided) = decision.filter(|decision| decision.is_decided()) else {
            return deployment.journal.note_observed(event);
        };
        // The gateway has decided this one itself, as it does when it cannot reach the broker.
        if decided.gateway_failures().next().is_some() {
            let steps = decided.gateway_failures();
            decision::record(deployment, Some(profile), event, decided, steps);
        }
    }

    fn note_profile(&mut self, source: &Source, profile: &str) {
        let is_first = self.sources.note_profile(source, profile);
        if is_first {
            self.source_files.add(&source.id, profile);
        }
    }

    fn deliver_synthetic(&mut self) {
        for mut event in self.tracker.take_synthetic() {
            clock::stamp(&mut event);
            self.fan_out.deployment().journal.note_observed(&event);
            if let Some(profile) = self.fan_out.profile(&event.profile) {
                self.fan_out.deliver(&profile, &event);
            }
        }
    }

    /// Tells the observers of dead sources that events may be missing, and closes what was open.
    fn close_lost_sources(&mut self, sources: Vec<SourceState>) {
        for lost in sources {
            if lost.profiles.is_empty() {
                continue;
            }
            tracing::info!(source = ?lost.id, "a source has ended without a goodbye");
            for profile in &lost.profiles {
                self.fan_out
                    .deliver_unknown_loss(profile, GapReason::SourceLost);
            }
            self.source_files.remove(&lost.id);
            self.tracker
                .handle_source_end(&lost.id, CloseReason::SourceLost, lost.heard_at);
        }
    }

    /// Delivers the losses that sources have noted on disk while they could not reach the broker.
    fn collect_loss_notes(&mut self) {
        let fan_out = &mut self.fan_out;
        let outcome = loss_note::collect(&self.home, |note| match note {
            Some(losses) => {
                for loss in &losses {
                    fan_out.deliver_loss(loss);
                }
            }
            // A note that cannot be read may be about any profile.
            None => {
                for profile in fan_out.deployment().profiles() {
                    fan_out.deliver_unknown_loss(profile.name(), GapReason::SourceUnsent);
                }
            }
        });
        if self.could_read_notes
            && let Err(error) = &outcome
        {
            tracing::error!(
                %error,
                "cannot read the sources' notes of lost events in data/losses.d"
            );
        }
        self.could_read_notes = outcome.is_ok();
    }

    fn handle_tick(&mut self) {
        if self.is_stopping {
            return;
        }
        let now = clock::now();
        let silent = self.sources.handle_tick(now);
        self.close_lost_sources(silent);
        self.tracker.handle_tick(now);

        // The gaps go ahead of the synthetic closes, which come after the events that were lost.
        let overflowed = std::mem::take(&mut *self.overflowed.lock());
        for profile in overflowed {
            self.fan_out
                .deliver_unknown_loss(&profile, GapReason::QueueFull);
        }
        self.collect_loss_notes();
        self.deliver_synthetic();

        self.store.store(Batch {
            arrivals: self.fan_out.take_arrivals(),
            follows_all: false,
            acknowledge: Box::new(|| {}),
            room: None,
        });
    }
}
