//! Launches the program under test, and keeps the last lines that it prints.
//!
//! The program inherits no variable that could lead it to a real broker, and neither it nor its
//! children outlive their [`Process`].

use std::{collections::VecDeque, ffi::OsString, io, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};

use crate::report::{self, Mismatch};

const KEPT_LINES: usize = 8;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// How long a program's last frames and output may take to be read after it has ended.
pub(crate) const EXIT_GRACE: Duration = Duration::from_millis(300);

/// A running program. Dropping this value kills the program's whole process group.
pub(crate) struct Process {
    pub(crate) child: Child,
    group: Option<Pid>,
    output: Arc<Mutex<VecDeque<String>>>,
    readers: JoinSet<()>,
}

impl Process {
    /// Starts `command`. The pipes to its standard input and output are left in `child`.
    pub(crate) fn start(
        command: &[OsString],
        variables: &[(&str, OsString)],
    ) -> Result<Self, Mismatch> {
        let child = spawn(command, variables).map_err(|error| {
            Mismatch::new("a program that starts", format!("{command:?}: {error}"))
        })?;
        let mut process = Self {
            group: child.id().and_then(|id| Pid::from_raw(id.cast_signed())),
            child,
            output: Arc::default(),
            readers: JoinSet::new(),
        };

        if let Some(stderr) = process.child.stderr.take() {
            process.keep_last_lines(stderr);
        }
        Ok(process)
    }

    /// Reads `pipe` in the background, and adds its lines to [`Self::last_lines`].
    pub(crate) fn keep_last_lines(&mut self, pipe: impl AsyncRead + Send + Unpin + 'static) {
        let mut pipe = BufReader::new(pipe);
        let output = Arc::clone(&self.output);
        self.readers.spawn(async move {
            while let Some(line) = read_line(&mut pipe).await {
                let mut output = output.lock();
                output.push_back(report::line(line));
                if output.len() > KEPT_LINES {
                    output.pop_front();
                }
            }
        });
    }

    pub(crate) fn last_lines(&self) -> Vec<String> {
        self.output.lock().iter().cloned().collect()
    }

    /// Waits for the program to exit, and describes how it did.
    pub(crate) async fn wait_for_exit(&mut self) -> String {
        match self.child.wait().await {
            Ok(status) => format!("it ended with {status}"),
            Err(error) => error.to_string(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            // This fails only if every process of the group has already ended.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn spawn(words: &[OsString], variables: &[(&str, OsString)]) -> io::Result<Child> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);

    // The user's own variables would lead the program to a real broker.
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("HOOKWIRE_") {
            command.env_remove(name);
        }
    }

    command
        .args(arguments)
        .envs(variables.iter().cloned())
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

/// Reads one line without its trailing white space. Returns `None` once the pipe ends or fails.
pub(crate) async fn read_line(pipe: &mut BufReader<impl AsyncRead + Unpin>) -> Option<String> {
    let mut line = Vec::new();
    match pipe.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        Ok(0) | Err(_) => None,
        Ok(_) => Some(String::from_utf8_lossy(&line).trim_end().to_owned()),
    }
}

/// Makes a folder for a program's sockets and data.
///
/// `/tmp` is tried first, because the path of the user's temporary folder may be too long for a
/// socket.
pub(crate) fn scratch_folder() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir())
}
