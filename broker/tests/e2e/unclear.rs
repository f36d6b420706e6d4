//! Tests events that the broker cannot take at face value: ambiguous payloads and unknown hooks.

use futures::{StreamExt, stream};
use hookwire_proto::{
    Codec, Payload,
    v1::{
        DecideRequest, DecideResponse, DecideStreamRequest, Decision, Entry, Event, PublishRequest,
        Source, decide_response::Answer, entry, gateway_service_client::GatewayServiceClient,
    },
};
use prost::Message;
use serde_json::json;
use tonic::{Code, Request, client::Grpc};

use crate::support::*;

fn payload(args: &str) -> Payload {
    [("args".to_owned(), args.to_owned().into())].into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payload_that_parsers_could_read_differently_reaches_no_guard() {
    let broker = Broker::ready(&guarded("deadline: 50s", ""));
    let gateway = broker.gateway().await;
    for (args, why) in [
        (r#"{"command": "rm", "command": "ls"}"#, "duplicate key"),
        (r#"{"a": [{"b": 1, "\u0062": 2}]}"#, "duplicate key"),
        (r#"{"command": "ls"} {"command": "rm"}"#, "is not JSON"),
        (r#"{"n": NaN}"#, "is not JSON"),
    ] {
        let event = Event::new("pre_tool_call", "work");
        let decision = gateway.fire(event, &payload(args)).await;
        assert!(decision.is_block() && decision.message.contains(why));
        assert_eq!(decision.steps[0].failure, "malformed");
    }

    let twice = r#"{"args": {"command": "rm"}, "args": {}}"#;
    let emit = ["emit", "pre_tool_call", "--profile", "work", "--payload"];
    let error = broker.fails(&[&emit[..], &[twice]].concat());
    assert!(error.contains("duplicate field `args`"), "{error}");
    assert!(broker.lines("work", "guard", "calls.jsonl").is_empty());
}

/// A `DecideRequest` whose event is encoded already.
#[derive(Message)]
struct EncodedRequest {
    #[prost(bytes = "vec", tag = "1")]
    event: Vec<u8>,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_field_that_is_twice_on_the_wire_reaches_no_guard() {
    let broker = Broker::ready(&guarded("deadline: 50s", ""));
    let mut event = Vec::new();
    for args in [r#"{"command": "rm"}"#, "{}"] {
        let part = Event {
            payload: payload(args),
            ..Event::new("pre_tool_call", "work")
        };
        event.extend(part.encode_to_vec());
    }

    let mut client = Grpc::new(broker.home.connection("gateway").dial().await.unwrap());
    client.ready().await.unwrap();
    let method = "/hookwire.v1.GatewayService/Decide".parse().unwrap();
    let codec = Codec::<EncodedRequest, DecideResponse>::default();
    let response = client.unary(Request::new(EncodedRequest { event }), method, codec);
    let Some(Answer::Decision(decision)) = response.await.unwrap().into_inner().answer else {
        panic!("there is no decision");
    };
    assert!(decision.is_block());
    assert_eq!(decision.steps[0].failure, "malformed");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_hook_is_counted_on_every_way_in_and_logged_once() {
    let broker = Broker::ready(&guarded("", ""));
    let channel = broker.home.connection("gateway").dial().await.unwrap();
    let mut client = GatewayServiceClient::new(channel);
    let event = Event::new("pre_tool_cal", "work");
    let request = DecideRequest {
        event: Some(event.clone()),
        ..DecideRequest::default()
    };

    let refused = client.decide(request.clone()).await.unwrap_err();
    assert_eq!(refused.code(), Code::InvalidArgument);
    assert!(refused.message().contains("did you mean `pre_tool_call`"));

    let call = DecideStreamRequest {
        call_id: 1,
        request: Some(request),
    };
    let answers = client.decide_stream(stream::iter([call])).await.unwrap();
    answers.into_inner().next().await.unwrap().unwrap();

    // The second entry is the event from the stream, which must not be counted again.
    let settled = Event {
        decision: Some(Box::new(Decision::allow())),
        ..event.clone()
    };
    let entries = [event, settled].map(|event| Entry {
        entry: Some(entry::Entry::Event(event)),
    });
    let batch = PublishRequest {
        source: Some(Source {
            id: "source".into(),
            ..Source::default()
        }),
        first_sequence: 1,
        entries: entries.into(),
        ..PublishRequest::default()
    };
    let responses = client.publish(stream::iter([batch])).await.unwrap();
    responses.into_inner().next().await.unwrap().unwrap();

    broker.succeeds(&["reload"]);
    assert_eq!(broker.status()["unknown_hook_events"], json!(3));
    broker.logs(&["reloaded"]);
    assert_eq!(broker.log().matches("pre_tool_cal\"").count(), 1);
}
