//! A source's numbered entries, kept until the broker acknowledges them. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use hookwire_proto::{
    names,
    v1::{Entry, Event, Goodbye, Loss, entry},
    wire,
};
use prost::Message;

const MAX_ENTRIES: usize = 16_384;
const MAX_BYTES: usize = 64 << 20;
/// Beyond this many kinds of loss, they are counted by profile alone.
const MAX_LOSS_KINDS: usize = 1024;
const UNSENT: &str = "source_unsent";
/// Small enough that the broker gets to a decision between two batches.
const BATCH_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    entries: VecDeque<Bytes>,
    bytes: usize,
    /// The number of the last entry that was acknowledged, and so of the one before `entries[0]`.
    acknowledged: u64,
    /// Drops that have yet to take their place in the order, by profile, hook, tool and reason.
    losses: BTreeMap<(String, String, String, &'static str), u64>,
    /// The number of the last entry that was ever sent.
    sent: u64,
    /// Each profile that has had an entry since the outbox was last empty.
    profiles: BTreeSet<String>,
}

impl Outbox {
    pub(super) fn push(&mut self, mut event: Event) {
        if !self.profiles.contains(&event.profile)
            && names::is_valid(&event.profile)
            && self.profiles.len() < MAX_LOSS_KINDS
        {
            self.profiles.insert(event.profile.clone());
        }
        if !event.trim_to(wire::MAX_EVENT_BYTES) {
            return self.lose(Event::new("", wire::cut(event.profile, 65)), "oversize");
        }
        // An eighth more is kept for closing events, so that they are the last to be dropped.
        let limit = |max: usize| {
            if event.is_closing() {
                max + max / 8
            } else {
                max
            }
        };
        if self.entries.len() >= limit(MAX_ENTRIES)
            || self.bytes + event.encoded_len() > limit(MAX_BYTES)
        {
            return self.lose(event, "source_overflow");
        }
        self.place_losses();
        self.append(entry::Entry::Event(event));
    }

    fn lose(&mut self, event: Event, reason: &'static str) {
        let mut kind = (event.profile, event.hook, event.tool, reason);
        if self.losses.len() >= MAX_LOSS_KINDS && !self.losses.contains_key(&kind) {
            kind = (kind.0, String::new(), String::new(), reason);
        }
        *self.losses.entry(kind).or_default() += 1;
    }

    fn place_losses(&mut self) {
        for ((profile, hook, tool, reason), count) in std::mem::take(&mut self.losses) {
            self.append(entry::Entry::Loss(Loss {
                profile,
                hook,
                tool,
                reason: reason.to_owned(),
                count: Some(count),
            }));
        }
    }

    fn append(&mut self, entry: entry::Entry) {
        let encoded = Entry { entry: Some(entry) }.encode_to_vec();
        self.bytes += encoded.len();
        self.entries.push_back(encoded.into());
    }

    /// The number that the broker must acknowledge to have everything so far.
    pub(super) fn end(&mut self) -> u64 {
        self.place_losses();
        self.acknowledged + self.entries.len() as u64
    }

    /// The next entries after number `sent`, with the number of the first.
    pub(super) fn batch_after(&mut self, sent: u64) -> (u64, Vec<Bytes>) {
        if !self.is_congested() {
            self.place_losses();
        }
        let sent = sent.max(self.acknowledged);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for entry in self
            .entries
            .iter()
            .skip((sent - self.acknowledged) as usize)
        {
            bytes += entry.len();
            if bytes > BATCH_BYTES && !batch.is_empty() {
                break;
            }
            batch.push(entry.clone());
        }
        self.sent = self.sent.max(sent + batch.len() as u64);
        (sent + 1, batch)
    }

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

    /// Adds the last entry, and says whether any before it are unacknowledged.
    pub(super) fn say_goodbye(&mut self) -> bool {
        let had_unsent = self.end() > self.acknowledged;
        self.append(entry::Entry::Goodbye(Goodbye {}));
        had_unsent
    }

    /// What would be lost if the process ended some time from now: events of these profiles, in unknown number.
    pub(super) fn at_risk(&self) -> Vec<Loss> {
        self.profiles
            .iter()
            .map(|profile| Loss {
                profile: profile.clone(),
                reason: UNSENT.to_owned(),
                ..Loss::default()
            })
            .collect()
    }

    /// What is lost as the process ends now. It can be counted only if none of it may have reached the broker.
    pub(super) fn abandoned(&self) -> Vec<Loss> {
        let mut counts = BTreeMap::<_, u64>::new();
        for entry in self
            .entries
            .iter()
            .filter_map(|encoded| Entry::decode(encoded.clone()).ok()?.entry)
        {
            match entry {
                entry::Entry::Event(event) => {
                    *counts
                        .entry((event.profile, event.hook, event.tool))
                        .or_default() += 1
                }
                entry::Entry::Loss(loss) => {
                    *counts
                        .entry((loss.profile.clone(), loss.hook.clone(), loss.tool.clone()))
                        .or_default() += loss.count()
                }
                entry::Entry::Goodbye(_) => {}
            }
        }
        let is_exact = self.sent <= self.acknowledged;
        let loss = |((profile, hook, tool), count)| Loss {
            profile,
            hook,
            tool,
            reason: UNSENT.to_owned(),
            count: is_exact.then_some(count),
        };
        counts.into_iter().map(loss).collect()
    }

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
            let (first, batch) = outbox.batch_after(0);
            if batch.is_empty() {
                return taken;
            }
            outbox.acknowledge(first + batch.len() as u64 - 1);
            taken.extend(
                batch
                    .into_iter()
                    .map(|bytes| Entry::decode(bytes).unwrap().entry.unwrap()),
            );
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
        (0..3).for_each(|_| outbox.push(Event::new("a", "work")));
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
        let (_, sent) = outbox.batch_after(0);
        outbox.acknowledge(1);
        assert_eq!(outbox.batch_after(3), (4, vec![]));
        assert_eq!(outbox.batch_after(0), (2, sent[1..].to_vec()));
    }
}
