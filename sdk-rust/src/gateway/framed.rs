//! A gRPC stream whose requests are already encoded.
//!
//! tonic encodes each request on the connection's task. For 30 MiB that would hold the runtime's
//! thread, and every other profile's decision with it (promise P8). Here the connection gets the
//! caller's own bytes, and copies nothing.

use std::convert::Infallible;

use bytes::{BufMut, Bytes};
use futures::{Stream, StreamExt, stream};
use hookwire_home::channel::Channel;
use hookwire_proto::{Codec, wire};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use tonic::{
    Request, Streaming,
    body::Body,
    client::Grpc,
    codegen::http::{self, uri::PathAndQuery},
    metadata::MetadataMap,
};
use tower::ServiceExt;

use crate::error::Result;

/// gRPC puts a flag for compression and a length of four bytes before each message.
const PREFIX_BYTES: usize = 5;

/// One message as gRPC sends it, in up to two pieces.
pub(super) struct Framed {
    head: Bytes,
    tail: Option<Bytes>,
}

impl Framed {
    pub(super) fn new(message: &impl Message) -> Self {
        Self {
            head: head(message, &[], 0),
            tail: None,
        }
    }

    /// Frames `message` followed by one more field of bytes, whose `value` is not copied.
    pub(super) fn with_field(message: &impl Message, tag: u32, value: Bytes) -> Self {
        let mut field_start = Vec::new();
        let wire_type = prost::encoding::WireType::LengthDelimited;
        prost::encoding::encode_key(tag, wire_type, &mut field_start);
        prost::encoding::encode_varint(value.len() as u64, &mut field_start);
        Self {
            head: head(message, &field_start, value.len()),
            tail: Some(value),
        }
    }

    pub(super) fn pieces(self) -> impl Iterator<Item = Bytes> {
        std::iter::once(self.head).chain(self.tail)
    }
}

fn head(message: &impl Message, field_start: &[u8], tail_bytes: usize) -> Bytes {
    let length = message.encoded_len() + field_start.len();
    let mut head = Vec::with_capacity(PREFIX_BYTES + length);
    head.put_u8(0);
    head.put_u32((length + tail_bytes) as u32);
    // Encoding fails only for lack of room, and a vector grows.
    let _ = message.encode(&mut head);
    head.extend_from_slice(field_start);
    head.into()
}

/// Calls a streaming method, and returns its responses.
pub(super) async fn open<Response: Message + Default + 'static>(
    channel: Channel,
    method: &'static str,
    metadata: MetadataMap,
    requests: impl Stream<Item = Framed> + Send + 'static,
) -> Result<Streaming<Response>> {
    let pieces = requests.flat_map(|request| stream::iter(request.pieces()));
    let frames = pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
    let mut body = Some(Body::new(StreamBody::new(frames)));
    // tonic makes a request with no messages, and this gives that request its real body.
    let channel = channel.map_request(move |request: http::Request<Body>| {
        request.map(|_| body.take().unwrap_or_default())
    });

    let mut client = Grpc::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);
    client.ready().await?;
    let mut request = Request::new(stream::empty::<()>());
    *request.metadata_mut() = metadata;
    let method = PathAndQuery::from_static(method);
    let codec = Codec::<(), Response>::default();
    Ok(client.streaming(request, method, codec).await?.into_inner())
}
