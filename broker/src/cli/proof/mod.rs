//! Proves that Hermes asks this broker, by sending a probe through each profile's own dispatcher.
//!
//! The broker answers a probe with a block that only it would word that way. The command asks the broker directly too,
//! and a profile is proved only if Hermes ends up with the very same message.

mod diagnosis;
mod moved;
mod weakening;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use hookwire_proto::v1::Event;
use hookwire_sdk::Home;
use tokio::sync::OnceCell;

use super::{
    check::LOADED_AT_ONCE,
    client,
    findings::{Finding, Findings},
};
use crate::{
    Config,
    hermes::{
        Hermes, Library, Runtime,
        probe::{self, Report},
    },
};
use diagnosis::Diagnosis;
use moved::MovedHooks;

/// The newest Hermes that our tests run, as major, minor and patch.
const NEWEST_TESTED: [u32; 3] = [0, 22, 2];

#[derive(clap::Args)]
pub(super) struct HermesCommand {
    /// The `hermes` command, if it is not the one on PATH
    #[arg(long = "hermes", value_name = "PATH")]
    pub(super) path: Option<PathBuf>,
}

impl HermesCommand {
    pub(super) fn find(&self, hermes: &Hermes) -> Result<PathBuf> {
        let Some(path) = &self.path else {
            return hermes
                .command(&crate::config::environment())
                .context("there is no `hermes` on PATH");
        };
        ensure!(path.is_file(), "there is no command at {}", path.display());
        Ok(std::path::absolute(path)?)
    }
}

pub(super) const OTHER_ROOT_FIX: &str =
    "unset HERMES_HOME, or change `hermes_home` in hookwire.yaml";

/// Describes the mismatch, if a Hermes started from this shell has other profiles than those that are probed.
pub(super) fn other_root(hermes: &Hermes) -> Option<String> {
    let other = Hermes::of_variable(&crate::config::environment())
        .filter(|it| !it.has_same_root(hermes))?;
    Some(format!(
        "HERMES_HOME is in {}, and hookwire.yaml is for {}",
        other.root.display(),
        hermes.root.display()
    ))
}

#[derive(Default)]
pub(super) struct Proof {
    /// Of the Hermes that ran.
    pub(super) version: Option<String>,
    /// The profiles in which a newly started Hermes asks this broker about each tool call.
    pub(super) proved: Vec<String>,
    /// Running gateways that do not. Only restarting them helps.
    pub(super) unguarded_gateways: Vec<Finding>,
    /// Whether the root profile was probed, and its gateway serves the others with its own plugins.
    root_serves_all: bool,
}

/// Each profile is either proved, or has a problem in `findings`.
pub(super) async fn prove(
    home: &Home,
    config: Option<&Config>,
    hermes: &Hermes,
    command: &HermesCommand,
    profiles: &[String],
    findings: &mut Findings,
) -> Proof {
    let prover = Prover {
        home,
        config,
        hermes,
        command,
    };
    let mut proof = prover.probe(profiles, findings).await;
    let root = ["default".to_owned()];
    let is_shared_and_unproved = |it: &Proof| it.root_serves_all && !it.proved.contains(&root[0]);
    let mut depends_on_unproved = is_shared_and_unproved(&proof);
    if !profiles.contains(&root[0]) && !proof.proved.is_empty() {
        // The root's findings matter only if the chosen profiles depend on it.
        let of_root = prover.probe(&root, &mut Findings::default()).await;
        depends_on_unproved = is_shared_and_unproved(&of_root);
        proof.unguarded_gateways.extend(
            of_root
                .unguarded_gateways
                .into_iter()
                .filter(|_| of_root.root_serves_all),
        );
    }
    if depends_on_unproved {
        for profile in proof.proved.drain(..) {
            let what = "this Hermes's multiplexed gateway serves it with the plugins of `default`, which is not proved";
            findings.problem(&profile, what, "run `hookwire hermes enable --all`");
        }
    }
    proof
}

struct Prover<'a> {
    home: &'a Home,
    config: Option<&'a Config>,
    hermes: &'a Hermes,
    command: &'a HermesCommand,
}

