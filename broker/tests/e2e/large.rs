//! Tests that large work stays off the thread that decides, and is still done in time.
//!
//! Where work has run shows in how the broker's processor time is divided among its threads, which
//! does not depend on how fast or how busy the machine is.
#![cfg(target_os = "linux")]

use std::fs;

use futures::{StreamExt, stream};
use hookwire_proto::{
    v1::{
        DecideRequest, DecideStreamRequest, Decision, Entry, Event, Hello, PublishRequest, Source,
        StatusRequest, WatchPlanRequest, admin_service_client::AdminServiceClient, broker_frame,
        decide_response::Answer, entry, gateway_service_client::GatewayServiceClient, plugin_frame,
    },
    wire::MAX_FRAME_BYTES,
};
use hookwire_sdk::channel::Channel;
use serde_json::json;

use crate::{
    protocol::{allow, attach, puppet, token},
    support::*,
};

/// Returns the clock ticks of processor time in a `stat` file.
fn ticks(path: &str) -> u64 {
    let stat = fs::read_to_string(path).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    user_and_system.map(|n| n.parse::<u64>().unwrap()).sum()
}

/// Checks that the thread that decides does the smaller part of `work`.
async fn runs_elsewhere(broker: &Broker, what: &str, work: impl AsyncFnMut()) {
    spares_thread(broker, broker.pid(), what, work).await;
}

/// Repeats `work` until the broker has done enough to be measured, and checks that this thread has
/// done the smaller part of it.
async fn spares_thread(broker: &Broker, thread: u32, what: &str, mut work: impl AsyncFnMut()) {
    let pid = broker.pid();
    let of_all = || ticks(&format!("/proc/{pid}/stat"));
    let of_thread = || ticks(&format!("/proc/{pid}/task/{thread}/stat"));
    let (all_before, thread_before) = (of_all(), of_thread());
    while of_all() - all_before < 40 {
        work().await;
    }
    let (all, own) = (of_all() - all_before, of_thread() - thread_before);
    assert!(own * 3 < all, "{what}: {own} of {all} ticks");
}

/// Returns the id of the broker's first thread of this name.
fn thread_named(broker: &Broker, name: &str) -> u32 {
    let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let mut threads = threads.map(|thread| thread.unwrap());
    let first = threads.find(|thread| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
    });
    first
        .unwrap()
        .file_name()
        .to_str()
        .unwrap()
        .parse()
        .unwrap()
}

async fn client(broker: &Broker) -> GatewayServiceClient<Channel> {
    let channel = broker.home.connection("gateway").dial().await.unwrap();
    GatewayServiceClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES)
}

fn many_fields(hook: &str) -> Event {
    let fields = (0..30_000).map(|number| (format!("f{number}"), "1".into()));
    Event {
        payload: fields.collect(),
        ..Event::new(hook, "work")
    }
}

fn request(event: Event) -> DecideRequest {
    DecideRequest {
        event: Some(event),
        ..DecideRequest::default()
    }
}

fn decision(answer: Option<Answer>) -> Decision {
    match answer {
        Some(Answer::Decision(decision)) => decision,
        other => panic!("{other:?}"),
    }
}

async fn decide_on_stream(broker: &Broker, request: DecideRequest) -> Decision {
    let call = DecideStreamRequest {
        call_id: 7,
        request: Some(request),
    };
    let answers = client(broker)
        .await
        .decide_stream(stream::iter([call]))
        .await;
    let answer = answers.unwrap().into_inner().next().await.unwrap().unwrap();
    assert_eq!(answer.call_id, 7);
    decision(answer.response.unwrap().answer)
}

