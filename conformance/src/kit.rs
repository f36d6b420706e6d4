//! The settings of one run: what is tested, with which cases, and how long it may take.

use std::{ffi::OsString, time::Duration};

use hookwire_sdk::Connection;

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
    /// The cases that hold for any plugin, whatever it does.
    Plugin,
    /// The cases of [`Suite::Plugin`], and those that need the scripted test plugin.
    Sdk,
    /// The cases for the scripted gateway.
    Gateway,
}

/// One run of the kit. Make it with [`Kit::new`], adjust its fields, and call [`Kit::run`].
#[non_exhaustive]
pub struct Kit {
    pub(crate) subject: Subject,
    pub(crate) suite: Suite,
    /// Only cases whose names start with one of these prefixes run. An empty list selects all.
    pub only: Vec<String>,
    /// The plugin's `config`, as JSON text.
    pub config: String,
    /// Whether a launched plugin gets a loopback address instead of a Unix socket.
    pub tcp: bool,
    /// How long the program may take to start.
    pub start_within: Duration,
    /// How long the program may take over anything else.
    pub patience: Duration,
}

impl Kit {
    /// Prepares a run of every case of `suite`.
    pub fn new(subject: Subject, suite: Suite) -> Self {
        Self {
            subject,
            suite,
            only: Vec::new(),
            config: "{}".to_owned(),
            tcp: false,
            start_within: Duration::from_secs(10),
            patience: Duration::from_secs(5),
        }
    }
}
