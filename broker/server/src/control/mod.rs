//! What the services share: the deployment that is in force, and the only way in which it changes.
//!
//! One change is made at a time. A change is a reload, an eviction, or the news that a plugin's
//! code has registered other hooks. A change begins only when the handovers of the one before it
//! are over.

mod accepted;
pub(crate) mod canaries;
mod commit;
mod eviction;
mod gateways;
pub(crate) mod judge;
mod notices;
mod own_events;
mod reload;
mod saved_plan;
mod secrets;

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use hookwire_config::Loader;
use hookwire_core::access::Scope;
use hookwire_home::Home;
use hookwire_proto::{
    v1::{Problem, StatusResponse},
    wire,
};
use parking_lot::Mutex;
use tokio::{sync::watch, task::spawn_blocking};
use tokio_stream::wrappers::WatchStream;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing_appender::non_blocking::ErrorCounter;

use self::{gateways::Gateways, saved_plan::PlanFile};
use crate::{
    delivery::Dispatcher,
    deployment::Deployment,
    lifecycle::{FilePool, Lifecycle},
    pool::Owner,
    threads::Threads,
};

/// How many threads may hang on the files that reloads read.
const MAX_HUNG_THREADS: usize = 64;

pub(crate) struct Control {
    pub(crate) home: Home,
    loader: Loader,
    plan_file: PlanFile,
    in_force: watch::Sender<Arc<Deployment>>,
    /// Held from the making of a new deployment until the sidecars have been reconciled.
    changing: tokio::sync::Mutex<()>,
    /// The task that waits for the last change's handovers. The tracker is always closed.
    settling: TaskTracker,
    files: FilePool,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) gateways: Gateways,
    /// Where each service listens on TCP, by the service's name.
    tcp_addresses: BTreeMap<String, String>,
    /// Why the last reload failed. This is empty if it did not.
    reload_error: Mutex<String>,
    /// Whether an earlier configuration is standing in for a file that could not be used.
    is_on_last_good: AtomicBool,
    dropped_log_lines: ErrorCounter,
    /// Cancelled when the broker begins to stop.
    pub(crate) stopping: CancellationToken,
}

impl Control {
    /// Puts the first deployment in force, and starts the delivery thread.
    pub(crate) fn start(
        deployment: Deployment,
        home: &Home,
        threads: &Threads,
        loader: Loader,
        tcp_addresses: BTreeMap<String, String>,
        dropped_log_lines: ErrorCounter,
    ) -> io::Result<Arc<Self>> {
        let deployment = Arc::new(deployment);
        let dispatcher = Dispatcher::start(Arc::clone(&deployment), home, threads)?;
        let settling = TaskTracker::new();
        settling.close();
        let control = Arc::new(Self {
            settling,
            files: FilePool::new(&deployment.sidecars.lifecycle.background, MAX_HUNG_THREADS),
            home: home.clone(),
            loader,
            plan_file: PlanFile::new(home)?,
            lifecycle: Arc::clone(&deployment.sidecars.lifecycle),
            in_force: watch::Sender::new(deployment),
            changing: tokio::sync::Mutex::default(),
            dispatcher,
            gateways: Gateways::default(),
            tcp_addresses,
            reload_error: Mutex::default(),
            is_on_last_good: AtomicBool::new(false),
            dropped_log_lines,
            stopping: CancellationToken::new(),
        });
        control.serve_own_events();
        Ok(control)
    }

    /// Returns the deployment that is in force. Take it anew for each event, and do not keep it:
    /// its leases delay the stop of the sidecars that a reload has replaced.
    pub(crate) fn deployment(&self) -> Arc<Deployment> {
        Arc::clone(&self.in_force.borrow())
    }

    /// Returns a stream of the deployment that is in force, and of each that follows it.
    pub(crate) fn deployments(&self) -> WatchStream<Arc<Deployment>> {
        WatchStream::new(self.in_force.subscribe())
    }

    /// Keeps the routing table up to date with the hooks that the plugins' code registers. This
    /// returns only with an error.
    pub(crate) async fn follow_registrations(self: Arc<Self>) -> Result<()> {
        let share = self.lifecycle.pool.share(Owner::Reloads);
        share.drive(self.commit_registrations()).await
    }

    async fn commit_registrations(self: Arc<Self>) -> Result<()> {
        loop {
            self.lifecycle.registered.notified().await;
            let _changing = self.until_free_to_change().await;
            let old = self.deployment();
            if let Some(new) = spawn_blocking(move || old.with_new_registrations()).await? {
                self.commit(Arc::new(new)).await?;
            }
        }
    }

    /// Takes the right to make a change, at a moment when the last change has settled. The lock is
    /// not held while waiting for that, so that a reload can still end with its error.
    async fn until_free_to_change(&self) -> tokio::sync::MutexGuard<'_, ()> {
        loop {
            self.settling.wait().await;
            let changing = self.changing.lock().await;
            if self.settling.is_empty() {
                return changing;
            }
        }
    }

    /// Returns the broker's state. With many profiles this takes long enough to hold up a decision,
    /// so call it on another thread.
    pub(crate) fn status(&self, scope: &Scope) -> StatusResponse {
        self.status_without(scope, &[])
    }

    /// The same, as if the parts with these names had no problem.
    pub(crate) fn status_without(&self, scope: &Scope, parts: &[&str]) -> StatusResponse {
        let mut status = self.deployment().status(scope);
        status.problems.extend(self.lifecycle.health.problems());
        status
            .problems
            .retain(|problem| !parts.contains(&problem.part.as_str()));
        if self.stopping.is_cancelled() {
            status.problems.push(Problem {
                part: wire::SHUTDOWN.to_owned(),
                detail: "is under way".to_owned(),
            });
        }
        status.ready &= status.problems.is_empty();
        status.listeners.clone_from(&self.tcp_addresses);
        status.on_last_good = self.is_on_last_good.load(Ordering::Relaxed);
        status.gateways = self.gateways.count();
        status.dropped_log_lines = self.dropped_log_lines.dropped_lines() as u64;
        // The error and the problems may name any profile.
        if *scope == Scope::All {
            status.reload_error.clone_from(&self.reload_error.lock());
        } else {
            for problem in &mut status.problems {
                problem.detail.clear();
            }
        }
        status
    }
}

#[cfg(test)]
mod tests;
