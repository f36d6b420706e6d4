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
use hookwire_proto::v1::{PluginStatus, StatusResponse};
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
        let (probes, files_digest) = outcome.unwrap_or_else(|error| {
            let what = format!("the backends of plugin `{name}` could not be probed: {error:#}");
            findings.problem(profile, what, "read `hookwire status`");
            Default::default()
        });
        if let Some(running) =
            find_running(status, profile, name).filter(|_| !files_digest.is_empty())
        {
            if !running.files_digest.is_empty() && running.files_digest != files_digest {
                let what =
                    format!("the variables of plugin `{name}` have changed since it started");
                findings.problem(profile, what, "run `hookwire reload`");
            }
            compare_inherited(config, tracer, profile, running, findings);
        }
        for Probe {
            backend, problem, ..
        } in probes
        {
            if let Some(problem) = &problem {
                let (cause, fix) = problem
                    .rsplit_once("; ")
                    .unwrap_or((problem, "check its settings"));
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

fn find_running<'a>(
    status: Option<&'a StatusResponse>,
    profile: &str,
    plugin: &str,
) -> Option<&'a PluginStatus> {
    let profile = status?.profiles.iter().find(|it| it.name == profile)?;
    profile.plugins.iter().find(|it| it.name == plugin)
}

/// The probe has this command's proxy variables, and the tracer has the broker's (promise P10).
fn compare_inherited(
    config: &Config,
    tracer: &Plugin,
    profile: &str,
    running: &PluginStatus,
    findings: &mut Findings,
) {
    let here = config.inherited_digests(tracer);
    let differs = |name: &&String| here.get(*name) != running.inherited.get(*name);
    let different: Vec<&str> = tracer
        .inherit
        .iter()
        .filter(differs)
        .map(String::as_str)
        .collect();
    if !different.is_empty() {
        let what = format!(
            "the probe for plugin `{}` may have gone another way than its spans, because the \
             broker and this command differ in {}",
            tracer.name,
            different.join(", ")
        );
        findings.warn(profile, what, "run `doctor` with the broker's values");
    }
}

/// Also returns the digest of the variables that the probe got from files.
async fn probe(config: &Config, tracer: &Plugin, profile: &str) -> Result<(Vec<Probe>, String)> {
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
        anyhow::Ok((process.wait_with_output().await?, launch.files_digest))
    };
    let too_slow = || format!("no answer within {PROBE_WITHIN:?}");
    let (output, files_digest) = timeout(PROBE_WITHIN, running)
        .await
        .ok()
        .with_context(too_slow)??;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok((serde_json::from_slice(&output.stdout)?, files_digest))
}

/// `hookwire plugin tracer --probe`: reads a `config`, and prints how its backends have answered.
pub(in crate::cli) async fn run_probe() -> Result<()> {
    let config: Value = serde_json::from_reader(io::stdin())?;
    print_json(&hookwire_plugins::probe_backends(&config).await)?;
    Ok(())
}
