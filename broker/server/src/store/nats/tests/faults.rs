//! Tests that elections, restarts and losses on NATS repeat nothing, and lose nothing in silence.

use std::collections::HashSet;

use anyhow::ensure;
use async_nats::jetstream::message::PublishMessage;
use futures::TryStreamExt;
use hookwire_core::limits::QueueLimits;
use prost::Message;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::{
    sidecar::test_observer::{Observer, Told, numbered},
    store::{
        Request,
        destination::Destinations,
        nats::{NatsStore, cursor::SavedCursor},
        testing::{destinations, events, queue_name},
        tests::StoreThread,
    },
};

fn damaged() -> Told {
    Told::Gap("store_damaged".into(), None)
}

fn step_down(server: &NatsServer, stream: &str) {
    on_nats(server, async |jetstream| {
        let subject = format!("STREAM.LEADER.STEPDOWN.{stream}");
        let answer: Value = jetstream.request(subject, &serde_json::json!({})).await?;
        ensure!(answer["success"] == true, "{answer}");
        Ok(())
    });
}

#[test]
fn elections_a_killed_server_and_a_restart_of_the_broker_repeat_nothing() {
    let [first, mut second, _third] = NatsServer::cluster();
    let mut rig = rig_on(first, 16);
    let mut sent = 0;
    let mut deliver_more = |rig: &mut Rig| {
        rig.send(20);
        sent += 20;
        // Half of the new events are with the observer when the next fault comes.
        assert_eq!(rig.work_until(sent - 10), events(0..sent - 10));
    };

    deliver_more(&mut rig);
    step_down(server(&mut rig), STREAM);
    step_down(server(&mut rig), "test~cursors");
    deliver_more(&mut rig);
    second.kill();
    deliver_more(&mut rig);

    // A stopping broker does not wait for an election, so the answers must have been saved.
    until_saved(&mut rig, 50);
    rig.restart();
    assert_eq!(rig.work_until(60), events(0..60));
}

/// Waits until NATS has a cursor for which the first `count` messages are settled.
pub(super) fn until_saved(rig: &mut Rig, count: u64) {
    until_saved_as(rig, &[1, count]);
}

fn until_saved_as(rig: &mut Rig, settled: &[u64]) {
    until_cursor(rig, |saved| saved.settled == settled);
}

fn until_cursor(rig: &mut Rig, holds: impl Fn(&SavedCursor) -> bool) {
    on_nats(server(rig), async |jetstream| {
        let cursors = jetstream.get_stream("test~cursors").await?;
        let subject = "test.~cursors.alpha.audit.v2.0of1";
        let message = cursors.get_last_raw_message_by_subject(subject).await?;
        let saved = SavedCursor::decode(message.payload)?;
        ensure!(holds(&saved), "{saved:?}");
        Ok(())
    });
}

#[test]
fn a_restart_of_nats_and_a_lost_consumer_repeat_nothing() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    rig.send(20);
    rig.work_until(10);
    server(&mut rig).restart();
    rig.send(20);
    rig.work_until(30);
    on_nats(server(&mut rig), async |jetstream| {
        let stream = jetstream.get_stream(STREAM).await?;
        for name in stream.consumer_names().try_collect::<Vec<_>>().await? {
            stream.delete_consumer(&name).await?;
        }
        Ok(())
    });
    rig.send(10);
    assert_eq!(rig.work_until(50), events(0..50));
}

#[test]
fn a_restart_repeats_only_the_event_that_was_not_answered() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    rig.send(20);
    rig.observer.connect(50);
    until("the first event has come", || rig.observer.ignore_one());
    until("the others are answered", || {
        rig.observer.work(20);
        rig.observer.told[0].len() == 19
    });
    until_saved_as(&mut rig, &[2, 19]);

    rig.restart();
    rig.send(1);
    assert_eq!(rig.work_until(21)[19..], [Told::Event(0), Told::Event(20)]);
}

