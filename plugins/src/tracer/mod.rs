//! `tracer`: one trace for each turn, sent to Langfuse or any OTLP backend.
//!
//! `turns` makes spans of events. A dialect, `langfuse` or `genai`, gives each span its attributes, and `export` sends it.
//! An event is acknowledged only when the spans that were made of it have been sent. So while a backend is down the backlog
//! waits in the broker, and after a restart the broker sends again whatever the open spans were made of.

mod content;
mod export;
mod facts;
mod genai;
mod langfuse;
mod settings;
mod span;
mod turn;
mod turns;

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Plugin, Profile, Result};
use parking_lot::Mutex;
use serde::Deserialize;

use export::Exporter;
use settings::{Config, Settings};
use turns::Turns;

struct Tracer {
    turns: Turns,
    exporters: Vec<Exporter>,
}

/// By profile. One that has no usable settings has `None`, and exports nothing.
#[derive(Clone, Default)]
struct Tracers(Arc<Mutex<HashMap<String, Option<Tracer>>>>);

impl Tracers {
    fn with<T>(&self, profile: &Arc<Profile>, act: impl FnOnce(&mut Tracer) -> T) -> Option<T> {
        let mut tracers = self.0.lock();
        let started = || {
            start(profile)
                .inspect_err(|why| {
                    profile.report_problem(Some(&format!("it exports nothing: {why}")))
                })
                .ok()
        };
        tracers
            .entry(profile.name().to_owned())
            .or_insert_with(started)
            .as_mut()
            .map(act)
    }
}

fn start(profile: &Arc<Profile>) -> Result<Tracer> {
    let variable = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    };
    let (settings, targets) = Settings::resolve(profile.name(), profile.config()?, &variable)?;
    let (settings, problems) = (Arc::new(settings), export::Problems::new(profile));
    let exporters = targets
        .into_iter()
        .map(|target| Exporter::start(target, Arc::clone(&settings), problems.clone()));
    Ok(Tracer {
        exporters: exporters.collect::<Result<_>>()?,
        turns: Turns::new(settings),
    })
}

pub(crate) fn check(config: &serde_json::Value) -> Result<()> {
    Config::deserialize(config)?.check()
}

pub(crate) fn plugin() -> Plugin {
    let tracers = Tracers::default();
    let [welcomed, observing, missing] = [(); 3].map(|()| tracers.clone());
    Plugin::new()
        .on_profile(move |profile| _ = welcomed.with(profile, |_| ()))
        .observe("*", move |event| {
            let made = observing.with(event.settings(), |tracer| {
                (tracer.turns.handle(&event), tracer.exporters.clone())
            });
            async move {
                let (spans, exporters) = made.unwrap_or_default();
                for exporter in exporters {
                    exporter.send(&spans).await?;
                }
                Ok(())
            }
        })
        .on_gap(move |gap| {
            missing.with(gap.settings(), |tracer| {
                tracer.turns.handle_gap(&gap.reason)
            });
            std::future::ready(Ok(()))
        })
        .on_drain(move || {
            let exporters: Vec<_> = tracers
                .0
                .lock()
                .values()
                .flatten()
                .flat_map(|tracer| tracer.exporters.clone())
                .collect();
            async move {
                for exporter in exporters {
                    exporter.flush().await?;
                }
                Ok(())
            }
        })
}
