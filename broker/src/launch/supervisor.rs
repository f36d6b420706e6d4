//! Keeps one sidecar's process running, and ends it in good order.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use rustix::process::{Pid, Signal};
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Fleet, Launch, output,
    warden::{TERMINATION_GRACE, signal_group},
};
use crate::link::Sidecar;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A process that lasted this long starts the backoff afresh.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// How long a process that has lost its connection may take to make another.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);
/// How long the last replies and output of a process that has ended may take to be read.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub(super) struct Supervisor {
    pub(super) fleet: Arc<Fleet>,
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) launch: Launch,
}

impl Supervisor {
    pub(super) async fn run(self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let started = Instant::now();
            let end = self.run_process().await.unwrap_or_else(|error| format!("could not be started: {error}"));
            if started.elapsed() >= STEADY_AFTER {
                backoff = FIRST_BACKOFF;
            }
            let restart = Instant::now() + backoff;
            {
                let mut process = self.sidecar.process.lock();
                (process.pid, process.last_end) = (None, end.clone());
                process.problems.clear();
            }
            self.sidecar.exchange().handle_exit(restart);
            if !self.fleet.stopping.is_cancelled() {
                tracing::warn!("the plugin {end}; restarting it in {backoff:?}");
            }
            if self.fleet.stopping.run_until_cancelled(sleep_until(restart)).await.is_none() {
                return;
            }
            self.sidecar.process.lock().restarts += 1;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    /// Runs one process to its end, and says how it ended.
    async fn run_process(&self) -> io::Result<String> {
        hookwire_sdk::Home::create_private(&self.launch.data_dir)?;
        let token = self.fleet.tokens.issue(&self.sidecar);
        let (printed, writer) = io::pipe()?;
        let printed = pipe::Receiver::from_owned_fd(printed.into())?;
        let mut child = Command::from(self.launch.recipe.command(&self.launch.recipe.environment()?)?)
            .env("HOOKWIRE_ADDRESS", &self.launch.address)
            .env("HOOKWIRE_DATA_DIR", &self.launch.data_dir)
            .env("HOOKWIRE_TOKEN", &token.secret)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        self.fleet.warden.watch(group);
        self.sidecar.process.lock().pid = child.id();
        tracing::debug!(pid = child.id(), "launched");
        let forwarding = output::forward(printed, Arc::clone(&self.sidecar)).in_current_span();
        let forwarding = AbortOnDropHandle::new(tokio::spawn(forwarding));

        let end = tokio::select! {
            status = child.wait() => status.map(|status| format!("ended with {status}")),
            symptom = self.until_unresponsive() => terminate(&mut child, group).await.map(|()| symptom),
            () = self.until_drained() => terminate(&mut child, group).await.map(|()| "was stopped".to_owned()),
        };
        signal_group(group, Signal::KILL);
        self.fleet.warden.forget(group);
        let last_words = async {
            until(|| self.sidecar.exchange().lanes().is_empty()).await;
            forwarding.await
        };
        if let Ok(Ok(Err(error))) = timeout(LAST_WORDS, last_words).await {
            tracing::warn!(%error, "could not read all of the plugin's output");
        }
        end
    }

    async fn until_unresponsive(&self) -> String {
        let limit = self.fleet.config.limits.unresponsive;
        let (mut connect_by, mut had_connected) = (Instant::now() + limit, false);
        loop {
            sleep((limit / 8).min(Duration::from_millis(500))).await;
            let (now, mut exchange) = (Instant::now(), self.sidecar.exchange());
            exchange.handle_tick(now);
            if exchange.lanes().covers(self.launch.lanes) {
                (connect_by, had_connected) = (now + RECONNECT_GRACE, true);
            } else if now >= connect_by && had_connected {
                return "lost its connection, or stopped answering pings".to_owned();
            } else if now >= connect_by {
                return format!("did not connect within {limit:?}");
            }
            if exchange.silent_since().is_some_and(|since| now - since >= limit) {
                return format!("answered no call for {limit:?}");
            }
        }
    }

    /// Waits for the broker to stop, and then for the plugin to finish what is queued for it.
    async fn until_drained(&self) {
        self.fleet.stopping.cancelled().await;
        let drained = async {
            until(|| !self.sidecar.exchange().has_unsent()).await;
            let is_connected = !self.sidecar.exchange().lanes().is_empty();
            self.sidecar.exchange().handle_drain();
            until(|| !self.sidecar.exchange().has_in_flight()).await;
            if is_connected {
                // Time to exit by itself, which ends this wait from outside.
                sleep(TERMINATION_GRACE).await;
            }
        };
        self.fleet.out_of_time.run_until_cancelled(drained).await;
    }
}

/// Polling is enough for the few moments around a process's end, and keeps signalling off the path of each event.
async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(5)).await;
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
