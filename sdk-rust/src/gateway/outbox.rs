//! A source's numbered entries, kept until the broker acknowledges them. Nothing here does I/O.
//!
//! The outbox is bounded. An event that does not fit is dropped and counted, and the count becomes
//! an entry of its own, in the place of the events that it stands for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
};

use bytes::Bytes;
use hookwire_proto::{
    names,
    v1::{Entry, Event, Goodbye, Loss, entry},
    wire,
};
use prost::Message;

const MAX_ENTRIES: usize = 16_384;
const MAX_BYTES: usize = 64 << 20;
/// Beyond this many kinds of loss, further losses are counted by profile alone.
const MAX_LOSS_KINDS: usize = 1024;
/// The size of a batch, which is small enough that the broker gets to a decision between two.
const BATCH_BYTES: usize = 128 << 10;
/// One byte more than a valid name can have, so that cutting a name never makes it valid.
const MAX_PROFILE_BYTES: usize = 65;

// The reasons that gaps give for a source's losses.
const OVERFLOW: &str = "source_overflow";
const OVERSIZE: &str = "oversize";
const UNSENT: &str = "source_unsent";

/// What lost events have in common. The broker uses it to find the observers that missed them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LossKind {
    profile: String,
    hook: String,
    tool: String,
    reason: &'static str,
}

impl LossKind {
    fn of_event(event: Event, reason: &'static str) -> Self {
        Self {
            profile: event.profile,
            hook: event.hook,
            tool: event.tool,
            reason,
        }
    }

    /// Losses of any hook and tool in a profile.
    fn of_profile(profile: String, reason: &'static str) -> Self {
        Self {
            profile,
            hook: String::new(),
            tool: String::new(),
            reason,
        }
    }

    fn into_loss(self, count: Option<u64>) -> Loss {
        Loss {
            profile: self.profile,
            hook: self.hook,
            tool: self.tool,
            reason: self.reason.to_owned(),
            count,
        }
    }
}

/// Consecutive encoded entries.
#[derive(Debug, PartialEq)]
pub(super) struct Batch {
    /// The number of the first entry. Numbers start at 1.
    pub(super) first_sequence: u64,
    pub(super) entries: Vec<Bytes>,
}

impl Batch {
    /// The number of the last entry, or of the entry before the batch if the batch is empty.
    pub(super) fn last_sequence(&self) -> u64 {
        self.first_sequence + self.entries.len() as u64 - 1
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    /// The unacknowledged entries, encoded, oldest first.
    entries: VecDeque<Bytes>,
    /// The total size of `entries`.
    bytes: usize,
    /// The number of the last entry that was acknowledged, which is the one before `entries[0]`.
    acknowledged: u64,
    /// Counts of dropped events that are not yet entries.
    losses: BTreeMap<LossKind, u64>,
    /// The number of the last entry that any stream has sent.
    sent: u64,
    /// Each profile that has had an event since the outbox was last empty.
    profiles: BTreeSet<String>,
}

impl Outbox {
    /// Queues an event, or counts it as lost if it does not fit.
    pub(super) fn push(&mut self, mut event: Event) {
        if !self.profiles.contains(&event.profile)
            && names::is_valid(&event.profile)
            && self.profiles.len() < MAX_LOSS_KINDS
        {
            self.profiles.insert(event.profile.clone());
        }

        if !event.trim_to(wire::MAX_EVENT_BYTES) {
            // The envelope itself is too large, so none of its strings can be kept whole.
            let profile = wire::cut(event.profile, MAX_PROFILE_BYTES);
            self.count_loss(LossKind::of_profile(profile, OVERSIZE));
        } else if !self.has_room_for(&event) {
            self.count_loss(LossKind::of_event(event, OVERFLOW));
        } else {
            // Earlier losses go first, so that a gap stands where the events are missing.
            self.queue_losses();
            self.append(entry::Entry::Event(event));
        }
    }

    fn has_room_for(&self, event: &Event) -> bool {
        let mut max_entries = MAX_ENTRIES;
        let mut max_bytes = MAX_BYTES;
        // An eighth more is kept for closing events, so that they are the last to be dropped.
        if event.is_closing() {
            max_entries += MAX_ENTRIES / 8;
            max_bytes += MAX_BYTES / 8;
        }
        self.entries.len() < max_entries && self.bytes + event.encoded_len() <= max_bytes
    }

    fn count_loss(&mut self, mut kind: LossKind) {
        if self.losses.len() >= MAX_LOSS_KINDS && !self.losses.contains_key(&kind) {
            kind = LossKind::of_profile(kind.profile, kind.reason);
        }
        *self.losses.entry(kind).or_default() += 1;
    }

    /// Turns the counts of dropped events into entries.
    fn queue_losses(&mut self) {
        for (kind, count) in mem::take(&mut self.losses) {
            self.append(entry::Entry::Loss(kind.into_loss(Some(count))));
        }
    }

    fn append(&mut self, entry: entry::Entry) {
        let encoded = Entry { entry: Some(entry) }.encode_to_vec();
        self.bytes += encoded.len();
        self.entries.push_back(encoded.into());
    }

    /// The number that the broker must acknowledge to have everything so far, losses included.
    pub(super) fn end(&mut self) -> u64 {
        self.queue_losses();
        self.acknowledged + self.entries.len() as u64
    }

