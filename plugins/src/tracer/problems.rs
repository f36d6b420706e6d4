//! What is wrong with one profile's tracer. `hookwire status` shows it as one line.

use std::{collections::BTreeMap, sync::Arc};

use hookwire_sdk::Profile;
use parking_lot::Mutex;

use super::target::Dialect;

/// What a problem is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Settings,
    Backend(Dialect),
}

pub(super) struct Problems {
    profile: Arc<Profile>,
    by_part: Mutex<BTreeMap<Part, String>>,
}

impl Problems {
    pub(super) fn new(profile: &Arc<Profile>) -> Self {
        Self {
            profile: Arc::clone(profile),
            by_part: Mutex::default(),
        }
    }

    /// Sets or clears a part's problem. Only a change is logged.
    pub(super) fn set(&self, part: Part, problem: Option<String>) {
        let mut by_part = self.by_part.lock();
        if by_part.get(&part) == problem.as_ref() {
            return;
        }

        let profile = self.profile.name();
        if let Some(problem) = problem {
            eprintln!("{profile}: {problem}");
            by_part.insert(part, problem);
        } else if let Some(former) = by_part.remove(&part) {
            eprintln!("{profile}: no longer true: {former}");
        }
        let problems: Vec<&str> = by_part.values().map(String::as_str).collect();
        self.profile.report_problem(Some(&problems.join("; ")));
    }
}
