use hookwire_proto::v1::Entry;
use prost::Message;

use super::*;

const MAX_ENTRIES: usize = 16_384;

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
    assert!(!outbox.say_goodbye() && outbox.at_risk().is_empty() && outbox.abandoned().is_empty());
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

fn event(profile: &str, hook: &str, number: u64, bytes: usize) -> Event {
    Event {
        id: number.to_string(),
        payload: [("text".to_owned(), Bytes::from(vec![b'1'; bytes]))].into(),
        ..Event::new(hook, profile)
    }
}

/// Sends all that the windows allow, and returns the number of the last entry.
fn send_all(outbox: &mut Outbox, mut last_sent: u64) -> u64 {
    loop {
        let batch = outbox.batch_after(last_sent);
        if batch.entries.is_empty() {
            return last_sent;
        }
        last_sent = batch.last_sequence();
    }
}

fn small_outbox() -> Outbox {
    let size = |entries, bytes| Size { entries, bytes };
    let limits = Limits {
        ordinary: size(64, 64_000),
        total: size(72, 72_000),
        profile_window: size(16, 6000),
        window: size(48, 48_000),
    };
    Outbox {
        limits,
        ..Outbox::default()
    }
}

#[test]
fn a_quiet_profile_loses_nothing_and_does_not_wait_behind_a_flood() {
    for (hook, bytes) in [("a", 1), ("a", 5000), ("on_session_end", 1)] {
        let mut outbox = small_outbox();
        for number in 0..20 {
            for _ in 0..100 {
                outbox.push(event("noisy", hook, 0, bytes));
            }
            outbox.push(event("quiet", "a", number, 500));
        }
        let taken = take_all(&mut outbox);
        let is_quiet = |entry: &&entry::Entry| matches!(entry, entry::Entry::Event(event) if event.profile == "quiet");
        assert_eq!(taken.iter().filter(is_quiet).count(), 20);
        assert!(is_quiet(&&taken[1]));
    }
}

#[test]
fn what_is_abandoned_includes_the_events_that_were_dropped() {
    let mut outbox = small_outbox();
    for _ in 0..100 {
        outbox.push(Event::new("a", "work"));
    }
    assert_eq!(outbox.abandoned()[0].count, Some(100));
}

#[test]
fn a_receipt_is_expected_unless_a_flood_a_full_window_or_a_slow_broker_is_in_the_way() {
    let mut outbox = Outbox::default();
    for _ in 0..5000 {
        outbox.push(Event::new("a", "noisy"));
    }
    let sent = send_all(&mut outbox, 0);
    outbox.push(Event::new("a", "quiet"));
    assert!(!outbox.expects_receipt(Some("quiet")));

    // The broker has received the flood, and a store holds up the acknowledgement.
    outbox.receive(sent);
    assert!(outbox.expects_receipt(Some("quiet")) && !outbox.expects_receipt(Some("noisy")));

    let sent = send_all(&mut outbox, sent);
    let last = outbox.last_ticket();
    outbox.mark_slow();
    assert!(!outbox.expects_receipt(Some("quiet")) && !outbox.is_received(Some("quiet"), last));
    outbox.receive(sent);
    assert!(outbox.expects_receipt(Some("quiet")) && outbox.is_received(Some("quiet"), last));
    assert!(!outbox.is_received(None, last) && !outbox.is_acknowledged(last));
}

#[test]
fn a_profile_is_at_risk_until_the_present_streams_broker_has_acknowledged_it() {
    let mut outbox = Outbox::default();
    assert!(outbox.push(Event::new("a", "work")));
    let sent = send_all(&mut outbox, 0);
    assert!(outbox.acknowledge(sent));
    assert!(!outbox.push(Event::new("a", "work")) && outbox.at_risk().is_empty());
    assert!(outbox.end_stream() && outbox.at_risk().len() == 1);
}

/// A broker that checks each entry against what was pushed.
#[derive(Default)]
struct Model {
    /// The ticket of each event of each profile, by the event's id.
    pushed: BTreeMap<String, Vec<Ticket>>,
    /// How many events of each profile have come, or were counted in a gap.
    accounted: BTreeMap<String, usize>,
    /// Every entry, with the first ticket that it accounts for.
    entries: Vec<(Bytes, Option<Ticket>)>,
    has_goodbye: bool,
}

