//! Proves that Hermes asks this broker, by sending a probe through each profile's own dispatcher.
//!
//! The broker answers a probe with a block whose message only this broker would write. We send the
//! same probe to the broker directly, and a profile is proved only if Hermes ends up with the very
//! same message. Whenever we cannot tell, the profile is not proved (promise P10).
//!
//! A probe alone leaves three questions open, and each has a file: why a probe failed
//! (`diagnosis`), whether the broker runs the hooks that `setup` moved (`moved`, `weakening`), and
//! whether the gateways that are already running have the bridge (`gateways`).

mod diagnosis;
mod gateways;
mod moved;
mod weakening;

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, stream};
use hookwire_config::Config;
use hookwire_core::id;
use hookwire_proto::text::printable;

use super::{
    import::OwnHook,
    installation::{Hermes, ROOT_PROFILE},
    probe::{self, Report},
    runtime::Runtime,
};
use crate::{
    findings::{Finding, Findings},
    host::{Context, Proof},
    process::MAX_CONCURRENT_LOADS,
};
use diagnosis::Diagnosis;
use moved::MovedHooks;

/// The newest Hermes that our tests run, as major, minor and patch.
const NEWEST_TESTED: [u32; 3] = [0, 22, 2];

/// Probes `profiles`. Each of them is either proved, or is covered by a problem in `findings`.
pub(super) async fn prove(
    hermes: &Hermes,
    context: &Context<'_>,
    config: Option<&Config>,
    profiles: &[String],
    findings: &mut Findings,
) -> Proof {
    let prover = Prover {
        hermes,
        context,
        config,
    };
    let round = prover.probe(profiles, findings).await;
    let mut relies_on_unproved_root = round.root_serves_all_unproved();
    let mut proof = round.proof;

    // In some versions, one gateway serves every profile with the root profile's plugins. The root
    // must then be proved too, even if it was not chosen.
    let root = [ROOT_PROFILE.to_owned()];
    if !profiles.contains(&root[0]) && !proof.proved.is_empty() {
        // The root's own findings are dropped, because the user did not ask about that profile.
        let root_round = prover.probe(&root, &mut Findings::default()).await;
        relies_on_unproved_root = root_round.root_serves_all_unproved();
        if root_round.root_serves_all {
            let unguarded = root_round.proof.unguarded;
            proof.unguarded.extend(unguarded);
        }
    }

    if relies_on_unproved_root {
        for profile in proof.proved.drain(..) {
            findings.problem(
                &profile,
                "this Hermes's multiplexed gateway serves it with the plugins of `default`, which \
                 is not proved",
                "run `hookwire hermes enable --all`",
            );
        }
    }
    proof
}

/// The result of probing some profiles, each judged by its own probe alone.
struct Round {
    proof: Proof,
    /// Whether the root profile was probed, and its gateway serves the others with its own plugins.
    root_serves_all: bool,
}

impl Round {
    fn root_serves_all_unproved(&self) -> bool {
        let proved = &self.proof.proved;
        self.root_serves_all && !proved.iter().any(|profile| profile == ROOT_PROFILE)
    }
}

struct Prover<'a> {
    hermes: &'a Hermes,
    context: &'a Context<'a>,
    config: Option<&'a Config>,
}

