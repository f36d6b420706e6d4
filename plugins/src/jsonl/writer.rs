//! Writes one profile's lines on a blocking thread, and stops waiting for a write that hangs.
//!
//! A write cannot be cancelled. So no other starts until it has ended, which keeps the lines in
//! order and the profile to one thread. If the write succeeds late, its line is not written again.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, timeout_at},
};

use super::{Config, file};

/// After this long a write counts as hanging, and its profile's events go back to the broker.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Writer {
    /// The write whose result has not been seen yet.
    running: Option<Write>,
    /// The last line that was written after its event had been given back.
    written_late: Option<Arc<String>>,
}

struct Write {
    path: PathBuf,
    line: Arc<String>,
    deadline: Instant,
    task: JoinHandle<io::Result<()>>,
}

impl Writer {
    pub(super) async fn write(
        &mut self,
        path: &Path,
        line: String,
        config: Config,
    ) -> io::Result<()> {
        // A file that hangs does not matter any more once the operator has named another.
        self.running.take_if(|earlier| earlier.path != path);
        if let Some(late) = self.finish().await? {
            self.written_late = Some(late);
        }
        if self.written_late.take_if(|late| **late == line).is_some() {
            return Ok(());
        }

        self.running = Some(Write::start(path, line, config));
        self.finish().await?;
        Ok(())
    }

    /// Waits for the running write, if there is one, and returns the line that it wrote.
    async fn finish(&mut self) -> io::Result<Option<Arc<String>>> {
        let Some(write) = &mut self.running else {
            return Ok(None);
        };
        let Ok(ended) = timeout_at(write.deadline, &mut write.task).await else {
            return Err(io::Error::other(format!(
                "a write has taken over {PATIENCE:?}; check the disk, and who locks the file"
            )));
        };
        let line = self.running.take().map(|write| write.line);
        ended??;
        Ok(line)
    }
}

impl Write {
    fn start(path: &Path, line: String, config: Config) -> Self {
        let line = Arc::new(line);
        let task = {
            let path = path.to_owned();
            let line = Arc::clone(&line);
            spawn_blocking(move || file::append(&path, &line, &config))
        };
        Self {
            path: path.to_owned(),
            line,
            deadline: Instant::now() + PATIENCE,
            task,
        }
    }
}
