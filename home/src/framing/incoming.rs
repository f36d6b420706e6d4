//! Splits the body of a request or a response into its messages.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures::Stream;
use hookwire_proto::wire::MAX_FRAME_BYTES;
use http_body::Body as _;
use prost::Message;
use tonic::{Code, Status, body::Body, codegen::http};

use super::PREFIX_BYTES;

/// The undecoded messages of one stream. A message above [`MAX_FRAME_BYTES`] ends the stream.
pub struct Messages {
    body: Body,
    /// Whether the stream is a response, which must end with a status.
    is_response: bool,
    has_ended: bool,
    /// What is left of the last HTTP/2 frame.
    unread: Bytes,
    /// The start of a message that has begun in an earlier frame. Only such a message is copied.
    partial: Vec<u8>,
}

impl Messages {
    /// Reads the messages that a client sends.
    pub fn of_request(body: Body) -> Self {
        Self {
            body,
            is_response: false,
            has_ended: false,
            unread: Bytes::new(),
            partial: Vec::new(),
        }
    }

    /// Reads the messages that a server sends, unless the server has refused the request.
    pub fn of_response(response: http::Response<Body>) -> Result<Self, Status> {
        // A response that has its status in its headers has no messages.
        match (
            Status::from_header_map(response.headers()),
            response.status(),
        ) {
            (Some(status), _) if status.code() != Code::Ok => Err(status),
            (Some(_), _) => Ok(Self::of_request(Body::empty())),
            (None, http::StatusCode::OK) => Ok(Self {
                is_response: true,
                ..Self::of_request(response.into_body())
            }),
            (None, http_status) => Err(Status::new(
                code_for(http_status),
                format!("the answer has HTTP status {http_status}, and is not gRPC"),
            )),
        }
    }

    /// Takes the next message, if all of it has been read.
    fn take_message(&mut self) -> Result<Option<Bytes>, Status> {
        if self.partial.is_empty()
            && let Some(length) = length_of(&self.unread)?
            && PREFIX_BYTES + length <= self.unread.len()
        {
            self.unread.advance(PREFIX_BYTES);
            return Ok(Some(self.unread.split_to(length)));
        }
        if self.unread.is_empty() {
            return Ok(None);
        }

        self.fill_partial(PREFIX_BYTES);
        let Some(length) = length_of(&self.partial)? else {
            return Ok(None);
        };
        if !self.fill_partial(PREFIX_BYTES + length) {
            return Ok(None);
        }
        let mut message = Bytes::from(mem::take(&mut self.partial));
        message.advance(PREFIX_BYTES);
        Ok(Some(message))
    }

    /// Moves unread bytes to `partial` until that has `size`, and returns whether it has.
    fn fill_partial(&mut self, size: usize) -> bool {
        let missing = size.saturating_sub(self.partial.len());
        let moved = self.unread.split_to(missing.min(self.unread.len()));
        self.partial.reserve_exact(missing);
        self.partial.extend_from_slice(&moved);
        moved.len() == missing
    }

    fn poll_message(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        loop {
            if let Some(message) = self.take_message()? {
                return Poll::Ready(Ok(Some(message)));
            }
            let frame = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                // A client may end its stream by cancelling it.
                Some(Err(status)) if status.code() == Code::Cancelled && !self.is_response => {
                    return Poll::Ready(Ok(None));
                }
                frame => frame.transpose()?,
            };
            match frame.map(http_body::Frame::into_data) {
                Some(Ok(data)) => self.unread = data,
                end => {
                    let trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    return Poll::Ready(
                        self.check_end(&trailers.unwrap_or_default()).map(|()| None),
                    );
                }
            }
        }
    }

    fn check_end(&self, trailers: &http::HeaderMap) -> Result<(), Status> {
        match Status::from_header_map(trailers) {
            _ if !self.partial.is_empty() => {
                Err(Status::internal("the stream ends within a message"))
            }
            _ if !self.is_response => Ok(()),
            Some(status) if status.code() == Code::Ok => Ok(()),
            Some(status) => Err(status),
            None => Err(Status::unknown("the stream ends without a status")),
        }
    }
}

impl Stream for Messages {
    type Item = Result<Bytes, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_message(context));
        self.has_ended = !matches!(next, Ok(Some(_)));
        Poll::Ready(next.transpose())
    }
}

/// Returns the code that gRPC gives to a proxy's refusal.
fn code_for(http_status: http::StatusCode) -> Code {
    match http_status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// Returns the length of the message that `bytes` begin with, if they have all of its prefix.
fn length_of(bytes: &[u8]) -> Result<Option<usize>, Status> {
    let Some(&[is_compressed, length @ ..]) = bytes.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if is_compressed != 0 {
        return Err(Status::internal(
            "a message is marked as compressed, and its stream is not",
        ));
    }
    if length > MAX_FRAME_BYTES {
        return Err(Status::out_of_range(format!(
            "a message is too large: it has {length} bytes, and the limit is {MAX_FRAME_BYTES}"
        )));
    }
    Ok(Some(length))
}

/// Decodes a message, with the status that gRPC has for one that cannot be decoded.
pub fn decode<M: Message + Default>(message: Bytes) -> Result<M, Status> {
    M::decode(message).map_err(|error| Status::internal(error.to_string()))
}
