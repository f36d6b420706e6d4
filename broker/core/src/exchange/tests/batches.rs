//! Several events in one delivery, and one reply for many. A batch is written as `a1+a2`.

use super::*;

fn batching(max_in_flight: u32) -> Hello {
    let mut hello = window(max_in_flight);
    hello.features.push(wire::BATCHES.into());
    hello
}

impl Rig {
    fn observe_each(&mut self, slot: Slot, names: &str) {
        for name in names.split(' ') {
            self.observe_in(slot, name);
        }
    }

    /// Sends one reply, and returns the names of the items that it settles.
    fn reply_from(&mut self, acknowledges_from: u64, delivery_id: u64, outcome: Outcome) -> String {
        let reply = Reply {
            delivery_id,
            acknowledges_from,
            outcome: outcome.into(),
            ..Reply::default()
        };
        self.exchange.handle_reply(self.stream, reply, self.now);
        self.collect_outputs();
        let names = self.settled.drain(..).map(|(name, how)| match how {
            Settlement::Acknowledged => name,
            _ => format!("{name}!"),
        });
        Vec::from_iter(names).join(" ")
    }
}

#[test]
fn only_a_plugin_that_names_the_feature_gets_batches_and_none_exceeds_its_window() {
    for (hello, sent) in [(window(4), "a1 a2 b1 a3"), (batching(4), "a1+a2+b1+a3")] {
        let mut rig = Rig::new(&hello).unshared();
        rig.observe_each(0, "a1 a2 b1 a3 a4");
        assert_eq!(rig.sent(), sent);
    }
}

#[test]
fn a_batch_has_one_profile_and_no_more_than_that_profiles_share() {
    let mut rig = Rig::new(&batching(10));
    rig.observe_each(0, "a1 a2 a3 a4 a5 a6 a7");
    rig.observe_each(1, "b1 b2 b3 b4");
    assert_eq!(rig.sent(), "a1+a2+a3+a4+a5 b1+b2");
}

#[test]
fn a_batch_ends_before_a_gap_an_expired_event_and_a_large_one() {
    let mut rig = Rig::new(&batching(20)).unshared();
    rig.observe_each(0, "a1 a2");
    let item = Item::Gap(Gap::new(GapReason::SourceLost, None));
    let receipt = None;
    rig.exchange.handle_observed([(0, Entry { item, receipt })]);
    rig.observe_each(0, "a3 a4");
    rig.observe_expiring(0, "a5", Some(rig.now));
    rig.observe("small", 0);
    rig.observe("large", 40_000);
    rig.observe("last", 0);
    let sent = "a1+a2 [source_lost] a3+a4 [expired] small large last";
    assert_eq!(rig.sent(), sent);
}

#[test]
fn a_batch_has_at_most_128_events_and_128_kib_and_fits_the_plugins_frames() {
    let small_frames = Hello {
        max_frame_bytes: 64 << 10,
        ..batching(999)
    };
    for (hello, bytes, first_batch) in [
        (batching(999), 0, 128),
        (batching(999), 10_000, 13),
        (small_frames, 10_000, 3),
    ] {
        let mut rig = Rig::new(&hello).unshared();
        for _ in 0..200 {
            rig.observe("e", bytes);
        }
        let NextFrame::Send(batch) = rig.poll() else {
            panic!("nothing was sent");
        };
        assert_eq!(1 + batch.following.len(), first_batch);
    }
}

#[test]
fn after_a_crash_the_events_of_a_batch_come_one_at_a_time() {
    let mut rig = Rig::new(&batching(9)).unshared();
    rig.observe_each(0, "a1 a2");
    assert_eq!(rig.sent(), "a1+a2");
    rig.observe_each(0, "a3 a4");
    rig.exchange.handle_disconnect(rig.stream, rig.now);
    rig.connect(&batching(9));
    for sent in ["a1", "a2", "a3+a4"] {
        assert_eq!(rig.sent(), sent);
        let last = rig.unanswered.pop_back().unwrap();
        rig.reply_from(0, last, Outcome::Allow);
    }
}

#[test]
fn a_refused_event_comes_again_without_the_rest_of_its_session() {
    let mut rig = Rig::new(&batching(9)).unshared();
    rig.observe_each(0, "a1 a2");
    assert_eq!(rig.sent(), "a1+a2");
    rig.refuse(Duration::ZERO);
    rig.refuse(Duration::ZERO);
    rig.wait();
    rig.observe_each(0, "b1");
    assert_eq!(rig.sent(), "a1+b1");
}

#[test]
fn a_reply_acknowledges_its_range_and_has_its_own_outcome_only_for_its_own_delivery() {
    let mut rig = Rig::new(&batching(9)).unshared();
    rig.observe_each(0, "a1 b1 a2 a3 a4");
    rig.sent();
    let ids = Vec::from(rig.unanswered.clone());
    assert_eq!(rig.reply_from(ids[1], ids[3], Outcome::Error), "b1 a2 a3!");
    // A range that is the wrong way round is empty.
    assert_eq!(rig.reply_from(u64::MAX, ids[0], Outcome::Allow), "a1");
    assert_eq!(rig.reply_from(1, u64::MAX, Outcome::Allow), "a4");
    assert!(!rig.exchange.has_in_flight());
}

#[test]
fn a_range_answers_no_call() {
    let mut rig = Rig::new(&batching(9)).unshared();
    let call = rig.call(0, "call", 0);
    rig.observe_each(0, "a1 a2");
    assert_eq!(rig.sent(), "call a1+a2");
    let last = rig.unanswered[2];
    assert_eq!(rig.reply_from(1, last, Outcome::Allow), "a1 a2");
    assert!(!rig.answers.contains_key(&call) && rig.exchange.has_in_flight());
}
