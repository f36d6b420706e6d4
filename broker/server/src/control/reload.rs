//! A reload, in three steps.
//!
//! 1. **Prepare.** The new configuration is read, and its new sidecars start beside the old ones.
//! 2. **Verify.** The new sidecars must connect, and the canaries must get their verdicts.
//!    Last, the new plan must be saved.
//! 3. **Commit.** The new deployment is put in force.
//!
//! A sidecar with `overlap: false` that replaces another starts only after the commit, and is
//! verified then.
//!
//! Until the commit, nothing that is in force has changed. Whether the reload succeeds or fails, it
//! ends by stopping every sidecar that the deployment in force lacks. Each wait has a limit, so a
//! reload always ends.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use hookwire_config::{Config, Loader, Mistakes};
use hookwire_proto::{names, v1::ReloadResponse, wire};
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::{Control, canaries, commit::Aftermath, saved_plan::SavedForCommit};
use crate::{
    deployment::Deployment, descriptors::Shortage, lifecycle::ManagedSidecar, plugin_service,
    pool::Owner,
};

/// How long a gateway may take to confirm the new plan.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(5);
/// How long a reload waits beyond `limits.drain` for what it has replaced.
const SETTLED_WITHIN: Duration = Duration::from_secs(3);
/// The least time that checking a configuration is given, with reading the files that it names.
const MIN_LOAD_TIME: Duration = Duration::from_secs(10);
pub(super) const MAX_KEPT_ERROR_BYTES: usize = 1024;

impl Control {
    /// Reloads the configuration, and restarts the plugins named in `restart` even if they have not
    /// changed. The reload runs in a task of its own, so it ends in order even if its caller
    /// leaves.
    pub(crate) fn reload(self: &Arc<Self>, restart: Vec<String>) -> JoinHandle<ReloadResponse> {
        let this = Arc::clone(self);
        let reloading = async move {
            let _changing = this.changing.lock().await;
            let response = this.try_reload(restart).await.unwrap_or_else(failure);
            this.report(&response);
            response
        };
        // Much of the work grows with the number of profiles, and must not hold up a decision.
        let share = self.lifecycle.pool.share(Owner::Reloads);
        tokio::spawn(async move { share.drive(reloading).await })
    }

    async fn try_reload(self: &Arc<Self>, restart: Vec<String>) -> Result<ReloadResponse> {
        ensure!(
            timeout(self.settling_time(), self.settling.wait())
                .await
                .is_ok(),
            "the delivery of events is stalled, and has yet to take up the last configuration; \
             see `hookwire status`, and reload once that is resolved"
        );

        // Each step gives up its deployments. A lease that was kept here would delay the stops that
        // the reload waits for below.
        let had_loopback = self.lifecycle.loopback.lock().is_some();
        let (new, mut response, saved_plan) = match self.prepare_and_verify(restart).await {
            Ok(verified) => verified,
            Err(error) => {
                self.is_over_in_time(self.reconcile(async {}).await?).await;
                if !had_loopback {
                    *self.lifecycle.loopback.lock() = None;
                }
                return Err(error);
            }
        };

        let config = Arc::clone(&new.config);
        let mut deferred = new.sidecars.all();
        deferred.retain(|sidecar| sidecar.awaits_commit());
        let aftermath = self.commit(new).await?;
        drop(saved_plan);
        response.failed_starts = until_ready(&deferred, config.limits.unresponsive).await;
        // A configuration whose plugin does not start is none to fall back on.
        if response.failed_starts.is_empty() {
            response
                .warnings
                .extend(self.keep_accepted(&config).await.err());
        }
        tracing::info!(
            plan = response.plan_id,
            started = ?response.started,
            stopped = ?response.stopped,
            "reloaded"
        );
        let lagging = self.gateways.lagging(&response.plan_id, CONFIRMED_WITHIN);
        let (lagging, is_over) = tokio::join!(lagging, self.is_over_in_time(aftermath));
        response.lagging = lagging;
        if !is_over {
            let warning = "the new configuration is in force, but a plugin is still busy with \
                           calls or events from before the reload";
            response.warnings.push(warning.to_owned());
        }
        Ok(response)
    }

    /// Waits for the aftermath of a change. What takes too long goes on by itself.
    async fn is_over_in_time(&self, aftermath: Aftermath) -> bool {
        timeout(self.settling_time(), aftermath.until_over())
            .await
            .is_ok()
    }

    fn settling_time(&self) -> Duration {
        self.deployment().config.limits.drain + SETTLED_WITHIN
    }

    /// Returns the new deployment, with the response that its commit is to give.
    async fn prepare_and_verify(
        &self,
        restart: Vec<String>,
    ) -> Result<(Arc<Deployment>, ReloadResponse, SavedForCommit)> {
        let old = self.deployment();
        let new = self.prepare(Arc::clone(&old), restart).await?;
        let started = new.sidecars.difference(&old.sidecars);
        let stopped = old.sidecars.difference(&new.sidecars);
        if !started.is_empty() {
            let overlap = "the new plugins cannot start beside the old ones";
            self.lifecycle.descriptors.check_usage().context(overlap)?;
        }

        let mut errors = until_ready(&started, new.config.limits.unresponsive).await;
        // Only now that they have connected is it known which hooks the new plugins register.
        let new = spawn_blocking(move || new.with_new_registrations().unwrap_or(new)).await?;
        let new = Arc::new(new);
        let mut warnings = new.config.warnings.clone();
        let mut passed_canaries = new.config.canaries.len();
        if errors.is_empty() {
            let findings = canaries::run(&new).await?;
            passed_canaries -= findings.untried;
            errors = findings.errors;
            warnings.extend(findings.warnings);
        }
        if self.stopping.is_cancelled() {
            errors.push("the broker is stopping".to_owned());
        }
        ensure!(errors.is_empty(), Rejection { errors, warnings });

        let response = ReloadResponse {
            warnings,
            started: sorted_names(&started),
            stopped: sorted_names(&stopped),
            plan_id: new.table.plan().id.clone(),
            canaries: passed_canaries as u32,
            ..ReloadResponse::default()
        };
        let saved_plan = self.save_plan_for_commit(&new).await?;
        Ok((new, response, saved_plan))
    }

