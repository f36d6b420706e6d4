//! The runtime that Python's threads run themselves, while they wait for a decision.
//!
//! The gateway keeps a connection there, so a caller writes its own request and reads its own
//! answer. If several threads wait, tokio has one of them run the runtime for all.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender, TryRecvError},
    },
    task::Wake,
    thread,
    time::Duration,
};

use pyo3::prelude::*;
use tokio::{
    runtime::{self, Runtime},
    sync::Notify,
    time::{sleep, timeout},
};

use crate::runtime::{SIGNAL_CHECK, poll_attached};

/// Between calls, the connection must still answer pings and notice its end. So a thread runs the
/// runtime for one turn after each pause, for as long as the runtime has tasks.
const UPKEEP_TURN: Duration = Duration::from_millis(1);
const UPKEEP_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct CallersRuntime {
    runtime: Arc<Runtime>,
    /// Tells the upkeep thread that there may be tasks. That thread ends when this is dropped.
    was_used: SyncSender<()>,
}

impl CallersRuntime {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let runtime = Arc::new(runtime);
        let (was_used, uses) = mpsc::sync_channel(1);
        let kept = Arc::clone(&runtime);
        thread::Builder::new()
            .name("hookwire-upkeep".to_owned())
            .spawn(move || keep_up(&kept, &uses))?;
        Ok(Self { runtime, was_used })
    }

    pub(crate) fn handle(&self) -> runtime::Handle {
        self.runtime.handle().clone()
    }

    /// Runs `future` on the calling Python thread, and runs the runtime while the future waits.
    pub(crate) fn wait<T>(&self, py: Python<'_>, future: impl Future<Output = T>) -> PyResult<T> {
        let _context = self.runtime.enter();
        let woken = Arc::new(Woken::default());
        let output = poll_attached(py, future, &Arc::clone(&woken).into(), || {
            // The future is polled again, whichever way the wait ends.
            let _ = self
                .runtime
                .block_on(timeout(SIGNAL_CHECK, woken.0.notified()));
        });
        // A full channel has told the thread already.
        let _ = self.was_used.try_send(());
        output
    }
}

fn keep_up(runtime: &Runtime, uses: &Receiver<()>) {
    while uses.recv().is_ok() {
        loop {
            thread::sleep(UPKEEP_PAUSE);
            let is_dropped = uses.try_recv() == Err(TryRecvError::Disconnected);
            if is_dropped || runtime.metrics().num_alive_tasks() == 0 {
                break;
            }
            runtime.block_on(async { sleep(UPKEEP_TURN).await });
        }
    }
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
