//! What the broker adds to the [framing](hookwire_home::framing) of its streams.
//!
//! The thread that serves the sockets also decides. So it reads a bounded amount at a time, leaves
//! a large message to the pool, and sends an event without a copy.

mod incoming;
mod outgoing;

use bytes::Bytes;
use futures::TryStreamExt;
pub(crate) use hookwire_home::framing::{
    Messages, Methods, Served, decode, open_stream, response_body,
};
use tonic::Status;

pub(crate) use self::{
    incoming::{Budgeted, Decoded},
    outgoing::ToPlugin,
};

/// Returns the one message of a unary request.
pub(crate) async fn only_message(messages: Messages) -> Result<Bytes, Status> {
    let mut messages = Budgeted(messages);
    let message = messages.try_next().await?;
    // Some clients take it for a failure if the response ends before their request has.
    while messages.try_next().await?.is_some() {}
    message.ok_or_else(|| Status::internal("the request has no message"))
}

/// The answer to a request for a method that the service lacks.
pub(crate) fn no_such_method() -> Status {
    Status::unimplemented("this broker has no such method; upgrade it")
}

#[cfg(test)]
mod tests;
