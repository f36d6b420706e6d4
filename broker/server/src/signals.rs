//! Turns signals into requests to the broker, and ends the process if a stop takes too long.
//!
//! The signals are handled on the watchdog's thread, so SIGTERM ends the broker in time whatever
//! holds up the others: a stalled disk, a log that nobody reads, or a bug.

use std::{
    io, process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::Notify,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

/// How long after the drain limit the process is ended, whatever it is doing.
const EXIT_WITHIN: Duration = Duration::from_millis(950);

/// What is asked of a running broker. Clones share the requests.
#[derive(Clone, Default)]
pub(crate) struct Requests {
    /// Cancelled when the broker is to stop.
    pub(crate) stop: CancellationToken,
    /// Notified when the broker is to reload. Requests that come during a reload count as one.
    pub(crate) reload: Arc<Notify>,
    /// The drain limit of the configuration in force.
    pub(crate) drain: Arc<Mutex<Duration>>,
    /// Whether the broker has stopped in good order, so that only the log is left to be written.
    pub(crate) has_stopped: Arc<AtomicBool>,
}

/// Has `runtime` handle the process's signals from now on.
pub(crate) fn handle_on(runtime: &runtime::Handle) -> io::Result<Requests> {
    let _entered = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    // With a handler, a limit on file size gives an error like a full disk, and ends no process.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);

    let requests = Requests::default();
    let shared = requests.clone();
    runtime.spawn(async move {
        loop {
            tokio::select! {
                _ = hang_up.recv() => shared.reload.notify_one(),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = shared.stop.cancelled() => break,
            }
        }
        shared.stop.cancel();
        let drain = *shared.drain.lock();
        sleep(drain + EXIT_WITHIN).await;
        // The reaper ends the plugins, and the ledger has what is lost.
        let has_stopped = shared.has_stopped.load(Ordering::Relaxed);
        process::exit(if has_stopped { 0 } else { 1 });
    });
    Ok(requests)
}