    /// The next unacknowledged entries after number `last_sent`.
    pub(super) fn batch_after(&mut self, last_sent: u64) -> Batch {
        // While the outbox is congested, the counts keep growing instead of each taking an entry.
        if !self.is_congested() {
            self.queue_losses();
        }

        let last_sent = last_sent.max(self.acknowledged);
        let already_sent = (last_sent - self.acknowledged) as usize;
        let mut batch = Batch {
            first_sequence: last_sent + 1,
            entries: Vec::new(),
        };
        let mut bytes = 0;
        for entry in self.entries.iter().skip(already_sent) {
            bytes += entry.len();
            // An entry that is larger than a batch goes in a batch of its own.
            if bytes > BATCH_BYTES && !batch.entries.is_empty() {
                break;
            }
            batch.entries.push(entry.clone());
        }

        self.sent = self.sent.max(batch.last_sequence());
        batch
    }

    /// Forgets the entries up to and including number `sequence`.
    pub(super) fn acknowledge(&mut self, sequence: u64) {
        while self.acknowledged < sequence
            && let Some(entry) = self.entries.pop_front()
        {
            self.bytes -= entry.len();
            self.acknowledged += 1;
        }
        if self.entries.is_empty() && self.losses.is_empty() {
            self.profiles.clear();
        }
    }

    /// Adds the last entry, and returns whether any earlier entries are unacknowledged.
    pub(super) fn say_goodbye(&mut self) -> bool {
        let has_unacknowledged = self.end() > self.acknowledged;
        self.append(entry::Entry::Goodbye(Goodbye {}));
        has_unacknowledged
    }

    /// What would be lost if the process ended at some later time: an unknown number of events in
    /// each profile that has any waiting.
    pub(super) fn at_risk(&self) -> Vec<Loss> {
        let mut losses = Vec::new();
        for profile in &self.profiles {
            losses.push(LossKind::of_profile(profile.clone(), UNSENT).into_loss(None));
        }
        losses
    }

    /// What is lost if the process ends now.
    pub(super) fn abandoned(&self) -> Vec<Loss> {
        let mut counts = BTreeMap::<LossKind, u64>::new();
        for encoded in &self.entries {
            match Entry::decode(encoded.clone()).unwrap_or_default().entry {
                Some(entry::Entry::Event(event)) => {
                    *counts.entry(LossKind::of_event(event, UNSENT)).or_default() += 1;
                }
                Some(entry::Entry::Loss(loss)) => {
                    let count = loss.count();
                    let kind = LossKind {
                        profile: loss.profile,
                        hook: loss.hook,
                        tool: loss.tool,
                        reason: UNSENT,
                    };
                    *counts.entry(kind).or_default() += count;
                }
                Some(entry::Entry::Goodbye(_)) | None => {}
            }
        }

        // An entry that was sent but not acknowledged may have arrived, so no count is then exact.
        let is_exact = self.sent <= self.acknowledged;
        let mut losses = Vec::new();
        for (kind, count) in counts {
            losses.push(kind.into_loss(is_exact.then_some(count)));
        }
        losses
    }

    /// Whether the outbox is more than half full.
    pub(super) fn is_congested(&self) -> bool {
        self.entries.len() > MAX_ENTRIES / 2 || self.bytes > MAX_BYTES / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(outbox: &mut Outbox) -> Vec<entry::Entry> {
        let mut taken = Vec::new();
        loop {
            let batch = outbox.batch_after(0);
            if batch.entries.is_empty() {
                return taken;
            }
            outbox.acknowledge(batch.last_sequence());
            for encoded in batch.entries {
                taken.push(Entry::decode(encoded).unwrap().entry.unwrap());
            }
        }
    }

    fn batch(first_sequence: u64, entries: &[Bytes]) -> Batch {
        Batch {
            first_sequence,
            entries: entries.to_vec(),
        }
    }

    #[test]
    fn overflow_is_counted_in_place_and_closing_events_still_fit() {
        let mut outbox = Outbox::default();
        for _ in 0..MAX_ENTRIES + 7 {
            outbox.push(Event::new("on_stream_delta", "work"));
        }
        outbox.push(Event::new("on_session_end", "work"));
        outbox.push(Event::new("on_stream_delta", "work"));

        let taken = take_all(&mut outbox);
        let [
            entry::Entry::Loss(before),
            entry::Entry::Event(close),
            entry::Entry::Loss(after),
        ] = &taken[MAX_ENTRIES..]
        else {
            panic!("{:?}", &taken[MAX_ENTRIES..]);
        };
        assert_eq!(
            (before.count, close.hook.as_str(), after.count),
            (Some(7), "on_session_end", Some(1))
        );
    }

    #[test]
    fn what_is_abandoned_is_counted_only_if_none_of_it_may_have_arrived() {
        let mut outbox = Outbox::default();
        for _ in 0..3 {
            outbox.push(Event::new("a", "work"));
        }
        assert_eq!(
            (outbox.at_risk()[0].count, outbox.abandoned()[0].count),
            (None, Some(3))
        );
        outbox.batch_after(0);
        assert_eq!(outbox.abandoned()[0].count, None);
        outbox.acknowledge(3);
        assert!(
            !outbox.say_goodbye() && outbox.at_risk().is_empty() && outbox.abandoned().is_empty()
        );
    }

    #[test]
    fn what_was_not_acknowledged_is_sent_again_under_the_same_numbers() {
        let mut outbox = Outbox::default();
        for hook in ["a", "b", "c"] {
            outbox.push(Event::new(hook, "work"));
        }
        let sent = outbox.batch_after(0).entries;
        outbox.acknowledge(1);
        assert_eq!(outbox.batch_after(3), batch(4, &[]));
        assert_eq!(outbox.batch_after(0), batch(2, &sent[1..]));
    }
}
