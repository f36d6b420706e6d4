//! Tries a configuration with its canaries, before the configuration is in force.
//!
//! The canaries go through a deployment of their own, so they make no profile join and trip no
//! breaker in the one that is to be committed.

use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use hookwire_config::Canary;
use hookwire_core::{plugin::Plugin, program::Program};
use hookwire_proto::v1::Decision;
use tokio::task::spawn_blocking;

use crate::{decision, deployment::Deployment};

/// A canary's decision, or else how a plugin failed on it.
pub type Judgement = Result<Decision, String>;

/// What the canaries have shown.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) errors: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// How many canaries were not tried.
    pub(super) untried: usize,
}

/// Runs the canaries of a deployment that is not in force yet.
pub(super) async fn run(candidate: &Arc<Deployment>) -> Result<Findings> {
    let mut findings = Findings::default();
    if candidate.config.canaries.is_empty() {
        return Ok(findings);
    }
    let trial = start_trial(candidate).await?;
    for (number, canary) in (1..).zip(&trial.config.canaries) {
        let event = &canary.event;
        let name = format!(
            "canary {number}: {} in profile {}",
            event.hook, event.profile
        );
        let mut deciders = deciders_of(&trial, canary).into_iter();
        if let Some(plugin) = deciders.find(|it| trial.sidecars.awaits_commit(it, &event.profile)) {
            findings.untried += 1;
            findings.warnings.push(format!(
                "{name}: this was not tried, because plugin `{}` has `overlap: false` and starts \
                 only after the reload; reload once more to try it",
                plugin.name
            ));
            continue;
        }
        if let Err(why) = check_canary(&trial, canary).await {
            findings.errors.push(format!("{name}: {why}"));
        }
        for plugin in deciders_of(&trial, canary) {
            let how = match plugin.program {
                Program::DialsIn(_) => "dials in",
                _ if !plugin.may_overlap => "has `overlap: false`",
                _ => continue,
            };
            if !trial.sidecars.is_up_to_date(&plugin, &event.profile) {
                findings.warnings.push(format!(
                    "{name}: plugin `{}` {how}, so it was tried with its old `config`; \
                     reload once more to try the new one",
                    plugin.name
                ));
            }
        }
    }
    Ok(findings)
}

/// Returns the canaries' deployment, once the sidecars that only it has have connected or failed.
async fn start_trial(candidate: &Arc<Deployment>) -> Result<Deployment> {
    let shared = Arc::clone(candidate);
    let trial = spawn_blocking(move || shared.for_canaries()).await?;
    let started = trial.sidecars.difference(&candidate.sidecars);
    let limit = trial.config.limits.unresponsive;
    // A sidecar that has not started fails each canary that needs it.
    join_all(started.iter().map(|sidecar| sidecar.until_ready(limit))).await;
    let canaries = trial.config.canaries.iter();
    let profiles = canaries.map(|canary| canary.event.profile.as_str());
    trial
        .sidecars
        .let_dial_in_for_trial(profiles.collect())
        .await;
    Ok(spawn_blocking(move || trial.with_new_registrations().unwrap_or(trial)).await?)
}

/// Returns the plugins that judge a canary.
fn deciders_of(trial: &Deployment, canary: &Canary) -> Vec<Plugin> {
    let event = &canary.event;
    let mut plugins = Vec::new();
    let Some(profile) = trial.known_profile(&event.profile) else {
        return plugins;
    };
    for route in profile.routes(&event.hook, &event.tool) {
        if route.subscription().is_awaited() {
            plugins.push(profile.member_of(route).plugin().clone());
        }
    }
    plugins
}

/// Decides each canary of a deployment, as `hookwire test` needs.
pub(crate) async fn judge_all(deployment: &Arc<Deployment>) -> Result<Vec<Judgement>> {
    let trial = start_trial(deployment).await?;
    let mut judgements = Vec::new();
    for canary in &trial.config.canaries {
        judgements.push(judge(&trial, canary).await);
    }
    Ok(judgements)
}

async fn check_canary(deployment: &Deployment, canary: &Canary) -> Result<(), String> {
    let decision = judge(deployment, canary).await?;
    if decision.verdict() != canary.expected {
        let expected = canary.expected.name().unwrap_or_default();
        let got = decision.verdict().name().unwrap_or_default();
        return Err(format!("expected {expected}, got {got}"));
    }
    Ok(())
}

async fn judge(deployment: &Deployment, canary: &Canary) -> Judgement {
    let decided = decision::dry_run(deployment, &mut (&canary.event).into(), false).await;
    let (decision, transcript) = decided.ok_or("the hook is unknown")?;

    // A block that comes from a failure shows nothing about the guard, so no plugin may fail.
    if let Some(step) = decision.steps.iter().find(|step| !step.failure.is_empty()) {
        let remark = transcript
            .iter()
            .rfind(|remark| remark.plugin == step.plugin);
        let why = remark.map_or(&step.failure, |remark| &remark.text);
        return Err(format!("plugin `{}` failed: {why}", step.plugin));
    }
    Ok(decision)
}
