//! The conformance kit. It plays the broker on the wire, and holds a program to the cases in `cases/`.

mod case;
mod gateway;
mod plugin;
mod process;
mod report;

use std::{ffi::OsString, io, time::Duration};

use hookwire_sdk::Connection;
pub use report::{CaseResult, Mismatch, Outcome, junit};

/// What is tested.
pub enum Subject {
    /// A program, which the kit launches.
    Command(Vec<OsString>),
    /// A plugin that is a gRPC server.
    Server(Connection),
}

/// Which cases are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// Those that hold for any plugin, whatever it does.
    Plugin,
    /// Those, and the ones that need the scripted test plugin.
    Sdk,
    /// Those for the scripted gateway.
    Gateway,
}

/// One run of the kit.
#[non_exhaustive]
pub struct Kit {
    subject: Subject,
    suite: Suite,
    /// Only the cases whose names start with one of these, unless there are none.
    pub only: Vec<String>,
    /// The plugin's `config`, as JSON text.
    pub config: String,
    /// A launched plugin gets a loopback address, and not a Unix socket.
    pub tcp: bool,
    /// How long the program may take to start.
    pub start_within: Duration,
    /// How long it may take over anything else.
    pub patience: Duration,
}

impl Kit {
    /// All of a suite.
    pub fn new(subject: Subject, suite: Suite) -> Self {
        let (start_within, patience) = (Duration::from_secs(10), Duration::from_secs(5));
        Self {
            subject,
            suite,
            only: Vec::new(),
            config: "{}".to_owned(),
            tcp: false,
            start_within,
            patience,
        }
    }

    /// Runs the cases, and shows each result to `progress` as it comes. An error is the kit's own, not the subject's.
    pub async fn run(&self, mut progress: impl FnMut(&CaseResult)) -> io::Result<Vec<CaseResult>> {
        let mut results = Vec::new();
        let report = |result| {
            progress(&result);
            results.push(result);
        };
        match (self.suite, &self.subject) {
            (Suite::Gateway, Subject::Command(command)) => {
                gateway::run(self, command, report).await?
            }
            (Suite::Gateway, Subject::Server(_)) => {
                return Err(io::Error::other("a gateway is tested by its command"));
            }
            (Suite::Plugin | Suite::Sdk, _) => plugin::run(self, report).await?,
        }
        Ok(results)
    }
}

/// Not the user's temporary folder, whose path may be too long for a socket.
fn scratch_folder() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir())
}
