//! Keeps each sidecar connected: launches its process, dials its server, or waits for it to dial in.

mod describe;
mod dialler;
mod output;
mod post;
mod recipe;
mod supervisor;
mod tokens;
pub(crate) mod warden;

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use hookwire_sdk::Home;
use tokio::{
    runtime,
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use describe::Description;
pub(crate) use output::printable;
pub(crate) use post::{Post, PostKey};
pub(crate) use recipe::{Purpose, Recipe};
use tokens::Tokens;
use warden::Warden;

/// What all sidecars share, under whichever configuration.
pub(crate) struct Fleet {
    home: Home,
    /// The `hookwire` command, which is also the warden and each builtin.
    hookwire: PathBuf,
    /// Where the plugin service listens for launched plugins that need TCP, once one does.
    pub(crate) loopback: OnceLock<SocketAddr>,
    pub(crate) tokens: Tokens,
    /// Notified when a plugin has said anew which hooks it registers.
    pub(crate) registered: Notify,
    warden: Warden,
    /// Serves the streams, and so the decisions.
    sockets: runtime::Handle,
    /// Runs whatever may block, such as starting a process.
    pub(crate) chores: runtime::Handle,
    keepers: TaskTracker,
    stopping: CancellationToken,
    out_of_time: CancellationToken,
}

impl Fleet {
    pub(crate) fn new(
        home: Home,
        hookwire: PathBuf,
        chores: runtime::Handle,
    ) -> io::Result<Arc<Self>> {
        let (warden, sockets) = (Warden::start(&hookwire)?, runtime::Handle::current());
        let (loopback, tokens, registered, keepers, stopping, out_of_time) = Default::default();
        Ok(Arc::new(Self {
            home,
            hookwire,
            loopback,
            tokens,
            registered,
            warden,
            sockets,
            chores,
            keepers,
            stopping,
            out_of_time,
        }))
    }

    /// Lets each plugin finish its queue until `deadline`, and then ends every process.
    pub(crate) async fn stop(&self, deadline: Instant) -> io::Result<()> {
        self.stopping.cancel();
        self.keepers.close();
        if timeout_at(deadline, self.keepers.wait()).await.is_err() {
            self.out_of_time.cancel();
            self.keepers.wait().await;
        }
        self.warden.dismiss()
    }
}
