//! The facts of one run, which all its processes record in one order.

use std::{fmt, fs, io, panic, process, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing_subscriber::EnvFilter;

use crate::os::{self, Stall};

/// The simulated time since the run began.
pub(crate) type Time = Duration;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) at: Time,
    /// The number of the process that has recorded the fact.
    pub(crate) process: usize,
    pub(crate) fact: Fact,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    GatewayStarting,
    /// A host fires a hook. Only a call has a command.
    Fired {
        event: EventName,
        command: Option<String>,
    },
    /// The host goes on. `runs` is the command, unless the call was blocked.
    Returned {
        id: String,
        runs: Option<String>,
    },
    /// The broker has acknowledged all that this gateway fired before `until`.
    Acknowledged {
        until: Time,
    },
    GatewayClosing,
    /// A host invokes a plugin's tool. `depth` callbacks have led to that.
    Invoked {
        id: String,
        profile: String,
        depth: u32,
        task: Task,
    },
    /// The host has the tool's result, or else the message of its failure.
    InvocationEnded {
        id: String,
        result: Result<String, String>,
    },
    /// A host is asked for a callback about the invocation `id`.
    CalledBack {
        id: String,
        profile: String,
    },

    PluginStarted {
        plugin: String,
    },
    /// A plugin has been given an event, with the settings of the profile `settings_of`. `serves`
    /// is what the plugin's process is there for.
    Given {
        plugin: String,
        serves: Serves,
        profile: String,
        settings_of: String,
        id: String,
    },
    /// A tool has done the work of an invocation, which takes a while if the task is to hang.
    Worked {
        id: String,
    },
    /// A guard has allowed a command.
    Allowed {
        id: String,
        command: String,
    },
    /// An observer has taken an event.
    Observed {
        plugin: String,
        event: EventName,
        close_reason: Option<String>,
    },
    Gap {
        plugin: String,
        profile: String,
        id: String,
        reason: String,
        count: Option<u64>,
    },

    /// The broker has answered a request for its status that was made at `asked_at`.
    Status {
        asked_at: Time,
        is_ready: bool,
        queued: u64,
        remarks: String,
    },
    /// The configuration file has been replaced.
    Configured(Exposure),
    /// The configuration that was written at `configured_at` is in force, also in every connected
    /// gateway.
    InForce {
        configured_at: Time,
    },
    Began(Fault),
    Ended(Fault),
    /// Something has gone wrong that needs no checker to see it.
    Breach(String),
    Log(String),
}

/// What a tool is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Task {
    Answer,
    /// Wait for longer than the plugin's time limit, and work only then.
    Hang,
    CallBack,
    /// Call back, and have the host invoke the same again.
    Loop,
}

/// What identifies an event, and its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EventName {
    pub(crate) id: String,
    pub(crate) profile: String,
    /// Each session has one turn.
    pub(crate) session: String,
    pub(crate) hook: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Serves {
    Profile(String),
    AllProfiles,
    /// The profiles that the configuration gives this token.
    Token(usize),
}

/// What a configuration says about the profile `moving`, which is all that the checker needs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Exposure {
    pub(crate) is_guarded: bool,
    pub(crate) is_audited: bool,
    /// The token of its observer `audit`, if that dials in.
    pub(crate) token: Option<usize>,
    /// Whether `audit` is durable, in any profile.
    pub(crate) is_durable: bool,
}

/// A fault, which lasts from its `Began` to its `Ended`. A number is that of a process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fault {
    /// Until the next broker is ready to decide.
    BrokerAway {
        is_crash: bool,
    },
    BrokerFrozen,
    Frozen(usize),
    Partitioned(usize),
    Killed(usize),
    /// A host ends in good order, but perhaps while it cannot reach the broker.
    HostStopped,
    DiskFull,
    DiskStalled(Stall),
    Deleted(Files),
    Damaged(Files),
    Flood,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Files {
    Sockets,
    Plan,
    Ledger,
    Queues,
    AllData,
}

pub(crate) fn record(fact: Fact) {
    let entry = Entry {
        at: os::now(),
        process: os::process_number(),
        fact,
    };
    let mut line = serde_json::to_vec(&entry).unwrap_or_default();
    line.push(b'\n');
    os::append_to_history(&line);
}

/// Has this process's log and its panics go into the history.
pub(crate) fn record_log_and_panics() {
    panic::set_hook(Box::new(|panic| {
        record(Fact::Breach(panic.to_string()));
        // A process that ended by unwinding would keep the turn.
        process::exit(1)
    }));
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new("info,hookwire::record=off"))
        .with_writer(|| Log)
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .init();
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        record(Fact::Log(String::from_utf8_lossy(line).trim().to_owned()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads the history as it grows.
#[derive(Default)]
pub(crate) struct Reader {
    entries: Vec<Entry>,
    bytes: u64,
    checksum: crc32fast::Hasher,
}

impl Reader {
    pub(crate) fn entries(&mut self) -> Result<&[Entry]> {
        use io::{Read, Seek};

        let mut file = fs::File::open(format!("/proc/self/fd/{}", os::HISTORY_FD))?;
        file.seek(io::SeekFrom::Start(self.bytes))?;
        let mut text = String::new();
        self.bytes += file.read_to_string(&mut text)? as u64;
        self.checksum.update(text.as_bytes());
        for line in text.lines() {
            self.entries.push(serde_json::from_str(line)?);
        }
        Ok(&self.entries)
    }

    /// A checksum of all that has been read, with the times.
    pub(crate) fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{:10.6} {:3} ",
            self.at.as_secs_f64(),
            self.process
        )?;
        match &self.fact {
            Fact::Log(line) => formatter.write_str(line),
            fact => write!(formatter, "{fact:?}"),
        }
    }
}
