//! Judges one profile's probe. When Hermes would not ask the guards, this module names the cause
//! and the fix.
//!
//! A probe that failed always gets a problem. A probe that reached the broker may get one too, if
//! the profile is guarded today only by luck.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hookwire_home::{Home, env_file};

use crate::{
    findings::{Finding, Findings},
    hermes::{
        folder_plugin,
        library::Library,
        probe::{Report, SentinelState},
        settings::{CONFIG_FILE, ENV_FILE, Settings},
        values::TRUE_WORDS,
    },
};

const INSTALL_WHEEL: &str = "this `hookwire` came without its Python packages; \
                             install it with `uv tool install` or `pipx`, and enable again";
const SAFE_MODE: &str = "HERMES_SAFE_MODE keeps Hermes from loading the bridge";

/// The profile that is being judged.
pub(super) struct Diagnosis<'a> {
    /// hookwire's home.
    pub(super) home: &'a Home,
    pub(super) profile: &'a str,
    pub(super) profile_home: PathBuf,
}

impl Diagnosis<'_> {
    /// Returns whether the profile asks this broker and has no problem.
    ///
    /// `report` is missing if Hermes did not start, and `brokers_message` if the broker did not
    /// answer. The caller has reported both of those failures.
    pub(super) fn examine(
        &self,
        report: Option<&Report>,
        brokers_message: Option<&str>,
        findings: &mut Findings,
    ) -> bool {
        let successful_report = match (report, brokers_message) {
            (Some(report), Some(message)) if report.answer.as_deref() == Some(message) => {
                Some(report)
            }
            _ => None,
        };

        let problems_before = findings.problems.len();
        if let Err(error) = self.examine_files(successful_report, findings) {
            findings.unreadable_file(self.profile, &error);
        }
        if findings.problems.len() > problems_before {
            return false;
        }
        if successful_report.is_some() {
            return true;
        }

        // The probe failed, and the files do not show why.
        if let Some(report) = report
            && brokers_message.is_some()
        {
            findings.problems.push(self.cause_in_report(report));
        }
        false
    }

    /// `successful_report` is the report of a probe that reached the broker.
    fn examine_files(
        &self,
        successful_report: Option<&Report>,
        findings: &mut Findings,
    ) -> Result<()> {
        let settings = Settings::read(self.profile_home.clone())?;
        if let Some(key) = settings.codex_runtime_key() {
            findings.problem(
                self.profile,
                "Codex runs its turns and their tools (codex_app_server), and no guard is asked \
                 about those",
                format!("remove `model.{key}` from {}", self.file(CONFIG_FILE)),
            );
        }

        if let Some(report) = successful_report {
            self.examine_bridge(report, findings);
            self.examine_plugin_folder(findings);
            self.examine_sentinel(&settings, report, findings);
        } else {
            findings.problems.extend(self.causes_in_files(&settings)?);
        }
        Ok(())
    }

    /// Returns whatever in the profile's files would make a probe fail.
    fn causes_in_files(&self, settings: &Settings) -> Result<Vec<Finding>> {
        let mut causes = Vec::new();
        if !settings.loads_bridge() {
            let what = "Hermes does not load the bridge in it, so none of its hooks arrive";
            causes.push(self.finding(what, self.run_enable()));
        }

        // Hermes puts a profile's `.env` in its own environment, where the bridge reads it.
        let env_path = self.file(ENV_FILE);
        let variables = env_file::read_all(Path::new(&env_path))?;
        if let Some(value) = variables.get("HERMES_SAFE_MODE")
            && TRUE_WORDS.contains(&value.to_lowercase().as_str())
        {
            causes.push(self.finding(SAFE_MODE, format!("remove it from {env_path}")));
        }
        if let Some(their_home) = variables.get("HOOKWIRE_HOME")
            && self.is_another_home(their_home)
        {
            let our_home = self.home.path().display();
            let fix = format!("set HOOKWIRE_HOME={our_home} in {env_path}");
            causes.push(self.another_home(their_home, fix));
        }
        Ok(causes)
    }

    /// Returns the most specific cause that the report of a failed probe shows.
    fn cause_in_report(&self, report: &Report) -> Finding {
        if report.is_safe_mode {
            return self.finding(SAFE_MODE, "unset HERMES_SAFE_MODE in the environment");
        }

        if !report.is_plugin_loaded {
            let reason = report.plugin_error.clone().unwrap_or_else(|| {
                let folder = folder_plugin::folder(&self.profile_home);
                format!("there is no plugin in {}", folder.display())
            });
            let what = format!("Hermes did not load the bridge: {reason}");
            return self.finding(what, self.reinstall());
        }

        if let Some(their_home) = &report.hookwire_home
            && self.is_another_home(their_home)
        {
            let run_enable = self.run_enable();
            let fix = format!("{run_enable}, and set no other HOOKWIRE_HOME for Hermes");
            return self.another_home(their_home, fix);
        }

        if let Some(library) = differing_library(report)
            && !self.is_our_copy(library)
        {
            return self.foreign_bridge(library);
        }

        let outcome = match &report.answer {
            Some(answer) => format!("said: {answer}"),
            None => "would have run the tool".to_owned(),
        };
        let what = format!("the probe did not get this broker's verdict. Hermes {outcome}");
        let fix = format!(
            "{}, and check the HOOKWIRE_ variables in {}",
            self.reinstall(),
            self.file(ENV_FILE)
        );
        self.finding(what, fix)
    }

    /// A bridge that answers the probe may still be out of date, or run in the wrong process.
    fn examine_bridge(&self, report: &Report, findings: &mut Findings) {
        if report.library.is_none() {
            findings.problem(
                self.profile,
                "the bridge runs outside Hermes's process, where it cannot hold a tool to what the \
                 guards judged",
                format!("remove `plugins.isolation` from {}", self.file(CONFIG_FILE)),
            );
        }

        let Some(library) = differing_library(report) else {
            return;
        };
        if self.is_our_copy(library) {
            let what = "its bridge and this hookwire differ in version";
            findings.problem(self.profile, what, self.run_enable());
        } else {
            findings.warnings.push(self.foreign_bridge(library));
        }
    }

    /// A bridge that works today may be lost at the next update of Hermes.
    fn examine_plugin_folder(&self, findings: &mut Findings) {
        if !folder_plugin::exists(&self.profile_home) {
            let what = "its bridge is in Hermes's own environment, which an update replaces";
            findings.warn(self.profile, what, self.reinstall());
        } else if !folder_plugin::is_current(&self.profile_home, self.home) {
            let what = "its plugin folder was written for another HOOKWIRE_HOME, or by another \
                        version of hookwire";
            findings.problem(self.profile, what, self.run_enable());
        }
    }

    fn examine_sentinel(&self, settings: &Settings, report: &Report, findings: &mut Findings) {
        match report.sentinel {
            SentinelState::Inactive if settings.has_sentinel() => {
                let what = "Hermes does not run its sentinel, so nothing requires the bridge";
                let fix = format!(
                    "run `hookwire hermes enable --profile {} --require`, and remove any \
                     `hooks.pre_tool_call` from Hermes's managed configuration",
                    self.profile
                );
                findings.problem(self.profile, what, fix);
            }
            SentinelState::FailsOpen => {
                let what = "this Hermes has no fail-closed shell hooks: it runs the tool if it \
                            cannot start the sentinel";
                findings.warn(self.profile, what, "upgrade Hermes");
            }
            SentinelState::Inactive | SentinelState::FailsClosed => {}
        }
    }

    fn is_our_copy(&self, library: &Path) -> bool {
        library == Library::copy_in(self.home).folder
    }

    /// Whether a value of `HOOKWIRE_HOME` leads to another folder than our home.
    fn is_another_home(&self, value: &str) -> bool {
        if value.is_empty() {
            return false;
        }
        let path = match (value.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(user_home)) => user_home.join(rest),
            _ => PathBuf::from(value),
        };
        path.canonicalize().ok() != self.home.path().canonicalize().ok()
    }

    fn another_home(&self, their_home: &str, fix: String) -> Finding {
        let what = format!("its bridge looks for a broker in another home, {their_home}");
        self.finding(what, fix)
    }

    fn foreign_bridge(&self, library: &Path) -> Finding {
        let library = library.display();
        let run_enable = self.run_enable();
        self.finding(
            format!("Hermes loads a bridge from {library} that differs from this hookwire's"),
            format!("uninstall hookwire from that environment, and {run_enable}"),
        )
    }

    fn finding(&self, what: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding::new(self.profile, what, fix)
    }

    /// Returns the fix for a missing bridge. `enable` helps only if we have a bridge to install.
    fn reinstall(&self) -> String {
        match Library::installed() {
            Some(_) => self.run_enable(),
            None => INSTALL_WHEEL.to_owned(),
        }
    }

    fn run_enable(&self) -> String {
        format!("run `hookwire hermes enable --profile {}`", self.profile)
    }

    fn file(&self, name: &str) -> String {
        self.profile_home.join(name).display().to_string()
    }
}

/// Returns the folder from which Hermes took the bridge, if that bridge differs from the one that
/// came with this command.
fn differing_library(report: &Report) -> Option<&Path> {
    let ours = Library::installed()?;
    let folder = report.library.as_deref()?;
    let theirs = Library {
        folder: folder.to_owned(),
    };
    if ours.has_same_bridge_as(&theirs) {
        None
    } else {
        Some(folder)
    }
}
