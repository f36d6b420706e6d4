//! The one owner of the sidecars' lifecycles. Only this module starts, hands over and stops them.
//!
//! Each routing table has a [`SidecarSet`], which holds the sidecars that the table names. A new
//! configuration goes through three steps:
//!
//! 1. [`SidecarSet::successor`] makes its set, which shares every sidecar that can stay, and
//!    [`SidecarSet::bind`] starts the missing ones. No running sidecar notices any of this.
//! 2. [`SidecarSet::activate`] gives the sidecars their new profiles, settings and tokens.
//! 3. [`Lifecycle::reconcile`] is given the set that is in force from then on, and stops every
//!    other sidecar. After a failed reload that is the old set, so success and failure end the same
//!    way. [`Lifecycle::release_places`] does the like for the profiles of the sidecars that stay.
//!
//! A set holds a *lease* on each of its sidecars. A sidecar that has been told to stop begins to
//! drain only when its last lease is gone, so a decision that began under the old table can finish.
//! A lease can delay a stop only for the longest budget. Dropping a set stops nothing.

mod blocking;
mod dialler;
mod folders;
mod handover;
mod idle;
mod launch;
mod managed;
mod output;
mod overlap;
mod place;
mod polling;
mod process;
mod reaper;
mod remote;
mod set;
mod spec;
mod starts;
mod supervisor;
mod task;
mod tokens;

