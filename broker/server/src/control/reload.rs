//! A reload, in three steps.
//!
//! 1. **Prepare.** The new configuration is read, and its new sidecars start beside the old ones.
//! 2. **Verify.** The new sidecars must connect, and the canaries must get their verdicts.
//! 3. **Commit.** The new deployment is put in force.
//!
//! Any failure before the commit leaves the old deployment in force. Either way, the reload ends by
//! stopping every sidecar that the deployment in force lacks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::join_all;
use hookwire_config::{Canary, Config, Mistakes};
use hookwire_proto::{names, v1::ReloadResponse, wire};
use tokio::task::{JoinHandle, spawn_blocking};

use super::Control;
use crate::{
    clock,
    decision::{self, Options, Transcript},
    deployment::Deployment,
    lifecycle::ManagedSidecar,
    plugin_service,
};

/// How long a gateway may take to confirm the new plan.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(5);
const MAX_KEPT_ERROR_BYTES: usize = 1024;

impl Control {
    /// Reloads the configuration, and restarts the plugins named in `restart` even if they have not
    /// changed. The reload runs in a task of its own, so it ends in order even if its caller
    /// leaves.
    pub(crate) fn reload(self: &Arc<Self>, restart: Vec<String>) -> JoinHandle<ReloadResponse> {
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let _changing = this.changing.lock().await;
            let response = this.try_reload(restart).await.unwrap_or_else(failure);
            this.report(&response);
            response
        })
    }

    async fn try_reload(&self, restart: Vec<String>) -> Result<ReloadResponse> {
        // Each step gives up its deployments. A lease that was kept here would prevent the stops
        // that the reload waits for below.
        let verified = self.prepare_and_verify(restart).await;
        let (new, mut response) = match verified {
            Ok(verified) => verified,
            Err(error) => {
                until_ended(self.reconcile().await?).await;
                return Err(error);
            }
        };

        let stopping = self.commit(new).await?;
        tracing::info!(
            plan = response.plan_id,
            started = ?response.started,
            stopped = ?response.stopped,
            "reloaded"
        );
        // Each sidecar drains in its own task, so these two waits overlap.
        let plan_id = &response.plan_id;
        response.lagging = self.gateways.lagging(plan_id, CONFIRMED_WITHIN).await;
        until_ended(stopping).await;
        Ok(response)
    }

    /// Returns the new deployment, with the response that its commit is to give.
    async fn prepare_and_verify(
        &self,
        restart: Vec<String>,
    ) -> Result<(Arc<Deployment>, ReloadResponse)> {
        let old = self.deployment();
        let new = self.prepare(Arc::clone(&old), restart).await?;
        let started = new.sidecars.difference(&old.sidecars);
        let stopped = old.sidecars.difference(&new.sidecars);

        let mut errors = until_ready(&started, new.config.limits.unresponsive).await;
        // Only now that they have connected is it known which hooks the new plugins register.
        let new = spawn_blocking(move || new.with_new_registrations().unwrap_or(new)).await?;
        if errors.is_empty() {
            errors = check_canaries(&new).await;
        }
        if self.stopping.is_cancelled() {
            errors.push("the broker is stopping".to_owned());
        }
        let warnings = new.config.warnings.clone();
        ensure!(errors.is_empty(), Rejection { errors, warnings });

        let response = ReloadResponse {
            warnings,
            started: sorted_names(&started),
            stopped: sorted_names(&stopped),
            plan_id: new.table.plan().id.clone(),
            canaries: new.config.canaries.len() as u32,
            ..ReloadResponse::default()
        };
        Ok((Arc::new(new), response))
    }

    async fn prepare(&self, old: Arc<Deployment>, restart: Vec<String>) -> Result<Deployment> {
        let loader = self.loader.clone();
        let path = self.home.config_file();
        let config = Arc::new(spawn_blocking(move || loader.load(&path)).await??);
        check_change(&old.config, &config, &restart)?;
        plugin_service::serve_loopback_if_needed(&self.lifecycle, &config)?;
        Ok(spawn_blocking(move || old.reconfigured(config, &restart)).await?)
    }

    /// Logs the outcome, and keeps it for `status`.
    fn report(&self, response: &ReloadResponse) {
        for warning in &response.warnings {
            tracing::warn!("{warning}");
        }
        for error in &response.errors {
            tracing::error!(?error, "cannot reload, so nothing has changed");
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

async fn until_ended(sidecars: Vec<Arc<ManagedSidecar>>) {
    for sidecar in sidecars {
        sidecar.until_ended().await;
    }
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

/// Returns an error for each canary that does not get its verdict.
async fn check_canaries(deployment: &Deployment) -> Vec<String> {
    let mut errors = Vec::new();
    for (number, canary) in (1..).zip(&deployment.config.canaries) {
        if let Err(why) = check_canary(deployment, canary).await {
            let event = &canary.event;
            let (hook, profile) = (&event.hook, &event.profile);
            errors.push(format!(
                "canary {number}: {hook} in profile {profile}: {why}"
            ));
        }
    }
    errors
}

async fn check_canary(deployment: &Deployment, canary: &Canary) -> Result<(), String> {
    let mut event = canary.event.clone();
    clock::stamp(&mut event);
    let hook = deployment.hook(&event.hook).ok_or("the hook is unknown")?;
    let options = Options {
        is_dry_run: true,
        ..Options::for_hook(hook)
    };
    let mut transcript = Transcript::new();
    let decision =
        decision::decide(deployment, hook, &mut event, options, Some(&mut transcript)).await;

    // A block that comes from a failure shows nothing about the guard, so no plugin may fail.
    if let Some(step) = decision.steps.iter().find(|step| !step.failure.is_empty()) {
        let remark = transcript
            .iter()
            .rfind(|remark| remark.plugin == step.plugin);
        let why = remark.map_or(&step.failure, |remark| &remark.text);
        return Err(format!("plugin `{}` failed: {why}", step.plugin));
    }
    if decision.verdict() != canary.expected {
        let expected = canary.expected.name().unwrap_or_default();
        let got = decision.verdict().name().unwrap_or_default();
        return Err(format!("expected {expected}, got {got}"));
    }
    Ok(())
}

fn sorted_names(sidecars: &[Arc<ManagedSidecar>]) -> Vec<String> {
    // Two sidecars of a remote plugin may have the same name.
    let names: BTreeSet<String> = sidecars
        .iter()
        .map(|sidecar| sidecar.key.to_string())
        .collect();
    names.into_iter().collect()
}
