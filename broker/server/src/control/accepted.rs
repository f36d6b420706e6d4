//! Keeps each configuration that comes into force, and shows when an earlier one is standing in.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use hookwire_config::Config;
use hookwire_core::access::Scope;
use hookwire_home::accepted;
use hookwire_proto::wire;
use tokio::time::sleep;

use super::{Control, reload::MAX_KEPT_ERROR_BYTES};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Control {
    /// Notes that the file, as `config` has it, is in force. Returns what [`accepted::keep`] does, or
    /// a warning.
    pub(crate) async fn keep_accepted(
        &self,
        config: &Arc<Config>,
    ) -> Result<Option<PathBuf>, String> {
        self.is_on_last_good.store(false, Ordering::Relaxed);
        let (home, config) = (self.home.clone(), Arc::clone(config));
        let keeping = move || accepted::keep(&home, &config.source);
        let kept = self.files.try_run(keeping).await.flatten();
        kept.map_err(|error| {
            format!(
                "cannot keep this configuration for `rollback` and `--last-good`: {error}; \
                 make room in {}, and reload",
                accepted::folder(&self.home).display()
            )
        })
    }

    /// Keeps the configuration that the broker starts on. That is done at once, since the broker may
    /// be stopped as soon as it is ready.
    pub(crate) async fn keep_first(self: &Arc<Self>, config: &Arc<Config>) {
        match self.keep_accepted(config).await {
            Ok(Some(copy)) => {
                let withdrawing = Arc::clone(self).withdraw_while_failing(Arc::clone(config), copy);
                tokio::spawn(withdrawing);
            }
            Ok(None) => {}
            Err(warning) => tracing::warn!("{warning}"),
        }
    }

    /// A reload would have refused a configuration whose plugins do not start. So `copy` is deleted
    /// if one fails, and is made again once all of them have started.
    async fn withdraw_while_failing(self: Arc<Self>, config: Arc<Config>, copy: PathBuf) {
        let mut is_withdrawn = false;
        loop {
            sleep(POLL_INTERVAL).await;
            let _changing = self.changing.lock().await;
            if !Arc::ptr_eq(&self.deployment().config, &config) {
                return;
            }
            let status = self.deployment().status(&Scope::All);
            if status.ready {
                if let Err(warning) = self.keep_accepted(&config).await {
                    tracing::warn!("{warning}");
                }
                return;
            }
            let mut plugins = status.profiles.iter().flat_map(|profile| &profile.plugins);
            if !is_withdrawn && plugins.any(|it| it.state == "down" && it.kind == "launched") {
                is_withdrawn = true;
                let copy = copy.clone();
                if let Err(error) = self.files.try_run(|| fs::remove_file(copy)).await.flatten() {
                    tracing::warn!(%error, "cannot withdraw a configuration that has not started");
                }
            }
        }
    }

    /// Shows the broker as degraded until a reload succeeds. `why` is what is wrong with the file.
    pub(crate) fn note_last_good(&self, why: String) {
        tracing::error!(
            error = ?why,
            "hookwire.yaml cannot be used, so the last accepted configuration is in force; \
             fix the file, and run `hookwire reload`"
        );
        self.is_on_last_good.store(true, Ordering::Relaxed);
        *self.reload_error.lock() = wire::cut(why, MAX_KEPT_ERROR_BYTES);
    }
}