use std::{
    future::pending,
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use hookwire_config::Config;
use hookwire_home::Home;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    runtime,
    sync::Notify,
    task::JoinHandle,
    time::{Instant, timeout_at},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use tracing::Instrument;

pub use self::reaper::run_reaper;
pub(crate) use self::{
    blocking::{FilePool, HUNG_AFTER},
    handover::Binding,
    managed::ManagedSidecar,
    polling::until,
    set::SidecarSet,
};

use self::{
    handover::LeftPlace,
    overlap::Alive,
    process::Launcher,
    reaper::{Reaper, TERMINATION_GRACE},
    spec::SidecarSpec,
    starts::Starts,
    task::SidecarTask,
    tokens::Tokens,
};
use crate::{
    callbacks::Hosts,
    descriptors::{Descriptors, Need},
    health::Health,
    pool::Pool,
};

/// How many threads may hang on `env_from` files, and how many on folders and programs. Together
/// they stay below the 512 threads of tokio's blocking pool.
const MAX_HUNG_THREADS: usize = 192;
/// How long a lease holds beyond the longest budget.
const LEASE_GRACE: Duration = Duration::from_secs(1);
/// How long the reaper has for its own end, if the plugins have used up all their time.
const REAPER_GRACE: Duration = Duration::from_millis(40);

/// The registry of running sidecars, and what they all share under any configuration.
pub(crate) struct Lifecycle {
    /// This lock is never held for long, so the thread that decides may take it.
    registry: Mutex<Registry>,
    /// The sidecars that have been started and not told to stop, except the registry's newest.
    running: Mutex<Vec<Arc<ManagedSidecar>>>,
    alive: Alive,
    last_generation: AtomicU64,
    home: Home,
    launcher: Launcher,
    /// The plugin service for launched plugins that need TCP, once one does.
    pub(crate) loopback: Mutex<Option<Loopback>>,
    /// Reads `env_from` files, which may lie on any mount.
    env_files: FilePool,
    /// Creates folders and starts processes.
    files: FilePool,
    pub(crate) tokens: Tokens,
    pub(crate) health: Health,
    pub(crate) pool: Pool,
    /// Notified when a plugin has declared other hooks or provisions than before.
    pub(crate) registered: Arc<Notify>,
    /// The gateways to which the sidecars' callbacks go.
    pub(crate) hosts: Hosts,
    reaper: Reaper,
    starts: Starts,
    pub(crate) descriptors: Arc<Descriptors>,
    /// The runtime that serves the sockets, and so the decisions.
    network: runtime::Handle,
    /// The runtime for whatever may block or take long, such as starting a process.
    pub(crate) background: runtime::Handle,
    /// One task for each sidecar that has not ended.
    tasks: TaskTracker,
    /// One task for each handover that is under way. The tracker is always closed.
    handovers: TaskTracker,
    /// Cancelled when the broker stops. Every sidecar then drains, whatever leases it has.
    stopping: CancellationToken,
    /// Cancelled when a stopping broker has no time left for draining.
    out_of_time: CancellationToken,
}

/// A plugin service on loopback, which ends when this is dropped.
pub(crate) struct Loopback {
    pub(crate) address: SocketAddr,
    pub(crate) _serving: AbortOnDropHandle<Option<()>>,
}

/// The number of a set. A set that was made later has a higher one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Generation(u64);

impl Generation {
    /// Stands for no set, and marks what has never been in force.
    const STAGED: Self = Self(0);
}

#[derive(Default)]
struct Registry {
    /// The sidecars that have been started since [`Lifecycle::running`] was last called.
    newest: Vec<Arc<ManagedSidecar>>,
    /// The generation of the set that is in force.
    generation: Generation,
    timeouts: Timeouts,
}

/// How long a sidecar that is to stop may take, under the configuration in force.
#[derive(Clone, Copy, Default)]
struct Timeouts {
    /// How long a lease can delay the drain. This never shrinks, because a decision may have begun
    /// under any earlier configuration.
    lease: Duration,
    drain: Duration,
}

impl Lifecycle {
    /// Starts the reaper. Call this on the runtime that serves the sockets.
    pub(crate) fn new(
        home: Home,
        hookwire: PathBuf,
        background: runtime::Handle,
        health: Health,
    ) -> io::Result<Arc<Self>> {
        let launcher = Launcher::new(hookwire);
        let handovers = TaskTracker::new();
        handovers.close();
        Ok(Arc::new(Self {
            registry: Mutex::default(),
            running: Mutex::default(),
            alive: Alive::default(),
            last_generation: AtomicU64::new(0),
            reaper: Reaper::start(&launcher)?,
            starts: Starts::default(),
            descriptors: Descriptors::new(launcher.open_file_limit.current),
            home,
            launcher,
            loopback: Mutex::default(),
            env_files: FilePool::new(&background, MAX_HUNG_THREADS),
            files: FilePool::new(&background, MAX_HUNG_THREADS),
            handovers,
            tokens: Tokens::default(),
            health,
            pool: Pool::default(),
            registered: Arc::default(),
            hosts: Hosts::default(),
            network: runtime::Handle::current(),
            background,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            out_of_time: CancellationToken::new(),
        }))
    }

    /// Keeps the reaper running and the data folders in place, until the broker stops.
    pub(crate) fn start_upkeep(self: &Arc<Self>) {
        let this = Arc::clone(self);
        let upkeep = async move {
            tokio::select! {
                () = reaper::supervise(&this) => {}
                () = folders::keep(&this) => {}
                () = this.out_of_time.cancelled() => {}
            }
        };
        self.background
            .spawn(self.health.supervise("upkeep", upkeep));
    }

    /// Tells every sidecar that `in_force` lacks to stop, and returns those. No other set may be in
    /// preparation.
    pub(crate) fn reconcile(&self, in_force: &SidecarSet) -> Vec<Arc<ManagedSidecar>> {
        self.tokens.expect(&[&in_force.config]);
        let is_left =
            |sidecar: &mut Arc<ManagedSidecar>| sidecar.generation() < in_force.generation;
        let stopped: Vec<_> = self.running().extract_if(.., is_left).collect();
        for sidecar in &stopped {
            sidecar.request_stop();
        }
        stopped
    }

    /// Takes each profile that `in_force` has not bound away from the sidecars that stay. Await the
    /// result only once the handovers are arranged. The events are then settled within the time of
    /// a handover, and the task that is returned ends when the last old decision has.
    #[expect(
        clippy::async_yields_async,
        reason = "the caller may wait for the task that this starts"
    )]
    pub(crate) fn release_places(
        self: &Arc<Self>,
        in_force: &SidecarSet,
    ) -> impl Future<Output = JoinHandle<Option<()>>> + use<> {
        let this = Arc::clone(self);
        let config = Arc::clone(&in_force.config);
        let generation = in_force.generation;
        async move {
            let mut left = this.left_places(generation);
            let draining = left
                .iter()
                .map(|left| left.drain(&this, &config, generation));
            let mut is_drained = join_all(draining).await.into_iter();
            left.retain(|_| is_drained.next() == Some(true));
            this.until_handed_over().await;

            let limit = this.timeouts().lease;
            let withdrawing = left
                .into_iter()
                .map(|left| left.withdraw(limit, generation));
            let withdrawing = join_all(withdrawing);
            let task = this
                .health
                .supervise("handover", async { drop(withdrawing.await) });
            this.background.spawn(task)
        }
    }

    /// Lets each sidecar finish its queue until `deadline`, and then ends every process. Whatever
    /// the plugins do, this returns within 600 ms of the deadline.
    pub(crate) async fn stop_all(&self, deadline: Instant) {
        self.stopping.cancel();
        self.tasks.close();
        let ended = || async {
            self.tasks.wait().await;
            self.until_handed_over().await;
        };
        // A process that has not ended in time gets SIGTERM, and then SIGKILL from `Reaper::stop`.
        drop(timeout_at(deadline, ended()).await);
        self.out_of_time.cancel();
        drop(timeout_at(deadline + TERMINATION_GRACE, ended()).await);
        let last_moment = deadline + TERMINATION_GRACE + REAPER_GRACE;
        self.reaper.stop(last_moment).await;
    }

    async fn until_handed_over(&self) {
        self.handovers.wait().await;
    }

    fn next_generation(&self) -> Generation {
        Generation(self.last_generation.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn generation_in_force(&self) -> Generation {
        self.registry.lock().generation
    }

    fn timeouts(&self) -> Timeouts {
        self.registry.lock().timeouts
    }

    fn set_in_force(&self, generation: Generation, config: &Config) {
        let hooks = config.routing.catalogue.hooks.values();
        let longest_budget = hooks.map(|hook| hook.budget_ms).max().unwrap_or(0);
        let lease = Duration::from_millis(longest_budget.into()) + LEASE_GRACE;

        let mut registry = self.registry.lock();
        registry.generation = generation;
        registry.timeouts = Timeouts {
            lease: lease.max(registry.timeouts.lease),
            drain: config.limits.drain,
        };
    }

    /// Locks the list of the sidecars that have been started, and have not been told to stop.
    fn running(&self) -> MutexGuard<'_, Vec<Arc<ManagedSidecar>>> {
        let mut running = self.running.lock();
        let newest = std::mem::take(&mut self.registry.lock().newest);
        running.extend(newest);
        running
    }

    fn left_places(&self, in_force: Generation) -> Vec<LeftPlace> {
        let mut left = Vec::new();
        for sidecar in self.running().iter() {
            sidecar.remove_unused_places();
            for place in sidecar.places() {
                if place.is_left_by(in_force) {
                    let sidecar = Arc::clone(sidecar);
                    left.push(LeftPlace { sidecar, place });
                }
            }
        }
        left
    }

    /// Starts the task of a sidecar that `set` has made. All I/O is left to that task.
    fn start(self: &Arc<Self>, set: &SidecarSet, sidecar: &Arc<ManagedSidecar>, need: Need) {
        let mut registry = self.registry.lock();
        if set.generation < registry.generation {
            // An event that was still on its way through a replaced table has met a new profile.
            // The sidecar serves that event under the lease, and then stops.
            sidecar.request_stop();
        } else {
            registry.newest.push(Arc::clone(sidecar));
        }
        drop(registry);
        self.alive.add(sidecar);

        // A dialled stream carries decisions, so its task belongs with the other sockets.
        let runtime = if sidecar.spec.is_launched() {
            &self.background
        } else {
            &self.network
        };
        let span = tracing::info_span!(
            "plugin",
            name = sidecar.key.plugin(),
            profile = sidecar.key.profile()
        );
        let task = SidecarTask {
            lifecycle: Arc::clone(self),
            managed: Arc::clone(sidecar),
            limits: set.config.limits,
            leases_expired: CancellationToken::new(),
        };
        let reserved = self.descriptors.reserve(need);
        let supervised = self.health.supervise("supervisor", async move {
            run_sidecar(task).await;
            drop(reserved);
        });
        self.tasks.spawn_on(supervised.instrument(span), runtime);
    }
}

