//! Judges one profile's probe, and names the cause and the fix when Hermes would not ask the guards.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hookwire_sdk::Home;

use crate::{
    cli::findings::{Finding, Findings},
    config::EnvFile,
    hermes::{
        BRIDGE, Library, Settings, folder_plugin,
        probe::{Report, Sentinel},
    },
};

const INSTALL_WHEEL: &str = "this `hookwire` came without its Python packages; install it with `uv tool install` or `pipx`, and enable again";

pub(super) struct Diagnosis<'a> {
    pub(super) home: &'a Home,
    pub(super) profile: &'a str,
    pub(super) profile_home: PathBuf,
}

impl Diagnosis<'_> {
    /// Returns whether the profile is proved. `verdict` is what the broker answers to the probe.
    pub(super) fn examine(
        &self,
        report: Option<&Report>,
        verdict: Option<&String>,
        findings: &mut Findings,
    ) -> bool {
        let problems_before = findings.problems.len();
        let arrived =
            report.filter(|report| verdict.is_some() && report.answer.as_ref() == verdict);
        if let Err(error) = self.examine_files(arrived, findings) {
            findings.problem(self.profile, format!("{error:#}"), "fix the file");
        }
        let is_explained = findings.problems.len() > problems_before;
        if let Some(report) =
            report.filter(|_| arrived.is_none() && verdict.is_some() && !is_explained)
        {
            findings.problems.push(self.cause_in_report(report));
        }
        arrived.is_some() && findings.problems.len() == problems_before
    }

    /// `arrived` is the report of a probe that reached the broker.
    fn examine_files(&self, arrived: Option<&Report>, findings: &mut Findings) -> Result<()> {
        let settings = Settings::read(self.profile_home.clone())?;
        if let Some(key) = settings.codex_runtime_key() {
            let what = "Codex runs its turns and their tools (codex_app_server), and no guard is asked about those";
            findings.problem(
                self.profile,
                what,
                format!("remove `model.{key}` from {}", self.file("config.yaml")),
            );
        }
        match arrived {
            Some(report) => {
                self.examine_bridge(report, findings);
                self.examine_sentinel(&settings, report, findings);
            }
            None => findings.problems.extend(self.causes_in_files(&settings)?),
        }
        Ok(())
    }

    fn causes_in_files(&self, settings: &Settings) -> Result<Vec<Finding>> {
        let (mut causes, env_file) = (Vec::new(), self.file(".env"));
        let mut cause =
            |what: &str, fix: String| causes.push(Finding::new(self.profile, what, fix));
        if !settings.plugins().iter().any(|name| name == BRIDGE) {
            cause(
                "Hermes does not load the bridge in it, so none of its hooks arrive",
                self.enable(),
            );
        }
        // Hermes puts a profile's `.env` in its own environment, where the bridge reads it.
        let variables = EnvFile::read_all(Path::new(&env_file))?;
        if variables
            .get("HERMES_SAFE_MODE")
            .is_some_and(|it| ["1", "true", "yes", "on"].contains(&&*it.to_lowercase()))
        {
            cause(
                "HERMES_SAFE_MODE keeps Hermes from loading the bridge",
                format!("remove it from {env_file}"),
            );
        }
        if let Some(theirs) = variables
            .get("HOOKWIRE_HOME")
            .filter(|it| self.is_another_home(it))
        {
            let fix = format!(
                "set HOOKWIRE_HOME={} in {env_file}",
                self.home.path().display()
            );
            cause(
                &format!("its bridge looks for a broker in another home, {theirs}"),
                fix,
            );
        }
        Ok(causes)
    }

    fn cause_in_report(&self, report: &Report) -> Finding {
        let reinstall = || Library::installed().map_or(INSTALL_WHEEL.to_owned(), |_| self.enable());
        let foreign_bridge = self
            .differing_library(report)
            .filter(|it| !self.is_our_copy(it));
        let (what, fix) = if report.is_safe_mode {
            let what = "HERMES_SAFE_MODE keeps Hermes from loading the bridge";
            (
                what.to_owned(),
                "unset HERMES_SAFE_MODE in the environment".to_owned(),
            )
        } else if !report.is_plugin_loaded {
            let missing = format!(
                "there is no plugin in {}",
                folder_plugin::folder(&self.profile_home).display()
            );
            (
                format!(
                    "Hermes did not load the bridge: {}",
                    report.plugin_error.as_ref().unwrap_or(&missing)
                ),
                reinstall(),
            )
        } else if let Some(theirs) = report
            .hookwire_home
            .as_ref()
            .filter(|it| self.is_another_home(it))
        {
            let fix = format!(
                "{}, and set no other HOOKWIRE_HOME for Hermes",
                self.enable()
            );
            (
                format!("its bridge looks for a broker in another home, {theirs}"),
                fix,
            )
        } else if let Some(library) = foreign_bridge {
            return self.foreign_bridge(library);
        } else {
            let outcome = report
                .answer
                .as_ref()
                .map_or("would have run the tool".to_owned(), |it| {
                    format!("said: {it}")
                });
            let fix = format!(
                "{}, and check the HOOKWIRE_ variables in {}",
                reinstall(),
                self.file(".env")
            );
            (
                format!("the probe did not get this broker's verdict. Hermes {outcome}"),
                fix,
            )
        };
        Finding::new(self.profile, what, fix)
    }

    /// A bridge that works now may still be out of date, or be lost at the next update.
    fn examine_bridge(&self, report: &Report, findings: &mut Findings) {
        if report.library.is_none() {
            let what = "the bridge runs outside Hermes's process, where it cannot hold a tool to what the guards judged";
            findings.problem(
                self.profile,
                what,
                format!(
                    "remove `plugins.isolation` from {}",
                    self.file("config.yaml")
                ),
            );
        }
        match self.differing_library(report) {
            Some(library) if self.is_our_copy(library) => {
                findings.problem(
                    self.profile,
                    "its bridge and this hookwire differ in version",
                    self.enable(),
                );
            }
            Some(library) => findings.warnings.push(self.foreign_bridge(library)),
            None => {}
        }
        if !folder_plugin::folder(&self.profile_home)
            .join("__init__.py")
            .exists()
        {
            let fix = Library::installed().map_or(INSTALL_WHEEL.to_owned(), |_| self.enable());
            findings.warn(
                self.profile,
                "its bridge is in Hermes's own environment, which an update replaces",
                fix,
            );
        } else if !folder_plugin::is_current(&self.profile_home, self.home) {
            let what = "its plugin folder was written for another HOOKWIRE_HOME, or by another version of hookwire";
            findings.problem(self.profile, what, self.enable());
        }
    }

    fn examine_sentinel(&self, settings: &Settings, report: &Report, findings: &mut Findings) {
        match report.sentinel {
            Sentinel::Inactive if settings.has_sentinel() => {
                let fix = format!(
                    "run `hookwire hermes enable --profile {} --require`, and remove any `hooks.pre_tool_call` from \
                     Hermes's managed configuration",
                    self.profile
                );
                findings.problem(
                    self.profile,
                    "Hermes does not run its sentinel, so nothing requires the bridge",
                    fix,
                );
            }
            Sentinel::FailsOpen => {
                let what = "this Hermes has no fail-closed shell hooks: it runs the tool if it cannot start the sentinel";
                findings.warn(self.profile, what, "upgrade Hermes");
            }
            Sentinel::Inactive | Sentinel::FailsClosed => {}
        }
    }

    /// The folder that Hermes took the bridge from, if that bridge is not the one that came with this command.
    fn differing_library<'r>(&self, report: &'r Report) -> Option<&'r Path> {
        let (ours, theirs) = (Library::installed()?, report.library.as_deref()?);
        (!ours.has_same_bridge_as(&Library {
            folder: theirs.to_owned(),
        }))
        .then_some(theirs)
    }

    fn is_our_copy(&self, library: &Path) -> bool {
        library == Library::copy_in(self.home).folder
    }

    fn foreign_bridge(&self, library: &Path) -> Finding {
        let what = format!(
            "Hermes loads a bridge from {}, and that and this hookwire differ",
            library.display()
        );
        Finding::new(
            self.profile,
            what,
            format!(
                "uninstall hookwire from that environment, and {}",
                self.enable()
            ),
        )
    }

    fn is_another_home(&self, named: &str) -> bool {
        let under_home = named
            .strip_prefix("~/")
            .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let path = under_home.unwrap_or_else(|| named.into());
        !named.is_empty() && path.canonicalize().ok() != self.home.path().canonicalize().ok()
    }

    fn enable(&self) -> String {
        format!("run `hookwire hermes enable --profile {}`", self.profile)
    }

    fn file(&self, name: &str) -> String {
        self.profile_home.join(name).display().to_string()
    }
}
