//! The program under test.

use std::{collections::VecDeque, ffi::OsString, io, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};

use crate::{Mismatch, report};

const KEPT_LINES: usize = 8;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// How long its last frames and output may take to be read, after it has ended.
pub(crate) const LAST_WORDS: Duration = Duration::from_millis(300);

/// It ends, with all its children, when this is dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    group: Option<Pid>,
    output: Arc<Mutex<VecDeque<String>>>,
    readers: JoinSet<()>,
}

impl Process {
    /// Its standard input and output are pipes, which are left in `child`.
    pub(crate) fn start(
        words: &[OsString],
        variables: &[(&str, OsString)],
    ) -> Result<Self, Mismatch> {
        let spawn = || -> io::Result<Child> {
            let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let mut command = Command::new(program);
            // They would lead it to a real broker.
            for (name, _) in std::env::vars_os()
                .filter(|(name, _)| name.to_string_lossy().starts_with("HOOKWIRE_"))
            {
                command.env_remove(name);
            }
            command
                .args(arguments)
                .envs(variables.iter().cloned())
                .process_group(0);
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
        };
        let child = spawn().map_err(|error| {
            Mismatch::new("a program that starts", format!("{words:?}: {error}"))
        })?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let mut process = Self {
            child,
            group,
            output: Arc::default(),
            readers: JoinSet::new(),
        };
        let errors = process.child.stderr.take();
        process.keep_last_lines(errors);
        Ok(process)
    }

    pub(crate) fn keep_last_lines(
        &mut self,
        pipe: Option<impl AsyncRead + Send + Unpin + 'static>,
    ) {
        let (Some(mut pipe), output) = (pipe.map(BufReader::new), Arc::clone(&self.output)) else {
            return;
        };
        self.readers.spawn(async move {
            while let Some(line) = read_line(&mut pipe).await {
                let output = &mut *output.lock();
                output.push_back(report::line(line));
                output.drain(..output.len().saturating_sub(KEPT_LINES));
            }
        });
    }

    pub(crate) fn last_lines(&self) -> Vec<String> {
        self.output.lock().iter().cloned().collect()
    }

    /// Waits for it to end, and says how it did.
    pub(crate) async fn end(&mut self) -> String {
        self.child.wait().await.map_or_else(
            |error| error.to_string(),
            |status| format!("it ended with {status}"),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This fails only if they have all ended.
        self.group
            .map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// `None` at the pipe's end.
pub(crate) async fn read_line(pipe: &mut BufReader<impl AsyncRead + Unpin>) -> Option<String> {
    let mut line = Vec::new();
    pipe.take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .ok()
        .filter(|&read| read > 0)?;
    Some(String::from_utf8_lossy(&line).trim_end().to_owned())
}
