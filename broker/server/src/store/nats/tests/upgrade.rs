//! Tests the move of a queue from the streams of format 1 to one of format 2.

use anyhow::ensure;
use async_nats::jetstream::{
    consumer::{AckPolicy, pull},
    stream::Config,
};
use futures::StreamExt;
use hookwire_config::NatsSettings;
use hookwire_core::limits::QueueLimits;

use super::*;
use crate::{
    sidecar::test_observer::{Observer, Told, numbered},
    store::{
        nats::NatsStore,
        testing::{destinations, events, queue_name},
        tests::StoreThread,
    },
};

const OLD_STREAM: &str = "test~alpha~audit~0";

/// Publishes an event to partition 0, as a broker of the first release does.
async fn publish(jetstream: &Context, number: u64) -> anyhow::Result<()> {
    let payload = numbered_message(number).payload;
    let sent = jetstream.publish("test.alpha.audit.0", payload).await?;
    sent.await?;
    Ok(())
}

/// Returns a server on which the first release has stored five events, and delivered two.
fn server_with_old_streams() -> NatsServer {
    let server = NatsServer::start("");
    on_nats(&server, async |jetstream| {
        let mut consumers = Vec::new();
        for partition in 0..2 {
            let config = Config {
                name: format!("test~alpha~audit~{partition}"),
                subjects: vec![format!("test.alpha.audit.{partition}")],
                ..Config::default()
            };
            let stream = jetstream.create_stream(config).await?;
            let config = pull::Config {
                durable_name: Some("hookwire-old".to_owned()),
                ack_policy: AckPolicy::All,
                ..pull::Config::default()
            };
            consumers.push(stream.create_consumer(config).await?);
        }
        for number in 0..5 {
            publish(jetstream, number).await?;
        }
        let mut messages = consumers[0].batch().max_messages(2).messages().await?;
        while let Some(message) = messages.next().await {
            message.unwrap().double_ack().await.unwrap();
        }
        Ok(())
    });
    server
}

fn until_moved(rig: &mut Rig) {
    on_nats(server(rig), async |jetstream| {
        let streams = all_streams(jetstream).await?;
        let mut names: Vec<&str> = streams.iter().map(|info| &*info.config.name).collect();
        names.retain(|name| name.starts_with("test~alpha"));
        ensure!(names == [STREAM], "{names:?}");
        Ok(())
    });
}

#[test]
fn old_streams_are_read_from_their_consumers_on_before_the_new_stream_and_then_deleted() {
    let mut rig = rig_on(server_with_old_streams(), 2);
    on_nats(server(&mut rig), async |jetstream| {
        Ok(jetstream.get_stream(STREAM).await?)
    });
    on_nats(server(&mut rig), async |jetstream| {
        publish(jetstream, 5).await
    });
    assert_eq!(rig.work_until(1), events(2..3));

    rig.restart();
    rig.append(queue_name(0), vec![numbered(0, 6, false)]);
    assert_eq!(rig.work_until(5), events(2..7));
    until_moved(&mut rig);

    rig.restart();
    rig.append(queue_name(0), vec![numbered(0, 7, false)]);
    assert_eq!(rig.work_until(6), events(2..8));
}

#[test]
fn an_old_stream_that_is_deleted_before_it_is_drained_gives_a_gap() {
    let mut rig = rig_on(server_with_old_streams(), 2);
    on_nats(server(&mut rig), async |jetstream| {
        Ok(jetstream.get_stream(STREAM).await?)
    });
    rig.stop();
    on_nats(server(&mut rig), async |jetstream| {
        Ok(jetstream.delete_stream(OLD_STREAM).await?)
    });

    rig.restart();
    rig.observer.connect(50);
    until("the gap has come", || rig.observer.work(1) == 1);
    assert_eq!(
        rig.observer.told[0],
        [Told::Gap("store_damaged".into(), None)]
    );
}

#[test]
fn a_queue_stays_in_its_old_streams_while_another_share_has_an_old_consumer() {
    let server = server_with_old_streams();
    let folder = tempfile::tempdir().unwrap();
    let store = NatsStore {
        ledger: Default::default(),
        health: Default::default(),
        settings: NatsSettings {
            servers: vec![server.url.parse().unwrap()],
            name: "test".to_owned(),
            partitions: 2,
            share: Some((0, 2)),
            ..NatsSettings::default()
        },
        folder: folder.path().to_owned(),
    };
    let mut observer = Observer::new(QueueLimits::NONE);
    let store = StoreThread::start(store, destinations(&observer, Retention::default()));
    observer.connect(50);
    until("the old events have come", || {
        observer.work(3);
        observer.told[0] == events(2..5)
    });

    on_nats(&server, async |jetstream| {
        publish(jetstream, 5).await?;
        let stream = jetstream.stream_by_subject("test.alpha.audit.1").await?;
        assert_eq!(stream, "test~alpha~audit~1");
        Ok(())
    });
    until("the new event has come", || observer.work(1) == 1);

    // The other share's broker is upgraded, which deletes its consumer.
    on_nats(&server, async |jetstream| {
        let stream = jetstream.get_stream("test~alpha~audit~1").await?;
        Ok(stream.delete_consumer("hookwire-old").await?)
    });
    on_nats(&server, async |jetstream| {
        Ok(jetstream.get_stream(STREAM).await?)
    });
    store.close();
}
