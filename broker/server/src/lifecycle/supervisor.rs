//! Keeps a launched sidecar's process running, and ends it in good order.
//!
//! A process that exits, never connects or stops answering is started again after a delay that
//! grows. Each process gets a token and a process group of its own, and neither outlasts it.

use std::{
    future::pending,
    io,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use hookwire_core::{access::TokenDigest, id};
use hookwire_home::Home;
use rustix::process::{Pid, Signal};
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    time::{sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    output,
    polling::until,
    reaper::{TERMINATION_GRACE, signal_group},
    spec::Launch,
    task::SidecarTask,
};
use crate::clock;

const MAX_RESTART_DELAY: Duration = Duration::from_secs(5);
const RESTART_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_RESTART_DELAY)
    .without_max_times();
/// After a process that has lasted this long, the delays start from the shortest again.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// How long a process that has lost its connection may take to make another.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);
/// How long the broker goes on reading the replies and output of a process that has ended.
const FINAL_READ_WITHIN: Duration = Duration::from_millis(200);

/// Runs one process after another, until the sidecar's stop is due.
pub(super) async fn run(task: &SidecarTask, launch: &Launch) {
    let sidecar = task.sidecar();
    let mut delays = RESTART_DELAYS.build();
    loop {
        let started_at = clock::now();
        let end = match run_process(task, launch).await {
            Ok(end) => end,
            Err(error) => format!("could not be started: {error}"),
        };
        if clock::now() - started_at >= STEADY_AFTER {
            delays = RESTART_DELAYS.build();
        }
        let delay = delays.next().unwrap_or(MAX_RESTART_DELAY);
        let restart_at = clock::now() + delay;

        // The end is noted before the waiting calls fail, because their failures quote it.
        {
            let mut process = sidecar.process.lock();
            process.pid = None;
            process.last_end.clone_from(&end);
            process.problems.clear();
        }
        sidecar.update(|exchange| exchange.handle_exit(restart_at));
        if task.is_stop_due() {
            return;
        }

        // The backoff computes in floating point, which leaves stray nanoseconds.
        let shown = Duration::from_millis(delay.as_millis() as u64);
        tracing::warn!("the plugin {end}; restarting it in {shown:?}");
        tokio::select! {
            biased;
            () = task.until_stop_is_due() => return,
            () = sleep_until(restart_at.into()) => sidecar.process.lock().restarts += 1,
        }
    }
}

/// Runs one process to its end, and says how it ended.
async fn run_process(task: &SidecarTask, launch: &Launch) -> io::Result<String> {
    let lifecycle = &task.lifecycle;
    let sidecar = task.sidecar();
    let token = id::random();
    let _valid = lifecycle.tokens.register(TokenDigest::of(&token), sidecar);
    let (mut child, printed) = spawn(launch, &token)?;

    // The process leads its group, so the group has the process's id.
    let pid = child.id();
    let group = pid.and_then(|pid| Pid::from_raw(pid.cast_signed()));
    let group = group.ok_or(io::ErrorKind::NotFound)?;
    lifecycle.reaper.watch(group);
    sidecar.process.lock().pid = pid;
    tracing::debug!(pid, "launched");
    let forwarding = output::forward(printed, Arc::clone(sidecar)).in_current_span();
    let forwarding = AbortOnDropHandle::new(tokio::spawn(forwarding));

    let end = tokio::select! {
        status = child.wait() => status.map(|status| format!("ended with {status}")),
        symptom = until_unresponsive(task) => terminate(&mut child, group).await.map(|()| symptom),
        // A process that is told to drain exits by itself, which the first branch sees. So this
        // branch completes only if the process could not be told, or is out of time.
        () = task.drain_when_due(pending()) => {
            terminate(&mut child, group).await.map(|()| "was stopped".to_owned())
        }
    };
    // The process may have left children behind.
    signal_group(group, Signal::KILL);
    lifecycle.reaper.forget(group);

    // The last replies may still be in the socket, and the reason for a crash in the pipe.
    let final_read = async {
        until(|| task.has_no_connection()).await;
        forwarding.await
    };
    if let Ok(Ok(Err(error))) = timeout(FINAL_READ_WITHIN, final_read).await {
        tracing::warn!(%error, "could not read all of the plugin's output");
    }
    end
}

/// Starts a process, and returns it with the pipe that has its standard output and error.
fn spawn(launch: &Launch, token: &str) -> io::Result<(Child, pipe::Receiver)> {
    Home::create_private(&launch.data_dir)?;
    let (reader, writer) = io::pipe()?;
    let printed = pipe::Receiver::from_owned_fd(reader.into())?;
    let child = Command::from(launch.command.command()?)
        .env("HOOKWIRE_ADDRESS", &launch.address)
        .env("HOOKWIRE_DATA_DIR", &launch.data_dir)
        .env("HOOKWIRE_TOKEN", token)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    Ok((child, printed))
}

/// Waits until the process counts as hung, and returns the symptom.
async fn until_unresponsive(task: &SidecarTask) -> String {
    let limit = task.limits.unresponsive;
    let sidecar = task.sidecar();
    let started_at = clock::now();
    let mut last_connected_at: Option<Instant> = None;
    loop {
        sleep(task.check_interval()).await;
        let now = clock::now();
        sidecar.update(|exchange| exchange.handle_tick(now));

        if task.managed.is_connected() {
            last_connected_at = Some(now);
        }
        match last_connected_at {
            None if now - started_at >= limit => {
                return format!("did not connect within {limit:?}");
            }
            Some(connected_at) if now - connected_at >= RECONNECT_GRACE => {
                return "lost its connection, or stopped answering pings".to_owned();
            }
            _ => {}
        }
        if sidecar.exchange().silent_stream(now, limit).is_some() {
            return format!("answered no call for {limit:?}");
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
