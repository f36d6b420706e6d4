//! Says what an answer from the history lacks, so that silence can be trusted (promise P10).

use std::collections::BTreeSet;

use hookwire_proto::v1::{Coverage, Selection, StoredGap};

use super::period::date_and_time;
use crate::{cli::output::say_aside, wording};

/// Prints the caveats to standard error.
pub(in crate::cli) fn print(coverage: &Coverage, selection: &Selection) {
    for caveat in of(coverage, selection) {
        say_aside!("note: {caveat}");
    }
}

/// Returns one sentence for each thing that is missing.
pub(in crate::cli) fn of(coverage: &Coverage, selection: &Selection) -> Vec<String> {
    let mut caveats = Vec::from_iter(of_backlog(coverage));
    if coverage.unroutable_events > 0 {
        let caveat = "The history lacks events whose profile was missing, invalid or one too many; \
                      see `hookwire status`.";
        caveats.push(caveat.to_owned());
    }
    if coverage.gap_count > 0 {
        caveats.push(describe_gaps(coverage));
    }

    let profiles = coverage.profiles.iter();
    let cuts: Vec<_> = profiles
        .filter_map(|it| Some((it.pruned_before_unix_nano?, &it.name)))
        .collect();
    if let Some((cut, profile)) = cuts.iter().max() {
        let others = wording::counted(cuts.len() as u64 - 1, "other", "others");
        let others = others.map(|it| format!(", as have older ones of {it}"));
        caveats.push(format!(
            "Events of profile {profile} before {} UTC have been pruned{}.",
            date_and_time(*cut),
            others.unwrap_or_default()
        ));
    }
    // A misspelt name would look like a profile in which nothing has happened.
    for name in &selection.profiles {
        if !coverage.profiles.iter().any(|it| it.name == *name) {
            caveats.push(format!("The history has nothing of a profile `{name}`."));
        }
    }
    caveats
}

/// Leaves the pruning unsaid, for a page that does not reach back that far.
pub(in crate::cli) fn omit_pruning(coverage: &mut Coverage) {
    for profile in &mut coverage.profiles {
        profile.pruned_before_unix_nano = None;
    }
}

/// Returns the caveats about events that the history has yet to store.
pub(in crate::cli) fn of_backlog(coverage: &Coverage) -> impl Iterator<Item = String> {
    let waiting = wording::counted(
        coverage.waiting,
        "event is queued for the history, and not in it yet.",
        "events are queued for the history, and not in it yet.",
    );
    describe_problem(coverage).into_iter().chain(waiting)
}

/// Says why the history stores nothing at present, if it does not.
pub(in crate::cli) fn describe_problem(coverage: &Coverage) -> Option<String> {
    let problem = &coverage.problem;
    (!problem.is_empty()).then(|| format!("The newest events may be missing: {problem}."))
}

fn describe_gaps(coverage: &Coverage) -> String {
    let gaps = wording::counted(coverage.gap_count, "gap", "gaps").unwrap_or_default();
    let reasons: BTreeSet<&str> = coverage.gaps.iter().map(|it| it.reason.as_str()).collect();
    let reasons = Vec::from_iter(reasons).join(", ");
    let counts = coverage.gaps.iter().filter_map(|gap| gap.count);
    let missing = match counts.fold(0, u64::saturating_add) {
        0 => "events may be missing".to_owned(),
        1 => "at least 1 event is missing".to_owned(),
        count => format!("at least {count} events are missing"),
    };
    format!("This period has {gaps} ({reasons}), so {missing}.")
}

pub(in crate::cli) fn describe_gap(gap: &StoredGap) -> String {
    let missing = gap.count.and_then(|count| {
        wording::counted(count, "event is missing here", "events are missing here")
    });
    let missing = missing.unwrap_or_else(|| "events may be missing here".to_owned());
    format!("{missing} ({})", gap.reason)
}
