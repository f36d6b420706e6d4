//! What a command has found to be wrong. Every finding comes with its fix.

use serde::Serialize;

/// One thing that is wrong. The names of the fields are part of `hookwire doctor --json`.
#[derive(Clone, PartialEq, Serialize)]
pub struct Finding {
    /// What the finding is about: a profile, several profiles, or a part of hookwire.
    pub subject: String,
    /// What is wrong.
    pub what: String,
    /// What the user can do about it.
    pub fix: String,
}

impl Finding {
    /// The subject of a finding that concerns all profiles alike.
    pub const EVERY_PROFILE: &str = "every profile";

    /// Returns a finding about `subject`.
    pub fn new(subject: &str, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            what: what.into(),
            fix: fix.into(),
        }
    }
}

/// The findings of one command, in the order in which they were made.
#[derive(Default, Serialize)]
pub struct Findings {
    /// The findings that make the command fail.
    pub problems: Vec<Finding>,
    /// The findings that are only shown.
    pub warnings: Vec<Finding>,
}

impl Findings {
    /// Adds a problem, unless it is there already. Two checks may read the same damaged file.
    pub fn problem(&mut self, subject: &str, what: impl Into<String>, fix: impl Into<String>) {
        let finding = Finding::new(subject, what, fix);
        if !self.problems.contains(&finding) {
            self.problems.push(finding);
        }
    }

    /// Adds a warning.
    pub fn warn(&mut self, subject: &str, what: impl Into<String>, fix: impl Into<String>) {
        self.warnings.push(Finding::new(subject, what, fix));
    }

    /// Adds the problem that one of a profile's files cannot be read. `error` names the file.
    pub(crate) fn unreadable_file(&mut self, profile: &str, error: &anyhow::Error) {
        self.problem(profile, format!("{error:#}"), "fix the file");
    }
}
