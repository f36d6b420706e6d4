//! The cases for gateway clients. Each has a home, a broker and a process of its own.

mod broker;
mod steps;

use std::{ffi::OsString, io};

use hookwire_sdk::Home;
use tokio::time::Instant;

use crate::{CaseResult, Kit, Outcome, case};
use steps::{Stage, Step};

const CASES: &str = include_str!("../../cases/gateway.yaml");

pub(crate) async fn run(
    kit: &Kit,
    command: &[OsString],
    mut report: impl FnMut(CaseResult),
) -> io::Result<()> {
    let mut can_start = true;
    for case in case::select::<Step>(&[CASES], &kit.only)? {
        if !can_start {
            report(CaseResult::new(
                &case.name,
                Outcome::Skipped("it did not start".to_owned()),
            ));
            continue;
        }
        let (started, folder) = (Instant::now(), crate::scratch_folder()?);
        let (mut stage, mut outcome) = (
            Stage::new(kit, command, Home::at(&folder)?),
            Outcome::Passed,
        );
        for step in &case.steps {
            if let Err(mismatch) = stage.take(step).await {
                (outcome, can_start) = (Outcome::Failed(mismatch), !matches!(step, Step::Start));
                break;
            }
        }
        let (trace, output) = stage.into_record();
        report(CaseResult {
            trace,
            output,
            took: started.elapsed(),
            ..CaseResult::new(&case.name, outcome)
        });
    }
    Ok(())
}
