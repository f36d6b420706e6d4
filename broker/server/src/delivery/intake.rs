//! Takes each entry in its source's order, follows its turn, and fans it out.
//!
//! Repeats are skipped, and a source that dies gets its gap and its closes (promises P6 and P7).
//! That holds too for a source of the previous broker, which is known from the ledger.

use std::sync::Arc;

use hookwire_core::{
    closing::{CloseReason, Tracker, UNARY_CALLERS},
    item::GapReason,
    sources::{SourceState, Sources},
};
use hookwire_home::ledger::{Note, Unsent};
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{OpenSession, Source},
};
use prost::Message;

use super::{batch::Entry, fan_out::FanOut, job::SourceBatch, source_notes::SourceNotes};
use crate::{
    clock, decision,
    deployment::{BoundProfile, Deployment},
    ledger::{Inherited, Ledger},
};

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

pub(super) struct Intake {
    pub(super) fan_out: FanOut,
    sources: Sources,
    tracker: Tracker,
    notes: SourceNotes,
}

impl Intake {
    pub(super) fn new(fan_out: FanOut, ledger: Ledger) -> Self {
        Self {
            tracker: Tracker::new(fan_out.deployment().config.closing),
            fan_out,
            sources: Sources::default(),
            notes: SourceNotes::new(ledger),
        }
    }

    pub(super) fn switch(&mut self, deployment: Arc<Deployment>) {
        self.tracker.set_limits(deployment.config.closing);
        self.fan_out.switch(deployment);
    }

    /// Clears the notes that have been made good. Call this once the store has the arrivals.
    pub(super) fn settle_notes(&mut self) {
        // No unary caller keeps news, so the ledger alone carries their sessions over a restart.
        let news = self.tracker.take_news(UNARY_CALLERS);
        self.notes.note_news(UNARY_CALLERS, &news);
        self.notes.settle();
        self.fan_out.debts.settle();
    }

    /// Returns the news of open sessions for the batch's source.
    pub(super) fn handle_batch(&mut self, batch: SourceBatch) -> Vec<OpenSession> {
        let SourceBatch {
            source,
            is_first,
            hang_up,
            request,
        } = batch;
        let first = request.first_sequence;
        let count = request.entries.len();
        self.report_skipped_entries(&source, first);
        let former_profiles = self.sources.take_former_profiles(&source);
        let repeats = self
            .sources
            .handle_batch(&source, first, count, clock::now());
        self.sources.note_stream(&source, hang_up);
        for profile in &former_profiles {
            self.note_profile(&source, profile);
        }

        if is_first && (first > 1 || repeats > 0) {
            self.tracker.handle_reconnect(&source);
        }
        for session in request.restated {
            self.handle_restatement(session, &source);
        }
        self.deliver_synthetic();

        let encoded_source = source.encode_to_vec();
        // The profile of the previous entry, if that was an event. Most events have the same.
        let mut profile = None;
        for (index, entry) in request.entries.into_iter().enumerate() {
            let previous = profile.take();
            match entry {
                Entry::Event(event) if index < repeats => {
                    self.note_if_served(&source, event.profile());
                }
                Entry::Loss(loss) if index < repeats => self.note_if_served(&source, &loss.profile),
                Entry::Event(event) => {
                    profile = previous
                        .filter(|previous: &Arc<BoundProfile>| {
                            previous.name() == event.profile() && !previous.is_evicted()
                        })
                        .or_else(|| self.profile_of_source(&source, event.profile()));
                    if let Some(profile) = &profile {
                        let event = event.copy_with_source(&encoded_source);
                        self.handle_event(profile, event, Origin::Stream(&source));
                    }
                }
                Entry::Loss(loss) => {
                    self.fan_out.deliver_loss(&loss);
                    self.note_if_served(&source, &loss.profile);
                }
                // Even a repeated goodbye counts, since its batch has made the source live again.
                Entry::Goodbye => self.handle_goodbye(&source.id),
                Entry::Ignored => {}
            }
        }
        let news = self.tracker.take_news(&source.id);
        self.notes.note_news(&source.id, &news);
        // The source itself knows best what it has open.
        self.notes.take_inherited_sessions(&source.id);
        news
    }

    pub(super) fn handle_unary(&mut self, event: EncodedEvent, is_standalone: bool) {
        let origin = match is_standalone {
            true => Origin::Standalone,
            false => Origin::Unary,
        };
        if let Some(profile) = self.fan_out.profile(event.profile()) {
            self.handle_event(&profile, event, origin);
        }
    }

    /// Makes good a note that an ended process has left, or keeps it until that can be done.
    pub(super) fn handle_inherited(&mut self, Inherited { key, note }: Inherited) {
        match note {
            Note::Owed(owed) => return self.fan_out.handle_owed(key, owed),
            Note::Stored(stored) => self.fan_out.handle_stored(stored),
            Note::Member(member) => self.fan_out.partitioning.handle_inherited(&member),
            Note::Source(live) => {
                for profile in &live.profiles {
                    self.notes.note_profile(&live.source_id, profile);
                }
                self.sources
                    .expect(live.source_id, live.profiles, clock::now());
            }
            Note::Session(open) if open.source_id == UNARY_CALLERS => {
                self.handle_restatement(open.session, &Arc::default());
            }
            Note::Session(open) if self.sources.has_been_heard(&open.source_id) => {}
            Note::Session(open) => return self.notes.keep_inherited_session(key, open),
            Note::Unsent(unsent) => self.handle_unsent(&unsent),
            _ => {}
        }
        self.notes.clear_soon(key);
    }

