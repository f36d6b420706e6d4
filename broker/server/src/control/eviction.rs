//! Stops the sidecars of the unlisted profiles that have been evicted, and starts those that were
//! still at work when the last broker ended.

use std::{fs, sync::Arc, time::Duration};

use anyhow::Result;
use hookwire_proto::wire;
use tokio::{task::spawn_blocking, time::sleep};

use super::Control;

/// Evictions are gathered for this long, because each change rebuilds the routing table.
const EVERY: Duration = Duration::from_millis(500);

impl Control {
    /// Starts the plugins of each unlisted profile for which one has left its file `busy`. Such a
    /// profile may never send another event.
    pub(crate) async fn resume_busy_profiles(self: Arc<Self>) {
        let (routing, control) = (
            Arc::clone(&self.deployment().config.routing),
            Arc::clone(&self),
        );
        let resume = move || {
            let data_dir = control.home.data_dir();
            for plugin in &routing.every_profile {
                // A plugin that has never run has no folder.
                let folders = fs::read_dir(data_dir.join(&plugin.name))
                    .into_iter()
                    .flatten();
                for folder in folders.flatten() {
                    if folder.path().join(wire::BUSY_FILE).exists() {
                        control
                            .deployment()
                            .profile_for_event(&folder.file_name().to_string_lossy());
                    }
                }
            }
        };
        if let Err(error) = self.files.try_run(resume).await {
            tracing::warn!(%error, "cannot look for plugins that have work left");
        }
    }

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
