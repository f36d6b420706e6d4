//! Reads messages back from bodies that are cut into frames at any place.

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use hookwire_proto::wire::MAX_FRAME_BYTES;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::Code;

use super::*;

fn body_of(frames: Vec<Bytes>) -> Body {
    let frames = frames
        .into_iter()
        .map(|data| Ok::<_, Status>(Frame::data(data)));
    Body::new(StreamBody::new(stream::iter(frames)))
}

async fn written(messages: Vec<Bytes>) -> Bytes {
    let body = request_body(stream::iter(messages));
    body.collect().await.unwrap().to_bytes()
}

async fn read(frames: Vec<Bytes>) -> Result<Vec<Bytes>, Status> {
    Messages::of_request(body_of(frames)).try_collect().await
}

#[tokio::test]
async fn messages_arrive_whole_wherever_the_frames_end() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let message = |_| Bytes::from(vec![rng.u8(..); rng.usize(..12)]);
        let messages: Vec<_> = (0..6).map(message).collect();
        let mut rest = written(messages.clone()).await;
        let mut frames = Vec::new();
        while !rest.is_empty() {
            frames.push(rest.split_to(rng.usize(..20).min(rest.len())));
        }
        assert_eq!(read(frames).await.unwrap(), messages);
    }
}

#[tokio::test]
async fn a_message_within_one_frame_is_not_copied() {
    let frame = written(vec!["one".into(), "two".into()]).await;
    let messages = read(vec![frame.clone()]).await.unwrap();
    assert_eq!(messages[1].as_ptr_range().end, frame.as_ptr_range().end);
}

#[tokio::test]
async fn a_message_that_is_cut_short_compressed_or_too_large_ends_the_stream() {
    let mut too_large = Vec::new();
    put_prefix(MAX_FRAME_BYTES + 1, &mut too_large);
    for (bytes, code) in [
        (vec![0, 0], Code::Internal),
        (vec![0, 0, 0, 0, 2, 7], Code::Internal),
        (vec![1, 0, 0, 0, 0], Code::Internal),
        (too_large, Code::OutOfRange),
    ] {
        let one_by_one = bytes.iter().map(|&byte| Bytes::from(vec![byte])).collect();
        assert_eq!(read(one_by_one).await.unwrap_err().code(), code);
        assert_eq!(read(vec![bytes.into()]).await.unwrap_err().code(), code);
    }
}

#[tokio::test]
async fn a_response_fails_unless_it_ends_with_a_good_status() {
    let outcome = async |response| {
        let messages = Messages::of_response(response)?;
        messages.try_collect::<Vec<_>>().await
    };
    let ending_with = |last| http::Response::new(response_body(stream::iter([last])));
    let message = Bytes::from("one");
    assert_eq!(
        outcome(ending_with(Ok(message.clone()))).await.unwrap(),
        [message]
    );

    let mut not_grpc = http::Response::new(body_of(vec!["<html>".into()]));
    *not_grpc.status_mut() = http::StatusCode::BAD_GATEWAY;
    for (response, code) in [
        (ending_with(Err(Status::aborted(""))), Code::Aborted),
        (Status::not_found("").into_http(), Code::NotFound),
        (http::Response::new(Body::empty()), Code::Unknown),
        (not_grpc, Code::Unavailable),
    ] {
        assert_eq!(outcome(response).await.unwrap_err().code(), code);
    }
}
