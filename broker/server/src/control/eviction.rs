//! Stops the sidecars of the unlisted profiles that have been evicted.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{task::spawn_blocking, time::sleep};

use super::Control;

/// Evictions are gathered for this long, because each change rebuilds the routing table.
const EVERY: Duration = Duration::from_millis(500);

impl Control {
    /// Evicts idle profiles, and puts deployments in force that lack them. This returns only with
    /// an error.
    pub(crate) async fn evict_idle_profiles(self: Arc<Self>) -> Result<()> {
        loop {
            sleep(EVERY).await;
            let in_force = self.deployment();
            if !spawn_blocking(move || in_force.evict_idle()).await? {
                continue;
            }
            let _changing = self.until_free_to_change().await;
            if !self.stopping.is_cancelled() {
                let old = self.deployment();
                let new = spawn_blocking(move || old.refreshed()).await?;
                self.commit(Arc::new(new)).await?;
            }
        }
    }
}
