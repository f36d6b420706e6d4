//! The `limits` builtin: a guard that stops a runaway agent, by counting its tool calls, its tokens
//! and its cost.
//!
//! `config.rs` reads the limits, `meter.rs` applies them to one event, and `counts.rs` stores what
//! has been counted. A count that cannot be read or stored fails the call, which then blocks.

mod config;
mod counts;
mod meter;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use chrono::Utc;
use hookwire_sdk::{Answer, Event, Plugin, Result};
use parking_lot::Mutex;
use serde_json::Value;

use self::{
    config::Config,
    counts::{Counts, FILE_NAME},
    meter::Meter,
};
use crate::{
    by_profile::ByProfile,
    config::ConfigMistake,
    origin::{Origins, TURN_START},
    prices::Unpriced,
    review::Review,
};

/// The hooks depend on the limits, and come from [`review`].
pub(crate) const DEFAULTS: &str = "{fields: []}";

pub(crate) fn review(config: &Value) -> Result<Review, Vec<ConfigMistake>> {
    Ok(Config::compile(config)?.review())
}

pub(crate) fn plugin() -> Plugin {
    plugin_with_clock(|| Utc::now().timestamp_millis())
}

/// `now` gives Unix milliseconds.
fn plugin_with_clock(now: impl Fn() -> i64 + Send + Sync + 'static) -> Plugin {
    let configs = ByProfile::new(Config::prepare);
    let state = Arc::new(State {
        origins: Origins::new(),
        profiles: Mutex::default(),
        now: Box::new(now),
    });
    let (known_configs, known_state) = (Arc::clone(&configs), Arc::clone(&state));
    configs
        .plugin()
        .on_profile_removed(move |profile| {
            known_configs.remove(profile);
            known_state.profiles.lock().remove(profile.data_dir());
        })
        .decide("*", move |event| {
            let config = configs.get(event.settings());
            let state = Arc::clone(&state);
            async move {
                if event.hook == TURN_START {
                    state.origins.remember(&event);
                    return Ok(Answer::allow());
                }
                config?
                    .run(move |config| state.handle(config, &event))
                    .await?
            }
        })
}

struct State {
    origins: Origins,
    /// Each profile's state, by its data folder.
    profiles: Mutex<HashMap<PathBuf, Arc<Mutex<ProfileState>>>>,
    now: Box<dyn Fn() -> i64 + Send + Sync>,
}

#[derive(Default)]
struct ProfileState {
    /// `None` before the first call, and after an error.
    counts: Option<Counts>,
    unpriced_models: Unpriced,
}

impl State {
    fn handle(&self, config: &Config, event: &Event) -> Result<Answer> {
        let folder = event.settings().data_dir();
        if folder.as_os_str().is_empty() {
            return Err("it has no data folder for its counts; let the broker launch it".into());
        }
        let profile = Arc::clone(self.profiles.lock().entry(folder.into()).or_default());
        let mut profile = profile.lock();

        let path = folder.join(FILE_NAME);
        let outcome = self.measure(config, event, &path, &mut profile);
        let outcome = outcome.map_err(|error| {
            format!(
                "cannot count in {}: {error}; make room, or delete the file to start again from 0",
                path.display()
            )
        });

        // A limit that counts nothing must not look healthy (promise P10).
        let unpriced = &mut profile.unpriced_models;
        unpriced.remove_priced(&config.prices);
        let unpriced = unpriced.names().map(|models| {
            format!("the cost of these models is not counted; add their `prices`: {models}")
        });
        let problem = outcome.as_ref().err().or(unpriced.as_ref());
        event.settings().report_problem(problem.map(String::as_str));
        Ok(outcome?)
    }

    fn measure(
        &self,
        config: &Config,
        event: &Event,
        path: &Path,
        profile: &mut ProfileState,
    ) -> Result<Answer> {
        // Deleting the file is how an operator resets the counts.
        let mut counts = match profile.counts.take() {
            Some(counts) if path.exists() => counts,
            outdated => {
                drop(outdated);
                Counts::open(path)?
            }
        };
        let update = counts.update((self.now)())?;
        let meter = Meter {
            config,
            event,
            sender: &self.origins.of(event).sender,
            counts: &update,
        };
        let answer = match event.hook.as_str() {
            "pre_tool_call" => meter.tool_call()?,
            "llm_request" => meter.model_request()?,
            _ => {
                if let Some(model) = meter.model_usage()? {
                    profile.unpriced_models.insert(&model);
                }
                Answer::allow()
            }
        };
        if event.call().is_some_and(|call| call.dry_run) {
            drop(update);
        } else {
            update.commit()?;
        }
        profile.counts = Some(counts);
        Ok(answer)
    }
}

#[cfg(test)]
mod tests;
