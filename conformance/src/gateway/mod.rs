//! Runs the cases for gateway clients.
//!
//! Each case has a home, a broker and a process of its own, so no case can affect another. `steps`
//! defines what a case may say, `runner` carries the steps out, and `broker` is the server that the
//! client talks to.

mod broker;
mod runner;
mod steps;

use std::{ffi::OsString, io};

use hookwire_sdk::Home;
use tokio::time::Instant;

use crate::{
    case,
    kit::Kit,
    process::scratch_folder,
    report::{CaseResult, Outcome},
};
use runner::Runner;
use steps::Step;

const CASES: &str = include_str!("../../cases/gateway.yaml");

pub(crate) async fn run(
    kit: &Kit,
    command: &[OsString],
    mut report: impl FnMut(CaseResult),
) -> io::Result<()> {
    // A program that does not start fails one case. The rest would only repeat that failure.
    let mut can_start = true;
    for case in case::select::<Step>(&[CASES], &kit.only)? {
        if !can_start {
            report(CaseResult::skipped(&case.name, "it did not start"));
            continue;
        }

        let started = Instant::now();
        let folder = scratch_folder()?;
        let mut runner = Runner::new(kit, command, Home::at(&folder)?);
        let mut outcome = Outcome::Passed;
        for step in &case.steps {
            if let Err(mismatch) = runner.run_step(step).await {
                outcome = Outcome::Failed(mismatch);
                can_start = !matches!(step, Step::Start);
                break;
            }
        }

        let output = runner.last_lines();
        let trace = runner.into_trace();
        report(CaseResult {
            name: case.name,
            outcome,
            trace,
            output,
            took: started.elapsed(),
        });
    }
    Ok(())
}
