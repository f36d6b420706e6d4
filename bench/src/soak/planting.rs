//! Shows that the checker can fail: one fault of each kind is planted in the evidence of a run that passed.

use anyhow::{Context, Result, ensure};

use super::{checker, evidence::Evidence, recorder::Told};

type Plant = fn(&mut Evidence) -> Option<()>;

const FAULTS: [(&str, Plant); 7] = [
    ("allowed", |it| {
        it.verdicts
            .first_mut()
            .map(|verdict| "allow".clone_into(verdict))
    }),
    ("misrouted", |it| {
        let (told, at) = run_of_three(it)?;
        let stray = told[at].clone();
        it.accounts[0].told.push(stray);
        Some(())
    }),
    ("lost", |it| {
        run_of_three(it).map(|(told, at)| drop(told.remove(at)))
    }),
    ("reordered", |it| {
        run_of_three(it).map(|(told, at)| told.swap(at, at + 1))
    }),
    ("unclosed", |it| {
        it.accounts.last_mut().map(|account| {
            account
                .told
                .retain(|told| !matches!(told, Told::Event { mark: None, .. }))
        })
    }),
    ("orphan", |it| {
        it.timeline.survivors.push("a plugin".to_owned());
        Some(())
    }),
    ("leak", |it| {
        let usage = it.timeline.usage.get_mut("broker")?;
        (0..)
            .zip(usage)
            .for_each(|(count, usage)| usage.descriptors += f64::from(count * count * 10));
        Some(())
    }),
];

/// The middle one of three events in a row from one source, at the end of the last account.
fn run_of_three(evidence: &mut Evidence) -> Option<(&mut Vec<Told>, usize)> {
    let source = |told: &Told| {
        if let Told::Event {
            mark: Some((source, _)),
            ..
        } = told
        {
            Some(*source)
        } else {
            None
        }
    };
    let told = &mut evidence.accounts.last_mut()?.told;
    let start = told.windows(3).rposition(|run| {
        source(&run[0]).is_some() && run.iter().all(|it| source(it) == source(&run[0]))
    })?;
    Some((told, start + 1))
}

pub(super) fn check_the_checker(evidence: Evidence) -> Result<()> {
    for (kind, plant) in FAULTS {
        let mut planted = evidence.clone();
        plant(&mut planted)
            .with_context(|| format!("there is too little evidence to plant `{kind}` in"))?;
        ensure!(
            checker::breaches(&planted)
                .iter()
                .any(|it| it.starts_with(kind)),
            "the checker missed a planted fault: {kind}"
        );
    }
    println!(
        "The checker found each planted fault: {}.",
        FAULTS.map(|(kind, _)| kind).join(", ")
    );
    Ok(())
}
