//! Runs the cases for plugins.
//!
//! The cases share one process, because starting one may be slow. A case that fails, ends the
//! streams or leaves a delivery unanswered is followed by a fresh process, so that its effects
//! cannot fail the next case.
//!
//! `steps` defines what a case may say, and `exchange` plays the broker's side. `deliveries` checks
//! each reply, `streams` moves the frames, `frames` defines them, and `callbacks` answers those.

mod callbacks;
mod deliveries;
mod exchange;
pub(crate) mod frames;
mod steps;
mod streams;

use std::io;

use tokio::time::Instant;

use crate::{
    case::{self, Case},
    kit::{Kit, Suite},
    report::{CaseResult, Mismatch, Outcome},
};
use exchange::Exchange;
use steps::Step;

const PLUGIN_CASES: &str = include_str!("../../cases/plugin.yaml");
const SDK_CASES: &str = include_str!("../../cases/sdk.yaml");

pub(crate) async fn run(kit: &Kit, mut report: impl FnMut(CaseResult)) -> io::Result<()> {
    let mut files = vec![PLUGIN_CASES];
    if kit.suite == Suite::Sdk {
        files.push(SDK_CASES);
    }

    let mut reusable = None;
    // A plugin that does not connect fails one case. The rest would only repeat that failure.
    let mut can_connect = true;
    for case in case::select(&files, &kit.only)? {
        if !can_connect {
            report(CaseResult::skipped(&case.name, "it did not say hello"));
            continue;
        }

        let started = Instant::now();
        let mut exchange = match reusable.take() {
            Some(exchange) => exchange,
            None => Exchange::new(kit)?,
        };
        let outcome = match exchange.connect().await {
            Ok(()) => run_case(&mut exchange, &case)
                .await
                .unwrap_or_else(Outcome::Failed),
            Err(mismatch) => {
                can_connect = false;
                Outcome::Failed(mismatch)
            }
        };

        let result = CaseResult {
            name: case.name,
            outcome,
            trace: exchange.take_trace(),
            output: exchange.last_lines(),
            took: started.elapsed(),
        };
        if exchange.is_reusable() && !result.is_failure() {
            reusable = Some(exchange);
        } else {
            drop(exchange);
        }
        report(result);
    }
    Ok(())
}

async fn run_case(exchange: &mut Exchange<'_>, case: &Case<Step>) -> Result<Outcome, Mismatch> {
    for feature in &case.needs {
        if !exchange.declares(feature) {
            return Ok(Outcome::Skipped(format!("it does not declare {feature}")));
        }
    }

    for step in &case.steps {
        step.run(exchange, &case.name).await?;
    }
    exchange.listen_for_stray_frames().await?;
    Ok(Outcome::Passed)
}
