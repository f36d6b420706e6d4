//! The two plugin services once more, with frames that can hold what the contract does not have yet.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let (ours, theirs) = (
        "crate::plugin::frames::Frame",
        "hookwire_proto::v1::PluginFrame",
    );
    let service = |name, route: &str, input, output| {
        let method = Method::builder()
            .name(route.to_lowercase())
            .route_name(route)
            .input_type(input)
            .output_type(output);
        let method = method
            .codec_path("hookwire_proto::Codec")
            .client_streaming()
            .server_streaming();
        [Service::builder()
            .name(name)
            .package("hookwire.v1")
            .method(method.build())
            .build()]
    };
    Builder::new()
        .build_client(false)
        .compile(&service("PluginService", "Attach", theirs, ours));
    Builder::new()
        .build_server(false)
        .compile(&service("SidecarService", "Serve", ours, theirs));
}
