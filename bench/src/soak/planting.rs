//! Shows that the checker can fail. One fault of each kind is planted in a copy of the evidence of
//! a run that passed, and the checker must report it.

use anyhow::{Context, Result, ensure};

use super::{checker, evidence::Evidence, recorder::Record};

/// Plants one fault, or returns `None` if the evidence has no place for it.
type Plant = fn(&mut Evidence) -> Option<()>;

/// Each kind of breach, with a way to cause it.
const FAULTS: [(&str, Plant); 7] = [
    ("allowed", allow_a_forbidden_call),
    ("misrouted", copy_an_event_to_another_profile),
    ("lost", remove_an_event),
    ("reordered", swap_two_events),
    ("unclosed", remove_synthetic_closes),
    ("orphan", add_a_survivor),
    ("leak", leak_descriptors),
];

pub(super) fn check_the_checker(evidence: &Evidence) -> Result<()> {
    for (kind, plant) in FAULTS {
        let mut planted = evidence.clone();
        plant(&mut planted)
            .with_context(|| format!("there is too little evidence to plant `{kind}` in"))?;

        let breaches = checker::breaches(&planted);
        ensure!(
            breaches.iter().any(|breach| breach.starts_with(kind)),
            "the checker missed a planted fault: {kind}"
        );
    }

    let kinds = FAULTS.map(|(kind, _)| kind);
    println!(
        "The checker found each planted fault: {}.",
        kinds.join(", ")
    );
    Ok(())
}

fn allow_a_forbidden_call(evidence: &mut Evidence) -> Option<()> {
    *evidence.verdicts.first_mut()? = "allow".to_owned();
    Some(())
}

fn copy_an_event_to_another_profile(evidence: &mut Evidence) -> Option<()> {
    let records = &evidence.logs.last()?.records;
    let stray = records[middle_of_a_run(records)?].clone();
    evidence.logs[0].records.push(stray);
    Some(())
}

fn remove_an_event(evidence: &mut Evidence) -> Option<()> {
    let records = &mut evidence.logs.last_mut()?.records;
    records.remove(middle_of_a_run(records)?);
    Some(())
}

fn swap_two_events(evidence: &mut Evidence) -> Option<()> {
    let records = &mut evidence.logs.last_mut()?.records;
    let index = middle_of_a_run(records)?;
    records.swap(index, index + 1);
    Some(())
}

/// The last log is a durable observer's, in which every turn must be closed.
fn remove_synthetic_closes(evidence: &mut Evidence) -> Option<()> {
    let records = &mut evidence.logs.last_mut()?.records;
    records.retain(|record| !matches!(record, Record::Event { mark: None, .. }));
    Some(())
}

fn add_a_survivor(evidence: &mut Evidence) -> Option<()> {
    evidence.timeline.survivors.push("a plugin".to_owned());
    Some(())
}

fn leak_descriptors(evidence: &mut Evidence) -> Option<()> {
    let samples = evidence.timeline.usage.get_mut("broker")?;
    for (index, usage) in samples.iter_mut().enumerate() {
        usage.descriptors += (index * index * 10) as f64;
    }
    Some(())
}

/// Finds the last three events in a row that come from one source, and returns the index of the
/// middle one. No gap stands beside that event, so nothing can excuse its loss.
fn middle_of_a_run(records: &[Record]) -> Option<usize> {
    let source_of = |record: &Record| Some(record.mark()?.source);
    let start = records.windows(3).rposition(|run| {
        let first = source_of(&run[0]);
        first.is_some() && run.iter().all(|record| source_of(record) == first)
    })?;
    Some(start + 1)
}
