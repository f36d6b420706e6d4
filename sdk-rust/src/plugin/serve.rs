//! A plugin's entry points, which choose from the environment whether to dial or to listen.

use std::process::ExitCode;

use hookwire_home::channel::{Connection, variable};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{
    Plugin, ServeError,
    dial::{StartedBy, dial},
    log::log,
    runtime::block_on,
};
use crate::allocator::tune_allocator;

impl Plugin {
    /// Serves as the environment says, until SIGTERM or SIGINT. Return the result from `main`.
    ///
    /// - With `HOOKWIRE_LISTEN`, the plugin is a server that brokers dial.
    /// - Otherwise the plugin dials `HOOKWIRE_ADDRESS`. If that broker launched the plugin, the
    ///   plugin ends with the broker. If not, the plugin keeps dialling unless its token is
    ///   refused.
    ///
    /// At the signal, a plugin that no broker has launched asks to be drained, and takes up to 10
    /// seconds to finish what it has. A second signal ends that wait.
    pub fn run(self) -> ExitCode {
        tune_allocator();
        match block_on(self.serve_until_signalled()) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                log!("{error}");
                ExitCode::FAILURE
            }
        }
    }

    /// Serves like [`run`](Self::run), in a program that has its own runtime and signals. `stop`
    /// stands for the signal. Handlers that still run when this returns are dropped.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        if let Some(address) = variable("HOOKWIRE_LISTEN") {
            return self.listen_from_env(&address, stop).await;
        }

        let connection = Connection::from_variables("HOOKWIRE")?.ok_or(ServeError::NotLaunched)?;
        // The broker sets this variable for every plugin that it launches.
        let started_by = match variable("HOOKWIRE_DATA_DIR") {
            Some(_) => StartedBy::Broker,
            None => StartedBy::Operator,
        };
        dial(self, connection, started_by, stop).await
    }

    async fn serve_until_signalled(self) -> Result<(), ServeError> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // With a handler, a limit on file size gives an error like a full disk, and ends no process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let stop = CancellationToken::new();
        let signalled_twice = async {
            for _ in 0..2 {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                stop.cancel();
            }
        };
        tokio::select! {
            served = self.serve(stop.cancelled()) => served,
            () = signalled_twice => Ok(()),
        }
    }
}
