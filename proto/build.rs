//! Compiles the contract with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use tonic_build::manual::{Builder, Method, Service};

const FILES: [&str; 3] = [
    "hookwire/v1/admin.proto",
    "hookwire/v1/gateway.proto",
    "hookwire/v1/plugin.proto",
];
const PRINTED_AS_JSON: [&str; 6] = [
    "Consideration",
    "BypassStatus",
    "StatusResponse",
    "ProfileStatus",
    "PluginStatus",
    "HookStatus",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=hookwire");
    let descriptors = protox::compile(FILES, ["."])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;

    let generator = tonic_prost_build::configure()
        .codec_path("crate::Codec")
        .bytes(".")
        .btree_map(".")
        .boxed(".hookwire.v1.Event.decision");
    PRINTED_AS_JSON
        .iter()
        .fold(generator, |generator, name| {
            generator.type_attribute(name, "#[derive(serde::Serialize)]")
        })
        .compile_fds(descriptors)?;

    // The same service once more, for a server that sends events which are already encoded.
    let attach = Method::builder()
        .name("attach")
        .route_name("Attach")
        .input_type("crate::v1::PluginFrame")
        .output_type("crate::encoded::BrokerFrame")
        .codec_path("crate::Codec")
        .client_streaming()
        .server_streaming();
    let service = Service::builder()
        .name("PluginService")
        .package("hookwire.v1")
        .method(attach.build());
    Builder::new()
        .build_client(false)
        .compile(&[service.build()]);
    Ok(())
}