    async fn prepare(&self, old: Arc<Deployment>, restart: Vec<String>) -> Result<Deployment> {
        let config = Arc::new(self.load(old.config.limits.unresponsive).await?);
        check_change(&old.config, &config, &restart)?;
        Shortage::check_config(&config, self.lifecycle.descriptors.limit())?;
        plugin_service::serve_loopback_if_needed(&self.lifecycle, &config)?;
        self.lifecycle.tokens.expect(&[&old.config, &config]);
        old.sidecars.check_env_files().await;
        self.read_secrets(&config).await;
        Ok(spawn_blocking(move || old.reconfigured(config, &restart)).await?)
    }

    async fn load(&self, unresponsive: Duration) -> Result<Config> {
        let path = self.home.config_file();
        let failure = format!("cannot read {}", path.display());
        let to_read = path.clone();
        let reading = self.files.try_run(move || Loader::read_text(&to_read));
        let text = reading.await.context(failure)??;

        // Checking a large configuration may rightly take longer than a read that counts as hung.
        let limit = unresponsive.max(MIN_LOAD_TIME);
        let loader = self.loader.clone();
        let loading = self
            .files
            .run(move || loader.load_text(&text, &path), || {});
        let loaded = timeout(limit, loading).await.ok().with_context(|| {
            format!(
                "the configuration was not loaded within {limit:?}; \
                 see whether a token or certificate file that it names hangs"
            )
        })?;
        Ok(loaded??)
    }

    /// Logs the outcome, and keeps it for `status`.
    fn report(&self, response: &ReloadResponse) {
        for warning in &response.warnings {
            tracing::warn!("{warning}");
        }
        for error in &response.errors {
            tracing::error!(?error, "cannot reload, so nothing has changed");
        }
        for error in &response.failed_starts {
            tracing::error!(?error, "a plugin of the new configuration has not started");
        }
        for gateway in &response.lagging {
            tracing::warn!(labels = ?gateway.labels, "a gateway lacks the new plan");
        }
        let first_error = response.errors.first().cloned().unwrap_or_default();
        *self.reload_error.lock() = wire::cut(first_error, MAX_KEPT_ERROR_BYTES);
    }
}

/// Why a configuration without mistakes is still not put in force.
#[derive(Debug, thiserror::Error)]
#[error("the new configuration has failed its verification")]
struct Rejection {
    errors: Vec<String>,
    warnings: Vec<String>,
}

/// Returns the response to a reload that has failed.
fn failure(error: anyhow::Error) -> ReloadResponse {
    let mut response = ReloadResponse::default();
    if let Some(Mistakes(mistakes)) = error.downcast_ref() {
        response.errors.clone_from(mistakes);
    } else if let Some(Rejection { errors, warnings }) = error.downcast_ref() {
        response.errors.clone_from(errors);
        response.warnings.clone_from(warnings);
    } else {
        response.errors.push(format!("{error:#}"));
    }
    response
}

/// Fails if the change needs a restart of the broker, or if `restart` names an unknown plugin.
fn check_change(old: &Config, new: &Config, restart: &[String]) -> Result<()> {
    let remedy = "so restart the broker, or put it back as it was";
    ensure!(
        old.listen.binds_alike(&new.listen),
        "under `listen` a reload can change only tokens and certificates, {remedy}"
    );
    ensure!(
        old.limits.unresponsive == new.limits.unresponsive,
        "a reload cannot change `limits.unresponsive`, {remedy}"
    );
    ensure!(
        old.store == new.store,
        "a reload cannot change `store`, {remedy}"
    );

    let plugins = new.routing.plugins();
    let known: BTreeSet<&str> = plugins.map(|plugin| plugin.name.as_str()).collect();
    for name in restart {
        ensure!(
            known.contains(name.as_str()),
            names::unknown("plugin", name, known)
        );
    }
    Ok(())
}

/// Waits for new sidecars to connect, and returns an error for each one that does not.
async fn until_ready(sidecars: &[Arc<ManagedSidecar>], limit: Duration) -> Vec<String> {
    let outcomes = join_all(sidecars.iter().map(|sidecar| sidecar.until_ready(limit))).await;
    let mut errors = Vec::new();
    for (sidecar, outcome) in sidecars.iter().zip(outcomes) {
        if let Err(why) = outcome {
            errors.push(format!("{} {why}", sidecar.key));
        }
    }
    errors
}

fn sorted_names(sidecars: &[Arc<ManagedSidecar>]) -> Vec<String> {
    // Two sidecars of a remote plugin may have the same name.
    let names: BTreeSet<String> = sidecars
        .iter()
        .map(|sidecar| sidecar.key.to_string())
        .collect();
    names.into_iter().collect()
}
