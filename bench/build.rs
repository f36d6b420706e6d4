//! Generates the client and the server of the bare tonic relay.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let mut service = Service::builder().name("Relay").package("bench");
    for (name, route) in [("ask", "Ask"), ("publish", "Publish"), ("attach", "Attach")] {
        let method = Method::builder()
            .name(name)
            .route_name(route)
            .input_type("super::Frame")
            .output_type("super::Frame")
            .codec_path("tonic_prost::ProstCodec")
            .client_streaming()
            .server_streaming();
        service = service.method(method.build());
    }
    Builder::new().compile(&[service.build()]);
}
