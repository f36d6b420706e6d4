//! A tower layer that runs a service in the pool: the decoding of each request, the work, and the
//! encoding of the response.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use http_body_util::{BodyStream, StreamBody};
use tonic::{body::Body, codegen::http};
use tower::{Layer, Service};

use crate::pool::{Placement, Share};

pub(super) struct PooledLayer(pub(super) Share);

impl<S> Layer<S> for PooledLayer {
    type Service = Pooled<S>;

    fn layer(&self, service: S) -> Pooled<S> {
        let share = self.0.clone();
        Pooled { service, share }
    }
}

#[derive(Clone)]
pub(super) struct Pooled<S> {
    service: S,
    share: Share,
}

impl<S> Service<http::Request<Body>> for Pooled<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>>,
    S::Future: Send + 'static,
    S::Error: Send,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let responding = self.service.call(request);
        let share = self.share.clone();
        async move {
            let response = share.drive(responding).await?;
            Ok(response.map(|body| encoded_in_pool(body, share)))
        }
        .boxed()
    }
}

fn encoded_in_pool(body: Body, share: Share) -> Body {
    // A refusal has no body, and must end with its headers.
    if http_body::Body::is_end_stream(&body) {
        return body;
    }
    let placement = Arc::new(Placement::default());
    placement.start_in_pool();
    let frames = share.follow_stream(placement, BodyStream::new(body));
    Body::new(StreamBody::new(frames))
}