impl Prover<'_> {
    async fn probe(&self, profiles: &[String], findings: &mut Findings) -> Round {
        // A missing Hermes or broker does not end the round. The profiles' files may have further
        // problems, and the user should learn of them all at once.
        let runtime = self.find_runtime().await;
        if let Err(error) = &runtime {
            let fix = "put a working `hermes` on PATH, or name it with `--hermes PATH`";
            findings.problem(Finding::EVERY_PROFILE, cannot_tell(error), fix);
        }
        let call_id = id::random();
        let brokers_messages = self.ask_broker(profiles, &call_id, findings).await;
        let mut results = match &runtime {
            Ok(runtime) => self.ask_hermes(runtime, profiles, &call_id).await,
            Err(_) => BTreeMap::new(),
        };

        let mut proof = Proof::default();
        let mut reports = Vec::new();
        let mut moved_hooks = MovedHooks::new(self.hermes, self.context, self.config);
        for profile in profiles {
            let report = match results.remove(profile.as_str()) {
                Some(Ok(report)) => Some(report),
                Some(Err(error)) => {
                    let fix = format!("make sure that `hermes --profile {profile}` starts");
                    findings.problem(profile, cannot_tell(&error), fix);
                    None
                }
                None => None,
            };

            let brokers_message = brokers_messages.get(profile).map(String::as_str);
            let diagnosis = Diagnosis {
                home: self.context.home,
                profile,
                profile_home: self.hermes.profile_home(profile),
            };
            let asks_broker = diagnosis.examine(report.as_ref(), brokers_message, findings);
            // A broker that gave no answer has been reported, and has nothing more to show.
            let has_sidecars =
                brokers_message.is_some() && moved_hooks.examine(profile, findings).await;
            if asks_broker && has_sidecars {
                proof.proved.push(profile.clone());
            }
            if let Some(report) = report {
                self.warn_of_unoffered(profile, &report, findings);
                reports.push((profile.as_str(), report));
            }
        }

        if let Some((_, report)) = reports.first() {
            warn_if_untested(&report.version, findings);
            proof.version = Some(report.version.clone());
        }
        proof.unguarded = gateways::examine(self.context.home, &reports, findings);
        let root_serves_all = reports
            .iter()
            .any(|(profile, report)| *profile == ROOT_PROFILE && report.serves_all_profiles);
        Round {
            proof,
            root_serves_all,
        }
    }

    fn warn_of_unoffered(&self, profile: &str, report: &Report, findings: &mut Findings) {
        // A plugin that Hermes still runs too clashes with itself, which has a finding of its own.
        let own_hooks = OwnHook::list(self.hermes, profile).unwrap_or_default();
        let is_duplicate = |plugin: &String| {
            let mut sidecars = own_hooks
                .iter()
                .filter_map(|hook| hook.sidecar(self.config?, profile));
            sidecars.any(|sidecar| sidecar.name == *plugin)
        };
        for (plugin, problems) in &report.unoffered {
            if !is_duplicate(plugin) {
                let what = printable(&format!("plugin `{plugin}`: {}", problems.join("; ")));
                findings.warn(
                    profile,
                    what,
                    "rename that in the plugin, or remove the other",
                );
            }
        }
    }

    async fn find_runtime(&self) -> Result<Runtime> {
        let command = self.hermes.given_or_found_command(self.context.command)?;
        Runtime::find(&command).await
    }

    /// Returns the message with which the broker answers each profile's probe. The map is empty if
    /// the broker does not answer.
    async fn ask_broker(
        &self,
        profiles: &[String],
        call_id: &str,
        findings: &mut Findings,
    ) -> BTreeMap<String, String> {
        match self.context.broker.probe(profiles, call_id).await {
            Ok(messages) => messages,
            Err(error) => {
                let fix = "start or restart the broker; `hookwire setup` starts one";
                findings.problem(Finding::EVERY_PROFILE, cannot_tell(&error), fix);
                BTreeMap::new()
            }
        }
    }

    /// Starts Hermes once for each profile, and returns the results by profile.
    async fn ask_hermes<'p>(
        &self,
        runtime: &Runtime,
        profiles: &'p [String],
        call_id: &str,
    ) -> BTreeMap<&'p str, Result<Report>> {
        stream::iter(profiles)
            .map(|profile| async move {
                let result = probe::run(runtime, self.hermes, profile, call_id).await;
                (profile.as_str(), result)
            })
            .buffered(MAX_CONCURRENT_LOADS)
            .collect()
            .await
    }
}

fn cannot_tell(error: &anyhow::Error) -> String {
    format!("cannot tell whether Hermes asks the guards: {error:#}")
}

fn warn_if_untested(version: &str, findings: &mut Findings) {
    if !is_untested(version) {
        return;
    }
    let tested = NEWEST_TESTED.map(|part| part.to_string()).join(".");
    findings.warn(
        "Hermes",
        format!(
            "version {version} is newer than {tested}, the newest that this hookwire was tested \
             with"
        ),
        "upgrade hookwire when you can; the probe has decided whether guards are asked",
    );
}

/// Whether `version` is a later release than [`NEWEST_TESTED`]. A suffix such as `rc1` is ignored.
fn is_untested(version: &str) -> bool {
    let numbers: Vec<u32> = version
        .split(|character: char| !character.is_ascii_digit())
        .map_while(|digits| digits.parse().ok())
        .take(NEWEST_TESTED.len())
        .collect();
    numbers.as_slice() > NEWEST_TESTED.as_slice()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_release_is_untested() {
        for version in ["0.9.0", "0.22.2", "0.22.2.post1", "unknown"] {
            assert!(!is_untested(version), "{version}");
        }
        for version in ["0.22.3", "0.22.10", "0.23.0rc1", "1.0"] {
            assert!(is_untested(version), "{version}");
        }
    }
}
