//! The threads that lanes run on. Each has a single-threaded runtime, which is faster than a pool
//! here, because most of the work is passing frames on.

use std::{io, thread};

use tokio::{runtime, sync::oneshot};

use super::ServeError;

/// Runs `task` to its end on a new runtime, on this thread.
pub(super) fn block_on(
    task: impl Future<Output = Result<(), ServeError>> + Send + 'static,
) -> Result<(), ServeError> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // A spawned task takes turns with the connection's task directly. As the main future, it would
    // cost a system call at each turn.
    let task = runtime.spawn(task);
    let result = runtime.block_on(task).map_err(io::Error::other)?;
    // A handler's blocking work must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Runs `task` on a thread of its own, so that an observer or a tool that blocks cannot hold up a
/// decision.
pub(super) async fn on_own_thread(
    name: &str,
    task: impl Future<Output = Result<(), ServeError>> + Send + 'static,
) -> Result<(), ServeError> {
    let (result_sender, result) = oneshot::channel();
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || {
            // The send fails if the caller has stopped waiting.
            let _ = result_sender.send(block_on(task));
        })?;
    result.await.map_err(io::Error::other)?
}
