//! The `tracer` builtin, which sends one trace for each turn to Langfuse or any OTLP backend.
//!
//! An event passes through these modules:
//!
//! 1. `turns` finds the event's turn, and `turn` opens or ends a `span` in it.
//! 2. `otlp` encodes each span that has ended, in the backend's dialect: `langfuse` or `genai`.
//! 3. `export` gathers spans into batches, and `backend` posts them.
//!
//! An event is acknowledged only when the spans that were made from it have been sent (see
//! `holds`). So while a backend is down the backlog waits in the broker, and after a restart the
//! broker sends the events of the open spans again.

mod attributes;
mod backend;
mod config;
mod content;
mod export;
mod fields;
mod genai;
mod holds;
mod langfuse;
mod otlp;
mod settings;
mod span;
mod target;
mod turn;
mod turns;

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Event, Gap, Plugin, Profile, Result};
use parking_lot::Mutex;
use serde_json::Value;

use crate::config::{ConfigMistake, parse};
use config::Config;
use export::{Exporter, Problems};
use settings::Settings;
use turns::Turns;

pub(crate) const DEFAULTS: &str = include_str!("defaults.yaml");

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    let config: Config = parse(config)?;
    config
        .check()
        .map_err(|error| vec![ConfigMistake::new("", error)])
}

pub(crate) fn plugin() -> Plugin {
    let tracers = Tracers::default();
    let for_profiles = tracers.clone();
    let for_events = tracers.clone();
    let for_gaps = tracers.clone();
    Plugin::new()
        // Starting a tracer early reports bad settings before the first event.
        .on_profile(move |profile| {
            for_profiles.get_or_start(profile);
        })
        .observe("*", move |event| for_events.clone().handle_event(event))
        .on_gap(move |gap| for_gaps.clone().handle_gap(gap))
        .on_drain(move || tracers.clone().flush())
}

/// One profile's open turns, and an exporter for each of the profile's backends.
struct Tracer {
    turns: Mutex<Turns>,
    exporters: Vec<Exporter>,
}

impl Tracer {
    fn start(profile: &Arc<Profile>) -> Result<Self> {
        let (settings, targets) =
            Settings::resolve(profile.name(), profile.config()?, &read_variable)?;
        let settings = Arc::new(settings);
        let problems = Arc::new(Problems::new(profile));

        let mut exporters = Vec::new();
        for target in targets {
            exporters.push(Exporter::start(
                target,
                Arc::clone(&settings),
                Arc::clone(&problems),
            )?);
        }
        Ok(Self {
            turns: Mutex::new(Turns::new(settings)),
            exporters,
        })
    }
}

/// The trimmed value of an environment variable, unless it is unset or blank.
fn read_variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let value = value.trim();
    if value.is_empty() {
        return None;
    }
    Some(value.to_owned())
}

/// Each profile's tracer, by the profile's name. A profile without usable settings has `None`, and
/// exports nothing.
#[derive(Clone, Default)]
struct Tracers(Arc<Mutex<HashMap<String, Option<Arc<Tracer>>>>>);

impl Tracers {
    fn get_or_start(&self, profile: &Arc<Profile>) -> Option<Arc<Tracer>> {
        let mut tracers = self.0.lock();
        if let Some(known) = tracers.get(profile.name()) {
            return known.clone();
        }

        let tracer = match Tracer::start(profile) {
            Ok(tracer) => Some(Arc::new(tracer)),
            Err(why) => {
                profile.report_problem(Some(&format!("it exports nothing: {why}")));
                None
            }
        };
        tracers.insert(profile.name().to_owned(), tracer.clone());
        tracer
    }

    async fn handle_event(self, event: Event) -> Result<()> {
        let Some(tracer) = self.get_or_start(event.settings()) else {
            return Ok(());
        };
        let ended = tracer.turns.lock().handle(&event);
        for exporter in &tracer.exporters {
            exporter.send(&ended).await?;
        }
        Ok(())
    }

    async fn handle_gap(self, gap: Gap) -> Result<()> {
        if let Some(tracer) = self.get_or_start(gap.settings()) {
            tracer.turns.lock().handle_gap(&gap.reason);
        }
        Ok(())
    }

    async fn flush(self) -> Result<()> {
        let tracers: Vec<Arc<Tracer>> = self.0.lock().values().flatten().cloned().collect();
        for tracer in tracers {
            for exporter in &tracer.exporters {
                exporter.flush().await?;
            }
        }
        Ok(())
    }
}
