//! The host's process, to which a relay's lease is tied.

use std::{io, os::unix::process::parent_id};

/// A host runs its hook through a shell, which is no part of the host and ends with the hook.
const SHELLS: [&str; 9] = [
    "sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh",
];

/// One process, which is not confused with a later one of the same id.
#[derive(Clone, PartialEq)]
pub(crate) struct HostProcess {
    pub(crate) pid: u32,
    /// When the process started, in the system's own notation.
    pub(crate) started: String,
}

/// What the system says of a process.
struct Status {
    name: String,
    parent: u32,
    started: String,
    has_exited: bool,
}

impl HostProcess {
    /// Returns the nearest ancestor of this process that is no shell, or else the furthest.
    pub(crate) fn of_this_hook() -> io::Result<Self> {
        let mut pid = parent_id();
        loop {
            let status = Status::of(pid)?;
            if !SHELLS.contains(&status.name.as_str()) || status.parent == 0 {
                let started = status.started;
                return Ok(Self { pid, started });
            }
            pid = status.parent;
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        match Status::of(self.pid) {
            Ok(status) => status.started == self.started && !status.has_exited,
            // Any other error, such as a lack of descriptors, says nothing of the process.
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }
}

impl Status {
    #[cfg(target_os = "linux")]
    fn of(pid: u32) -> io::Result<Self> {
        /// The position of `starttime` among the fields after the name; see proc_pid_stat(5).
        const START_TIME: usize = 19;

        // The file has no size, so `fs::read` would take it in many small pieces.
        let mut line = [0; 1024];
        let mut file = std::fs::File::open(format!("/proc/{pid}/stat"))?;
        let length = io::Read::read(&mut file, &mut line)?;
        let line = String::from_utf8_lossy(&line[..length]);
        let parse = || {
            // The name may itself hold parentheses and spaces.
            let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
            let fields: Vec<&str> = rest.split(' ').collect();
            Some(Self {
                name: name.to_owned(),
                parent: fields.get(1)?.parse().ok()?,
                started: (*fields.get(START_TIME)?).to_owned(),
                has_exited: matches!(fields[0], "Z" | "X"),
            })
        };
        parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    #[cfg(not(target_os = "linux"))]
    fn of(pid: u32) -> io::Result<Self> {
        /// `lstart` is a date of five words.
        const START_WORDS: std::ops::Range<usize> = 2..7;

        let output = std::process::Command::new("/bin/ps")
            .args(["-o", "ppid=,state=,lstart=,ucomm=", "-p", &pid.to_string()])
            .env("LC_ALL", "C")
            .output()?;
        let line = String::from_utf8_lossy(&output.stdout);
        let words: Vec<&str> = line.split_whitespace().collect();
        let parse = || {
            Some(Self {
                started: words.get(START_WORDS)?.join("-"),
                name: words[START_WORDS.end..].join(" "),
                parent: words[0].parse().ok()?,
                has_exited: words[1].starts_with('Z'),
            })
        };
        parse().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}
