//! Finds the event that crashes an observer, so that one such event does not stop all the others.
//!
//! The events that were in flight when a plugin ended a stream are *suspects*, and are sent again
//! one at a time. A crash alone proves nothing, since the plugin may crash whatever it is sent. So
//! a crash is *evidence* only if the plugin has answered another event on the same stream, and has
//! then crashed with only the suspect in flight.
//!
//! A suspect is at the head of the queue, so a new stream has no other event to answer first. The
//! search therefore sends it a *control*: a repeat of the event that the observer took last. The
//! answer to a control settles nothing.

use std::time::{Duration, Instant};

use bytes::Bytes;
use hookwire_proto::encoded::{self, Delivery, Frame};

use super::{
    Exchange,
    stream::{InFlight, Isolation},
};
use crate::{
    affinity::SessionIds,
    fair::{Position, Slot},
    item::{Item, Suspicion},
};

/// The evidence that makes an event poison.
const EVIDENCE_OF_POISON: u32 = 3 * WEIGHT_OF_CRASH;
const WEIGHT_OF_CRASH: u32 = 4;
/// The weight of a crash that may well have had another cause. It cannot be zero, because the
/// kernel also kills a process that an event has made run out of memory.
const WEIGHT_OF_DOUBTFUL_CRASH: u32 = 1;
/// A stream that ends this soon after calls were lost has probably ended with them.
const SAME_CRASH_WITHIN: Duration = Duration::from_secs(1);

/// A suspect gets a control after this many crashes. Most suspects are taken before that.
const CRASHES_BEFORE_CONTROL: u32 = 2;
/// An observer that has taken no event has no control. After this many crashes, every third try
/// uses a copy of a later event. That is the last resort, because the copy arrives out of order.
const CRASHES_BEFORE_EARLY_COPY: u32 = 10;
/// How many of the later events take turns at being copied. Some of them may be poison too.
const EARLY_COPY_CANDIDATES: usize = 64;
/// A larger event is not kept as a control.
const MAX_CONTROL_BYTES: usize = 1 << 20;

/// How long a plugin that also decides is sent no event, once it seems to crash on any. The plugin
/// can answer calls meanwhile.
const RESPITE: Duration = Duration::from_secs(30);

/// How long an observer may keep a suspect at first. An observer that keeps it for longer is taken
/// to hold its replies, and to be waiting for more events.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PoisonSearch {
    /// The event that the observer took last, with its profile.
    last_taken: Option<(Slot, Bytes)>,
    /// The event against which the last crash has counted in full.
    last_blamed: Option<Position>,
    calls_lost_at: Option<Instant>,
    /// No observed item is sent before this time.
    pub(super) respite_until: Option<Instant>,
}

impl PoisonSearch {
    pub(super) fn note_taken(&mut self, slot: Slot, event: Bytes) {
        if event.len() <= MAX_CONTROL_BYTES {
            self.last_taken = Some((slot, event));
        }
    }
}

/// What was in flight on a stream that the plugin has ended. The items are back in the queue.
pub(super) struct Crash {
    pub(super) observed: Vec<Position>,
    /// The suspect whose control was in flight.
    pub(super) control_for: Option<Position>,
    pub(super) had_calls: bool,
    pub(super) had_taken_event: bool,
}

/// What is to be done about the suspect whose turn it is.
pub(super) enum Trial {
    Send,
    SendControl(Frame),
    /// The stream has other items in flight.
    Wait,
    Condemn,
}

impl<R> Exchange<R> {
    /// The plugin's last crash may well have had a cause of its own, such as an operator's signal.
    pub(super) fn doubt_last_crash(&mut self) {
        if let Some(blamed) = self.poison_search.last_blamed.take()
            && let Some(suspicion) = self.suspicion_of(blamed)
        {
            let excess = WEIGHT_OF_CRASH - WEIGHT_OF_DOUBTFUL_CRASH;
            suspicion.evidence = suspicion.evidence.saturating_sub(excess);
        }
    }

    /// Weighs a crash against the events that were in flight.
    pub(super) fn weigh_crash(&mut self, crash: &Crash, now: Instant) {
        for &position in &crash.observed {
            if let Some(suspicion) = self.suspicion_of(position) {
                suspicion.disconnects = suspicion.disconnects.saturating_add(1);
            }
        }
        match (crash.observed.as_slice(), crash.control_for) {
            (&[alone], None) => self.blame(alone, crash.had_taken_event, now),
            (&[], Some(suspect)) => self.acquit(suspect, now),
            _ => {}
        }

        // A call may have been the cause. The streams of a process end in any order.
        let search = &mut self.poison_search;
        if crash.had_calls {
            search.calls_lost_at = Some(now);
        }
        if search
            .calls_lost_at
            .is_some_and(|lost_at| now - lost_at < SAME_CRASH_WITHIN)
        {
            self.doubt_last_crash();
        }
    }

