//! Tests what a cursor feeds after restarts, after changes of the shares, and after losses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::FutureExt;
use hookwire_core::item::GapReason;
use tokio::sync::Notify;

use super::{Cursor, Progress, SavedCursor, Share, Stamp};

const PARTITIONS: u32 = 6;

fn resume(stream: &str, saved: &[SavedCursor]) -> Progress {
    Progress::resume(stream, Share::ALL, PARTITIONS, saved)
}

/// Returns the progress of an observer that has answered the first five messages.
fn five_answered() -> Progress {
    let mut progress = Progress::new("s", Share::ALL);
    progress.handle_read(Stamp {
        number: 5,
        unix_nanos: 50,
    });
    progress.skip_to(6);
    progress
}

#[test]
fn through_restarts_and_changes_of_the_shares_exactly_the_unanswered_messages_are_fed() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut partition_of = BTreeMap::new();
        let mut answered = BTreeSet::new();
        let mut saved = BTreeMap::<String, SavedCursor>::new();

        for _ in 0..12 {
            for _ in 0..rng.u8(..10) {
                partition_of.insert(partition_of.len() as u64 + 1, rng.u32(..PARTITIONS));
            }
            let count = rng.u32(1..=3);
            let index = rng.u32(..count);
            let share = Share { index, count };
            let all: Vec<_> = saved.values().cloned().collect();
            let mut progress = Progress::resume("s", share, PARTITIONS, &all);

            let mut fed = Vec::new();
            for (&number, &partition) in partition_of.range(progress.next()..) {
                if progress.needs(number, Some(partition)) {
                    fed.push(progress.handle_fed(number + 1));
                } else {
                    progress.skip_to(number + 1);
                }
            }
            let mut expected: Vec<u64> = partition_of.keys().copied().collect();
            expected.retain(|number| share.covers(partition_of[number]));
            expected.retain(|number| !answered.contains(number));
            assert_eq!(fed, expected, "seed {seed}");

            for number in fed.into_iter().filter(|_| rng.u8(..4) > 0) {
                progress.handle_answer(number);
                answered.insert(number);
            }
            saved.insert(share.token(), progress.to_saved(""));
        }
    }
}

#[test]
fn a_gap_for_a_deleted_stream_is_owed_until_it_is_answered() {
    let progress = resume("new", &[five_answered().to_saved("")]);
    let mut progress = resume("new", &[progress.to_saved("")]);
    assert_eq!(progress.next(), 1);
    assert_eq!(progress.gap_to_feed(), Some(GapReason::StoreDamaged));

    let number = progress.handle_owed_gap_fed();
    assert_eq!(progress.gap_to_feed(), None);
    progress.handle_answer(number);
    assert_eq!(resume("new", &[progress.to_saved("")]).gap_to_feed(), None);
}

#[test]
fn numbers_that_a_stream_gives_out_again_are_not_skipped_in_silence() {
    let mut shortened = five_answered();
    assert!(shortened.is_beyond(3) && !shortened.is_beyond(5));
    shortened.handle_lost_end(3);
    assert!(shortened.needs(4, Some(0)) && !shortened.needs(3, Some(0)));
    assert_eq!(shortened.gap_to_feed(), Some(GapReason::StoreDamaged));

    for (unix_nanos, gap) in [(50, None), (51, Some(GapReason::StoreDamaged))] {
        let mut refilled = resume("s", &[five_answered().to_saved("")]);
        let number = refilled.start();
        refilled.handle_read(Stamp { number, unix_nanos });
        assert_eq!(refilled.gap_to_feed(), gap);
    }
}

#[test]
fn an_expired_gap_leaves_out_what_was_answered_and_counts_once_if_it_is_fed_again() {
    let mut progress = Progress::new("s", Share::ALL);
    progress.handle_fed(2);
    let second = progress.handle_fed(3);
    progress.handle_answer(second);
    progress.rewind();
    assert_eq!(progress.count_expired(11), 9);
    progress.handle_fed(11);

    progress.rewind();
    assert_eq!(progress.unsettled_before(13), 11);
    assert_eq!(progress.count_expired(13), 2);
}

#[test]
fn the_answer_to_one_gap_does_not_settle_a_later_loss() {
    let mut progress = five_answered();
    progress.owe_gap(GapReason::StoreDamaged);
    let number = progress.handle_owed_gap_fed();
    progress.owe_gap(GapReason::StoreDamaged);
    assert_eq!(progress.gap_to_feed(), None);
    progress.handle_answer(number);
    assert_eq!(progress.gap_to_feed(), Some(GapReason::StoreDamaged));
}

#[test]
fn another_shares_cursor_hides_neither_a_deleted_stream_nor_a_number_that_is_used_again() {
    let half = |index, stream| {
        let mut progress = Progress::new(stream, Share { index, count: 2 });
        progress.skip_to(6);
        progress.to_saved("")
    };
    let progress = resume("new", &[half(0, "new"), half(1, "old")]);
    assert_eq!(progress.gap_to_feed(), Some(GapReason::StoreDamaged));

    let mut progress = resume("s", &[half(0, "s"), half(1, "s")]);
    progress.handle_lost_end(3);
    let progress = resume("s", &[half(0, "s"), half(1, "s"), progress.to_saved("")]);
    assert!(progress.needs(4, Some(0)));
}

#[test]
fn an_overstated_backlog_is_corrected_and_one_that_was_seen_stays_until_its_loss_is_noted() {
    let mut progress = five_answered();
    progress.handle_end(9);
    assert_eq!(progress.unread(), 4);
    progress.handle_end(5);
    assert_eq!((progress.unread(), progress.gap_to_feed()), (0, None));

    progress.handle_newest(Stamp {
        number: 7,
        unix_nanos: 70,
    });
    // The stream's end is checked only while something is unread.
    progress.handle_end(5);
    assert_eq!(progress.unread(), 2);
    progress.handle_lost_unread(5);
    assert_eq!(progress.unread(), 0);
}

#[test]
fn a_newer_end_is_saved_although_the_observer_answers_nothing() {
    let progressed = Arc::new(Notify::new());
    let cursor = Cursor::new(five_answered(), Arc::clone(&progressed));
    let newest = Stamp {
        number: 7,
        unix_nanos: 70,
    };
    cursor.note_newest(newest);
    assert!(progressed.notified().now_or_never().is_some());
    assert_eq!(cursor.progress().to_saved("").newest, Some(newest));
}
