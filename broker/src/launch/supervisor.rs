//! Keeps one sidecar's process running, and ends it in good order.

use std::{io, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use rustix::process::{Pid, Signal};
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Recipe, output,
    post::{Duty, until},
    warden::{TERMINATION_GRACE, signal_group},
};
use crate::config::TokenDigest;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A process that lasted this long starts the backoff afresh.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// How long a process that has lost its connection may take to make another.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);
/// How long the last replies and output of a process that has ended may take to be read.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// How one sidecar's process is started.
#[derive(Clone, PartialEq)]
pub(super) struct Launch {
    pub(super) recipe: Recipe,
    pub(super) address: String,
    pub(super) data_dir: PathBuf,
}

pub(super) struct Supervisor<'a> {
    pub(super) duty: &'a Duty,
    pub(super) launch: &'a Launch,
}

impl Supervisor<'_> {
    pub(super) async fn run(self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let started = Instant::now();
            let end = self
                .run_process()
                .await
                .unwrap_or_else(|error| format!("could not be started: {error}"));
            if started.elapsed() >= STEADY_AFTER {
                backoff = FIRST_BACKOFF;
            }
            let restart = Instant::now() + backoff;
            {
                let mut process = self.duty.sidecar.process.lock();
                (process.pid, process.last_end) = (None, end.clone());
                process.problems.clear();
            }
            self.duty.sidecar.exchange().handle_exit(restart);
            if !self.duty.retiring.is_cancelled() {
                tracing::warn!("the plugin {end}; restarting it in {backoff:?}");
            }
            if self
                .duty
                .retiring
                .run_until_cancelled(sleep_until(restart))
                .await
                .is_none()
            {
                return;
            }
            self.duty.sidecar.process.lock().restarts += 1;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    /// Runs one process to its end, and says how it ended.
    async fn run_process(&self) -> io::Result<String> {
        hookwire_sdk::Home::create_private(&self.launch.data_dir)?;
        let token = crate::new_id();
        let _valid = self
            .duty
            .fleet
            .tokens
            .admit(TokenDigest::of(&token), &self.duty.sidecar);
        let (printed, writer) = io::pipe()?;
        let printed = pipe::Receiver::from_owned_fd(printed.into())?;
        let mut child = Command::from(self.launch.recipe.command()?)
            .env("HOOKWIRE_ADDRESS", &self.launch.address)
            .env("HOOKWIRE_DATA_DIR", &self.launch.data_dir)
            .env("HOOKWIRE_TOKEN", &token)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .spawn()?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
            .ok_or(io::ErrorKind::NotFound)?;
        self.duty.fleet.warden.watch(group);
        self.duty.sidecar.process.lock().pid = child.id();
        tracing::debug!(pid = child.id(), "launched");
        let forwarding = output::forward(printed, Arc::clone(&self.duty.sidecar)).in_current_span();
        let forwarding = AbortOnDropHandle::new(tokio::spawn(forwarding));

        // One that was told to drain exits by itself, which ends this wait from outside.
        let time_to_exit = async |was_told| {
            if was_told {
                std::future::pending().await
            }
        };
        let end = tokio::select! {
            status = child.wait() => status.map(|status| format!("ended with {status}")),
            symptom = self.until_unresponsive() => terminate(&mut child, group).await.map(|()| symptom),
            () = self.duty.until_drained(time_to_exit) => terminate(&mut child, group).await.map(|()| "was stopped".to_owned()),
        };
        signal_group(group, Signal::KILL);
        self.duty.fleet.warden.forget(group);
        let last_words = async {
            until(|| self.duty.sidecar.exchange().lanes().is_empty()).await;
            forwarding.await
        };
        if let Ok(Ok(Err(error))) = timeout(LAST_WORDS, last_words).await {
            tracing::warn!(%error, "could not read all of the plugin's output");
        }
        end
    }

    async fn until_unresponsive(&self) -> String {
        let limit = self.duty.limits.unresponsive;
        let (mut connect_by, mut had_connected) = (Instant::now() + limit, false);
        loop {
            sleep(self.duty.tick()).await;
            let (now, mut exchange) = (Instant::now(), self.duty.sidecar.exchange());
            exchange.handle_tick(now);
            if exchange.lanes().covers(self.duty.lanes) {
                (connect_by, had_connected) = (now + RECONNECT_GRACE, true);
            } else if now >= connect_by && had_connected {
                return "lost its connection, or stopped answering pings".to_owned();
            } else if now >= connect_by {
                return format!("did not connect within {limit:?}");
            }
            if exchange.silent_stream(now, limit).is_some() {
                return format!("answered no call for {limit:?}");
            }
        }
    }
}

async fn terminate(child: &mut Child, group: Pid) -> io::Result<()> {
    signal_group(group, Signal::TERM);
    if timeout(TERMINATION_GRACE, child.wait()).await.is_err() {
        signal_group(group, Signal::KILL);
        child.kill().await?;
    }
    Ok(())
}