    /// Decides what the stream at `index` does about the suspect at `position`.
    pub(super) fn try_suspect(
        &mut self,
        index: usize,
        position: Position,
        suspicion: Suspicion,
        now: Instant,
    ) -> Trial {
        self.poison_search.last_blamed = None;
        if suspicion.evidence >= EVIDENCE_OF_POISON {
            return Trial::Condemn;
        }
        let stream = &mut self.streams[index];
        if stream.isolation == Isolation::GivenUp {
            return Trial::Send;
        }
        // An event may take a while to crash its observer, so each disconnect makes the wait four
        // times as long.
        let patience = FIRST_PATIENCE * 4_u32.pow(suspicion.disconnects.clamp(1, 5) - 1);
        stream.isolation = Isolation::Until(now + patience);
        if stream.window.total().observed > 0 {
            return Trial::Wait;
        }
        if stream.has_taken_event || suspicion.crashes < CRASHES_BEFORE_CONTROL {
            return Trial::Send;
        }

        let max_bytes = stream.max_event_bytes;
        let control = self.choose_control(position.slot, suspicion.crashes);
        let Some(event) = control.and_then(|event| encoded::fit(event, max_bytes)) else {
            return Trial::Send;
        };
        let id = self.new_id();
        self.streams[index].put_in_flight(id, InFlight::Control(position));
        let call = None;
        Trial::SendControl(Frame::Delivery(Delivery { id, event, call }))
    }

    /// The observer has answered the control for the suspect at `position`.
    pub(super) fn note_control_taken(&mut self, position: Position) {
        self.queue.resume(position.slot);
        let Some(&mut Suspicion { crashes, .. }) = self.suspicion_of(position) else {
            return;
        };
        // An early copy that has been taken once can serve as the control from now on.
        if self.last_taken().is_none()
            && let Some(copy) = self.choose_control(position.slot, crashes).cloned()
        {
            self.poison_search.note_taken(position.slot, copy);
        }
    }

    fn blame(&mut self, position: Position, is_evidence: bool, now: Instant) {
        let Some(suspicion) = self.suspicion_of(position) else {
            return;
        };
        suspicion.crashes = suspicion.crashes.saturating_add(1);
        if is_evidence {
            suspicion.evidence += WEIGHT_OF_CRASH;
            self.poison_search.last_blamed = Some(position);
        } else if suspicion.crashes > CRASHES_BEFORE_EARLY_COPY {
            self.grant_respite(now);
        }
    }

    /// The plugin has crashed on a control, so the earlier crashes say nothing about the suspect.
    fn acquit(&mut self, position: Position, now: Instant) {
        let Some(suspicion) = self.suspicion_of(position) else {
            return;
        };
        suspicion.crashes = suspicion.crashes.saturating_add(1);
        suspicion.evidence = 0;
        if suspicion.crashes > CRASHES_BEFORE_EARLY_COPY {
            self.grant_respite(now);
        }
    }

    fn grant_respite(&mut self, now: Instant) {
        if self.expects_calls {
            self.poison_search.respite_until = Some(now + RESPITE);
        }
    }

    fn choose_control(&self, slot: Slot, crashes: u32) -> Option<&Bytes> {
        let last_taken = self.last_taken();
        match crashes.checked_sub(CRASHES_BEFORE_EARLY_COPY) {
            Some(extra) if last_taken.is_none() && extra % 3 == 0 => {
                self.early_copy(slot, extra as usize / 3)
            }
            _ => last_taken,
        }
    }

    fn last_taken(&self) -> Option<&Bytes> {
        let (slot, event) = self.poison_search.last_taken.as_ref()?;
        self.profiles.is_served(*slot).then_some(event)
    }

    /// Returns a waiting event that has caused no crash by itself, and another one in each `round`.
    /// Events of other sessions come first, because their copies pass no event of the suspect's.
    fn early_copy(&self, slot: Slot, round: usize) -> Option<&Bytes> {
        let mut suspected_sessions = Vec::new();
        let mut candidates = Vec::new();
        for item in self.queue.items(slot).take(EARLY_COPY_CANDIDATES) {
            let Item::Event(event) = item else { continue };
            if event.suspicion.crashes == 0 {
                candidates.push(&event.encoded);
            } else {
                suspected_sessions.push(SessionIds::of(&event.encoded).own);
            }
        }
        candidates.sort_by_key(|event| suspected_sessions.contains(&SessionIds::of(event).own));
        let index = round.checked_rem(candidates.len())?;
        Some(candidates[index])
    }

    fn suspicion_of(&mut self, position: Position) -> Option<&mut Suspicion> {
        match self.queue.item_mut(position)? {
            Item::Event(event) => Some(&mut event.suspicion),
            Item::Gap(_) => None,
        }
    }
}