    /// Closes what has been silent for too long. Call this about once a second.
    pub(super) fn handle_tick(&mut self) {
        let now = clock::now();
        for lost in self.sources.handle_tick(now) {
            self.end_source(lost, CloseReason::SourceLost);
        }
        self.tracker.handle_tick(now);
        self.fan_out.handle_tick();
        self.deliver_synthetic();
        let deployment = self.fan_out.deployment();
        deployment.note_open_sessions(|| self.tracker.open_profiles());
    }

    /// Ends the sources that have hung up. The ledger carries the others over to the next broker.
    pub(super) fn handle_stop(&mut self) {
        for lost in self.sources.handle_stop(clock::now()) {
            self.end_source(lost, CloseReason::SourceLost);
        }
        self.deliver_synthetic();
    }

    /// Tells a source's observers if the source has left out entries before number `first`.
    fn report_skipped_entries(&mut self, source: &Source, first: u64) {
        for profile in self.sources.profiles_missing_entries(source, first) {
            self.fan_out
                .deliver_unknown_loss(&profile, GapReason::SourceLoss);
        }
    }

    /// Delivers what a gateway that has ended says that it did not send.
    fn handle_unsent(&mut self, unsent: &Unsent) {
        for loss in &unsent.losses {
            self.fan_out.deliver_loss(loss);
        }
        if unsent.is_goodbye
            && let Some(source_id) = self.sources.find_quiet(&unsent.source_id)
        {
            self.handle_goodbye(&source_id);
        }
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

    fn handle_goodbye(&mut self, source_id: &str) {
        if let Some(mut ended) = self.sources.end(source_id) {
            ended.heard_at = clock::now();
            self.end_source(ended, CloseReason::SourceClosed);
            self.deliver_synthetic();
        }
    }

    /// Closes what a source has left open. If it has died, its observers are told that first.
    fn end_source(&mut self, ended: SourceState, reason: CloseReason) {
        let source = Arc::new(Source {
            id: ended.id,
            ..Source::default()
        });
        for session in self.notes.take_inherited_sessions(&source.id) {
            self.handle_restatement(session, &source);
        }
        if ended.profiles.is_empty() {
            return;
        }
        if reason == CloseReason::SourceLost {
            tracing::info!(source = ?source.id, "a source has ended without a goodbye");
            for profile in &ended.profiles {
                self.fan_out
                    .deliver_unknown_loss(profile, GapReason::SourceLost);
            }
        }
        self.tracker
            .handle_source_end(&source.id, reason, ended.heard_at);
        self.notes.forget(&source.id);
    }

    /// Returns the profile of one of a source's events, and notes that the source has that profile.
    fn profile_of_source(&mut self, source: &Source, name: &str) -> Option<Arc<BoundProfile>> {
        let profile = self.fan_out.profile(name)?;
        self.note_profile(source, name);
        Some(profile)
    }

    fn handle_event(
        &mut self,
        profile: &Arc<BoundProfile>,
        mut event: EncodedEvent,
        origin: Origin,
    ) {
        clock::stamp_encoded(&mut event);
        profile.note_event(&event);
        self.record(profile, &event);

        let mut source = None;
        // A unary call has asked the shadows itself, since its caller may want to hear them.
        if let Origin::Stream(sender) = origin {
            decision::ask_shadows(self.fan_out.deployment(), profile, &event, false);
            source = Some(sender);
        }
        if profile.table.is_tracked && !matches!(origin, Origin::Standalone) {
            let is_late = self
                .tracker
                .handle_event(&event, source.cloned(), clock::now());
            if is_late != event.is_late() {
                event.edit(|event| event.late = is_late);
            }
            self.deliver_synthetic();
        }
        self.fan_out.deliver(profile, &event);
    }

    /// Puts an event in the journal, unless it got there when the broker decided it.
    fn record(&self, profile: &BoundProfile, event: &EncodedEvent) {
        let deployment = self.fan_out.deployment();
        let decision = event.decision();
        if deployment.hook(event.hook()).is_none() {
            // An event that has a decision was counted when the gateway asked for that.
            if decision.is_none() {
                deployment.journal.note_unknown_hook(event);
            }
            return;
        }
        let Some(decided) = decision.filter(|decision| decision.is_decided()) else {
            return deployment.journal.note_observed(event);
        };
        // The gateway has decided this one itself, as it does when it cannot reach the broker.
        if decided.gateway_failures().next().is_some() {
            let steps = decided.gateway_failures();
            decision::record(deployment, Some(profile), event, decided, steps);
        }
    }

    /// Once any entry of a profile is acknowledged, its source keeps no note for that profile.
    fn note_if_served(&mut self, source: &Source, profile: &str) {
        if self.fan_out.deployment().known_profile(profile).is_some() {
            self.note_profile(source, profile);
        }
    }

    fn note_profile(&mut self, source: &Source, profile: &str) {
        let is_first = self.sources.note_profile(source, profile);
        if is_first {
            self.notes.note_profile(&source.id, profile);
        }
    }

    fn deliver_synthetic(&mut self) {
        for mut event in self.tracker.take_synthetic() {
            clock::stamp(&mut event);
            let event = EncodedEvent::from(&event);
            self.fan_out.deployment().journal.note_observed(&event);
            if let Some(profile) = self.fan_out.profile(event.profile()) {
                self.fan_out.deliver(&profile, &event);
            }
        }
    }
}
