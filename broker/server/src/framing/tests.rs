//! Writes messages to a body, and reads them back.

use std::{sync::Arc, thread};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hookwire_core::exchange::Sending;
use hookwire_home::framing::request_body;
use hookwire_proto::{
    encoded::{Delivery, Frame},
    v1::{self, Call, Event, broker_frame},
};
use http_body_util::BodyExt;
use prost::Message;
use tonic::codegen::http;

use super::*;
use crate::pool::{LARGE_BYTES, Owner, Placement, Pool};

fn event(bytes: usize) -> Event {
    Event {
        payload: [("args".to_owned(), vec![b'1'; bytes].into())].into(),
        ..Event::new("pre_tool_call", "work")
    }
}

fn encoded(bytes: usize) -> Bytes {
    event(bytes).encode_to_vec().into()
}

fn delivery(event: Bytes, following: Vec<Bytes>) -> ToPlugin {
    let call = Some(Call::default());
    ToPlugin(Sending {
        frame: Frame::Delivery(Delivery { id: 7, event, call }),
        resumes: true,
        following,
    })
}

#[tokio::test]
async fn deliveries_and_the_status_arrive_as_the_contract_has_them() {
    let sizes = [1, 20_000, 20_000, 200_000, 1];
    let following = |bytes| (bytes..4).map(|number| 100 * number);
    let frames = sizes.map(|bytes| {
        Ok(delivery(
            encoded(bytes),
            following(bytes).map(encoded).collect(),
        ))
    });
    let failure = stream::iter([Err(Status::aborted("the end"))]);
    let body = response_body(stream::iter(frames).chain(failure));
    let mut messages = Messages::of_response(http::Response::new(body)).unwrap();

    for bytes in sizes {
        let frame: v1::BrokerFrame = decode(messages.next().await.unwrap().unwrap()).unwrap();
        let expected = broker_frame::Frame::Delivery(v1::Delivery {
            id: 7,
            event: Some(event(bytes)),
            call: Some(Call::default()),
            resumes: true,
            following: following(bytes).map(event).collect(),
        });
        assert!(frame.frame == Some(expected));
    }
    let status = messages.next().await.unwrap().unwrap_err();
    assert_eq!(status.message(), "the end");
}

#[tokio::test]
async fn a_large_event_is_sent_without_a_copy() {
    let event = encoded(1 << 20);
    let mut body = request_body(stream::iter([delivery(event.clone(), Vec::new())]));
    let _start = body.frame().await;
    let rest = body.frame().await.unwrap().unwrap().into_data().unwrap();
    assert_eq!(rest.as_ptr_range(), event.as_ptr_range());
}

#[tokio::test]
async fn only_large_messages_are_handled_in_the_pool_and_all_keep_their_order() {
    let sizes = [1, LARGE_BYTES, LARGE_BYTES + 1, 2, LARGE_BYTES + 2];
    let body = request_body(stream::iter(sizes.map(encoded)));
    let placement = Arc::new(Placement::default());
    let events = Decoded::<Event>::new(Messages::of_request(body), Arc::clone(&placement));
    let home = thread::current().id();
    let handled =
        events.map_ok(move |event| (event.payload["args"].len(), thread::current().id() == home));

    let share = Pool::default().share(Owner::Batches);
    let handled = share.follow_stream(placement, handled);
    let handled: Vec<_> = handled.try_collect().await.unwrap();
    assert_eq!(handled, sizes.map(|bytes| (bytes, bytes < LARGE_BYTES)));
}

#[tokio::test]
async fn a_flood_of_messages_lets_other_tasks_run() {
    for (bytes, most) in [(1, 128), (30_000, 6)] {
        let body = request_body(stream::repeat(encoded(bytes)).take(1000));
        let reading = async {
            let other = tokio::spawn(async {});
            let messages = Budgeted(Messages::of_request(body));
            messages.take_until(other).count().await
        };
        assert!(tokio::spawn(reading).await.unwrap() <= most);
    }
}
