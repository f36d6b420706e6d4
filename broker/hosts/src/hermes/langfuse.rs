//! Hermes's Langfuse plugin and its keys. The bundled tracer does that plugin's job, with the same
//! keys, so `setup` offers the tracer in its place.

use std::collections::BTreeMap;

use anyhow::Result;
use hookwire_config::{Config, LaunchCommand};
use hookwire_core::{plugin::Plugin, program::Program};
use hookwire_home::env_file;

use super::{installation::Hermes, settings::ENV_FILE};
use crate::{findings::Findings, imported::Definition};

/// How the names of the variables begin. The first prefix wins if both are set.
const KEY_PREFIXES: [&str; 2] = ["HERMES_LANGFUSE_", "LANGFUSE_"];

/// Whether `name` is that of Hermes's Langfuse plugin.
pub(super) fn is_plugin(name: &str) -> bool {
    name.rsplit('/').next() == Some("langfuse")
}

/// Whether `plugin` is the bundled tracer.
pub(super) fn is_tracer(plugin: &Plugin) -> bool {
    matches!(plugin.program, Program::Builtin("tracer"))
}

/// Returns a tracer that takes its keys from each profile's `.env`.
pub(super) fn tracer_definition() -> Definition {
    let lines = [
        "builtin: tracer",
        "delivery: durable",
        r#"env_from: {file: "{profile_home}/.env", keys: ["HERMES_LANGFUSE_*", "LANGFUSE_*"]}"#,
    ];
    Definition {
        lines: lines.map(str::to_owned).to_vec(),
        ..Definition::default()
    }
}

/// Returns those of `profiles` whose `.env` has both a public and a secret key.
pub(super) fn profiles_with_keys(hermes: &Hermes, profiles: &[String]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for profile in profiles {
        let variables = env_file::read_all(&hermes.profile_home(profile).join(ENV_FILE))?;
        let has_key = |key: &str| {
            KEY_PREFIXES.iter().any(|prefix| {
                let value = variables.get(&format!("{prefix}{key}"));
                value.is_some_and(|value| !value.is_empty())
            })
        };
        if has_key("PUBLIC_KEY") && has_key("SECRET_KEY") {
            found.push(profile.clone());
        }
    }
    Ok(found)
}

/// Warns of profiles whose tracers have the same key. Cloning a Hermes profile copies its `.env`,
/// so this easily happens by accident.
pub(super) fn warn_of_shared_keys(config: &Config, findings: &mut Findings) {
    let mut profiles_by_key = BTreeMap::<String, Vec<&str>>::new();
    for (profile, plugins) in &config.routing.profiles {
        for plugin in plugins {
            if is_tracer(plugin)
                && let Some(key) = public_key(config, plugin, profile)
                && !key.is_empty()
            {
                profiles_by_key.entry(key).or_default().push(profile);
            }
        }
    }

    for profiles in profiles_by_key.values() {
        if profiles.len() > 1 {
            findings.warn(
                &profiles.join(", "),
                "they have the same tracer key, so their traces go to one project",
                "unless that is meant, give each profile's .env its own key",
            );
        }
    }
}

/// Returns the public key that `tracer` uses for `profile`.
fn public_key(config: &Config, tracer: &Plugin, profile: &str) -> Option<String> {
    // A NUL marks a placeholder, and a key with a placeholder differs between profiles.
    if let Some(written) = tracer.config["langfuse"]["public_key"].as_str()
        && !written.contains('\0')
    {
        return Some(written.to_owned());
    }
    let launch = LaunchCommand::describe(config, tracer, profile);
    let variables = launch.environment.ok()?;
    KEY_PREFIXES
        .iter()
        .find_map(|prefix| variables.get(&format!("{prefix}PUBLIC_KEY")))
        .cloned()
}
