//! Writes a stream's messages. Small ones are gathered into one write, and the bytes of a large one
//! go to the socket from where they are.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{BufMut, Bytes, BytesMut};
use futures::{Stream, StreamExt};
use hookwire_proto::encoded::{BrokerFrame, Frame};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len},
};
use tonic::{Status, body::Body, codegen::http::HeaderMap};

/// This many bytes are gathered for one write. More than this is never copied.
const WRITE_BYTES: usize = 32 << 10;
/// Before each message comes a byte that says whether it is compressed, and four with its length.
const PREFIX_BYTES: usize = 5;
/// The numbers of the fields `BrokerFrame.delivery`, `Delivery.event` and `Delivery.resumes`.
const DELIVERY_FIELD: u32 = 2;
const EVENT_FIELD: u32 = 2;
const RESUMES_FIELD: u32 = 4;

/// A message that can be sent.
pub(crate) trait Outgoing {
    /// Encodes the start of the message into `buffer`, and returns the rest.
    fn write(self, buffer: &mut BytesMut) -> Bytes;
}

/// A message that is encoded already.
impl Outgoing for Bytes {
    fn write(self, _: &mut BytesMut) -> Bytes {
        self
    }
}

/// A frame for a plugin.
pub(crate) struct ToPlugin {
    pub(crate) frame: Frame,
    /// The field `resumes` of a delivery, which the published type [`Frame`] cannot be given.
    pub(crate) resumes: bool,
}

impl Outgoing for ToPlugin {
    fn write(self, buffer: &mut BytesMut) -> Bytes {
        let Frame::Delivery(mut delivery) = self.frame else {
            let frame = Some(self.frame);
            return BrokerFrame { frame }.encode_to_vec().into();
        };
        let mut resumes = Vec::new();
        if self.resumes {
            prost::encoding::bool::encode(RESUMES_FIELD, &true, &mut resumes);
        }
        // Fields may come in any order, so the event goes last.
        let event = mem::take(&mut delivery.event);
        let event_field =
            key_len(EVENT_FIELD) + encoded_len_varint(event.len() as u64) + event.len();
        let length = delivery.encoded_len() + resumes.len() + event_field;
        start_field(DELIVERY_FIELD, length, buffer);
        delivery.encode_raw(buffer);
        buffer.extend_from_slice(&resumes);
        start_field(EVENT_FIELD, event.len(), buffer);
        event
    }
}

fn start_field(number: u32, length: usize, buffer: &mut BytesMut) {
    encode_key(number, WireType::LengthDelimited, buffer);
    encode_varint(length as u64, buffer);
}

/// Returns the body of a response with these messages. An error ends it, and becomes its status.
pub(crate) fn response_body<M: Outgoing>(
    messages: impl Stream<Item = Result<M, Status>> + Send + 'static,
) -> Body {
    Body::new(Writer::new(messages, true))
}

pub(super) fn request_body(messages: impl Stream<Item: Outgoing> + Send + 'static) -> Body {
    Body::new(Writer::new(messages.map(Ok), false))
}

struct Writer<S> {
    /// This is `None` once the messages have ended.
    messages: Option<Pin<Box<S>>>,
    /// What is to be written, in this order.
    gathered: BytesMut,
    large: Option<Bytes>,
    status: Option<Status>,
}

impl<M: Outgoing, S: Stream<Item = Result<M, Status>>> Writer<S> {
    fn new(messages: S, ends_with_status: bool) -> Self {
        Self {
            messages: Some(Box::pin(messages)),
            gathered: BytesMut::new(),
            large: None,
            status: ends_with_status.then(|| Status::ok("")),
        }
    }

    /// Takes the messages that are ready, until there is enough for a write.
    fn gather(&mut self, context: &mut Context<'_>) {
        while self.large.is_none()
            && self.gathered.len() < WRITE_BYTES
            && let Some(messages) = &mut self.messages
            && let Poll::Ready(next) = messages.poll_next_unpin(context)
        {
            match next {
                Some(Ok(message)) => self.add(message),
                Some(Err(status)) => {
                    self.status = Some(status);
                    self.messages = None;
                }
                None => self.messages = None,
            }
        }
    }

    fn add(&mut self, message: M) {
        // A buffer that holds a whole write is not copied as it fills, and serves many small ones.
        if self.gathered.is_empty() && self.gathered.capacity() < WRITE_BYTES / 8 {
            self.gathered.reserve(2 * WRITE_BYTES);
        }
        self.gathered.put_bytes(0, PREFIX_BYTES);
        let start = self.gathered.len();
        let rest = message.write(&mut self.gathered);
        let length = (self.gathered.len() - start + rest.len()) as u32;
        self.gathered[start - 4..start].copy_from_slice(&length.to_be_bytes());

        if rest.len() > WRITE_BYTES {
            self.large = Some(rest);
        } else {
            self.gathered.extend_from_slice(&rest);
        }
    }
}

impl<M: Outgoing, S: Stream<Item = Result<M, Status>>> http_body::Body for Writer<S> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Status>>> {
        self.gather(context);
        let frame = if !self.gathered.is_empty() {
            http_body::Frame::data(self.gathered.split().freeze())
        } else if let Some(large) = self.large.take() {
            http_body::Frame::data(large)
        } else if self.messages.is_some() {
            return Poll::Pending;
        } else if let Some(status) = self.status.take() {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers)?;
            http_body::Frame::trailers(trailers)
        } else {
            return Poll::Ready(None);
        };
        Poll::Ready(Some(Ok(frame)))
    }
}