#[test]
fn streams_that_are_deleted_while_the_broker_is_stopped_give_a_gap() {
    for deleted in [&[STREAM][..], &[STREAM, "test~cursors", "test"]] {
        let mut rig = Rig::new(Backend::nats(1), Retention::default());
        rig.send(2);
        rig.work_until(1);
        until_saved(&mut rig, 1);
        until("the home has its marker", || {
            rig.folder.path().join(STREAM).exists()
        });
        rig.stop();
        for name in deleted {
            on_nats(server(&mut rig), async |jetstream| {
                Ok(jetstream.delete_stream(name).await?)
            });
        }

        rig.restart();
        rig.send(1);
        assert_eq!(
            rig.work_until(2),
            [Told::Event(0), damaged(), Told::Event(2)]
        );
    }
}

#[test]
fn a_stream_that_is_deleted_under_a_running_broker_gives_a_gap_and_is_made_again() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    rig.send(1);
    rig.work_until(1);
    on_nats(server(&mut rig), async |jetstream| {
        Ok(jetstream.delete_stream(STREAM).await?)
    });
    rig.send(1);
    assert_eq!(
        rig.work_until(2),
        [Told::Event(0), damaged(), Told::Event(1)]
    );
    until_well(&rig);
}

#[test]
fn a_stream_that_loses_events_before_they_are_read_gives_a_gap() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    let send = |rig: &Rig, numbers: std::ops::Range<u64>| {
        let items = numbers.map(|number| super::layout::event(number, "s", 900_000));
        rig.append(queue_name(0), items.collect());
    };
    // This is more than the observer is fed before it answers.
    send(&rig, 0..24);
    server(&mut rig).restart_after("cp -r data earlier");
    send(&rig, 24..26);
    // `status` may count these events before the broker has seen them in the stream itself.
    until_cursor(&mut rig, |saved| {
        saved.newest.is_some_and(|newest| newest.number == 26)
    });
    server(&mut rig).restart_after("rm -r data && mv earlier data");

    rig.work_until(24);
    until("the gap has come", || {
        rig.observer.work(1);
        rig.observer.told[0].contains(&damaged())
    });
    until("nothing is said to wait", || {
        status(&rig).is_some_and(|status| status.waiting == 0)
    });
}

/// Returns a rig whose observer has answered event 0, and whose broker only publishes. That broker
/// has stored events 1 and 2, which NATS has then lost. The returned folder is its home.
fn publishing_after_a_loss() -> (Rig, TempDir) {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    rig.send(1);
    rig.work_until(1);
    until_saved(&mut rig, 1);
    rig.stop();
    server(&mut rig).restart_after("cp -r data earlier");

    let settings = hookwire_config::NatsSettings {
        servers: vec![server(&mut rig).url.parse().unwrap()],
        name: "test".to_owned(),
        partitions: 1,
        share: None,
        ..Default::default()
    };
    let publishing_home = tempfile::tempdir().unwrap();
    let publishing = NatsStore {
        settings,
        folder: publishing_home.path().to_owned(),
        ledger: Default::default(),
        health: Default::default(),
    };
    rig.start_as(publishing);
    rig.send(2);
    server(&mut rig).restart_after("rm -r data && mv earlier data");
    (rig, publishing_home)
}

fn assert_a_gap_follows_event_3(rig: &mut Rig) {
    // A broker that stops waits only briefly for NATS to store the gap.
    on_nats(server(rig), async |jetstream| {
        let stream = jetstream.get_stream(STREAM).await?;
        let stored = stream.cached_info().state.messages;
        ensure!(stored == 3, "the stream has {stored} messages");
        Ok(())
    });
    rig.restart();
    let told = rig.work_until(2);
    assert_eq!(told[..2], [Told::Event(0), Told::Event(3)]);
    until("the gap has come", || {
        rig.observer.work(1);
        rig.observer.told[0][2..] == [damaged()]
    });
}

#[test]
fn events_that_come_and_vanish_while_the_consuming_broker_is_stopped_give_a_gap() {
    let (mut rig, _home) = publishing_after_a_loss();
    rig.send(1);
    assert_a_gap_follows_event_3(&mut rig);
}

