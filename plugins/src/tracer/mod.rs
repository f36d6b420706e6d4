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
mod problems;
mod settings;
mod span;
mod target;
mod turn;
mod turns;

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Event, Gap, Plugin, Profile, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::config::{ConfigMistake, parse};
use backend::Backend;
use config::Config;
use export::{Destination, Exporter};
use problems::{Part, Problems};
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

/// One profile's open turns, and an exporter for each of the profile's backends.
struct Tracer {
    /// The `config` that was last applied, whether or not it is usable.
    config: Option<Value>,
    /// A profile without usable settings has neither turns nor exporters.
    turns: Option<Turns>,
    exporters: Vec<Arc<Exporter>>,
    problems: Arc<Problems>,
}

impl Tracer {
    fn start(profile: &Arc<Profile>) -> Self {
        let mut tracer = Self {
            config: None,
            turns: None,
            exporters: Vec::new(),
            problems: Arc::new(Problems::new(profile)),
        };
        tracer.configure(profile);
        tracer
    }

    /// Applies the profile's settings, if they have changed. Open turns stay open.
    fn configure(&mut self, profile: &Profile) {
        let config = Some(profile.config().unwrap_or_default());
        if self.config == config {
            return;
        }
        self.config = config;

        let mut problem = None;
        if let Err(why) = self.apply(profile) {
            self.turns = None;
            self.replace_exporters(Vec::new());
            problem = Some(format!("it exports nothing: {why}"));
        }
        self.problems.set(Part::Settings, problem);
    }

    fn apply(&mut self, profile: &Profile) -> Result<()> {
        let (settings, targets) =
            Settings::resolve(profile.name(), profile.config()?, &read_variable)?;
        let settings = Arc::new(settings);

        let mut exporters = Vec::new();
        for target in targets {
            exporters.push(self.exporter_for(Destination {
                backend: Backend::new(target)?,
                settings: Arc::clone(&settings),
            }));
        }
        self.replace_exporters(exporters);
        match &mut self.turns {
            Some(turns) => turns.set_settings(settings),
            None => self.turns = Some(Turns::new(settings)),
        }
        Ok(())
    }

    fn replace_exporters(&mut self, exporters: Vec<Arc<Exporter>>) {
        for former in &self.exporters {
            if !exporters.iter().any(|kept| Arc::ptr_eq(kept, former)) {
                former.retire();
            }
        }
        self.exporters = exporters;
    }

    /// Keeps the exporter of the same dialect, so that the spans that wait in it are not lost.
    fn exporter_for(&self, destination: Destination) -> Arc<Exporter> {
        for exporter in &self.exporters {
            if exporter.dialect() == destination.backend.dialect() {
                exporter.redirect(destination);
                return Arc::clone(exporter);
            }
        }
        Arc::new(Exporter::start(destination, Arc::clone(&self.problems)))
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
        let ended = match &mut tracer.lock().turns {
            Some(turns) => turns.handle(&event),
            None => return Ok(()),
        };
        let exporters = tracer.lock().exporters.clone();
        for exporter in exporters {
            exporter.send(&ended).await?;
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
        flushes.join_all().await.into_iter().collect()
    }
}

#[cfg(test)]
mod tests;
