//! A tokio runtime on a thread of its own, and how a Python thread waits for it.

use std::{
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use pyo3::prelude::*;
use tokio::{runtime, sync::oneshot};

/// Python runs signal handlers only when asked, so this is the longest that Ctrl-C can take.
pub(crate) const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// A runtime on a background thread. The thread ends when this value is dropped.
pub(crate) struct Background {
    pub(crate) handle: runtime::Handle,
    _running: oneshot::Sender<()>,
}

impl Background {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();

        // Nothing is ever sent. The thread drives the runtime until the sender is dropped.
        let (running, dropped) = oneshot::channel();
        thread::Builder::new()
            .name("hookwire".to_owned())
            .spawn(move || runtime.block_on(dropped))?;
        Ok(Self {
            handle,
            _running: running,
        })
    }

    /// Runs `future` on the calling Python thread, which sleeps while the future waits.
    pub(crate) fn wait<T>(&self, py: Python<'_>, future: impl Future<Output = T>) -> PyResult<T> {
        // Inside the runtime's context, the future can use its timers and spawn tasks.
        let _context = self.handle.enter();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        poll_attached(py, future, &waker, || thread::park_timeout(SIGNAL_CHECK))
    }
}

/// Polls `future` with the GIL held, and between two polls calls `wait` without it. `wait` must
/// return once `waker` is woken, and within [`SIGNAL_CHECK`].
///
/// A future that is ready at once never gives up the GIL, which beside a busy thread would take
/// milliseconds to get back. No library's `block_on` can release the GIL and check for signals
/// between polls, so the loop is our own.
pub(crate) fn poll_attached<T>(
    py: Python<'_>,
    future: impl Future<Output = T>,
    waker: &Waker,
    wait: impl Fn() + Sync,
) -> PyResult<T> {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) {
            return Ok(output);
        }
        py.detach(&wait);
        py.check_signals()?;
    }
}

/// Wakes the Python thread that waits in [`Background::wait`].
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