#[test]
fn events_that_vanish_give_a_gap_although_the_next_is_confirmed_as_a_duplicate() {
    let (mut rig, _home) = publishing_after_a_loss();
    // Store event 3 first, as an attempt whose confirmation was lost would have.
    let message = numbered_message(3);
    on_nats(server(&mut rig), async |jetstream| {
        let publish = PublishMessage::build()
            .message_id(&message.id)
            .payload(message.payload.clone());
        let subject = "test.alpha.audit.0";
        Ok(jetstream.send_publish(subject, publish).await?.await?)
    });
    rig.send(1);
    assert_a_gap_follows_event_3(&mut rig);
}

#[test]
fn another_shares_cursor_does_not_hide_that_nats_has_lost_everything() {
    let mut rig = Rig::new(Backend::nats(2), Retention::default());
    rig.stop();
    let url = server(&mut rig).url.clone();
    let start = |index, folder: &std::path::Path, observer: &Observer| {
        let settings = hookwire_config::NatsSettings {
            servers: vec![url.parse().unwrap()],
            name: "test".to_owned(),
            partitions: 2,
            share: Some((index, 2)),
            ..Default::default()
        };
        let store = NatsStore {
            settings,
            folder: folder.to_owned(),
            ledger: Default::default(),
            health: Default::default(),
        };
        StoreThread::start(store, destinations(observer, Retention::default()))
    };
    // The second share's home shows that it has read the queue, of which NATS knows nothing.
    std::fs::write(rig.folder.path().join(STREAM), "").unwrap();
    let other_home = tempfile::tempdir().unwrap();
    let first = start(0, other_home.path(), &Observer::new(QueueLimits::NONE));
    until("the first share has saved its cursor", || {
        other_home.path().join(STREAM).exists()
    });

    let second = start(1, rig.folder.path(), &rig.observer);
    rig.observer.connect(50);
    until("the gap has come", || rig.observer.work(1) > 0);
    assert_eq!(rig.observer.told[0], [damaged()]);
    first.close();
    second.close();
}

#[test]
fn a_frozen_server_shows_in_status_until_it_thaws() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    until_well(&rig);
    server(&mut rig).signal(Signal::STOP);
    let stored = rig.start_append(queue_name(0), vec![numbered(0, 0, false)]);
    until_problem(&rig, "NATS");
    assert!(stored.try_recv().is_err());

    server(&mut rig).signal(Signal::CONT);
    assert_eq!(rig.work_until(1), events(0..1));
    until_well(&rig);
}

#[test]
fn an_event_for_a_queue_with_no_destination_is_stored() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    rig.stop();
    rig.start(Destinations {
        known: Vec::new(),
        handed_over: HashSet::new(),
        find: Box::new(|_| None),
    });
    rig.send(1);
    rig.switch(rig.destinations());
    assert_eq!(rig.work_until(1), events(0..1));
}

#[test]
fn feeding_a_queue_again_keeps_the_count_of_expired_events() {
    let retention = Retention {
        limits: QueueLimits {
            events: 4,
            bytes: 1 << 20,
        },
        ..Retention::default()
    };
    let mut rig = Rig::new(Backend::nats(1), retention);
    rig.request(Request::StopFeeding);
    rig.send(10);
    rig.restart();
    rig.work_until(6);

    rig.observer.move_to_new_sidecar(QueueLimits::NONE);
    rig.switch(rig.destinations());
    rig.work_until(10);
    until("the count is reported", || {
        status(&rig).is_some_and(|status| status.dropped == 6)
    });
}

#[test]
fn a_second_broker_with_the_same_share_shows_in_status() {
    let rig = Rig::new(Backend::nats(1), Retention::default());
    until_well(&rig);
    let folder = tempfile::tempdir().unwrap();
    let other_observer = Observer::new(QueueLimits::NONE);
    let destinations = destinations(&other_observer, Retention::default());
    let other = rig.backend.start(folder.path(), destinations);

    until("status names the cause", || {
        let damage = status(&rig).and_then(|status| status.damage);
        damage.is_some_and(|damage| damage.contains("the same share"))
    });
    other.close();
}
