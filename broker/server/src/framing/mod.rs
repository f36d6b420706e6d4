//! The messages of a gRPC stream, for the streams that carry events.
//!
//! tonic's generated code decodes each message, and copies each into a buffer, on the thread that
//! serves the socket. That thread also decides. Here a message therefore arrives undecoded, so that
//! a large one can be handled in the pool, and a large one leaves without being copied.

mod incoming;
mod outgoing;

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use hookwire_home::channel::Channel;
use tonic::{
    Request, Status,
    body::Body,
    codegen::http::{self, HeaderValue, header},
    metadata::{GRPC_CONTENT_TYPE, MetadataValue},
    server::NamedService,
};
use tower::{Service, ServiceExt};

pub(crate) use self::{
    incoming::{Decoded, Messages, decode},
    outgoing::{Outgoing, ToPlugin, response_body},
};

/// A gRPC service whose methods get their messages undecoded.
pub(crate) trait Methods: Clone + Send + 'static {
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
pub(crate) struct Served<M>(pub(crate) M);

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
        let mut status = Status::unimplemented("the broker takes no compressed messages");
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

/// The answer to a request for a method that the service lacks.
pub(crate) fn no_such_method() -> Status {
    Status::unimplemented("this broker has no such method; upgrade it")
}

/// Calls the streaming method at `path` as a client, and returns the messages of the response.
pub(crate) async fn open_stream(
    channel: Channel,
    path: &'static str,
    request: Request<impl Stream<Item: Outgoing> + Send + 'static>,
) -> Result<Messages, Status> {
    let (metadata, _, messages) = request.into_parts();
    let mut request = http::Request::new(outgoing::request_body(messages));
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
