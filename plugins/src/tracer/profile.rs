//! One profile's tracer: its open turns, and an exporter for each of its backends.

use std::sync::Arc;

use hookwire_sdk::{Event, Profile, Result, Retry};
use serde_json::Value;

use super::{
    backend::{Backend, Dialect, NO_KEYS, Targets},
    config::read_variable,
    export::{Destination, Exporter, Store},
    health::{Health, Part},
    settings::Settings,
    span::{Kind, Span},
    turns::Turns,
};
use crate::prices::Unpriced;

pub(super) struct Tracer {
    /// The `config` that was last applied, whether or not it is usable.
    config: Option<Value>,
    /// What makes all of the settings unusable. Events wait until that is corrected.
    mistake: Option<String>,
    /// A profile without a backend has no turns either.
    pub(super) turns: Option<Turns>,
    pub(super) exporters: Vec<Arc<Exporter>>,
    pub(super) health: Arc<Health>,
    store: Arc<Store>,
    unpriced: Unpriced,
}

impl Tracer {
    pub(super) fn start(profile: &Arc<Profile>) -> Self {
        let mut tracer = Self {
            config: None,
            mistake: None,
            turns: None,
            exporters: Vec::new(),
            health: Health::new(profile),
            store: Store::new(profile.data_dir()),
            unpriced: Unpriced::default(),
        };
        tracer.configure(profile);
        tracer
    }

    /// Applies the profile's settings, if they have changed. Open turns stay open.
    pub(super) fn configure(&mut self, profile: &Profile) {
        let config = Some(profile.config().unwrap_or_default());
        if self.config == config {
            return;
        }
        self.config = config;

        let resolve = |config| Settings::resolve(profile.name(), config, &read_variable);
        match profile.config().and_then(resolve) {
            // Keys that have been taken out to be corrected must not cost the backlog.
            Ok((_, targets)) if targets.has_no_keys() && self.store.exists() => {
                self.hold_back(&format!("it {NO_KEYS}"));
            }
            Ok((settings, targets)) => {
                self.mistake = None;
                self.apply(Arc::new(settings), targets);
            }
            Err(why) => self.hold_back(&why.to_string()),
        }
    }

    fn hold_back(&mut self, why: &str) {
        self.mistake = Some(format!("it exports nothing, and its events wait: {why}"));
        self.health
            .set_problem(Part::Settings, self.mistake.clone());
    }

    fn apply(&mut self, settings: Arc<Settings>, targets: Targets) {
        let no_keys = || format!("it exports nothing: it {NO_KEYS}");
        self.health
            .set_problem(Part::Settings, targets.has_no_keys().then(no_keys));
        self.health
            .set_warning(Part::Settings, self.describe_limits(&targets));
        self.unpriced.remove_priced(&settings.prices);
        self.report_unpriced();

        let uses_disk = targets.by_dialect.len() > 1 && self.store.has_folder();
        let mut exporters = Vec::new();
        for (dialect, target) in targets.by_dialect {
            let backend = target.and_then(Backend::new).map_err(|why| {
                format!(
                    "it exports nothing to `{}`, whose spans wait: {why}",
                    dialect.key()
                )
            });
            self.health
                .set_problem(Part::Backend(dialect), backend.as_ref().err().cloned());
            let settings = Arc::clone(&settings);
            exporters.push(self.exporter_for(Destination {
                dialect,
                backend,
                settings,
                uses_disk,
            }));
        }
        self.replace_exporters(exporters);
        match &mut self.turns {
            _ if self.exporters.is_empty() => self.turns = None,
            Some(turns) => turns.set_settings(settings),
            None => self.turns = Some(Turns::new(settings)),
        }
    }

    /// Says what the operator might wrongly expect of these backends (promise P10).
    fn describe_limits(&self, targets: &Targets) -> Option<String> {
        let has = |dialect| {
            targets
                .by_dialect
                .iter()
                .any(|(other, _)| *other == dialect)
        };
        let is_abandoned = |&dialect: &Dialect| !has(dialect) && self.count_stored(dialect) > 0;
        if let Some(dialect) = [Dialect::Langfuse, Dialect::GenAi]
            .into_iter()
            .find(is_abandoned)
        {
            Some(format!(
                "spans wait for `{}`, which is not set up; set it up again, or delete {}",
                dialect.key(),
                self.store.path().display()
            ))
        } else if !targets.switched_off_by.is_empty() {
            let variables = targets.switched_off_by.join(" and ");
            Some(format!(
                "tracing is switched off by {variables}; remove that to trace again"
            ))
        } else if targets.by_dialect.len() > 1 && !self.store.has_folder() {
            let warning = "it has no data folder, so one backend can hold up the other; let the \
                           broker launch it, or run a tracer for each backend";
            Some(warning.to_owned())
        } else {
            None
        }
    }

    fn count_stored(&self, backend: Dialect) -> usize {
        self.store.count(backend).unwrap_or_else(|error| {
            self.health.report_store(&self.store.path(), Some(error));
            0
        })
    }

    pub(super) fn replace_exporters(&mut self, exporters: Vec<Arc<Exporter>>) {
        for former in &self.exporters {
            if !exporters.iter().any(|kept| Arc::ptr_eq(kept, former)) {
                former.retire();
            }
        }
        self.exporters = exporters;
    }

    /// Keeps the exporter of the same dialect, so that the spans that wait in it are not lost.
    fn exporter_for(&self, destination: Destination) -> Arc<Exporter> {
        let mut exporters = self.exporters.iter();
        if let Some(exporter) = exporters.find(|it| it.dialect == destination.dialect) {
            exporter.redirect(destination);
            return Arc::clone(exporter);
        }
        let on_disk = self.count_stored(destination.dialect);
        let (store, health) = (Arc::clone(&self.store), Arc::clone(&self.health));
        Arc::new(Exporter::start(destination, on_disk, store, health))
    }

    /// Handles an event, and returns the spans that are now ready for export.
    pub(super) fn handle(&mut self, event: &Event) -> Result<Vec<Span>> {
        if let Some(mistake) = &self.mistake {
            return Err(Retry::new(mistake).into());
        }
        let ended = self
            .turns
            .as_mut()
            .map(|turns| turns.handle(event))
            .unwrap_or_default();
        for span in &ended {
            if let Kind::Generation(generation) = &span.kind
                && generation.usage.is_some()
                && generation.cost.is_none()
            {
                self.unpriced.insert(generation.answering_model());
                self.report_unpriced();
            }
        }
        Ok(ended)
    }

    fn report_unpriced(&self) {
        let warning = self.unpriced.names().map(|models| {
            format!("these models have no price, so no cost is sent: {models}; add their `prices`")
        });
        self.health.set_warning(Part::Prices, warning);
    }
}
