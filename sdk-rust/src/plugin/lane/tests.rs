//! Plays frames to a lane on a paused clock, and checks its replies.

use std::{future::pending, time::Duration};

use hookwire_proto::v1::{BrokerFrame, Outcome, PluginFrame, plugin_frame};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;

use super::*;

fn delivery(id: u64, hook: &str, event_id: &str, call: Option<v1::Call>) -> broker_frame::Frame {
    let event = v1::Event {
        id: event_id.into(),
        ..v1::Event::new(hook, "work")
    };
    broker_frame::Frame::Delivery(v1::Delivery {
        id,
        event: Some(event),
        call,
        ..v1::Delivery::default()
    })
}

fn call(id: u64, hook: &str) -> broker_frame::Frame {
    delivery(id, hook, "", Some(v1::Call::default()))
}

/// Plays `frames` and a drain on one stream, and returns the replies in the order sent.
async fn play(
    plugin: &Plugin,
    repeats: &Repeats,
    frames: Vec<broker_frame::Frame>,
) -> Vec<(u64, Outcome)> {
    let frames = frames
        .into_iter()
        .chain([broker_frame::Frame::Drain(v1::Drain {})]);
    let frames = frames.map(|frame| Ok(BrokerFrame { frame: Some(frame) }.encode_to_vec().into()));
    let mut inbound = futures::stream::iter(frames).chain(futures::stream::pending());
    let (outbound, replies) = mpsc::channel(64);
    let reports = Reports::default();
    let served = Lane::new(plugin, &reports, repeats, v1::Lane::Unspecified)
        .run(&mut inbound, Outbound(outbound));
    tokio::time::timeout(Duration::from_secs(60), served)
        .await
        .expect("the lane drains")
        .unwrap();
    let reply = |frame: PluginFrame| match frame.frame {
        Some(plugin_frame::Frame::Reply(reply)) => (reply.delivery_id, reply.outcome()),
        other => panic!("not a reply: {other:?}"),
    };
    tokio_stream::wrappers::ReceiverStream::new(replies)
        .map(reply)
        .collect()
        .await
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_missing_handler_fails_that_call_only() {
    let plugin = Plugin::new()
        .decide("bad", |_| async { panic!("a bug") })
        .decide("good", |_| async { Ok(Answer::allow()) });
    let replies = play(
        &plugin,
        &Repeats::default(),
        vec![call(1, "bad"), call(2, "other"), call(3, "good")],
    )
    .await;
    assert_eq!(
        replies,
        [
            (1, Outcome::Error),
            (2, Outcome::Error),
            (3, Outcome::Allow)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_handler_is_dropped_and_holds_up_no_other() {
    let plugin = Plugin::new()
        .decide("hang", |_| pending())
        .decide("good", |_| async { Ok(Answer::allow()) });
    let cancel = broker_frame::Frame::Cancel(v1::Cancel { delivery_id: 1 });
    let replies = play(
        &plugin,
        &Repeats::default(),
        vec![call(1, "hang"), call(2, "good"), cancel],
    )
    .await;
    assert_eq!(replies, [(2, Outcome::Allow)]);
}

#[tokio::test(start_paused = true)]
async fn observed_events_run_in_order_and_repeats_are_only_acknowledged() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let plugin = Plugin::new().observe("*", move |event| {
        let log = Arc::clone(&log);
        async move {
            tokio::time::sleep(Duration::from_secs(if event.id == "a" { 5 } else { 1 })).await;
            log.lock().push(event.id.clone());
            Ok(())
        }
    });
    let repeats = Repeats::default();
    play(
        &plugin,
        &repeats,
        vec![delivery(1, "h", "a", None), delivery(2, "h", "b", None)],
    )
    .await;
    let replies = play(
        &plugin,
        &repeats,
        vec![delivery(3, "h", "b", None), delivery(4, "h", "c", None)],
    )
    .await;
    assert_eq!(replies, [(3, Outcome::Allow), (4, Outcome::Allow)]);
    assert_eq!(*seen.lock(), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_event_is_acknowledged_when_it_is_let_go_and_not_before() {
    let holds = Arc::new(Mutex::new(Vec::new()));
    let taken = Arc::clone(&holds);
    let drained = Arc::clone(&holds);
    let plugin = Plugin::new().observe("held", move |event| {
        taken.lock().push(event.hold());
        async { Ok(()) }
    });
    let plugin = plugin.on_drain(move || {
        drained.lock().pop().unwrap().fail();
        drained.lock().pop();
        async { Ok(()) }
    });
    let frames = [(1, "held"), (2, "held"), (3, "held"), (4, "other")]
        .map(|(id, hook)| delivery(id, hook, "", None));
    let replies = play(&plugin, &Repeats::default(), frames.into()).await;
    assert_eq!(
        replies,
        [
            (4, Outcome::Allow),
            (3, Outcome::Error),
            (2, Outcome::Allow)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_over_the_brokers_limit_becomes_an_error() {
    let plugin = Plugin::new().decide("*", |_| async { Answer::replace(&"x".repeat(5 << 20)) });
    assert_eq!(
        play(&plugin, &Repeats::default(), vec![call(1, "h")]).await,
        [(1, Outcome::Error)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_observed_event_that_is_cancelled_before_its_turn_is_not_handled() {
    let plugin = Plugin::new().observe("*", |_| async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    let mut frames = Vec::new();
    for id in 1..=4 {
        frames.push(delivery(id, "h", &id.to_string(), None));
    }
    for delivery_id in [2, 4] {
        frames.push(broker_frame::Frame::Cancel(v1::Cancel { delivery_id }));
    }
    let replies = play(&plugin, &Repeats::default(), frames).await;
    assert_eq!(replies, [(1, Outcome::Allow), (3, Outcome::Allow)]);
}

#[tokio::test(start_paused = true)]
async fn the_plugin_hears_of_each_profile_that_a_welcome_leaves_out() {
    let removed = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&removed);
    let plugin =
        Plugin::new().on_profile_removed(move |profile| log.lock().push(profile.name().to_owned()));
    let (reports, repeats) = Default::default();
    let mut lane = Lane::new(&plugin, &reports, &repeats, v1::Lane::Unspecified);
    for names in [["stays", "goes"], ["stays", "comes"]] {
        let profiles = names.map(|name| (name.to_owned(), v1::ProfileSettings::default()));
        lane.handle_welcome(v1::Welcome {
            profiles: profiles.into(),
            ..v1::Welcome::default()
        });
    }
    assert_eq!(*removed.lock(), ["goes"]);
}

#[tokio::test(start_paused = true)]
async fn the_drain_handler_runs_after_a_last_event_that_is_held_at_once() {
    let holds = Arc::new(Mutex::new(Vec::new()));
    let (kept, released) = (Arc::clone(&holds), holds);
    let plugin = Plugin::new()
        .observe("slow", async |_| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(())
        })
        .observe("held", move |event| {
            kept.lock().push(event.hold());
            async { Ok(()) }
        })
        .on_drain(move || {
            released.lock().clear();
            async { Ok(()) }
        });
    let frames = vec![
        delivery(1, "slow", "a", None),
        delivery(2, "held", "b", None),
    ];
    let replies = play(&plugin, &Repeats::default(), frames).await;
    assert_eq!(replies, [(1, Outcome::Allow), (2, Outcome::Allow)]);
}
