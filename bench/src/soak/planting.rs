//! Shows that the checker can fail. One fault of each kind is planted in a copy of the evidence of
//! a run that passed, and the checker must report it.

use anyhow::{Context, Result, ensure};

use super::{
    ADMITTED_WITHIN, CROWD, checker, evidence::Evidence, recorder::Record, source::FalseBlock,
};

/// Plants one fault, or returns `None` if the evidence has no place for it.
type Plant = fn(&mut Evidence) -> Option<()>;

/// Each kind of breach, with a way to cause it.
const FAULTS: [(&str, Plant); 13] = [
    ("allowed", allow_a_forbidden_call),
    ("misrouted", copy_an_event_to_another_profile),
    ("lost", remove_an_event),
    ("reordered", swap_two_events),
    ("unclosed", remove_synthetic_closes),
    ("crowded", overflow_a_quiet_profile),
    ("crowded", fail_to_store_an_event_during_a_crowd),
    ("blocked", block_a_call_during_a_crowd),
    ("disk", give_a_disk_gap_to_an_observer_in_memory),
    ("ready", stay_ready_on_a_faulty_disk),
    ("unready", never_recover),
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

    let mut kinds = FAULTS.map(|(kind, _)| kind).to_vec();
    kinds.dedup();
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

fn overflow_a_quiet_profile(evidence: &mut Evidence) -> Option<()> {
    replace_an_event_by_a_gap(&mut evidence.logs.last_mut()?.records, "queue_full")?;
    Some(())
}

fn fail_to_store_an_event_during_a_crowd(evidence: &mut Evidence) -> Option<()> {
    let records = &mut evidence.logs.last_mut()?.records;
    let source = replace_an_event_by_a_gap(records, "store_failed")?
        .mark()?
        .source;
    let crowds = &mut evidence.timeline.crowds;
    crowds.insert(source, crowds.values().next()?.clone());
    Some(())
}

fn block_a_call_during_a_crowd(evidence: &mut Evidence) -> Option<()> {
    let moment = evidence.timeline.crowds.values().next()?.start;
    evidence.false_blocks.push(FalseBlock {
        during: moment..moment,
        profile: CROWD + 1,
        message: "overloaded".to_owned(),
    });
    Some(())
}

fn give_a_disk_gap_to_an_observer_in_memory(evidence: &mut Evidence) -> Option<()> {
    let log = evidence
        .logs
        .iter_mut()
        .rfind(|log| log.observer == "memory")?;
    replace_an_event_by_a_gap(&mut log.records, "store_failed")?;
    Some(())
}

fn stay_ready_on_a_faulty_disk(evidence: &mut Evidence) -> Option<()> {
    evidence
        .timeline
        .disk_episodes
        .first_mut()?
        .last_ready_after = ADMITTED_WITHIN * 2;
    Some(())
}

fn never_recover(evidence: &mut Evidence) -> Option<()> {
    evidence.timeline.disk_episodes.first_mut()?.unrecovered = Some("it stayed so".to_owned());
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

/// Returns the event that was replaced. The gap covers that event, so only its reason is wrong.
fn replace_an_event_by_a_gap(records: &mut [Record], reason: &str) -> Option<Record> {
    let gap = Record::Gap {
        id: "planted".to_owned(),
        reason: reason.to_owned(),
        count: Some(1),
    };
    let index = middle_of_a_run(records)?;
    Some(std::mem::replace(&mut records[index], gap))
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
