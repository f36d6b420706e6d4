//! Compiles the contract with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use tonic_build::manual::{Builder, Method, Service};

const FILES: [&str; 5] = [
    "hookwire/v1/admin.proto",
    "hookwire/v1/gateway.proto",
    "hookwire/v1/history.proto",
    "hookwire/v1/plugin.proto",
    "hookwire/v1/trial.proto",
];
/// The messages that commands print as JSON, and that therefore derive `Serialize`.
const PRINTED_AS_JSON: [&str; 14] = [
    "Consideration",
    "BypassStatus",
    "StatusResponse",
    "Problem",
    "ProfileStatus",
    "PluginStatus",
    "HookStatus",
    "RuleCount",
    "Coverage",
    "ProfileCoverage",
    "StoredGap",
    "Session",
    "UsageRow",
    "UsageTotals",
];
/// The messages that pass between Rust and Python as JSON.
const EXCHANGED_AS_JSON: [&str; 5] = ["Provider", "Provisions", "Tool", "Command", "Skill"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=hookwire");
    let descriptors = protox::compile(FILES, ["."])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut generator = tonic_prost_build::configure()
        .codec_path("crate::Codec")
        .bytes(".")
        .btree_map(".")
        .boxed(".hookwire.v1.Event.decision")
        .boxed(".hookwire.v1.Call.invocation");
    for message in PRINTED_AS_JSON {
        generator = generator.type_attribute(message, "#[derive(serde::Serialize)]");
    }
    for message in EXCHANGED_AS_JSON {
        let attributes = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
        generator = generator.type_attribute(format!(".hookwire.v1.{message}"), attributes);
    }
    generator.compile_fds(descriptors)?;

    generate_encoded_plugin_service();
    Ok(())
}

/// Generates a second server for `PluginService`, which sends events that are already encoded.
fn generate_encoded_plugin_service() {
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
}
