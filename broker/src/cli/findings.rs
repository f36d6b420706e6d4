//! What a command has found wrong, each with its fix.

use std::io::{self, Write};

use serde::Serialize;

use crate::launch::printable;

#[derive(PartialEq, Serialize)]
pub(super) struct Finding {
    /// A profile, several of them, or a part of hookwire.
    subject: String,
    what: String,
    fix: String,
}

impl Finding {
    pub(super) fn new(subject: &str, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            what: what.into(),
            fix: fix.into(),
        }
    }
}

#[derive(Default, Serialize)]
pub(super) struct Findings {
    pub(super) problems: Vec<Finding>,
    pub(super) warnings: Vec<Finding>,
}

impl Findings {
    /// Two checks may stumble on the same damaged file, which is reported once.
    pub(super) fn problem(
        &mut self,
        subject: &str,
        what: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let finding = Finding::new(subject, what, fix);
        if !self.problems.contains(&finding) {
            self.problems.push(finding);
        }
    }

    pub(super) fn warn(&mut self, subject: &str, what: impl Into<String>, fix: impl Into<String>) {
        self.warnings.push(Finding::new(subject, what, fix));
    }

    pub(super) fn print(&self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for (kind, findings) in [("problem", &self.problems), ("warning", &self.warnings)] {
            for Finding { subject, what, fix } in findings {
                writeln!(
                    out,
                    "{kind}: {subject}: {}\n    fix: {}",
                    printable(what),
                    printable(fix)
                )?;
            }
        }
        Ok(())
    }
}
