//! Checks that the broker runs the hooks and plugins that `setup` took out of a profile.
//!
//! A probe cannot show this, because the broker answers it without asking any sidecar. A profile that was cloned or
//! renamed after `setup`, for one, has neither its own hooks nor their sidecars, and its probe succeeds.

use anyhow::Result;
use hookwire_proto::v1::StatusResponse;
use hookwire_sdk::Home;
use tokio::sync::OnceCell;

use super::weakening;
use crate::{
    Config,
    cli::{client, findings::Findings, original::Original},
    config::Plugin,
    hermes::{Hermes, Settings},
};

pub(super) struct MovedHooks<'a> {
    pub(super) home: &'a Home,
    /// `None` if `hookwire.yaml` is missing or has mistakes.
    pub(super) on_disk: Option<&'a Config>,
    /// Shared by all profiles, and fetched only if one has moved hooks: a gateway may have no access to the status.
    pub(super) status: &'a OnceCell<Result<StatusResponse>>,
    pub(super) hermes: &'a Hermes,
    pub(super) profile: &'a str,
}

impl MovedHooks<'_> {
    /// Returns whether the broker is known to have a sidecar for each. If not, `findings` has a problem.
    pub(super) async fn examine(&self, findings: &mut Findings) -> bool {
        let moved = match self.read() {
            Ok(moved) if moved.is_empty() => return true,
            Ok(moved) => moved,
            Err(error) => {
                findings.problem(self.profile, format!("{error:#}"), "fix the file");
                return false;
            }
        };
        let config = match self.config_in_force().await {
            Ok(config) => config,
            Err((cause, fix)) => {
                let what = format!("cannot tell whether the broker runs its moved hooks: {cause}");
                findings.problem(self.profile, what, fix);
                return false;
            }
        };
        let mut has_all = true;
        for original in &moved {
            if let Some(sidecar) = original.sidecar(config, self.profile) {
                self.warn_if_weakened(config, original, sidecar, findings)
                    .await;
            } else {
                self.report_missing(original, findings);
                has_all = false;
            }
        }
        has_all
    }

    fn read(&self) -> Result<Vec<Original>> {
        let entries = Settings::read(self.hermes.profile_home(self.profile))?.moved()?;
        Ok(entries.iter().filter_map(Original::of_moved).collect())
    }

    /// The configuration on disk if the broker has read that very text, or else a cause and its fix. A sidecar that
    /// awaits a reload guards nothing.
    async fn config_in_force(&self) -> Result<&Config, (String, String)> {
        let unknown = |cause: &str, fix: &str| Err((cause.to_owned(), fix.to_owned()));
        let Some(config) = self.on_disk else {
            let file = self.home.config_file();
            if file.exists() {
                return unknown(
                    "hookwire.yaml has mistakes",
                    "correct what `hookwire check` lists, and reload",
                );
            }
            let fix =
                "put the broker's own file there, or move them back with `hookwire hermes disable`";
            return unknown(&format!("there is no {}", file.display()), fix);
        };
        let status = self.status.get_or_init(|| client::status(self.home)).await;
        match status
            .as_ref()
            .map(|status| client::runs_config(status, config))
        {
            Ok(Some(true)) => Ok(config),
            Ok(Some(false)) => unknown(
                "hookwire.yaml has changed since the broker read it",
                "run `hookwire reload`",
            ),
            Ok(None) => unknown(
                "the broker does not say which file it has read",
                "use an admin token for every profile",
            ),
            Err(error) => unknown(
                &format!("{error:#}"),
                "make sure that `hookwire status` works",
            ),
        }
    }

    fn report_missing(&self, original: &Original, findings: &mut Findings) {
        let what = format!(
            "its {original} was moved behind the broker, which does not run it for this profile"
        );
        let fix = format!(
            "list its sidecar under `profiles.{}` in hookwire.yaml, and reload; or to do without it, {}",
            self.profile,
            self.how_to_forget()
        );
        findings.problem(self.profile, what, fix);
    }

    /// A weakening is only a warning, because the operator may have chosen it in `hookwire.yaml`.
    async fn warn_if_weakened(
        &self,
        config: &Config,
        original: &Original,
        sidecar: &Plugin,
        findings: &mut Findings,
    ) {
        let name = &sidecar.name;
        match weakening::find(config, self.profile, original, sidecar).await {
            Ok(None) => {}
            Ok(Some(loss)) => {
                let what = format!(
                    "its {original} may guard less than it did in Hermes: the sidecar `{name}` {loss}"
                );
                let fix = format!(
                    "change that in hookwire.yaml, and reload; or if it is meant, {}",
                    self.how_to_forget()
                );
                findings.warn(self.profile, what, fix);
            }
            Err(error) => {
                let what = format!(
                    "cannot tell whether the sidecar `{name}` guards as its {original} did: {error:#}"
                );
                findings.warn(self.profile, what, "correct what `hookwire check` lists");
            }
        }
    }

    fn how_to_forget(&self) -> String {
        let file = self.hermes.profile_home(self.profile).join("config.yaml");
        format!(
            "remove its entry from `plugins.moved_to_hookwire` in {}",
            file.display()
        )
    }
}
