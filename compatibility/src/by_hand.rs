//! The parts of the released API that neither the generated checks nor `buf breaking` can see.

use std::{collections::BTreeMap, future::pending, time::Duration};

use bytes::Bytes;
use hookwire_proto::{Codec, Payload, encoded, v1};
use hookwire_sdk::{Connection, Gateway, Harness, Plugin, channel::Tls, gateway::Builder};
use tokio::net::TcpListener;

/// Compiles only if a program can pass the future to `tokio::spawn`. The signature of an
/// `async fn` does not say so, and a change to the function's body can take that away.
fn is_send(_future: impl Future + Send) {}

fn gateway_futures(builder: Builder, gateway: &Gateway, event: &mut v1::Event, payload: &Payload) {
    is_send(builder.connect());
    is_send(gateway.fire(event.clone(), payload));
    is_send(gateway.decide(event, payload));
    is_send(gateway.linger());
    is_send(gateway.flush(Duration::ZERO));
    is_send(gateway.close(Duration::ZERO));
}

fn connection_futures(connection: &Connection) {
    is_send(connection.dial());
}

fn plugin_futures(plugin: Plugin, listener: TcpListener, tls: Tls) {
    is_send(plugin.clone().serve(pending()));
    is_send(plugin.listen(listener, "", tls, pending()));
}

fn harness_futures(harness: &Harness) {
    is_send(harness.decide("", ""));
    is_send(harness.observe("", ""));
    is_send(harness.gap("", None));
}

/// The SDK re-exports the protocol crate itself, and not a copy.
fn reexported_protocol(event: hookwire_sdk::proto::v1::Event) -> v1::Event {
    event
}

/// The SDK's `Result` has a default for its error.
fn default_error(result: hookwire_sdk::Result<()>) -> Result<(), hookwire_sdk::Error> {
    result
}

/// The options of the protocol crate's build script choose these types, and the protos do not.
fn generated_types(event: v1::Event) {
    let _: BTreeMap<String, Bytes> = event.payload;
    let _: Option<Box<v1::Decision>> = event.decision;

    fn is_serializable<T: serde::Serialize>() {}
    is_serializable::<v1::Consideration>();
    is_serializable::<v1::StatusResponse>();
}

/// The codec encodes its first parameter, and decodes its second.
fn codec() -> impl tonic::codec::Codec<Encode = v1::Event, Decode = v1::Decision> {
    Codec::<v1::Event, v1::Decision>::default()
}

/// The build script, and no proto, declares the service that sends encoded events.
async fn encoded_service<Service: encoded::PluginService>(
    service: Service,
    request: tonic::Request<tonic::Streaming<v1::PluginFrame>>,
) -> encoded::PluginServiceServer<Service> {
    fn sends_encoded_frames(
        _frames: impl tonic::codegen::tokio_stream::Stream<Item = tonic::Result<encoded::BrokerFrame>>,
    ) {
    }

    if let Ok(response) = service.attach(request).await {
        sends_encoded_frames(response.into_inner());
    }
    encoded::PluginServiceServer::new(service)
}
