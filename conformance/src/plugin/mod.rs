//! The cases for plugins. They share one process, until one of them fails or ends its streams.

pub(crate) mod frames;
mod session;
mod steps;
mod streams;

use std::io;

use tokio::time::Instant;

use crate::{
    CaseResult, Kit, Mismatch, Outcome, Suite,
    case::{self, Case},
};
use session::Session;
use steps::Step;

const CASES: [&str; 2] = [
    include_str!("../../cases/plugin.yaml"),
    include_str!("../../cases/sdk.yaml"),
];

pub(crate) async fn run(kit: &Kit, mut report: impl FnMut(CaseResult)) -> io::Result<()> {
    let cases = case::select(
        if kit.suite == Suite::Sdk {
            &CASES
        } else {
            &CASES[..1]
        },
        &kit.only,
    )?;
    let (mut kept, mut can_start) = (None, true);
    for case in cases {
        if !can_start {
            report(CaseResult::new(
                &case.name,
                Outcome::Skipped("it did not say hello".to_owned()),
            ));
            continue;
        }
        let (started, mut session) = (
            Instant::now(),
            kept.take().map_or_else(|| Session::new(kit), Ok)?,
        );
        let greeted = session.greet().await;
        can_start = greeted.is_ok();
        let outcome = match greeted {
            Ok(()) => play(&mut session, &case)
                .await
                .unwrap_or_else(Outcome::Failed),
            Err(mismatch) => Outcome::Failed(mismatch),
        };
        let (trace, output) = session.take_record();
        let result = CaseResult {
            trace,
            output,
            took: started.elapsed(),
            ..CaseResult::new(&case.name, outcome)
        };
        kept = Some(session).filter(|session| session.is_reusable() && !result.is_failure());
        report(result);
    }
    Ok(())
}

async fn play(session: &mut Session<'_>, case: &Case<Step>) -> Result<Outcome, Mismatch> {
    if let Some(lacked) = case.needs.iter().find(|feature| !session.declares(feature)) {
        return Ok(Outcome::Skipped(format!("it does not declare {lacked}")));
    }
    for step in &case.steps {
        step.take(session, &case.name).await?;
    }
    session.settle().await.map(|()| Outcome::Passed)
}