impl Prover<'_> {
    /// Judges each profile by its own probe alone.
    async fn probe(&self, profiles: &[String], findings: &mut Findings) -> Proof {
        let Self {
            home,
            config,
            hermes,
            command,
        } = *self;
        let runtime = async { Runtime::of(&command.find(hermes)?).await }.await;
        if let Err(error) = &runtime {
            let what = format!("cannot tell whether Hermes asks the guards: {error:#}");
            findings.problem(
                "every profile",
                what,
                "put a working `hermes` on PATH, or name it with `--hermes PATH`",
            );
        }
        let call_id = crate::new_id();
        let verdicts = brokers_verdicts(home, profiles, &call_id)
            .await
            .unwrap_or_else(|error| {
                let what = format!("cannot tell whether Hermes asks the guards: {error:#}");
                findings.problem(
                    "every profile",
                    what,
                    "start or restart the broker; `hookwire setup` starts one",
                );
                BTreeMap::new()
            });
        let run = async |profile: &String| {
            Some(probe::run(runtime.as_ref().ok()?, hermes, profile, &call_id).await)
        };
        let reports: Vec<_> = stream::iter(profiles)
            .map(run)
            .buffered(LOADED_AT_ONCE)
            .collect()
            .await;

        let status = OnceCell::new();
        let (mut proof, mut seen) = (Proof::default(), Vec::new());
        for (profile, report) in profiles.iter().zip(reports) {
            let report = report.and_then(|report| {
                let fix = format!("make sure that `hermes --profile {profile}` starts");
                let failed = |error| {
                    findings.problem(
                        profile,
                        format!("cannot tell whether Hermes asks the guards: {error:#}"),
                        fix,
                    )
                };
                report.map_err(failed).ok()
            });
            let diagnosis = Diagnosis {
                home,
                profile,
                profile_home: hermes.profile_home(profile),
            };
            let moved = MovedHooks {
                home,
                on_disk: config,
                status: &status,
                hermes,
                profile,
            };
            let asks_broker = diagnosis.examine(report.as_ref(), verdicts.get(profile), findings);
            // A broker that gave no verdict has been reported, and has nothing more to show.
            let has_sidecars = verdicts.contains_key(profile) && moved.examine(findings).await;
            if asks_broker && has_sidecars {
                proof.proved.push(profile.clone());
            }
            seen.extend(report.map(|report| (profile.as_str(), report)));
        }
        proof.root_serves_all = seen
            .iter()
            .any(|(profile, report)| *profile == "default" && report.serves_all_profiles);
        proof.version = seen.first().map(|(_, report)| report.version.clone());
        if let Some(version) = proof.version.as_ref().filter(|it| is_untested(it)) {
            let tested = NEWEST_TESTED.map(|part| part.to_string()).join(".");
            let what = format!(
                "version {version} is newer than {tested}, the newest that this hookwire was tested with"
            );
            findings.warn(
                "Hermes",
                what,
                "upgrade hookwire when you can; the probe has decided whether guards are asked",
            );
        }
        proof.unguarded_gateways = examine_gateways(home, &seen, findings);
        proof
    }
}

/// The message with which the broker answers each profile's probe.
async fn brokers_verdicts(
    home: &Home,
    profiles: &[String],
    call_id: &str,
) -> Result<BTreeMap<String, String>> {
    let (gateway, mut verdicts) = (client::gateway(home, "probe").await?, BTreeMap::new());
    for profile in profiles {
        let event = Event {
            call_id: call_id.to_owned(),
            ..Event::new("pre_tool_call", profile)
        };
        let message = gateway
            .probe(&event)
            .await
            .map_err(anyhow::Error::from_boxed)?
            .message;
        ensure!(
            message.contains(call_id),
            "the broker is an older version, or our token lacks the profile `{profile}`"
        );
        verdicts.insert(profile.clone(), message);
    }
    Ok(verdicts)
}

fn is_untested(version: &str) -> bool {
    let parts: Vec<u32> = version
        .split(|it: char| !it.is_ascii_digit())
        .map_while(|it| it.parse().ok())
        .take(3)
        .collect();
    parts.as_slice() > NEWEST_TESTED.as_slice()
}

/// A probe shows what a new process would do. A running gateway has the plugins, and the variables, that it began with.
fn examine_gateways(
    home: &Home,
    reports: &[(&str, Report)],
    findings: &mut Findings,
) -> Vec<Finding> {
    const RESTART: &str = "restart it, with `hermes gateway restart` or your service manager";
    let changed_at = |library: &Path| {
        library
            .join("hookwire_hermes/__init__.py")
            .metadata()?
            .modified()
    };
    let (mut lacking, mut outdated) = (
        BTreeMap::<u32, Vec<&str>>::new(),
        BTreeMap::<u32, Vec<&str>>::new(),
    );
    for (profile, report) in reports {
        let Some(pid) = report.gateway_pid else {
            continue;
        };
        let library = report
            .library
            .clone()
            .unwrap_or_else(|| Library::copy_in(home).folder);
        match probe::bridge_loaded_at(home, pid, profile) {
            None => lacking.entry(pid).or_default().push(profile),
            Some(at) if changed_at(&library).is_ok_and(|it| it > at) => {
                outdated.entry(pid).or_default().push(profile)
            }
            Some(_) => {}
        }
    }
    for (pid, profiles) in outdated {
        findings.warn(
            &profiles.join(", "),
            format!("the running gateway (pid {pid}) has an older bridge"),
            RESTART,
        );
    }
    let finding = |(pid, profiles): (u32, Vec<&str>)| {
        let what = format!(
            "the running gateway (pid {pid}) has not loaded this bridge, so its tools may run unguarded; \
             it was started before `enable`, in safe mode, or with another HOOKWIRE_HOME"
        );
        Finding::new(&profiles.join(", "), what, RESTART)
    };
    lacking.into_iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_release_is_untested() {
        let versions = [
            "0.9.0",
            "0.22.2",
            "0.22.2.post1",
            "unknown",
            "0.22.3",
            "0.22.10",
            "0.23.0rc1",
            "1.0",
        ];
        assert_eq!(
            versions.map(is_untested),
            [false, false, false, false, true, true, true, true]
        );
    }
}
