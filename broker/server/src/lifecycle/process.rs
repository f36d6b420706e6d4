//! Starts, signals and awaits processes. No other file of the running broker does.
//!
//! Each process leads a group of its own, so that a signal can reach its descendants. That also
//! keeps a Ctrl-C that is meant for the broker from reaching the process.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use hookwire_home::FileId;
pub(super) use nix::sys::signal::Signal;
use nix::{errno::Errno, sys::signal::killpg};
use rustix::process::Pid;
use tokio::{net::unix::pipe, process::Child};

use crate::descriptors::OpenFileLimit;

/// What a process prints.
pub(super) type Output = pipe::Receiver;

/// Starts processes. The methods may block, and must be called within a runtime.
pub(super) struct Launcher {
    /// The `hookwire` command, which also runs the reaper and each builtin.
    pub(super) hookwire: PathBuf,
    /// The file that was at that path when the broker started.
    identity: Option<(FileId, Permissions)>,
    pub(super) open_file_limit: OpenFileLimit,
}

/// A process that has been started. Dropping this leaves the process running.
pub(super) struct Process {
    child: Child,
    group: Group,
}

/// A process and its descendants. The group has the id of the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Group(pub(super) Pid);

/// The standard input of a process.
pub(super) struct Input(io::PipeWriter);

impl Launcher {
    /// This raises the broker's limit on open files.
    pub(super) fn new(hookwire: PathBuf) -> Self {
        Self {
            identity: identify(&hookwire),
            hookwire,
            open_file_limit: OpenFileLimit::raise(),
        }
    }

    /// Starts a plugin, whose command has its whole environment. The output is the plugin's
    /// standard output and its standard error.
    pub(super) fn start_plugin(&self, wanted: &Command) -> io::Result<(Process, Output)> {
        let mut command = self.command(Path::new(wanted.get_program()));
        command.args(wanted.get_args());
        for (name, value) in wanted.get_envs() {
            command.env(name, value.unwrap_or_default());
        }
        if let Some(folder) = wanted.get_current_dir() {
            command.current_dir(folder);
        }
        // Restoring the limit takes a real fork, which holds up the whole broker for a moment. Only
        // other people's programs need it, and `exec` is the one builtin that runs any.
        if wanted.get_program() != self.hookwire || wanted.get_args().any(|word| word == "exec") {
            self.open_file_limit.restore_for(&mut command);
        }
        let (reader, writer) = io::pipe()?;
        let output = Output::from_owned_fd(reader.into())?;
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        Ok((Process::start(command)?, output))
    }

    pub(super) fn start_reaper(&self) -> io::Result<(Process, Input, Output)> {
        let (stdin, input) = io::pipe()?;
        rustix::io::ioctl_fionbio(&input, true)?;
        let (reader, stdout) = io::pipe()?;
        let output = Output::from_owned_fd(reader.into())?;
        let mut command = self.command(&self.hookwire);
        command.arg("reaper").stdin(stdin).stdout(stdout);
        Ok((Process::start(command)?, Input(input), output))
    }

    /// Returns a command with an empty environment. An upgrade may have replaced or deleted the
    /// broker's own file, and then the command runs the broker's image where the system offers it.
    fn command(&self, program: &Path) -> Command {
        let running_image = Path::new("/proc/self/exe");
        let is_replaced = program == self.hookwire && identify(program) != self.identity;
        let mut command = if is_replaced && running_image.exists() {
            Command::new(running_image)
        } else {
            Command::new(program)
        };
        command.arg0(program).env_clear();
        command
    }
}

/// An upgrade changes one of the two, whether it replaces the program or takes it away.
fn identify(program: &Path) -> Option<(FileId, Permissions)> {
    let metadata = fs::metadata(program).ok()?;
    Some((FileId::of(&metadata), metadata.permissions()))
}

impl Process {
    fn start(mut command: Command) -> io::Result<Self> {
        command.process_group(0);
        let child = tokio::process::Command::from(command).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let group = Group(pid.ok_or(io::ErrorKind::NotFound)?);
        Ok(Self { child, group })
    }

    pub(super) fn group(&self) -> Group {
        self.group
    }

    /// Waits for the process itself to end. Its descendants may go on.
    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Kills the process itself. Unlike a signal to the group, this is safe long after the process
    /// has ended.
    pub(super) fn kill(&mut self) {
        // This fails only for a process that has ended.
        drop(self.child.start_kill());
    }
}

impl Group {
    pub(super) fn id(self) -> u32 {
        self.0.as_raw_pid().cast_unsigned()
    }

    /// Signals the group, and wakes it if it is stopped.
    pub(super) fn signal(self, signal: Signal) {
        // Unlike rustix, nix goes through the C library, where the simulation sees the signal.
        let group = nix::unistd::Pid::from_raw(self.0.as_raw_pid());
        for signal in [signal, Signal::SIGCONT] {
            match killpg(group, signal) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(error) => {
                    let group = self.id();
                    tracing::warn!(%error, group, "cannot signal a plugin's processes");
                }
            }
        }
    }
}

impl Input {
    /// Writes a short line, or fails at once if the pipe is full. The line is one write, so a
    /// broker that is killed leaves no half of it.
    pub(super) fn write_line(&mut self, text: &str) -> io::Result<()> {
        io::Write::write_all(&mut self.0, format!("{text}\n").as_bytes())
    }
}
