//! `hookwire hook HOST`: the gateway of a host that starts a process for each event.
//!
//! A gateway keeps connections, numbers its events, and sends heartbeats, none of which a process
//! that lives for two milliseconds can do. So the first hook of a host's process starts a *relay*,
//! which is the gateway for as long as that process lives. The relay thus holds the source's lease.
//! Each hook only passes its input to the relay, and prints the answer.
//!
//! - `hook.rs` is the short-lived side, and `server.rs` the relay's. `socket.rs` joins them.
//! - `host_process.rs` finds the host's process, and tells when that has ended.
//! - `handler/` turns one of the host's events into hooks, and their decisions into an answer.
//! - `session.rs` holds what the relay remembers between events, and `transcript.rs` reads the
//!   token counts that the host's hooks lack.
//!
//! What differs between hosts comes from [`hookwire_hosts::agents::Dialect`].

mod handler;
mod hook;
mod host_process;
mod server;
mod session;
mod socket;
mod transcript;

use hookwire_home::Home;
use hookwire_hosts::agents::Agent;
use hookwire_sdk::Gateway;

pub use hook::run_hook;
pub use server::run_relay;

/// Whose events these are, and where they go.
#[derive(Clone)]
pub struct Target {
    /// The home of the broker.
    pub home: Home,
    /// The host.
    pub agent: &'static dyn Agent,
    /// The profile of every event.
    pub profile: String,
}

impl Target {
    /// The host's name in commands and in events.
    fn host(&self) -> &'static str {
        self.agent.names().subcommand
    }

    /// Connects as the gateway of the host's process `pid`.
    async fn connect(&self, pid: u32) -> Gateway {
        Gateway::builder(self.home.clone())
            .label("host", self.host())
            .label("pid", pid.to_string())
            .connect()
            .await
    }
}

/// Runs `work` on this thread. A read that hangs on a stalled disk does not keep this from
/// returning.
fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}
