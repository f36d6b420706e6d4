//! Tests the protocol on the wire, with generated stubs in place of the SDK.

use std::{fs, time::Duration};

use futures::{StreamExt, stream};
use hookwire_proto::v1::{
    self, broker_frame, decide_response::Answer, gateway_service_client::GatewayServiceClient,
    plugin_frame, plugin_service_client::PluginServiceClient,
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::*;

/// A guard whose process only hands its token to the test, which then speaks for it.
pub(crate) fn puppet(config: &str) -> Broker {
    let script = r#"sh, -c, 'echo $HOOKWIRE_TOKEN > new; mv new token; exec sleep 600'"#;
    let mut broker = Broker::configured(
        &(config.replace("'${SCRIPTED}'", script) + "limits: {unresponsive: 10m}"),
    );
    broker.spawn();
    broker
}

/// Waits for the guard's process to write its token, and returns the token.
pub(crate) fn token(broker: &Broker) -> String {
    until("the token is written", || broker.path("token").exists());
    fs::read_to_string(broker.path("token"))
        .unwrap()
        .trim()
        .to_owned()
}

async fn dial(broker: &Broker, service: &str) -> hookwire_sdk::channel::Channel {
    broker.home.connection(service).dial().await.unwrap()
}

pub(crate) async fn attach(
    broker: &Broker,
    token: &str,
) -> Result<
    (
        mpsc::Sender<plugin_frame::Frame>,
        Streaming<v1::BrokerFrame>,
    ),
    Status,
> {
    let (outbound, frames) = mpsc::channel(16);
    let mut request = Request::new(
        ReceiverStream::new(frames).map(|frame| v1::PluginFrame { frame: Some(frame) }),
    );
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {token}").parse().unwrap());
    Ok((
        outbound,
        PluginServiceClient::new(dial(broker, "plugin").await)
            .attach(request)
            .await?
            .into_inner(),
    ))
}

pub(crate) fn allow(delivery_id: u64) -> plugin_frame::Frame {
    plugin_frame::Frame::Reply(v1::Reply {
        delivery_id,
        outcome: v1::Outcome::Allow.into(),
        ..v1::Reply::default()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_live_token_is_accepted_and_hello_comes_first() {
    let broker = puppet(&guarded("", ""));
    let first = token(&broker);
    assert_eq!(
        attach(&broker, "wrong").await.unwrap_err().code(),
        Code::Unauthenticated
    );
    let (outbound, mut inbound) = attach(&broker, &first).await.unwrap();
    outbound.send(allow(1)).await.unwrap();
    assert_eq!(
        inbound.message().await.unwrap_err().code(),
        Code::InvalidArgument
    );

    signal(
        broker.plugin_pid("work", "guard"),
        rustix::process::Signal::KILL,
    );
    until("the next process has another token", || {
        token(&broker) != first
    });
    assert_eq!(
        attach(&broker, &first).await.unwrap_err().code(),
        Code::Unauthenticated
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_beyond_the_limit_ends_the_stream_with_its_cause() {
    let broker = puppet(&guarded("", ""));
    let (outbound, mut inbound) = attach(&broker, &token(&broker)).await.unwrap();
    let hello = plugin_frame::Frame::Hello(v1::Hello::default());
    let large = plugin_frame::Frame::Health(v1::Health {
        problem: "a".repeat(hookwire_proto::wire::MAX_FRAME_BYTES),
        ..v1::Health::default()
    });
    outbound.send(hello).await.unwrap();
    outbound.send(large).await.unwrap();
    let status = loop {
        match inbound.message().await {
            Ok(frame) => assert!(frame.is_some(), "the stream has ended without an error"),
            Err(status) => break status,
        }
    };
    assert_eq!(status.code(), Code::OutOfRange);
    broker.logs(&["a plugin's frame", "guard", status.message()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_thousand_expiries_with_late_replies_harm_no_healthy_call() {
    let config = guarded(
        "deadline: 50s, tools: [terminal]",
        "breaker: {failures: 100000}",
    );
    let broker = puppet(&config.replace(
        "hooks: {",
        "hooks: {pre_verify: {role: veto, deadline: 100ms}, ",
    ));
    let (outbound, mut inbound) = attach(&broker, &token(&broker)).await.unwrap();
    outbound
        .send(plugin_frame::Frame::Hello(v1::Hello {
            max_in_flight: 1000,
            ..v1::Hello::default()
        }))
        .await
        .unwrap();
    // It answers `pre_verify` only when it is told that it is too late.
    tokio::spawn(async move {
        while let Ok(Some(frame)) = inbound.message().await {
            match frame.frame {
                Some(broker_frame::Frame::Cancel(cancel)) => {
                    outbound.send(allow(cancel.delivery_id)).await.unwrap()
                }
                Some(broker_frame::Frame::Delivery(delivery))
                    if delivery.event.as_ref().unwrap().hook == "pre_tool_call" =>
                {
                    outbound.send(allow(delivery.id)).await.unwrap();
                }
                _ => {}
            }
        }
    });

    let gateway = broker.gateway().await;
    let mut expired = 0;
    while expired < 5000 {
        let doomed = futures::future::join_all(
            (0..250).map(|_| fire(&gateway, "pre_verify", "work", json!({}))),
        );
        let (doomed, healthy) = tokio::join!(doomed, call(&gateway, "work", json!({})));
        assert_eq!(healthy.steps[0].verdict(), v1::Verdict::Allow);
        expired += doomed
            .iter()
            .filter(|decision| decision.steps[0].failure == "timeout")
            .count();
    }
    until("each late reply is counted", || {
        broker.plugin("work", "guard")["late_replies"] == expired
    });
    assert_eq!(broker.plugin("work", "guard")["state"], "ready");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_plan_is_named_and_nobody_is_asked() {
    let broker = Broker::ready(&guarded("deadline: 20s", ""));
    let mut client = GatewayServiceClient::new(dial(&broker, "gateway").await);
    let mut decide = async |plan_id: &str| {
        let event = Some(v1::Event::new("pre_tool_call", "work"));
        let request = v1::DecideRequest {
            event,
            plan_id: plan_id.to_owned(),
            ..v1::DecideRequest::default()
        };
        client
            .decide(request)
            .await
            .unwrap()
            .into_inner()
            .answer
            .unwrap()
    };
    let Answer::StalePlan(stale) = decide("older").await else {
        panic!("it was decided")
    };
    assert_eq!(broker.plugin("work", "guard")["hooks"][0]["calls"], 0);
    assert!(matches!(
        decide(&stale.current_plan_id).await,
        Answer::Decision(_)
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_runs_in_its_sources_folder_and_nowhere_else_if_that_is_missing() {
    let config = guarded("deadline: 20s", "config: {in_gateway_cwd: true}");
    let broker = Broker::ready(&config.replace("command: ['${SCRIPTED}']", "exec: [touch, ran]"));
    let mut client = GatewayServiceClient::new(dial(&broker, "gateway").await);
    let folder = broker.path("project");
    let mut decide = async || {
        let source = v1::Source {
            id: "source".to_owned(),
            cwd: folder.display().to_string(),
            ..v1::Source::default()
        };
        let event = Some(v1::Event {
            source: Some(source),
            ..v1::Event::new("pre_tool_call", "work")
        });
        let response = client
            .decide(v1::DecideRequest {
                event,
                ..v1::DecideRequest::default()
            })
            .await
            .unwrap();
        let Some(Answer::Decision(decision)) = response.into_inner().answer else {
            panic!("it was not decided")
        };
        decision
    };
    let refusal = decide().await;
    assert_eq!(refusal.verdict(), v1::Verdict::Block);
    assert!(
        refusal.message.contains("project, does not exist here"),
        "{}",
        refusal.message
    );

    fs::create_dir(&folder).unwrap();
    assert_eq!(decide().await.verdict(), v1::Verdict::Allow);
    assert!(folder.join("ran").exists() && !broker.path("ran").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_that_a_source_sends_again_are_delivered_once() {
    let broker =
        Broker::ready("plugins: {audit: {builtin: jsonl}}\nprofiles: {work: {plugins: [audit]}}");
    let mut client = GatewayServiceClient::new(dial(&broker, "gateway").await);
    for numbers in [1..=2, 2..=4] {
        let event = |n: u64| v1::Event {
            call_id: n.to_string(),
            ..v1::Event::new("on_stream_start", "work")
        };
        let entries = numbers
            .clone()
            .map(|n| v1::Entry {
                entry: Some(v1::entry::Entry::Event(event(n))),
            })
            .collect();
        let source = Some(v1::Source {
            id: "one".into(),
            ..v1::Source::default()
        });
        let batch = v1::PublishRequest {
            source,
            first_sequence: *numbers.start(),
            entries,
            restated: Vec::new(),
        };
        let mut acks = client
            .publish(stream::iter([batch]))
            .await
            .unwrap()
            .into_inner();
        assert_eq!(
            acks.message().await.unwrap().unwrap().sequence,
            *numbers.end()
        );
    }
    let lines = broker.observed("work", "audit", 4);
    assert_eq!(
        (column(&lines, "/call_id"), &lines[3]["source"]["id"]),
        (["1", "2", "3", "4"].map(|n| json!(n)).into(), &json!("one"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_socket_offers_health_reflection_and_only_its_own_services() {
    let broker = Broker::ready("");
    for (socket, services) in [
        ("gateway", &["GatewayService", "InvocationService"][..]),
        ("plugin", &["PluginService", "CallbackService"]),
        ("admin", &["AdminService", "HistoryService", "TrialService"]),
    ] {
        let channel = dial(&broker, socket).await;
        let health = HealthClient::new(channel.clone())
            .check(HealthCheckRequest::default())
            .await;
        assert_eq!(
            health.unwrap().into_inner().status(),
            ServingStatus::Serving
        );

        let list = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let listed = ServerReflectionClient::new(channel.clone())
            .server_reflection_info(stream::iter([list]))
            .await;
        let listed = format!(
            "{:?}",
            listed.unwrap().into_inner().message().await.unwrap()
        );
        assert!(
            services.iter().all(|service| listed.contains(service))
                && listed.matches("hookwire.v1.").count() == services.len(),
            "{listed}"
        );

        let mut status = Request::new(v1::StatusRequest {});
        status.set_timeout(Duration::from_secs(60));
        let answered = v1::admin_service_client::AdminServiceClient::new(channel)
            .status(status)
            .await;
        assert_eq!(answered.is_ok(), socket == "admin");
    }
}
