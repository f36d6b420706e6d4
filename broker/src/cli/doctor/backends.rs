//! Probes each tracer's backends, before any turn depends on them.
//!
//! A probe runs in a process of its own, with the command and the variables that the tracer has for
//! that profile. So it takes the same keys, proxy and authorities.

use std::{io, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use hookwire_config::{Config, LaunchRecipe};
use hookwire_core::{plugin::Plugin, program::Program};
use hookwire_hosts::Findings;
use hookwire_plugins::Probe;
use hookwire_proto::v1::StatusResponse;
use serde::Serialize;
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command, task::spawn_blocking, time::timeout};

use crate::cli::output::print_json;

const PROBES_AT_ONCE: usize = 16;
/// A request has 10 seconds, unless the tracer's variables give it more.
const PROBE_WITHIN: Duration = Duration::from_secs(30);

/// One backend of one profile, in the output of `--json`.
#[derive(Serialize)]
pub(super) struct Backend {
    pub(super) profile: String,
    pub(super) plugin: String,
    pub(super) backend: String,
    /// Whether the backend has accepted the probe.
    pub(super) ok: bool,
}

/// Probes the tracers of the listed profiles, and of `host_profiles`.
pub(super) async fn examine(
    config: &Config,
    host_profiles: &[String],
    status: Option<&StatusResponse>,
    findings: &mut Findings,
) -> Vec<Backend> {
    let listed = &config.routing.profiles;
    let unlisted = host_profiles
        .iter()
        .filter(|name| !listed.contains_key(*name));
    let mut tracers = Vec::new();
    for profile in listed.keys().chain(unlisted) {
        let plugins = config.routing.plugins_of(profile).iter();
        let of_profile = plugins.filter(|it| matches!(it.program, Program::Builtin("tracer")));
        tracers.extend(of_profile.map(|tracer| (profile, tracer)));
    }
    let probing = tracers
        .iter()
        .map(|(profile, tracer)| probe(config, tracer, profile));
    let outcomes: Vec<_> = stream::iter(probing)
        .buffered(PROBES_AT_ONCE)
        .collect()
        .await;

    let mut backends = Vec::new();
    for ((profile, tracer), outcome) in tracers.into_iter().zip(outcomes) {
        let name = &tracer.name;
        let probes = outcome.unwrap_or_else(|error| {
            let what = format!("the backends of plugin `{name}` could not be probed: {error:#}");
            findings.problem(profile, what, "read `hookwire status`");
            Vec::new()
        });
        if !probes.is_empty() {
            compare_variables(config, tracer, profile, status, findings);
        }
        for Probe {
            backend, problem, ..
        } in probes
        {
            if let Some((cause, fix)) = problem.as_ref().and_then(|it| it.rsplit_once("; ")) {
                findings.problem(profile, format!("plugin `{name}`: {backend} {cause}"), fix);
            }
            let (profile, plugin, ok) = (profile.clone(), name.clone(), problem.is_none());
            backends.push(Backend {
                profile,
                plugin,
                backend,
                ok,
            });
        }
    }
    backends
}

/// The probe has this command's proxy variables, and the tracer has the broker's (promise P10).
fn compare_variables(
    config: &Config,
    tracer: &Plugin,
    profile: &str,
    status: Option<&StatusResponse>,
    findings: &mut Findings,
) {
    let profiles = status.iter().flat_map(|status| &status.profiles);
    let mut plugins = profiles
        .filter(|it| it.name == profile)
        .flat_map(|it| &it.plugins);
    let Some(running) = plugins.find(|it| it.name == tracer.name) else {
        return;
    };
    let here = config.inherited_by(tracer);
    let differs = |name: &&String| here.contains_key(*name) != running.inherited.contains(name);
    let different: Vec<&str> = tracer
        .inherit
        .iter()
        .filter(differs)
        .map(String::as_str)
        .collect();
    if !different.is_empty() {
        let what = format!(
            "the probe for plugin `{}` may have gone another way than its spans, because only one \
             of the broker and this command has {}",
            tracer.name,
            different.join(", ")
        );
        findings.warn(profile, what, "put those variables in the profile's .env");
    }
}

async fn probe(config: &Config, tracer: &Plugin, profile: &str) -> Result<Vec<Probe>> {
    let recipe = LaunchRecipe::sidecar(config, tracer, profile, &std::env::current_exe()?);
    let settings = config
        .placeholders(profile)
        .json(&tracer.config)
        .to_string();
    let running = async {
        let launch = spawn_blocking(move || recipe.read()).await?;
        let mut process = Command::from(launch.command()?)
            .arg("--probe")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut input) = process.stdin.take() {
            input.write_all(settings.as_bytes()).await?;
        }
        anyhow::Ok(process.wait_with_output().await?)
    };
    let too_slow = || format!("no answer within {PROBE_WITHIN:?}");
    let output = timeout(PROBE_WITHIN, running)
        .await
        .ok()
        .with_context(too_slow)??;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// `hookwire plugin tracer --probe`: reads a `config`, and prints how its backends have answered.
pub(in crate::cli) async fn run_probe() -> Result<()> {
    let config: Value = serde_json::from_reader(io::stdin())?;
    print_json(&hookwire_plugins::probe_backends(&config).await)?;
    Ok(())
}
