//! What `hookwire status` shows of one profile's tracer.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use hookwire_sdk::{Error, Profile};
use parking_lot::Mutex;

use super::backend::Dialect;

/// What a problem or a warning is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Settings,
    Backend(Dialect),
    Store,
    KanbanTasks,
    Prices,
}

/// A problem makes the tracer degraded, and a warning does not.
pub(super) struct Health {
    profile: Arc<Profile>,
    problems: Mutex<BTreeMap<Part, String>>,
    warnings: Mutex<BTreeMap<Part, String>>,
    /// The backends for which spans wait on disk.
    busy: Mutex<BTreeSet<Dialect>>,
}

impl Health {
    pub(super) fn new(profile: &Arc<Profile>) -> Arc<Self> {
        Arc::new(Self {
            profile: Arc::clone(profile),
            problems: Mutex::default(),
            warnings: Mutex::default(),
            busy: Mutex::default(),
        })
    }

    pub(super) fn set_problem(&self, part: Part, problem: Option<String>) {
        if let Some(all) = self.update(&mut self.problems.lock(), part, problem) {
            self.profile.report_problem(Some(&all));
        }
    }

    pub(super) fn set_warning(&self, part: Part, warning: Option<String>) {
        if let Some(all) = self.update(&mut self.warnings.lock(), part, warning) {
            self.profile.report_warning(Some(&all));
        }
    }

    pub(super) fn set_busy(&self, backend: Dialect, is_busy: bool) {
        let mut busy = self.busy.lock();
        let was_busy = !busy.is_empty();
        busy.remove(&backend);
        busy.extend(is_busy.then_some(backend));
        if was_busy == busy.is_empty() {
            self.profile.report_busy(!was_busy);
        }
    }

    /// Shows how the last use of the store at `path` has gone.
    pub(super) fn report_store(&self, path: &Path, error: Option<Error>) {
        let problem = error.map(|error| {
            format!(
                "it cannot use {} ({error}), so a restart may repeat spans, and one backend may \
                 hold up another; make room, or delete the file and the spans in it",
                path.display()
            )
        });
        self.set_problem(Part::Store, problem);
    }

    pub(super) fn forget_backend(&self, backend: Dialect) {
        self.set_problem(Part::Backend(backend), None);
        self.set_busy(backend, false);
    }

    /// Sets or clears a part's text. Returns all the texts as one if that is a change, which is
    /// also logged.
    fn update(
        &self,
        texts: &mut BTreeMap<Part, String>,
        part: Part,
        text: Option<String>,
    ) -> Option<String> {
        if texts.get(&part) == text.as_ref() {
            return None;
        }
        let profile = self.profile.name();
        if let Some(text) = text {
            eprintln!("{profile}: {text}");
            texts.insert(part, text);
        } else if let Some(former) = texts.remove(&part) {
            eprintln!("{profile}: no longer true: {former}");
        }
        Some(Vec::from_iter(texts.values().map(String::as_str)).join(". Also, "))
    }
}
