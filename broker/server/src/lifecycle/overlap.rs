//! Keeps the old and the new process of a plugin with `overlap: false` from running side by side.
//!
//! Such a plugin keeps its state in its data folder, and the new process must read what the old one
//! has written last. So the new sidecar waits for its *predecessors*: the earlier sidecars of the
//! plugin that may serve the same profile. A sidecar waits only for earlier ones, so no two can wait
//! for each other.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::managed::ManagedSidecar;

/// The sidecars that have not ended, including those that were told to stop, by plugin.
#[derive(Default)]
pub(super) struct Alive(Mutex<HashMap<String, Vec<Arc<ManagedSidecar>>>>);

/// What a sidecar needs to know of an earlier one.
#[derive(Clone)]
pub(super) struct Predecessor {
    stop_requested: CancellationToken,
    ended: CancellationToken,
}

impl Alive {
    /// Adds a sidecar that is about to start, and tells it of its predecessors.
    pub(super) fn add(&self, sidecar: &Arc<ManagedSidecar>) {
        let mut alive = self.0.lock();
        let of_plugin = alive.entry(sidecar.key.plugin().to_owned()).or_default();
        if !sidecar.may_overlap {
            let mut predecessors = sidecar.predecessors.lock();
            for earlier in of_plugin.iter() {
                let profiles = earlier.key.profile().zip(sidecar.key.profile());
                if profiles.is_none_or(|(theirs, ours)| theirs == ours) {
                    predecessors.push(Predecessor {
                        stop_requested: earlier.stop_requested.clone(),
                        ended: earlier.ended.clone(),
                    });
                }
            }
        }
        of_plugin.push(Arc::clone(sidecar));
    }

    pub(super) fn remove(&self, sidecar: &Arc<ManagedSidecar>) {
        let mut alive = self.0.lock();
        let plugin = sidecar.key.plugin();
        if let Some(of_plugin) = alive.get_mut(plugin) {
            of_plugin.retain(|other| !Arc::ptr_eq(other, sidecar));
            if of_plugin.is_empty() {
                alive.remove(plugin);
            }
        }
    }
}

impl ManagedSidecar {
    /// Whether the sidecar cannot start before a commit, because a predecessor is still in force.
    pub(crate) fn awaits_commit(&self) -> bool {
        let predecessors = self.predecessors.lock();
        let mut stops = predecessors.iter().map(|it| &it.stop_requested);
        stops.any(|stop| !stop.is_cancelled())
    }

    pub(super) async fn until_predecessors_have_ended(&self) {
        let predecessors = self.predecessors.lock().clone();
        for predecessor in predecessors {
            predecessor.ended.cancelled().await;
        }
    }
}
