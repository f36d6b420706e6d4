//! The one owner of the sidecars' lifecycles. Only this module starts, hands over and stops them.
//!
//! Each routing table has a [`SidecarSet`], which holds the sidecars that the table names. A new
//! configuration goes through three steps:
//!
//! 1. [`SidecarSet::successor`] makes its set, which shares every sidecar that can stay as it is.
//! 2. [`SidecarSet::bind`] starts the missing sidecars, beside the old ones.
//! 3. [`Lifecycle::reconcile`] is given the set that is in force from then on, and stops every
//!    other sidecar. After a failed reload that is the old set, so success and failure end the same
//!    way.
//!
//! A set holds a *lease* on each of its sidecars. A sidecar that has been told to stop begins to
//! drain only when its last lease is gone, so a decision that began under the old table can finish.
//! A lease can only delay a stop. Dropping a set stops nothing.

mod dialler;
mod managed;
mod output;
mod polling;
mod reaper;
mod remote;
mod set;
mod spec;
mod supervisor;
mod task;
mod tokens;

use std::{
    future::pending,
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use hookwire_config::Config;
use hookwire_core::plugin::Plugin;
use hookwire_home::Home;
use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

pub use self::reaper::run_reaper;
pub(crate) use self::{
    managed::{Binding, ManagedSidecar},
    set::SidecarSet,
};

use self::{
    managed::Lease, polling::until, reaper::Reaper, spec::SidecarSpec, task::SidecarTask,
    tokens::Tokens,
};
use crate::{health::Health, pool::Pool};

/// The registry of running sidecars, and what they all share under any configuration.
pub(crate) struct Lifecycle {
    registry: Mutex<Registry>,
    home: Home,
    /// The `hookwire` command, which also runs the reaper and each builtin.
    hookwire: PathBuf,
    /// Where the plugin service listens for launched plugins that need TCP, once one does.
    pub(crate) loopback: OnceLock<SocketAddr>,
    pub(crate) tokens: Tokens,
    pub(crate) health: Health,
    pub(crate) pool: Pool,
    /// Notified when a plugin has said which hooks its code registers.
    pub(crate) registered: Notify,
    reaper: Reaper,
    /// The runtime that serves the sockets, and so the decisions.
    network: runtime::Handle,
    /// The runtime for whatever may block or take long, such as starting a process.
    pub(crate) background: runtime::Handle,
    /// One task for each sidecar that has not ended.
    tasks: TaskTracker,
    /// Cancelled when the broker stops. Every sidecar then drains, whatever leases it has.
    stopping: CancellationToken,
    /// Cancelled when a stopping broker has no time left for draining.
    out_of_time: CancellationToken,
}

#[derive(Default)]
struct Registry {
    /// The sidecars that have been started, and have not been told to stop.
    running: Vec<Arc<ManagedSidecar>>,
    /// The generation of the set that is in force.
    generation: u64,
}

impl Lifecycle {
    /// Starts the reaper. Call this on the runtime that serves the sockets.
    pub(crate) fn new(
        home: Home,
        hookwire: PathBuf,
        background: runtime::Handle,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            registry: Mutex::default(),
            reaper: Reaper::start(&hookwire)?,
            home,
            hookwire,
            loopback: OnceLock::new(),
            tokens: Tokens::default(),
            health: Health::default(),
            pool: Pool::default(),
            registered: Notify::new(),
            network: runtime::Handle::current(),
            background,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            out_of_time: CancellationToken::new(),
        }))
    }

    /// Makes what runs match `in_force`: its sidecars get the settings of its configuration, and
    /// all others are told to stop. Returns those others. This may block.
    pub(crate) fn reconcile(&self, in_force: &SidecarSet) -> Vec<Arc<ManagedSidecar>> {
        // A set is always locked before the registry. Holding both keeps a sidecar that is being
        // started for a new profile from being in the registry but not yet in its set.
        let wanted = in_force.leases.lock();
        let mut registry = self.registry.lock();
        registry.generation = in_force.generation;
        let is_wanted = |sidecar: &Arc<ManagedSidecar>| {
            let lease = wanted.get(&sidecar.key);
            lease.is_some_and(|lease| Arc::ptr_eq(&lease.sidecar, sidecar))
        };
        let (kept, stopped): (Vec<_>, Vec<_>) = registry.running.drain(..).partition(is_wanted);
        registry.running.clone_from(&kept);
        drop(registry);
        drop(wanted);

        for sidecar in &kept {
            sidecar.apply_settings(&in_force.config);
        }
        for sidecar in &stopped {
            sidecar.request_stop();
        }
        stopped
    }

    /// Lets each sidecar finish its queue until `deadline`, and then ends every process.
    pub(crate) async fn stop_all(&self, deadline: Instant) -> io::Result<()> {
        self.stopping.cancel();
        self.tasks.close();
        if timeout_at(deadline, self.tasks.wait()).await.is_err() {
            self.out_of_time.cancel();
            self.tasks.wait().await;
        }
        self.reaper.stop()
    }

    /// Starts a sidecar for the set of this `generation`. This may block.
    fn start(
        self: &Arc<Self>,
        generation: u64,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> Lease {
        let sidecar = ManagedSidecar::new(self, config, plugin, profile);
        let lease = sidecar.lease();

        let mut registry = self.registry.lock();
        if generation < registry.generation {
            // An event that was still on its way through a replaced table has met a new profile.
            // The sidecar serves that event under the lease, and then stops.
            sidecar.request_stop();
        } else {
            registry.running.push(Arc::clone(&sidecar));
        }
        drop(registry);

        // A dialled stream carries decisions, so its task belongs with the other sockets.
        let runtime = if sidecar.spec.is_launched() {
            &self.background
        } else {
            &self.network
        };
        let span = tracing::info_span!(
            "plugin",
            name = plugin.name,
            profile = sidecar.key.profile()
        );
        let task = SidecarTask {
            lifecycle: Arc::clone(self),
            managed: sidecar,
            limits: config.limits,
        };
        self.tasks
            .spawn_on(run_sidecar(task).instrument(span), runtime);
        lease
    }
}

/// The task of one sidecar, from its start to its last handover.
async fn run_sidecar(task: SidecarTask) {
    // A guard, so that a reload stops waiting for this sidecar even if the task panics.
    let _ended = task.managed.ended.clone().drop_guard();
    match &task.managed.spec {
        SidecarSpec::Launched(launch) => supervisor::run(&task, launch).await,
        SidecarSpec::DialsIn(token) => {
            let _valid = task.lifecycle.tokens.register(*token, task.sidecar());
            remote::run(&task, pending()).await;
        }
        SidecarSpec::Dialled(server, lanes) => {
            let dialling =
                dialler::keep_connected(&task.lifecycle.pool, task.sidecar(), server, *lanes);
            remote::run(&task, dialling).await;
        }
        SidecarSpec::Published => task.until_stop_is_due().await,
    }
    // After two quick reloads, an older sidecar may still owe events to this one. They must
    // arrive before they can be handed on.
    until(|| !task.sidecar().exchange().awaits_handover()).await;
    task.managed.close();
}

#[cfg(test)]
mod tests;
