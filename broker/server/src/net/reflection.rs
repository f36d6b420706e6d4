//! The reflection services, through which a tool such as `grpcurl` learns the protocol.
//!
//! Each service keeps a decoded copy of the whole protocol, and most brokers are never asked. So a
//! service is built at its first request.

use std::{
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use hookwire_proto::DESCRIPTORS;
use tonic::{server::NamedService, service::Routes};
use tonic_reflection::server::{Builder, Error};
use tower::{Service, ServiceExt, util::Oneshot};

/// Adds both versions of reflection. They describe the services in `names`, and health checks.
pub(super) fn add_to(routes: Routes, names: &'static [&'static str]) -> Routes {
    routes
        .add_service(Lazy::new(names, Builder::build_v1))
        .add_service(Lazy::new(names, Builder::build_v1alpha))
}

#[derive(Clone)]
struct Lazy<S> {
    described: &'static [&'static str],
    build: fn(Builder<'static>) -> Result<S, Error>,
    service: Arc<OnceLock<S>>,
}

impl<S> Lazy<S> {
    fn new(
        described: &'static [&'static str],
        build: fn(Builder<'static>) -> Result<S, Error>,
    ) -> Self {
        Self {
            described,
            build,
            service: Arc::default(),
        }
    }

    fn service(&self) -> &S {
        self.service.get_or_init(|| {
            let mut builder = Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name("grpc.health.v1.Health");
            for &name in self.described {
                builder = builder.with_service_name(name);
            }
            (self.build)(builder).expect("the descriptors were generated with the program")
        })
    }
}

impl<S: NamedService> NamedService for Lazy<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<Request> + Clone, Request> Service<Request> for Lazy<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Oneshot<S, Request>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.service().clone().oneshot(request)
    }
}
