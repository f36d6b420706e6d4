//! Judges the history of a run against the promises P1 to P8, and checks that `status` has not said
//! "ready" while one of them was being broken.
//!
//! The checker knows nothing of the broker's insides. Each excuse that it accepts is a limit that
//! the manual states.

mod decisions;
mod delivery;
mod invocations;
mod isolation;
mod readiness;
mod run;
mod turns;

use self::run::Run;
use crate::history::{Entry, Fact};

/// Returns a sentence for each breach of a promise.
pub(crate) fn breaches(history: &[Entry]) -> Vec<String> {
    let mut breaches = Vec::new();
    for entry in history {
        if let Fact::Breach(what) = &entry.fact {
            breaches.push(format!("at {:.3?}: {what}", entry.at));
        }
    }
    // A run that has broken off would seem to have lost what was still on its way.
    if breaches.is_empty() {
        let run = Run::new(history);
        let checks = [
            decisions::check,
            invocations::check,
            isolation::check,
            turns::check,
            delivery::check,
            readiness::check,
        ];
        for check in checks {
            check(&run, &mut breaches);
        }
    }
    breaches
}
