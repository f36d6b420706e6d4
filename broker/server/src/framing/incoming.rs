//! Reads a stream's messages, a bounded amount at a time.
//!
//! However much has arrived, the reading task soon yields to the others, so that one stream's flood
//! starves no other stream (promise P8).

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use prost::Message;
use tokio::task::coop;
use tonic::Status;

use super::{Messages, decode};
use crate::pool::{LARGE_BYTES, Place, Placement};

/// A message costs one unit of its task's budget, and one more for each so many bytes. tokio gives
/// a task 128 units before the task must yield.
const BYTES_PER_UNIT: usize = 1024;

/// The undecoded messages of one stream, each of which is paid for from its task's budget.
pub(crate) struct Budgeted(pub(crate) Messages);

impl Stream for Budgeted {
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

/// The decoded messages of one stream. The future or stream that reads them must be run by their
/// placement, and is in the pool from the decoding of a large message until it asks for the next.
pub(crate) struct Decoded<M> {
    messages: Budgeted,
    placement: Arc<Placement>,
    /// A message that waits for the move to the pool.
    large: Option<Bytes>,
    decode: fn(Bytes) -> Result<M, Status>,
}

impl<M> Decoded<M> {
    pub(crate) fn new(messages: Messages, placement: Arc<Placement>) -> Self
    where
        M: Message + Default,
    {
        Self::by(decode, messages, placement)
    }

    /// Has the messages decoded by another function than protobuf's.
    pub(crate) fn by(
        decode: fn(Bytes) -> Result<M, Status>,
        messages: Messages,
        placement: Arc<Placement>,
    ) -> Self {
        Self {
            messages: Budgeted(messages),
            placement,
            large: None,
            decode,
        }
    }
}

impl<M> Stream for Decoded<M> {
    type Item = Result<M, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.large.is_none() {
            ready!(self.placement.poll_move(context, Place::Home));
            match ready!(self.messages.poll_next_unpin(context)) {
                Some(Ok(message)) if message.len() > LARGE_BYTES => self.large = Some(message),
                other => return Poll::Ready(other.map(|message| (self.decode)(message?))),
            }
        }
        ready!(self.placement.poll_move(context, Place::Pool));
        Poll::Ready(self.large.take().map(self.decode))
    }
}
