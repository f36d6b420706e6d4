//! Checks that the broker runs the hooks and plugins that `setup` took out of a profile.
//!
//! A probe cannot show this, because the broker answers a probe without asking any sidecar. For
//! example, a profile that was cloned or renamed after `setup` has neither its own hooks nor their
//! sidecars, and yet its probe succeeds.

use anyhow::Result;
use hookwire_config::Config;
use hookwire_core::plugin::Plugin;
use hookwire_proto::v1::StatusResponse;

use super::weakening;
use crate::{
    findings::Findings,
    hermes::{
        import::OwnHook,
        installation::Hermes,
        settings::{CONFIG_FILE, Settings},
    },
    host::{Context, runs_config},
};

/// Checks the moved hooks of one profile after another.
pub(super) struct MovedHooks<'a> {
    hermes: &'a Hermes,
    context: &'a Context<'a>,
    /// The configuration on disk, or `None` if it is missing or has mistakes.
    on_disk: Option<&'a Config>,
    /// The broker's status, once it has been asked for. That happens only if some profile has moved
    /// hooks, because a machine that runs only a gateway may have no access to the status.
    status: Option<Result<StatusResponse>>,
}

/// Why we cannot tell which configuration the broker runs.
struct UnknownConfig {
    cause: String,
    fix: &'static str,
}

impl UnknownConfig {
    fn new(cause: impl Into<String>, fix: &'static str) -> Self {
        Self {
            cause: cause.into(),
            fix,
        }
    }
}

impl<'a> MovedHooks<'a> {
    pub(super) fn new(
        hermes: &'a Hermes,
        context: &'a Context<'a>,
        on_disk: Option<&'a Config>,
    ) -> Self {
        Self {
            hermes,
            context,
            on_disk,
            status: None,
        }
    }

    /// Returns whether the broker is known to have a sidecar for each hook that was moved out of
    /// `profile`. If not, a problem is added to `findings`.
    pub(super) async fn examine(&mut self, profile: &str, findings: &mut Findings) -> bool {
        let moved = match self.read(profile) {
            Ok(moved) => moved,
            Err(error) => {
                findings.unreadable_file(profile, &error);
                return false;
            }
        };
        if moved.is_empty() {
            return true;
        }

        let config = match self.config_in_force().await {
            Ok(config) => config,
            Err(UnknownConfig { cause, fix }) => {
                let what = format!("cannot tell whether the broker runs its moved hooks: {cause}");
                findings.problem(profile, what, fix);
                return false;
            }
        };

        let mut has_every_sidecar = true;
        for hook in &moved {
            if let Some(sidecar) = hook.sidecar(config, profile) {
                self.warn_if_weakened(config, profile, hook, sidecar, findings)
                    .await;
            } else {
                self.report_missing(profile, hook, findings);
                has_every_sidecar = false;
            }
        }
        has_every_sidecar
    }

    fn read(&self, profile: &str) -> Result<Vec<OwnHook>> {
        let entries = Settings::read(self.hermes.profile_home(profile))?.moved()?;
        Ok(entries.iter().filter_map(OwnHook::from_moved).collect())
    }

    /// Returns the configuration on disk, if the broker has read that very text. A sidecar that is
    /// still waiting for a reload guards nothing.
    async fn config_in_force(&mut self) -> Result<&'a Config, UnknownConfig> {
        let Some(config) = self.on_disk else {
            return Err(self.why_there_is_no_config());
        };
        let status = match self.status.take() {
            Some(status) => status,
            None => self.context.broker.status().await,
        };
        let status = match self.status.insert(status) {
            Ok(status) => status,
            Err(error) => {
                let fix = "make sure that `hookwire status` works";
                return Err(UnknownConfig::new(format!("{error:#}"), fix));
            }
        };

        match runs_config(status, config) {
            Some(true) => Ok(config),
            Some(false) => Err(UnknownConfig::new(
                "hookwire.yaml has changed since the broker read it",
                "run `hookwire reload`",
            )),
            None => Err(UnknownConfig::new(
                "the broker does not say which file it has read",
                "use an admin token for every profile",
            )),
        }
    }

    fn why_there_is_no_config(&self) -> UnknownConfig {
        let file = self.context.home.config_file();
        if file.exists() {
            UnknownConfig::new(
                "hookwire.yaml has mistakes",
                "correct what `hookwire check` lists, and reload",
            )
        } else {
            UnknownConfig::new(
                format!("there is no {}", file.display()),
                "put the broker's own file there, or move them back with `hookwire hermes disable`",
            )
        }
    }

    fn report_missing(&self, profile: &str, hook: &OwnHook, findings: &mut Findings) {
        let what = format!(
            "its {hook} was moved behind the broker, which does not run it for this profile"
        );
        let fix = format!(
            "list its sidecar under `profiles.{profile}` in hookwire.yaml, and reload; \
             or to do without it, {}",
            self.how_to_forget(profile)
        );
        findings.problem(profile, what, fix);
    }

    /// A weakening is only a warning, because the operator may have chosen it in `hookwire.yaml`.
    async fn warn_if_weakened(
        &self,
        config: &Config,
        profile: &str,
        hook: &OwnHook,
        sidecar: &Plugin,
        findings: &mut Findings,
    ) {
        let name = &sidecar.name;
        let loader = &self.context.loader;
        match weakening::find(self.hermes, loader, config, profile, hook, sidecar).await {
            Ok(None) => {}
            Ok(Some(weakening)) => {
                let what = format!(
                    "its {hook} may guard less than it did in Hermes: \
                     the sidecar `{name}` {weakening}"
                );
                let fix = format!(
                    "change that in hookwire.yaml, and reload; or if it is meant, {}",
                    self.how_to_forget(profile)
                );
                findings.warn(profile, what, fix);
            }
            Err(error) => {
                let what = format!(
                    "cannot tell whether the sidecar `{name}` guards as its {hook} did: {error:#}"
                );
                findings.warn(profile, what, "correct what `hookwire check` lists");
            }
        }
    }

    fn how_to_forget(&self, profile: &str) -> String {
        let file = self.hermes.profile_home(profile).join(CONFIG_FILE);
        format!(
            "remove its entry from `plugins.moved_to_hookwire` in {}",
            file.display()
        )
    }
}
