//! What the store on NATS does beyond the contract of every store. Each test starts a real server.

use std::time::Duration;

use async_nats::jetstream::{self, stream::Stream};
use futures::TryStreamExt;
use hookwire_core::{
    item::GapReason,
    limits::{QueueLimits, Retention},
};
use tokio::{
    runtime::Runtime,
    time::{sleep, timeout},
};

use crate::{
    sidecar::test_observer::Told,
    store::tests::{Backend, Rig, until},
};

/// Returns the stream of one partition of the rig's queue.
async fn stream(rig: &Rig, partition: u32) -> Stream {
    let Backend::Nats { server, .. } = &rig.backend else {
        unreachable!("these tests run on NATS");
    };
    let client = async_nats::connect(&server.url).await.unwrap();
    let name = format!("test~alpha~audit~{partition}");
    jetstream::new(client).get_stream(name).await.unwrap()
}

/// Returns what `status` would say is wrong with the rig's queue.
fn problem(rig: &Rig) -> String {
    let status = rig.observer.sidecar.stored.lock().get(&0).cloned();
    status.unwrap_or_default().problem.unwrap_or_default()
}

/// Runs `check` again and again until it gives `true`.
fn until_async(what: &str, check: impl AsyncFn() -> bool) {
    let waiting = async {
        while !check().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    let runtime = Runtime::new().unwrap();
    let outcome = runtime.block_on(async { timeout(Duration::from_secs(60), waiting).await });
    assert!(outcome.is_ok(), "waited in vain until {what}");
}

#[test]
fn a_gap_in_every_partition_is_fed_once_and_acknowledged_in_all() {
    let mut rig = Rig::new(Backend::nats(3), Retention::default());
    rig.send_gap(GapReason::SourceLost);
    rig.send(1);
    rig.work_until(1);
    until("the gap has come", || {
        rig.observer.work(1);
        rig.observer.told[0].len() == 2
    });

    for partition in 0..3 {
        until_async("the gap is acknowledged", async || {
            let consumers = stream(&rig, partition).await.consumers();
            let consumers: Vec<_> = consumers.try_collect().await.unwrap();
            let mut floors = consumers.iter().map(|consumer| &consumer.ack_floor);
            floors.any(|floor| floor.stream_sequence >= 1)
        });
    }
    assert_eq!(rig.observer.work(1), 0);
    assert!(rig.observer.told[0].contains(&Told::Gap("source_lost".into(), None)));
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
    until("status names the setting", || {
        problem(&rig).contains("lower `queue.bytes`")
    });
}

#[test]
fn a_deleted_consumer_points_to_a_second_broker_with_the_same_share() {
    let mut rig = Rig::new(Backend::nats(1), Retention::default());
    rig.send(1);
    rig.work_until(1);

    // Only a pull that is under way hears of the deletion, so it may take more than one.
    until_async("status names the cause", async || {
        let stream = stream(&rig, 0).await;
        let names: Vec<String> = stream.consumer_names().try_collect().await.unwrap();
        for name in names {
            // The reader may have replaced the consumer in the meantime.
            drop(stream.delete_consumer(&name).await);
        }
        problem(&rig).contains("the same share")
    });
}
