//! Collects mistakes and warnings, and words them as `FILE:LINE: MESSAGE`.
//!
//! Each finding is reported once, in the order of the file, however often its node was read.

use std::{cell::RefCell, collections::BTreeSet, fmt, path::Path};

use crate::yaml::{self, Node};

/// How many findings are shown. The rest are only counted.
const MAX_REPORTED: usize = 50;

/// Everything that is wrong with a configuration, each with its file and line.
#[derive(Debug, thiserror::Error)]
pub struct Mistakes(pub Vec<String>);

impl Mistakes {
    /// Returns the messages without their places, for a file that the user has not written.
    pub fn causes(&self) -> String {
        let causes = self
            .0
            .iter()
            .map(|it| it.split_once(": ").map_or(it.as_str(), |it| it.1));
        Vec::from_iter(causes).join("\n")
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0.as_slice() {
            [only] => formatter.write_str(only),
            all => write!(
                formatter,
                "the configuration has mistakes:\n{}",
                all.join("\n")
            ),
        }
    }
}

/// The mistakes, or the warnings, that have been found so far.
///
/// This is a set because a plugin is read once for each of its profiles.
#[derive(Default)]
pub(crate) struct Findings(RefCell<BTreeSet<Finding>>);

/// The first field decides the order in which findings are reported.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    node_number: usize,
    message: String,
}

impl Findings {
    pub(crate) fn add(&self, at: &Node, message: String) {
        self.0.borrow_mut().insert(Finding {
            node_number: at.number,
            message,
        });
    }

    /// Returns one message for each finding in `source`, the text of the file at `path`.
    pub(crate) fn messages(&self, path: &Path, source: &str) -> Vec<String> {
        let findings = self.0.borrow();
        let mut messages = Vec::new();
        for finding in findings.iter().take(MAX_REPORTED) {
            let location = yaml::locate(source, finding.node_number);
            let line = location.map_or(1, |location| location.line());
            let message = format!("{}:{line}: {}", path.display(), finding.message);
            // A mistake under an anchor is found again under each alias, with the anchor's line.
            if !messages.contains(&message) {
                messages.push(message);
            }
        }
        if findings.len() > MAX_REPORTED {
            messages.push(format!("and {} more", findings.len() - MAX_REPORTED));
        }
        messages
    }
}
