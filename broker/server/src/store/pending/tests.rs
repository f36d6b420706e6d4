use bytes::Bytes;
use hookwire_core::item::ObservedEvent;
use tokio::time::advance;

use super::*;
use crate::store::testing::queue_name;

fn events(count: usize, bytes: &Bytes) -> Vec<Item> {
    let event = || Item::Event(ObservedEvent::new(bytes.clone(), false));
    std::iter::repeat_with(event).take(count).collect()
}

fn noted_profiles(ledger: &Ledger) -> Vec<String> {
    let owed = ledger.owed().into_iter();
    owed.map(|owed| owed.profile).collect()
}

fn has_problem(pending: &Pending) -> bool {
    let mut statuses = pending.take_statuses().into_iter();
    statuses.any(|(_, status)| status.problem.is_some())
}

#[tokio::test(start_paused = true)]
async fn only_a_stalled_queue_is_noted_and_shown_and_only_until_its_events_are_stored() {
    let ledger = Ledger::default();
    let pending = Pending::new(ledger.clone());
    let source = Arc::new(Source::default());
    let admit = |slot| {
        let items = events(1, &Bytes::new());
        pending
            .admit(queue_name(slot), items, Some(&source))
            .unwrap()
    };

    // The second queue always has something pending, but its store is only slow.
    let (stuck, stuck_ticket) = admit(0);
    let mut slow = admit(1).0;
    assert_eq!(noted_profiles(&ledger), [""; 0]);
    for _ in 0..8 {
        advance(STALLED_AFTER / 2).await;
        pending.handle_tick();
        std::mem::replace(&mut slow, admit(1).0).done.report();
    }
    assert_eq!(noted_profiles(&ledger), [queue_name(0).profile]);
    assert_eq!(*stuck_ticket.borrow(), Safety::Noted);
    assert!(has_problem(&pending));

    // The source need not wait a second for each later batch.
    let (later, later_ticket) = admit(0);
    assert_eq!(*later_ticket.borrow(), Safety::Noted);
    stuck.done.report();
    assert_eq!(noted_profiles(&ledger), [queue_name(0).profile]);
    later.done.report();
    assert_eq!(*later_ticket.borrow(), Safety::Stored);
    assert_eq!(noted_profiles(&ledger), [""; 0]);
    assert!(!has_problem(&pending));
}

#[tokio::test(start_paused = true)]
async fn what_nobody_would_send_again_is_noted_at_once_and_a_dropped_append_stays_noted() {
    let ledger = Ledger::default();
    let pending = Pending::new(ledger.clone());
    let admit = |slot| pending.admit(queue_name(slot), events(1, &Bytes::new()), None);
    let stored = admit(0).unwrap().0;
    drop(admit(1));
    assert_eq!(noted_profiles(&ledger).len(), 2);
    stored.done.report();
    assert_eq!(noted_profiles(&ledger), [queue_name(1).profile]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_overflows_gets_a_counted_gap_in_place_and_leaves_room_for_another() {
    let ledger = Ledger::default();
    let pending = Pending::new(ledger.clone());
    let source = Arc::new(Source::default());
    let large = Bytes::from(vec![0; 1 << 20]);
    let admit = |slot, count| pending.admit(queue_name(slot), events(count, &large), Some(&source));

    let (first, _) = admit(0, 300).unwrap();
    assert_eq!(first.items.len(), 256);
    assert!(admit(0, 6).is_none());
    assert_eq!(admit(1, 100).unwrap().0.items.len(), 100);
    assert_eq!(noted_profiles(&ledger), [queue_name(0).profile]);

    first.done.report();
    assert_eq!(pending.handle_tick(), [queue_name(0)]);
    let (next, _) = admit(0, 1).unwrap();
    let counts: Vec<_> = next.items.iter().map(Item::events).collect();
    assert_eq!(counts, [Some(50), Some(1)]);
    assert_eq!(noted_profiles(&ledger), [queue_name(0).profile]);
    next.done.report();
    assert_eq!(noted_profiles(&ledger), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_barrier_waits_for_the_newest_append_of_its_own_queues_only() {
    let pending = Pending::new(Ledger::default());
    let admit = |slot| pending.admit(queue_name(slot), events(1, &Bytes::new()), None);
    let [older, newest, _of_another_queue] = [0, 0, 1].map(|slot| admit(slot).unwrap().0);
    let tickets = pending.last_tickets(&[queue_name(0)]);
    let is_passed = || tickets.iter().all(|it| *it.borrow() == Safety::Stored);

    older.done.report();
    assert!(!is_passed());
    newest.done.report();
    assert!(is_passed());
}
