//! Reads a stream's messages, a bounded amount at a time.
//!
//! However much has arrived, the reading task soon yields to the others, so that one stream's flood
//! starves no other stream (promise P8).

use std::{
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt};
use hookwire_proto::wire::MAX_FRAME_BYTES;
use prost::Message;
use tokio::task::coop;
use tonic::{
    Code, Status, Streaming,
    body::Body,
    codec::{BufferSettings, DecodeBuf, Decoder},
    codegen::http,
};

use crate::pool::{LARGE_BYTES, Place, Placement};

/// A message costs one unit of its task's budget, and one more for each so many bytes. tokio gives
/// a task 128 units before the task must yield.
const BYTES_PER_UNIT: usize = 1024;
const BUFFER_BYTES: usize = 64 << 10;

/// The undecoded messages of one stream. A message above [`MAX_FRAME_BYTES`] ends the stream.
pub(crate) struct Messages(Streaming<Bytes>);

impl Messages {
    pub(super) fn of_request(body: Body) -> Self {
        let limit = Some(MAX_FRAME_BYTES);
        Self(Streaming::new_request(Undecoded, body, None, limit))
    }

    pub(super) fn of_response(response: http::Response<Body>) -> Result<Self, Status> {
        // A response that has its status in its headers has no messages.
        let messages = match Status::from_header_map(response.headers()) {
            Some(status) if status.code() != Code::Ok => return Err(status),
            Some(_) => Streaming::new_empty(Undecoded, response.into_body()),
            None => {
                let code = response.status();
                let limit = Some(MAX_FRAME_BYTES);
                Streaming::new_response(Undecoded, response.into_body(), code, None, limit)
            }
        };
        Ok(Self(messages))
    }

    /// Decodes the messages. The future or stream that reads them must be run by its `placement`,
    /// and is in the pool from the decoding of a large message until it asks for the next one.
    pub(crate) fn decoded<M>(self, placement: Arc<Placement>) -> Decoded<M> {
        Decoded {
            messages: self,
            placement,
            large: None,
            check_large: |_| Ok(()),
            _type: PhantomData,
        }
    }
}

impl Stream for Messages {
    type Item = Result<Bytes, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let unit = ready!(coop::poll_proceed(context));
        let next = ready!(self.0.poll_next_unpin(context));
        unit.made_progress();

        if let Some(Ok(message)) = &next {
            for _ in 0..message.len() / BYTES_PER_UNIT {
                // The last unit stays, so that the task can pass this message on before it yields.
                let Poll::Ready(unit) = coop::poll_proceed(context) else {
                    break;
                };
                if !coop::has_budget_remaining() {
                    break;
                }
                unit.made_progress();
            }
        }
        Poll::Ready(next)
    }
}

/// See [`Messages::decoded`].
pub(crate) struct Decoded<M> {
    messages: Messages,
    placement: Arc<Placement>,
    /// A message that waits for the move to the pool.
    large: Option<Bytes>,
    check_large: fn(&[u8]) -> Result<(), Status>,
    _type: PhantomData<fn() -> M>,
}

impl<M> Decoded<M> {
    /// Has each large message pass `check` before it is decoded.
    pub(crate) fn checking_large(mut self, check: fn(&[u8]) -> Result<(), Status>) -> Self {
        self.check_large = check;
        self
    }
}

impl<M: Message + Default> Stream for Decoded<M> {
    type Item = Result<M, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.large.is_none() {
            ready!(self.placement.poll_move(context, Place::Home));
            match ready!(self.messages.poll_next_unpin(context)) {
                Some(Ok(message)) if message.len() > LARGE_BYTES => self.large = Some(message),
                other => return Poll::Ready(other.map(|message| decode(message?))),
            }
        }
        ready!(self.placement.poll_move(context, Place::Pool));
        Poll::Ready(self.large.take().map(|message| {
            (self.check_large)(&message)?;
            decode(message)
        }))
    }
}

/// Decodes a message, with the status that gRPC has for one that cannot be decoded.
pub(crate) fn decode<M: Message + Default>(message: Bytes) -> Result<M, Status> {
    M::decode(message).map_err(|error| Status::internal(error.to_string()))
}

/// Takes a message out of tonic's buffer, without a copy.
struct Undecoded;

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, BUFFER_BYTES)
    }
}
