//! Holds the evidence to the promises.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::{
    NOTICED_WITHIN,
    evidence::{Account, Evidence, Timeline},
    recorder::Told,
};
use crate::{measure::percentile, party::Usage};

/// How long after an outage a source may take to restate its turns.
const RESTATED_WITHIN: Duration = Duration::from_secs(3);

/// Each starts with the name of its kind.
pub(super) fn breaches(evidence: &Evidence) -> Vec<String> {
    let allowed = evidence
        .verdicts
        .iter()
        .filter(|verdict| *verdict != "block");
    let mut breaches: Vec<_> = allowed
        .map(|verdict| format!("allowed: a forbidden call got `{verdict}`"))
        .collect();
    for account in &evidence.accounts {
        let mut found = deliveries(evidence, account);
        // An observer in memory may lose a close like any other event, and is then told so.
        if account.observer == "durable" {
            found.extend(closes(&evidence.timeline, account));
        }
        breaches.extend(
            found
                .into_iter()
                .map(|it| format!("{it} ({} in p{})", account.observer, account.profile)),
        );
    }
    breaches.extend(
        evidence
            .timeline
            .survivors
            .iter()
            .map(|process| format!("orphan: {process} still runs")),
    );
    breaches.extend(
        evidence
            .timeline
            .usage
            .iter()
            .flat_map(|(process, usage)| growth(process, usage)),
    );
    breaches
}

/// Between two of a source's events that arrived, any that are missing need a gap in that very place, and large enough.
fn deliveries(evidence: &Evidence, account: &Account) -> Vec<String> {
    let mut breaches = Vec::new();
    let (mut seen, mut gap_ids) = (HashSet::new(), HashSet::new());
    // How many gaps of unknown size there have been, and how many events all other gaps stand for.
    let mut gaps = (0, 0);
    // By source: the number after its last event that arrived, and `gaps` as it was then.
    let mut progress: BTreeMap<u32, (usize, (u64, u64))> = evidence
        .sent
        .keys()
        .map(|&source| (source, (0, (0, 0))))
        .collect();
    let mut advance = |source: u32, to: usize, gaps: (u64, u64)| {
        let (from, before) = progress.insert(source, (to + 1, gaps))?;
        let Some(skipped) = evidence.sent[&source].get(from..to) else {
            return (to < from.min(evidence.sent[&source].len()))
                .then(|| format!("reordered: event {to} of source {source}"));
        };
        let missing = skipped
            .iter()
            .filter(|&&profile| profile == account.profile)
            .count() as u64;
        (gaps.0 == before.0 && gaps.1 - before.1 < missing)
            .then(|| format!("lost: {missing} of source {source} before its event {to}"))
    };
    for told in &account.told {
        match *told {
            Told::Gap { ref id, count } if gap_ids.insert(id) => {
                gaps = (
                    gaps.0 + u64::from(count.is_none()),
                    gaps.1 + count.unwrap_or(0),
                )
            }
            Told::Event {
                mark: Some((source, number)),
                ..
            } if seen.insert((source, number)) => {
                match evidence
                    .sent
                    .get(&source)
                    .and_then(|sent| sent.get(number as usize))
                {
                    Some(&profile) if profile == account.profile => {
                        breaches.extend(advance(source, number as usize, gaps))
                    }
                    _ => breaches.push(format!("misrouted: event {number} of source {source}")),
                }
            }
            _ => {}
        }
    }
    breaches.extend(
        evidence
            .sent
            .iter()
            .filter_map(|(&source, sent)| advance(source, sent.len(), gaps)),
    );
    breaches
}

/// P6 does not cover a source that dies together with a broker.
fn closes(timeline: &Timeline, account: &Account) -> Vec<String> {
    let is_covered = |source: &u32| {
        let killed = timeline.sources_killed.get(source);
        !killed.is_some_and(|&killed| {
            timeline
                .outages
                .iter()
                .any(|it| it.start < killed + NOTICED_WITHIN && killed < it.end + RESTATED_WITHIN)
        })
    };
    let (mut opened, mut closed) = (HashMap::new(), HashSet::new());
    for told in &account.told {
        match told {
            Told::Event {
                mark: Some((source, _)),
                hook,
                turn,
            } if hook == "pre_llm_call" => _ = opened.insert(turn, source),
            Told::Event { hook, turn, .. } => _ = closed.insert((turn, hook.as_str())),
            Told::Gap { .. } => {}
        }
    }
    let is_open = |turn| {
        ["post_llm_call", "on_session_end"]
            .iter()
            .any(|hook| !closed.contains(&(turn, *hook)))
    };
    opened
        .into_iter()
        .filter(|&(turn, source)| is_covered(source) && is_open(turn))
        .map(|(turn, _)| format!("unclosed: turn {turn}"))
        .collect()
}

/// The last third's median against the middle third's greatest. The first third is for filling caches.
fn growth(process: &str, usage: &[Usage]) -> Vec<String> {
    let compare = |what: &str, of: fn(&Usage) -> f64, slack: f64| {
        let figures: Vec<_> = usage.iter().map(of).collect();
        let (earlier, last) = figures[figures.len() / 3..].split_at(figures.len() / 3);
        let (before, after) = (percentile(earlier, 100), percentile(last, 50));
        (after > before * 1.1 + slack)
            .then(|| format!("leak: the {process}'s {what} went from {before:.0} to {after:.0}"))
    };
    let found = [
        compare("MiB", |it| it.mebibytes, 4.0),
        compare("threads", |it| it.threads, 2.0),
        compare("descriptors", |it| it.descriptors, 2.0),
    ];
    found.into_iter().flatten().collect()
}
