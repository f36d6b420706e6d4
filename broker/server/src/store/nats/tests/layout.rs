//! Tests what a fleet takes of NATS, and what happens when NATS has no more to give.

use std::{collections::HashMap, sync::Arc};

use anyhow::ensure;
use async_nats::jetstream::stream::DiscardPolicy;
use futures::TryStreamExt;
use hookwire_core::{
    item::{GapReason, Item, ObservedEvent},
    limits::{QueueLimits, Retention},
};
use hookwire_proto::v1::{Event, Source};
use prost::Message;

use super::*;
use crate::{
    sidecar::test_observer::{Told, numbered},
    store::{
        QueueName,
        destination::{Destination, Destinations},
        testing::{events, queue_name},
    },
};

/// Returns an event of the rig's queue with this id, source and size.
pub(super) fn event(number: u64, source: &str, bytes: usize) -> Item {
    let source = Source {
        id: source.to_owned(),
        cwd: "x".repeat(bytes),
        ..Source::default()
    };
    let event = Event {
        id: number.to_string(),
        source: Some(source),
        ..Event::new("h", "alpha")
    };
    Item::Event(ObservedEvent::new(event.encode_to_vec().into(), false))
}

/// Sends 20 MB, which is more than a new stream holds. The observer keeps up.
fn send_twenty_megabytes(rig: &mut Rig) {
    for number in 0..40 {
        rig.append(queue_name(0), vec![event(number, "s", 500_000)]);
        rig.work_until(number + 1);
    }
    assert_eq!(rig.work_until(40), events(0..40));
}

#[test]
fn each_queue_takes_one_small_stream_and_one_consumer_that_is_not_replicated() {
    const QUEUES: usize = 40;
    let mut rig = Rig::new(Backend::nats(16), Retention::default());
    let mut known = vec![queue_name(0), queue_name(1)];
    for number in known.len()..QUEUES {
        known.push(QueueName {
            profile: format!("p{number}"),
            ..queue_name(0)
        });
    }
    let sidecar = Arc::clone(&rig.observer.sidecar);
    let find = move |_: &QueueName| {
        Some(Destination {
            sidecar: Arc::clone(&sidecar),
            slot: 0,
            retention: Retention::default(),
            counts: HashMap::new(),
        })
    };
    rig.switch(Destinations {
        known,
        find: Box::new(find),
        ..rig.destinations()
    });

    on_nats(server(&mut rig), async |jetstream| {
        let streams = all_streams(jetstream).await?;
        let is_read = |info: &&Info| info.state.consumer_count == 1;
        ensure!(streams.iter().filter(is_read).count() == QUEUES);
        assert_eq!(streams.len(), QUEUES + 2);
        assert!(streams.iter().all(|info| info.config.max_bytes <= 16 << 20));

        let consumers = jetstream.get_stream(STREAM).await?.consumers();
        let consumers: Vec<_> = consumers.try_collect().await?;
        assert!(consumers.iter().all(|info| info.config.num_replicas == 1));
        Ok(())
    });
}

#[test]
fn a_gap_for_every_partition_is_fed_once() {
    let mut rig = Rig::new(Backend::nats(3), Retention::default());
    rig.send_gap(GapReason::SourceLost);
    rig.send(1);
    rig.work_until(1);
    super::faults::until_saved(&mut rig, 2);
    rig.restart();
    rig.send(1);
    let gap = Told::Gap("source_lost".into(), None);
    assert_eq!(rig.work_until(2), [gap, Told::Event(0), Told::Event(1)]);
}

#[test]
fn an_event_is_a_repeat_only_if_its_source_is_the_same() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    let items = [(0, "a"), (0, "a"), (0, "b"), (1, "a")].map(|(id, source)| event(id, source, 0));
    rig.append(queue_name(0), items.into());
    assert_eq!(rig.work_until(3), [0, 0, 1].map(Told::Event));
}

#[test]
fn a_stream_grows_as_it_fills() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    send_twenty_megabytes(&mut rig);
    on_nats(server(&mut rig), async |jetstream| {
        let stream = jetstream.get_stream(STREAM).await?;
        assert_eq!(stream.cached_info().state.messages, 40);
        Ok(())
    });
}

#[test]
fn a_stream_that_cannot_grow_goes_on_at_its_size_and_says_so() {
    // The rig's two queues and the cursors reserve 48 MiB.
    let mut rig = rig_on(NatsServer::with_room("50MB", ""), 1);
    on_nats(server(&mut rig), async |jetstream| {
        ensure!(all_streams(jetstream).await?.len() == 4);
        Ok(())
    });
    send_twenty_megabytes(&mut rig);
    until("status names the setting", || {
        let damage = status(&rig).and_then(|status| status.damage);
        damage.is_some_and(|damage| damage.contains("lower `queue.bytes`"))
    });
    until_well(&rig);
}

#[test]
fn a_queue_that_is_too_large_for_jetstream_names_the_setting() {
    let retention = Retention {
        limits: QueueLimits {
            bytes: 1 << 60,
            ..QueueLimits::NONE
        },
        ..Retention::default()
    };
    let rig = Rig::new(Backend::nats(1), retention);
    until_problem(&rig, "lower `queue.bytes`");
}

#[test]
fn a_stream_that_refuses_events_shows_in_status_and_holds_up_no_other() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    until_well(&rig);
    let limit_messages_to = |rig: &mut Rig, bytes| {
        on_nats(server(rig), async |jetstream| {
            let stream = jetstream.get_stream(STREAM).await?;
            let mut config = stream.cached_info().config.clone();
            assert_eq!(config.discard, DiscardPolicy::New);
            config.max_message_size = bytes;
            Ok(jetstream.update_stream(config).await?)
        })
    };

    rig.send(1);
    limit_messages_to(&mut rig, 1);
    let stored = rig.start_append(queue_name(0), vec![event(1, "s", 0)]);
    until_problem(&rig, "NATS refuses an event");
    rig.append(queue_name(1), vec![numbered(1, 0, false)]);
    assert!(stored.try_recv().is_err());

    limit_messages_to(&mut rig, -1);
    assert_eq!(rig.work_until(2), events(0..2));
    until_well(&rig);
}
