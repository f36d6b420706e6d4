//! Hands a run to the runner for its suite. Every selected case gets exactly one result.

use std::io;

use crate::{
    gateway,
    kit::{Kit, Subject, Suite},
    plugin,
    report::CaseResult,
};

impl Kit {
    /// Runs the cases, and shows each result to `progress` as soon as it is known.
    ///
    /// An error means that the kit itself could not run. A fault of the subject is a failed case.
    pub async fn run(&self, mut progress: impl FnMut(&CaseResult)) -> io::Result<Vec<CaseResult>> {
        let mut results = Vec::new();
        let report = |result| {
            progress(&result);
            results.push(result);
        };

        match (self.suite, &self.subject) {
            (Suite::Plugin | Suite::Sdk, _) => plugin::run(self, report).await?,
            (Suite::Gateway, Subject::Command(command)) => {
                gateway::run(self, command, report).await?;
            }
            (Suite::Gateway, Subject::Server(_)) => {
                return Err(io::Error::other("a gateway is tested by its command"));
            }
        }
        Ok(results)
    }
}
