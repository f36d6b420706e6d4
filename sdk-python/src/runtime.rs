//! A tokio runtime on a thread of its own, and how a Python thread waits for it.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use pyo3::{exceptions::PyConnectionError, prelude::*};
use tokio::{runtime, sync::oneshot};
use tokio_util::task::AbortOnDropHandle;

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
        poll_attached(py, future, &unparker(), || {
            thread::park_timeout(SIGNAL_CHECK)
        })
    }
}

/// Runs `work` on `runtime`, and waits for it. If `is_cancelled` first, which is asked as often as
/// signals are, the work is dropped and the result is `None`.
pub(crate) fn run_cancellable<T: Send + 'static>(
    py: Python<'_>,
    runtime: &runtime::Handle,
    work: impl Future<Output = T> + Send + 'static,
    is_cancelled: impl Fn() -> PyResult<bool>,
) -> PyResult<Option<T>> {
    if is_cancelled()? {
        return Ok(None);
    }
    let mut task = AbortOnDropHandle::new(runtime.spawn(work));
    let ended = poll_fn(|context| match Pin::new(&mut task).poll(context) {
        Poll::Ready(output) => {
            let output = output.map_err(|error| PyConnectionError::new_err(error.to_string()));
            Poll::Ready(output.map(Some))
        }
        Poll::Pending => match is_cancelled() {
            Ok(false) => Poll::Pending,
            cancelled => Poll::Ready(cancelled.map(|_| None)),
        },
    });
    poll_attached(py, ended, &unparker(), || {
        thread::park_timeout(SIGNAL_CHECK)
    })?
}

/// Returns a waker that unparks this thread.
pub(crate) fn unparker() -> Waker {
    Waker::from(Arc::new(Unpark(thread::current())))
}

/// Polls `future` with the GIL held, and between two polls calls `wait` without it. `wait` must
/// return once `waker` is woken, and within [`SIGNAL_CHECK`] on a thread that may be Python's main
/// one.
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

/// Wakes a Python thread that waits.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
