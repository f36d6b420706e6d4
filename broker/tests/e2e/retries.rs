//! Tests retries, and what `status` says of them, with a plugin that speaks the bare protocol on
//! one stream.

use hookwire_proto::v1::{
    self, Outcome, broker_frame, plugin_frame, plugin_service_client::PluginServiceClient,
};
use rustix::process::Signal;
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Streaming};

use crate::support::*;

const TOKEN: &str = "the-token-of-the-plugin-under-test";

fn config(keys: &str) -> String {
    format!(
        "plugins: {{audit: {{token: {TOKEN}, {keys}}}}}\n\
         profiles: {{work: {{plugins: [audit]}}}}\n\
         listen: {{http: '127.0.0.1:0'}}\n"
    )
}

struct BarePlugin {
    outbound: mpsc::Sender<v1::PluginFrame>,
    inbound: Streaming<v1::BrokerFrame>,
    delivery_id: u64,
}

impl BarePlugin {
    async fn connect(broker: &Broker) -> Self {
        let (outbound, frames) = mpsc::channel(16);
        let mut request = Request::new(ReceiverStream::new(frames));
        let bearer = format!("Bearer {TOKEN}").parse().unwrap();
        request.metadata_mut().insert("authorization", bearer);
        let channel = broker.home.connection("plugin").dial().await.unwrap();
        let response = PluginServiceClient::new(channel).attach(request).await;
        let mut plugin = Self {
            outbound,
            inbound: response.unwrap().into_inner(),
            delivery_id: 0,
        };
        let hello = v1::Hello {
            features: vec!["gap-replies".to_owned()],
            ..v1::Hello::default()
        };
        plugin.send(plugin_frame::Frame::Hello(hello)).await;
        assert!(plugin.next().await.contains("retry"));
        plugin
    }

    async fn send(&self, frame: plugin_frame::Frame) {
        let frame = v1::PluginFrame { frame: Some(frame) };
        self.outbound.send(frame).await.unwrap();
    }

    /// Returns the next frame in a word: an event's field `n`, a gap's reason, or the features.
    async fn next(&mut self) -> String {
        let frame = timeout(PATIENCE, self.inbound.message()).await.unwrap();
        match frame.unwrap().unwrap().frame.unwrap() {
            broker_frame::Frame::Welcome(welcome) => welcome.features.join(","),
            broker_frame::Frame::Delivery(delivery) => {
                self.delivery_id = delivery.id;
                String::from_utf8_lossy(&delivery.event.unwrap().payload["n"]).into_owned()
            }
            broker_frame::Frame::Gap(gap) => {
                self.delivery_id = gap.delivery_id;
                gap.reason
            }
            other => format!("{other:?}"),
        }
    }

    async fn answer(&self, outcome: Outcome, retry_after_ms: u32) {
        let reply = v1::Reply {
            delivery_id: self.delivery_id,
            outcome: outcome.into(),
            message: "the data\u{202e}base is away".to_owned(),
            retry_after_ms,
            ..v1::Reply::default()
        };
        self.send(plugin_frame::Frame::Reply(reply)).await;
    }
}

fn emit(broker: &Broker, session: &str, n: u32) {
    let payload = json!({"session_id": session, "n": n});
    broker.emit("on_stream_start", "work", payload);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retried_event_comes_again_by_itself_and_shows_in_status() {
    let broker = Broker::ready(&config(
        "hooks: {on_stream_start: observe, pre_tool_call: veto}",
    ));
    let mut plugin = BarePlugin::connect(&broker).await;
    emit(&broker, "a", 1);
    emit(&broker, "a", 2);
    assert_eq!(plugin.next().await, "1");
    plugin.answer(Outcome::Retry, 0).await;
    assert_eq!(plugin.next().await, "1");
    plugin.answer(Outcome::Retry, 600_000).await;
    emit(&broker, "b", 3);
    assert_eq!(plugin.next().await, "3");

    let status = broker.plugin("work", "audit");
    assert_eq!(status["state"], "degraded");
    assert_eq!(status["retrying"], 1);
    let hooks = status["hooks"].as_array().unwrap();
    assert_eq!(column(hooks, "/failures"), [0, 0]);
    let text = broker.succeeds(&["status"]).replace("\n    ", " ");
    for words in [r"the data\u{202e}base", "2 retries", "on one stream"] {
        assert!(text.contains(words), "{text}");
    }
    let metrics = broker.get("/metrics");
    assert!(metrics.contains(r#"hookwire_retrying_events{profile="work",plugin="audit"} 1"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retried_event_expires_and_stays_stored_until_its_gap_is_answered() {
    let mut broker = Broker::ready(&config(
        "hooks: {on_stream_start: observe}, delivery: durable, queue: {age: 3s}",
    ));
    let mut plugin = BarePlugin::connect(&broker).await;
    emit(&broker, "a", 1);
    // On a very busy machine, the event may expire before it is first sent.
    if plugin.next().await == "1" {
        plugin.answer(Outcome::Retry, 600_000).await;
        assert_eq!(plugin.next().await, "expired");
    }

    drop(plugin);
    broker.end(Signal::TERM);
    broker.start();
    assert_eq!(BarePlugin::connect(&broker).await.next().await, "expired");
}

#[test]
fn no_command_prints_a_character_that_turns_the_text() {
    let broker = Broker::ready(&guarded("", ""));
    let reason = "a\u{202e}b";
    let bypass = ["bypass", "guard", "--profile", "work", "--for", "1m"];
    let printed = [
        broker.succeeds(&[bypass.as_slice(), &["--reason", reason]].concat()),
        broker.succeeds(&["status"]),
        broker.fails(&["status", "--profile", reason]),
    ];
    assert!(!printed.concat().contains('\u{202e}'), "{printed:?}");
    assert_eq!(broker.plugin("work", "guard")["bypass"]["reason"], reason);
}
