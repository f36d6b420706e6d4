//! Generates the broker's side of the two plugin services, with the kit's own type for the frames
//! that it sends. That type can hold what the protocol does not have yet.

use tonic_build::manual::{Builder, Method, Service};

const KIT_FRAME: &str = "crate::plugin::frames::Frame";
const PLUGIN_FRAME: &str = "hookwire_proto::v1::PluginFrame";

fn main() {
    let attach = streaming_service("PluginService", "Attach", PLUGIN_FRAME, KIT_FRAME);
    Builder::new().build_client(false).compile(&[attach]);

    let serve = streaming_service("SidecarService", "Serve", KIT_FRAME, PLUGIN_FRAME);
    Builder::new().build_server(false).compile(&[serve]);
}

/// Describes a service with one method, which streams in both directions.
fn streaming_service(name: &str, route: &str, input: &str, output: &str) -> Service {
    let method = Method::builder()
        .name(route.to_lowercase())
        .route_name(route)
        .input_type(input)
        .output_type(output)
        .codec_path("hookwire_proto::Codec")
        .client_streaming()
        .server_streaming()
        .build();
    Service::builder()
        .name(name)
        .package("hookwire.v1")
        .method(method)
        .build()
}
