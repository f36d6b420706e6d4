//! The messages of a gRPC stream, for the streams that carry events.
//!
//! tonic's generated code copies each message into a buffer, and decodes or encodes it, on the
//! thread that serves the socket. Here a message arrives undecoded, as a slice of what was read,
//! and leaves in whatever form its sender has it. tonic still provides the connections, the routing
//! and the statuses.

mod incoming;
mod outgoing;

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use tonic::{
    Request, Status,
    body::Body,
    codegen::http::{self, HeaderValue, header},
    metadata::{GRPC_CONTENT_TYPE, MetadataValue},
    server::NamedService,
};
use tower::{Service, ServiceExt};

pub use self::{
    incoming::{Messages, decode},
    outgoing::{Outgoing, PREFIX_BYTES, WRITE_BYTES, put_prefix, request_body, response_body},
};
use crate::channel::Channel;

/// A gRPC service whose methods get their messages undecoded.
pub trait Methods: Clone + Send + 'static {
    /// The service's name in the protocol.
    const NAME: &'static str;

    /// Serves one request. Make the result with [`response_body`].
    fn call(
        self,
        method: &str,
        request: Request<Messages>,
    ) -> impl Future<Output = Result<Body, Status>> + Send;
}

/// Makes a tower service of some [`Methods`].
#[derive(Clone)]
pub struct Served<M>(pub M);

impl<M: Methods> NamedService for Served<M> {
    const NAME: &'static str = M::NAME;
}

impl<M: Methods> Service<http::Request<Body>> for Served<M> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let responding = respond(self.0.clone(), request);
        async { Ok(responding.await.unwrap_or_else(Status::into_http)) }.boxed()
    }
}

async fn respond<M: Methods>(
    methods: M,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    let encoding = request.headers().get("grpc-encoding");
    if encoding.is_some_and(|encoding| encoding != "identity") {
        let mut status = Status::unimplemented("hookwire takes no compressed messages");
        let accepted = MetadataValue::from_static("identity");
        status
            .metadata_mut()
            .insert("grpc-accept-encoding", accepted);
        return Err(status);
    }

    let uri = request.uri().clone();
    let method = uri.path().splitn(3, '/').nth(2).unwrap_or_default();
    let request = Request::from_http(request.map(Messages::of_request));
    let mut response = http::Response::new(methods.call(method, request).await?);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    Ok(response)
}

/// Calls the streaming method at `path` as a client, and returns the messages of the response.
pub async fn open_stream(
    channel: Channel,
    path: &'static str,
    request: Request<impl Stream<Item: Outgoing> + Send + 'static>,
) -> Result<Messages, Status> {
    let (metadata, _, messages) = request.into_parts();
    let mut request = http::Request::new(request_body(messages));
    *request.method_mut() = http::Method::POST;
    *request.version_mut() = http::Version::HTTP_2;
    *request.uri_mut() = http::Uri::from_static(path);
    let headers = request.headers_mut();
    *headers = metadata.into_headers();
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    headers.insert(header::CONTENT_TYPE, GRPC_CONTENT_TYPE);

    let response = channel.oneshot(request).await;
    let response = response.map_err(|error| Status::from_error(error.into()))?;
    Messages::of_response(response.map(Body::new))
}

#[cfg(test)]
mod tests;
