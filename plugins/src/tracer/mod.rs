//! The `tracer` builtin, which sends one trace for each turn to Langfuse or any OTLP backend.
//!
//! An event passes through these modules:
//!
//! 1. `turns` finds the event's turn, and `turn` opens or ends a `span` in it.
//! 2. `otlp` encodes each span that has ended, in the backend's dialect: `langfuse` or `genai`.
//! 3. `export` keeps the spans until they are sent, in batches, which `backend` does.
//!
//! `profile` holds those parts together for one profile. An event is acknowledged only when the
//! spans that were made from it have been sent or stored (see `holds`). So after a restart, the
//! broker sends the events of the other spans again.

mod attributes;
mod backend;
mod config;
mod content;
mod export;
mod fields;
mod genai;
mod health;
mod holds;
mod kanban;
mod langfuse;
mod otlp;
mod probe;
mod profile;
mod reasoning;
mod score;
mod settings;
mod span;
mod traceparent;
mod turn;
mod turns;

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Event, Gap, Plugin, Profile, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::config::{ConfigMistake, parse};
use config::Config;
use health::Part;
pub use probe::{Probe, probe_backends};
use profile::Tracer;

pub(crate) const DEFAULTS: &str = include_str!("defaults.yaml");

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    let config: Config = parse(config)?;
    let mut mistakes = Vec::from_iter(config.prices.mistakes());
    mistakes.extend(
        config
            .check()
            .err()
            .map(|error| ConfigMistake::new("", error)),
    );
    if mistakes.is_empty() {
        Ok(())
    } else {
        Err(mistakes)
    }
}

pub(crate) fn plugin() -> Plugin {
    let tracers = Tracers::default();
    let for_profiles = tracers.clone();
    let for_removals = tracers.clone();
    let for_events = tracers.clone();
    let for_gaps = tracers.clone();
    Plugin::new()
        .observe_profiles_concurrently()
        // Only a welcome changes the settings, since an event may have waited from before it.
        .on_profile(move |profile| for_profiles.get_or_start(profile).lock().configure(profile))
        .on_profile_removed(move |profile| for_removals.remove(profile))
        .observe("*", move |event| for_events.clone().handle_event(event))
        .on_gap(move |gap| for_gaps.clone().handle_gap(gap))
        .on_drain(move || tracers.clone().flush())
}

/// Each profile's tracer, by the profile's name.
#[derive(Clone, Default)]
struct Tracers(Arc<Mutex<HashMap<String, Arc<Mutex<Tracer>>>>>);

impl Tracers {
    fn get_or_start(&self, profile: &Arc<Profile>) -> Arc<Mutex<Tracer>> {
        let mut tracers = self.0.lock();
        let tracer = tracers
            .entry(profile.name().to_owned())
            .or_insert_with(|| Arc::new(Mutex::new(Tracer::start(profile))));
        Arc::clone(tracer)
    }

    fn remove(&self, profile: &Profile) {
        if let Some(tracer) = self.0.lock().remove(profile.name()) {
            tracer.lock().replace_exporters(Vec::new());
        }
    }

    async fn handle_event(self, event: Event) -> Result<()> {
        let tracer = self.get_or_start(event.settings());
        let exporters = tracer.lock().exporters.clone();
        // An event that is given back must have changed no turn, so this comes first.
        for exporter in &exporters {
            if let Err(retry) = exporter.until_room().await {
                if let Some(turns) = &mut tracer.lock().turns {
                    turns.note_wait();
                }
                return Err(retry);
            }
        }

        let mut ended = tracer.lock().handle(&event)?;
        if let Some(linked) = kanban::link(&mut ended, event.settings().data_dir()) {
            tracer
                .lock()
                .health
                .set_warning(Part::KanbanTasks, linked.err());
        }
        let exporters = tracer.lock().exporters.clone();
        // Each exporter takes its holds before any waits, so that a cancelled handler loses
        // nothing.
        let encoded: Vec<_> = exporters.iter().map(|it| it.encode(&ended)).collect();
        for (exporter, spans) in exporters.iter().zip(encoded) {
            exporter.send(spans).await;
        }
        Ok(())
    }

    async fn handle_gap(self, gap: Gap) -> Result<()> {
        if let Some(turns) = &mut self.get_or_start(gap.settings()).lock().turns {
            turns.handle_gap(&gap.reason);
        }
        Ok(())
    }

    async fn flush(self) -> Result<()> {
        let mut exporters = Vec::new();
        for tracer in self.0.lock().values() {
            exporters.extend_from_slice(&tracer.lock().exporters);
        }
        // One backend that is down must not keep the others' spans from being sent.
        let mut flushes = JoinSet::new();
        for exporter in exporters {
            flushes.spawn(async move { exporter.flush().await });
        }
        flushes.join_all().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
