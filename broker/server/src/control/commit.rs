//! Puts a deployment in force, and stops whatever it no longer needs.
//!
//! No step waits without a limit, so a thread, a disk or a plugin that hangs cannot keep a verified
//! configuration out of force.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::Control;
use crate::{
    deployment::Deployment,
    lifecycle::{ManagedSidecar, until},
};

/// How long decisions stay with the old deployment while the delivery thread has yet to switch.
const SWITCHED_WITHIN: Duration = Duration::from_secs(2);

/// What is still going on after a change has been committed or refused.
pub(super) struct Aftermath {
    stopping: Vec<Arc<ManagedSidecar>>,
    /// Ends after the handovers, and gives the task that withdraws profiles from running sidecars.
    settling: JoinHandle<Option<JoinHandle<Option<()>>>>,
}

impl Aftermath {
    /// Waits until only the deployment in force has any sidecar or profile.
    pub(super) async fn until_over(self) {
        // A task that has failed is reported to `Health`, and leaves nothing to wait for.
        if let Ok(Some(withdrawing)) = self.settling.await {
            drop(withdrawing.await);
        }
        for sidecar in self.stopping {
            sidecar.until_ended().await;
        }
    }
}

impl Control {
    /// Puts a deployment in force.
    pub(super) async fn commit(self: &Arc<Self>, deployment: Arc<Deployment>) -> Result<Aftermath> {
        let staged = Arc::clone(&deployment);
        spawn_blocking(move || staged.sidecars.activate()).await?;

        // The observers switch first. A gateway that has the new plan sends events for the new
        // observers, and those events must not meet the old table. The delivery thread works in
        // order, so that holds even if the thread is too late to be waited for.
        let (this, next) = (Arc::clone(self), Arc::clone(&deployment));
        let switched = async move { this.dispatcher.switch(next).await }
            .boxed()
            .shared();
        drop(timeout(SWITCHED_WITHIN, switched.clone()).await);
        self.retire(self.in_force.send_replace(deployment));
        self.plan_file.save_soon();
        self.reconcile(switched).await
    }

    /// Holds a replaced deployment until nobody else does, and then drops it in the pool. Otherwise
    /// its last decision would free all of its profiles on the thread that decides.
    fn retire(&self, old: Arc<Deployment>) {
        let pool = self.lifecycle.pool.clone();
        self.lifecycle.background.spawn(async move {
            until(|| Arc::strong_count(&old) == 1).await;
            pool.free(old);
        });
    }

    /// Has the lifecycle stop each sidecar, and withdraw each profile, that the deployment in force
    /// lacks. `switched` completes once the delivery thread has arranged the handovers.
    #[expect(
        clippy::async_yields_async,
        reason = "the caller may wait for the task that this starts"
    )]
    pub(super) async fn reconcile(
        &self,
        switched: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Aftermath> {
        let lifecycle = Arc::clone(&self.lifecycle);
        let in_force = self.deployment();
        let releasing = lifecycle.release_places(&in_force.sidecars);
        let stopping = spawn_blocking(move || lifecycle.reconcile(&in_force.sidecars)).await?;

        let settling = self.lifecycle.health.supervise("handover", async {
            switched.await;
            releasing.await
        });
        let settling = self.settling.spawn_on(settling, &self.lifecycle.background);
        Ok(Aftermath { stopping, settling })
    }
}