async fn publish(broker: &Broker, event: Event) {
    let batch = PublishRequest {
        source: Some(Source {
            id: fastrand::u64(..).to_string(),
            ..Source::default()
        }),
        first_sequence: 1,
        entries: vec![Entry {
            entry: Some(entry::Entry::Event(event)),
        }],
        ..PublishRequest::default()
    };
    let responses = client(broker).await.publish(stream::iter([batch])).await;
    let response = responses.unwrap().into_inner().next().await.unwrap();
    assert_eq!(response.unwrap().sequence, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_event_is_handled_elsewhere_on_every_way_in() {
    let broker = Broker::ready(&guarded("deadline: 50s, fields: [args]", ""));
    let call = request(many_fields("pre_tool_call"));
    runs_elsewhere(&broker, "DecideStream", async || {
        let decision = decide_on_stream(&broker, call.clone()).await;
        assert!(decision.is_decided() && !decision.is_block());
    })
    .await;
    runs_elsewhere(&broker, "Decide", async || {
        let response = client(&broker).await.decide(call.clone()).await.unwrap();
        assert!(!decision(response.into_inner().answer).is_block());
    })
    .await;
    let event = many_fields("post_tool_call");
    runs_elsewhere(&broker, "Publish", async || {
        publish(&broker, event.clone()).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_reply_to_a_small_call_is_judged_elsewhere() {
    let mut broker = Broker::configured(
        "plugins:
           grow: {exec: [cat, reply.json], hooks: {pre_tool_call: {role: transform, deadline: 50s}}}
profiles: {work: {plugins: [grow]}}",
    );
    let args = json!({"rows": vec![json!({"a": [1]}); 50_000]});
    let reply = json!({"action": "modify", "args": args});
    fs::write(broker.path("reply.json"), reply.to_string()).unwrap();
    broker.start();

    let gateway = broker.gateway().await;
    let expected = args.to_string();
    runs_elsewhere(&broker, "a reply", async || {
        let decision = call(&gateway, "work", json!({})).await;
        assert!(decision.value() == expected.as_bytes());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_call_that_runs_out_of_time_has_one_verdict_for_the_host_and_the_observers() {
    let broker = Broker::ready(
        "plugins:
           guard: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: veto}}
           audit: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: {role: observe, fields: [f1]}}}
profiles: {work: {plugins: [guard, audit]}}",
    );
    let hurried = DecideRequest {
        time_left_ms: 1,
        ..request(many_fields("pre_tool_call"))
    };
    let response = client(&broker).await.decide(hurried).await.unwrap();
    let decision = decision(response.into_inner().answer);
    assert!(decision.is_block());
    // Which of the two causes it is depends on whether the timer or the pool is first.
    let cause = decision.steps[0].failure.as_str();
    assert!(["overloaded", "no_time"].contains(&cause), "{cause}");

    let observed = broker.observed("work", "audit", 1);
    assert_eq!(observed[0]["decision"]["message"], decision.message);
    assert_eq!(broker.plugin("work", "guard")["hooks"][0]["failures"], 1);
    assert!(broker.lines("work", "guard", "calls.jsonl").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_plan_and_the_status_of_many_profiles_are_made_elsewhere() {
    let mut config = "plugins:
  audit: {command: ['${SCRIPTED}'], shared: true, hooks: {'*': observe}}
profiles:\n"
        .to_owned();
    // With fewer, what any request costs the main thread would come near the limit by itself.
    const PROFILES: usize = 800;
    for number in 0..PROFILES {
        config += &format!("  p{number}: {{plugins: [audit]}}\n");
    }
    let broker = Broker::ready(&config);
    let gateway = client(&broker).await;
    let admin = broker.home.connection("admin").dial().await.unwrap();
    let admin = AdminServiceClient::new(admin);

    // A plan is encoded only once, so the status is the work that the ticks are compared with.
    runs_elsewhere(&broker, "WatchPlan and Status", async || {
        let reports = stream::iter([WatchPlanRequest::default()]).chain(stream::pending());
        let plans = gateway.clone().watch_plan(reports).await.unwrap();
        let plan = plans.into_inner().next().await.unwrap().unwrap().plan;
        assert_eq!(plan.unwrap().profiles.len(), PROFILES);
        for _ in 0..2 {
            let status = admin.clone().status(StatusRequest::default()).await;
            assert_eq!(status.unwrap().into_inner().profiles.len(), PROFILES);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_call_to_a_shadow_spares_the_supervisors() {
    let broker = Broker::ready(&guarded("deadline: 50s, fields: [args]", "mode: shadow"));
    let rows = json!(vec![json!({"a": [1]}); 50_000]).to_string();
    let event = Event {
        payload: [("rows".to_owned(), rows.into())].into(),
        ..Event::new("pre_tool_call", "work")
    };
    let explained = DecideRequest {
        explain: true,
        ..request(event)
    };
    let background = thread_named(&broker, "background");
    spares_thread(&broker, background, "a shadow", async || {
        let response = client(&broker).await.decide(explained.clone()).await;
        let line = response.unwrap().into_inner().explanation.remove(0);
        assert_eq!((line.shadow, line.outcome.as_str()), (true, "allow"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_is_trimmed_for_its_observer_elsewhere_or_becomes_a_gap() {
    let broker = puppet(
        "plugins: {audit: {command: ['${SCRIPTED}'], hooks: {post_tool_call: observe}}}
profiles: {work: {plugins: [audit]}}\n",
    );
    let (replies, mut frames) = attach(&broker, &token(&broker)).await.unwrap();
    let hello = Hello {
        max_frame_bytes: 1 << 20,
        ..Hello::default()
    };
    let hello = plugin_frame::Frame::Hello(hello);
    replies.send(hello).await.unwrap();
    let mut next_frame = async || frames.message().await.unwrap().unwrap().frame.unwrap();
    let _welcome = next_frame().await;

    let untrimmable = Event {
        turn_id: "t".repeat(2 << 20),
        ..Event::new("post_tool_call", "work")
    };
    publish(&broker, untrimmable).await;
    let gap = next_frame().await;
    assert!(matches!(gap, broker_frame::Frame::Gap(gap) if gap.reason == "oversize"));

    let mut event = many_fields("post_tool_call");
    let result = json!("r".repeat(1 << 20)).to_string();
    event.payload.insert("result".into(), result.into());
    runs_elsewhere(&broker, "trimming", async || {
        publish(&broker, event.clone()).await;
        // Each of these sources ends without a goodbye, which gives a gap sooner or later.
        let delivery = loop {
            if let broker_frame::Frame::Delivery(delivery) = next_frame().await {
                break delivery;
            }
        };
        assert_eq!(delivery.event.unwrap().omitted_fields, ["result"]);
        replies.send(allow(delivery.id)).await.unwrap();
    })
    .await;
}