impl Model {
    fn take(&mut self, batch: Batch) {
        for (number, encoded) in (batch.first_sequence as usize..).zip(batch.entries) {
            if let Some((earlier, _)) = self.entries.get(number - 1) {
                assert_eq!(*earlier, encoded, "an entry has changed its number");
                continue;
            }
            assert!(number == self.entries.len() + 1 && !self.has_goodbye);
            let ticket = match Entry::decode(encoded.clone()).unwrap().entry.unwrap() {
                entry::Entry::Event(event) => {
                    let next = self.accounted.get(&event.profile).unwrap_or(&0);
                    assert_eq!(event.id, next.to_string(), "a gap is wrong or out of place");
                    Some(self.account(event.profile, 1))
                }
                entry::Entry::Loss(loss) => {
                    assert_ne!(loss.profile, "quiet");
                    Some(self.account(loss.profile.clone(), loss.count() as usize))
                }
                entry::Entry::Goodbye(_) => {
                    self.has_goodbye = true;
                    None
                }
            };
            self.entries.push((encoded, ticket));
        }
    }

    /// Returns the ticket of the first of the events.
    fn account(&mut self, profile: String, count: usize) -> Ticket {
        let accounted = self.accounted.entry(profile.clone()).or_default();
        *accounted += count;
        self.pushed[&profile][*accounted - count]
    }

    /// Whether an entry up to number `acknowledged` stands for each push up to `last`.
    fn is_acknowledged(&self, acknowledged: u64, last: Ticket) -> bool {
        let mut open: Vec<_> = self.entries[acknowledged as usize..]
            .iter()
            .filter_map(|(_, ticket)| *ticket)
            .collect();
        for (profile, tickets) in &self.pushed {
            open.extend(tickets.get(*self.accounted.get(profile).unwrap_or(&0)));
        }
        open.iter().all(|&ticket| ticket > last)
    }
}

#[test]
fn every_event_arrives_in_order_or_is_counted_in_its_place_within_the_bounds() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut outbox = small_outbox();
        let mut model = Model::default();
        let mut last_sent = 0;
        let acknowledgements_in_100 = random.u32(0..10);
        for _ in 0..600 {
            match random.u32(0..100) {
                0 => {
                    outbox.end_stream();
                    last_sent = 0;
                }
                1..10 => {
                    let batch = outbox.batch_after(last_sent);
                    last_sent = batch.last_sequence();
                    model.take(batch);
                }
                roll if roll - 10 < acknowledgements_in_100 => {
                    outbox.acknowledge(random.u64(0..=last_sent));
                }
                _ => push_at_random(&mut outbox, &mut model, &mut random),
            }

            let held = outbox.queues.values().map(Queue::held);
            assert_eq!(
                held.fold(Size::default(), |sum, size| sum + size),
                outbox.held
            );
            let waiting = outbox.held - outbox.in_window;
            assert!(waiting.fits(outbox.limits.total), "seed {seed}");
            assert!(outbox.in_window.entries <= outbox.limits.window.entries);
            let last = Ticket(random.u64(0..=outbox.last_ticket.0));
            if outbox.is_acknowledged(last) {
                assert!(model.is_acknowledged(outbox.acknowledged, last));
            }
        }

        outbox.say_goodbye();
        while !outbox.is_empty() {
            let batch = outbox.batch_after(0);
            assert!(!batch.entries.is_empty(), "seed {seed} is stuck");
            outbox.acknowledge(batch.last_sequence());
            model.take(batch);
        }
        assert!(outbox.is_acknowledged(outbox.last_ticket()));
        assert!(model.has_goodbye && outbox.held == Size::default());
        for (profile, tickets) in &model.pushed {
            assert_eq!(model.accounted[profile], tickets.len(), "seed {seed}");
        }
    }
}

/// The profile `quiet` never holds more than a few small events, and the others flood.
fn push_at_random(outbox: &mut Outbox, model: &mut Model, random: &mut fastrand::Rng) {
    let is_quiet = outbox
        .queues
        .get("quiet")
        .is_none_or(|queue| queue.held().entries < 3);
    let (profile, bytes) = match random.u32(0..10) {
        0 if is_quiet => ("quiet", random.usize(0..300)),
        0..3 => ("large", random.usize(0..30_000)),
        3..6 => ("medium", random.usize(0..3000)),
        _ => ("many", 1),
    };
    let hook = random.choice(["a", "b", "c", "on_session_end"]).unwrap();
    let tickets = model.pushed.entry(profile.to_owned()).or_default();
    let held_before = outbox.held;
    outbox.push(event(profile, hook, tickets.len() as u64, bytes));
    tickets.push(outbox.last_ticket());
    assert!(outbox.held.fits(outbox.limits.total) || outbox.held.fits(held_before));
}