/// The task of one sidecar, from its start to its end.
async fn run_sidecar(task: SidecarTask) {
    // Guards, so that nothing waits for this sidecar even if the task panics.
    let _ended = task.managed.ended.clone().drop_guard();
    let _alive = scopeguard::guard((), |()| task.lifecycle.alive.remove(&task.managed));
    let closing = scopeguard::guard((), |()| task.managed.close());
    tokio::select! {
        () = keep_connected(&task) => {}
        () = task.expire_leases() => {}
        () = folders::keep_admitting_profiles(&task) => {}
    }
    drop(closing);
    if !task.managed.has_been_in_force() {
        folders::remove_created(&task).await;
    }
}

/// Keeps the sidecar connected until it has drained.
async fn keep_connected(task: &SidecarTask) {
    match &task.managed.spec {
        SidecarSpec::Launched(launch) => supervisor::run(task, launch).await,
        SidecarSpec::DialsIn(token) => {
            remote::run(task, pending()).await;
            task.lifecycle.tokens.revoke(*token, task.sidecar());
        }
        SidecarSpec::Dialled(server, lanes) => {
            let dialling =
                dialler::keep_connected(&task.lifecycle.pool, task.sidecar(), server, *lanes);
            remote::run(task, dialling).await;
        }
        SidecarSpec::Published => task.until_stop_is_due().await,
    }
}

#[cfg(test)]
mod tests;
