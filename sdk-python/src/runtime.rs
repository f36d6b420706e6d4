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
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// Its thread ends when it is dropped.
pub(crate) struct Background {
    pub(crate) handle: runtime::Handle,
    _running: oneshot::Sender<()>,
}

impl Background {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (handle, (running, dropped)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new()
            .name("hookwire".to_owned())
            .spawn(move || runtime.block_on(dropped))?;
        Ok(Self {
            handle,
            _running: running,
        })
    }

    /// Polls `future` with the GIL, and waits without it. One that is ready at once so never gives the GIL up, which
    /// beside a busy thread would cost milliseconds.
    pub(crate) fn wait<T>(&self, py: Python<'_>, future: impl Future<Output = T>) -> PyResult<T> {
        let _timers = self.handle.enter();
        let (mut future, waker) = (
            pin!(future),
            Waker::from(Arc::new(Unpark(thread::current()))),
        );
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            py.detach(|| thread::park_timeout(SIGNAL_CHECK));
            py.check_signals()?;
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
