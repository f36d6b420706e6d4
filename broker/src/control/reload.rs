//! A reload: the new configuration is made ready and tried beside the old one, which any failure leaves in force.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::join_all;
use hookwire_proto::{names, v1::ReloadResponse, wire};
use tokio::task::spawn_blocking;

use super::Control;
use crate::{
    Config, Mistakes,
    config::Canary,
    decision::{self, Terms, Transcript},
    launch::{Post, PostKey},
    routing::Table,
};

/// How long a gateway may take to confirm the new plan.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(5);

impl Control {
    /// It runs to its end in a task of its own, whatever becomes of whoever asked for it.
    pub(crate) fn reload(
        self: &Arc<Self>,
        restart: Vec<String>,
    ) -> tokio::task::JoinHandle<ReloadResponse> {
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let _changing = this.changing.lock().await;
            let response = this.try_reload(restart).await.unwrap_or_else(|error| {
                let errors = error
                    .downcast()
                    .map_or_else(|error| vec![format!("{error:#}")], |Mistakes(all)| all);
                ReloadResponse {
                    errors,
                    ..ReloadResponse::default()
                }
            });
            response
                .warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            response
                .errors
                .iter()
                .for_each(|error| tracing::error!(?error, "cannot reload, so nothing has changed"));
            response
                .lagging
                .iter()
                .for_each(|it| tracing::warn!(labels = ?it.labels, "a gateway lacks the new plan"));
            *this.reload_error.lock() =
                wire::cut(response.errors.first().cloned().unwrap_or_default(), 1024);
            response
        })
    }

    async fn try_reload(self: &Arc<Self>, restart: Vec<String>) -> Result<ReloadResponse> {
        let (old, path) = (self.table(), self.home.config_file());
        let config = Arc::new(spawn_blocking(move || Config::load(&path)).await??);
        check_change(&old.config, &config, &restart)?;
        crate::ingress::serve_loopback(&old.fleet, &config)?;
        let previous = Arc::clone(&old);
        let new = spawn_blocking(move || previous.reconfigured(&config, &restart)).await?;

        let (started, stopped) = (new.posts_beyond(&old), old.posts_beyond(&new));
        let mut response = ReloadResponse {
            warnings: new.config.warnings.clone(),
            ..ReloadResponse::default()
        };
        let limit = new.config.limits.unresponsive;
        let ready = join_all(started.iter().map(|(_, post)| post.until_ready(limit))).await;
        let unready = started
            .iter()
            .zip(ready)
            .filter_map(|((key, _), ready)| Some((name(key), ready.err()?)));
        response.errors = unready.map(|(name, why)| format!("{name} {why}")).collect();
        let new = Arc::new(spawn_blocking(move || new.as_registered().unwrap_or(new)).await?);
        if response.errors.is_empty() {
            for (index, canary) in new.config.canaries.iter().enumerate() {
                response.errors.extend(
                    sing(&new, canary)
                        .await
                        .err()
                        .map(|why| format!("canary {}: {why}", index + 1)),
                );
            }
        }
        response.errors.extend(
            self.stopping
                .is_cancelled()
                .then(|| "the broker is stopping".to_owned()),
        );
        if !response.errors.is_empty() {
            drop(new);
            until_ended(started).await;
            return Ok(response);
        }

        (response.started, response.stopped) = (sorted_names(&started), sorted_names(&stopped));
        (response.plan_id, response.canaries) =
            (new.plan.id.clone(), new.config.canaries.len() as u32);
        self.switch(new).await?;
        tracing::info!(plan = response.plan_id, started = ?response.started, stopped = ?response.stopped, "reloaded");
        drop(old);
        (response.lagging, ()) = tokio::join!(
            self.gateways.lagging(&response.plan_id, CONFIRMED_WITHIN),
            until_ended(stopped)
        );
        Ok(response)
    }
}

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
        old.nats == new.nats,
        "a reload cannot change `store`, {remedy}"
    );
    let plugins: std::collections::BTreeSet<_> =
        new.plugins().map(|plugin| plugin.name.as_str()).collect();
    for name in restart {
        ensure!(
            plugins.contains(name.as_str()),
            names::unknown("plugin", name, plugins)
        );
    }
    Ok(())
}

/// A block that comes from a failure shows nothing about the guard, so no plugin may fail.
async fn sing(table: &Table, canary: &Canary) -> Result<(), String> {
    let (mut event, mut said) = (canary.event.clone(), Transcript::new());
    crate::stamp(&mut event);
    let hook = &table.config.catalogue.hooks[&event.hook];
    let budget = Duration::from_millis(hook.budget_ms.into());
    let terms = Terms {
        budget,
        max_answer_bytes: wire::MAX_EVENT_BYTES,
        is_dry_run: true,
        transcript: Some(&mut said),
    };
    let decision = decision::verdict(table, hook, &mut event, terms).await;
    let what = format!("{} in profile {}", event.hook, event.profile);
    if let Some(step) = decision.steps.iter().find(|step| !step.failure.is_empty()) {
        let why = said
            .iter()
            .rfind(|(plugin, _)| *plugin == step.plugin)
            .map_or(&step.failure, |(_, words)| words);
        return Err(format!("{what}: plugin `{}` failed: {why}", step.plugin));
    }
    let [expected, got] =
        [canary.expected, decision.verdict()].map(|verdict| verdict.name().unwrap_or_default());
    if expected == got {
        Ok(())
    } else {
        Err(format!("{what}: expected {expected}, got {got}"))
    }
}

fn name(key: &PostKey) -> String {
    format!("{}/{}", key.profile.as_deref().unwrap_or("*"), key.plugin)
}

fn sorted_names(posts: &[(PostKey, Arc<Post>)]) -> Vec<String> {
    posts
        .iter()
        .map(|(key, _)| name(key))
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// Lets go of sidecars that are in no table in force, and waits until they have drained.
async fn until_ended(posts: Vec<(PostKey, Arc<Post>)>) {
    join_all(
        posts
            .into_iter()
            .map(|(_, post)| post.ended.clone().cancelled_owned()),
    )
    .await;
}
