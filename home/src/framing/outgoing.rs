//! Writes a stream's messages. Small ones are gathered into one write, and the bytes of a large one
//! go to the socket from where they are.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{BufMut, Bytes, BytesMut};
use futures::{Stream, StreamExt};
use hookwire_proto::v1::PluginFrame;
use prost::Message;
use tonic::{Status, body::Body, codegen::http::HeaderMap};

/// This many bytes are gathered for one write. A message that is larger, and is encoded already,
/// is never copied.
pub const WRITE_BYTES: usize = 32 << 10;
/// Before each message comes a byte that says whether it is compressed, and four with its length.
pub const PREFIX_BYTES: usize = 5;

/// Writes what comes before a message of `length` bytes.
pub fn put_prefix(length: usize, buffer: &mut impl BufMut) {
    buffer.put_u8(0);
    buffer.put_u32(length as u32);
}

/// A message that can be sent.
pub trait Outgoing {
    /// Writes the message's [prefix](put_prefix) and the message. Whatever of that is encoded
    /// already is returned, to follow what is in `buffer`.
    fn write(self, buffer: &mut BytesMut) -> Bytes;
}

/// A message that is encoded already.
impl Outgoing for Bytes {
    fn write(self, buffer: &mut BytesMut) -> Bytes {
        put_prefix(self.len(), buffer);
        self
    }
}

impl Outgoing for PluginFrame {
    fn write(self, buffer: &mut BytesMut) -> Bytes {
        put_prefix(self.encoded_len(), buffer);
        self.encode_raw(buffer);
        Bytes::new()
    }
}

/// Returns the body of a response with these messages. An error ends it, and becomes its status.
pub fn response_body<M: Outgoing>(
    messages: impl Stream<Item = Result<M, Status>> + Send + 'static,
) -> Body {
    Body::new(Writer::new(messages, true))
}

/// Returns the body of a request with these messages.
pub fn request_body(messages: impl Stream<Item: Outgoing> + Send + 'static) -> Body {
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
        let rest = message.write(&mut self.gathered);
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
