//! What `hookwire status` says about a sidecar.

use std::collections::{BTreeMap, VecDeque};

use hookwire_core::{
    exchange::{QueueStatus, Slot},
    lanes::Lanes,
};
use hookwire_proto::v1::{Health, PluginStatus};

use super::Sidecar;

const ON_STANDBY: &str = "was stopped while idle, and starts at its next event";
const MIXED_LANES: &str = "it decides and observes on one stream, so its observed events can \
    hold up its decisions; have it open one connection for each lane, or make it two plugins";

/// The state of a sidecar's process.
#[derive(Default)]
pub(crate) struct ProcessStatus {
    /// The id of the process that the broker has launched, while that process runs.
    pub(crate) pid: Option<u32>,
    /// Whether other brokers of the fleet run the plugin.
    pub(crate) is_elsewhere: bool,
    pub(crate) restarts: u64,
    /// A digest of the variables that the last process got from files.
    pub(crate) files_digest: String,
    /// How the last process or connection ended. This is empty if none has.
    pub(crate) last_end: String,
    /// The last lines that the process printed.
    pub(crate) last_output: VecDeque<String>,
    /// What the plugin reports of itself, by profile. The empty name stands for every profile.
    pub(crate) reports: BTreeMap<String, Health>,
    /// The reports of a process that was stopped while idle. These hold until the next one starts.
    pub(crate) idle_reports: BTreeMap<String, Health>,
}

/// The state of one durable queue, as its store reports it.
#[derive(Clone, Default)]
pub(crate) struct StoreStatus {
    /// How many records have yet to be handed to the sidecar.
    pub(crate) waiting: u64,
    /// How many events have become gaps in the store.
    pub(crate) dropped: u64,
    /// Why the queue cannot be written or read now. The broker is not ready while this is set.
    pub(crate) problem: Option<String>,
    /// Damage that the store has worked around. The plugin is shown as degraded.
    pub(crate) damage: Option<String>,
}

impl Sidecar {
    /// Returns the state of one profile's durable queue, once anything is known of it.
    pub(crate) fn store_status(&self, slot: Slot) -> Option<StoreStatus> {
        let pending = self.pending.lock().get(&slot).cloned().unwrap_or_default();
        let Some(mut status) = self.stored.lock().get(&slot).cloned() else {
            return pending.problem.is_some().then_some(pending);
        };
        status.waiting += pending.waiting;
        status.dropped = status.dropped.saturating_add(pending.dropped);
        status.problem = status.problem.or(pending.problem);
        Some(status)
    }

    /// Whether the plugin says that it has work of its own left in `profile`.
    pub(crate) fn is_busy_with(&self, profile: &str) -> bool {
        let reports = &self.process.lock().reports;
        let is_busy = |name| reports.get(name).is_some_and(|report| report.busy);
        is_busy(profile) || is_busy("")
    }

    /// Forgets what was said of a profile's durable queue, which nobody keeps up to date any more.
    pub(crate) fn clear_store_status(&self, slot: Slot) {
        self.stored.lock().remove(&slot);
        self.pending.lock().remove(&slot);
    }

    /// Returns the sidecar's state in one profile, which uses the lanes in `needed`. The caller
    /// adds the plugin's name and its hooks.
    pub(crate) fn status(&self, slot: Slot, profile: &str, needed: Lanes) -> PluginStatus {
        // The store is read before the exchange. An event that moves from one to the other in
        // between is then counted twice, rather than not at all.
        let stored = self.store_status(slot).unwrap_or_default();

        let exchange = self.exchange();
        let queue = exchange.queue_status(slot);
        let replicas = exchange.replica_count();
        let late_replies = exchange.late_replies();
        let is_connected = replicas > 0 && exchange.connected_lanes().covers(needed);
        let is_on_standby = self.startup.is_on_standby();
        let mut warnings = Vec::new();
        if needed.decisions && exchange.mixes_lanes(needed.observer) {
            warnings.push(MIXED_LANES.to_owned());
        }
        drop(exchange);
        if let Some(grant) = self.callbacks.lock().get(profile) {
            for kind in &grant.refused {
                warnings.push(format!(
                    "it has tried the callback `{kind}`, which was refused; to allow that, add it \
                     to the plugin's `callbacks`"
                ));
            }
        }
        let retries = describe_retries(&queue);

        let process = self.process.lock();
        let reports = if is_on_standby && process.reports.is_empty() {
            &process.idle_reports
        } else {
            &process.reports
        };
        let reports = [profile, ""]
            .into_iter()
            .filter_map(|name| reports.get(name));
        let mut own_problems = reports.clone().map(|report| &report.problem);
        let own_problem = own_problems.find(|problem| !problem.is_empty());
        warnings.extend(reports.map(|report| report.warning.clone()));
        warnings.retain(|warning| !warning.is_empty());
        let (state, detail) = if is_connected || is_on_standby || process.is_elsewhere {
            match stored
                .problem
                .as_ref()
                .or(stored.damage.as_ref())
                .or(own_problem)
                .or(retries.as_ref())
            {
                Some(problem) => ("degraded", problem.as_str()),
                None if is_on_standby => ("ready", ON_STANDBY),
                None => ("ready", ""),
            }
        } else if process.pid.is_none() && !process.last_end.is_empty() {
            ("down", process.last_end.as_str())
        } else {
            ("starting", process.last_end.as_str())
        };
        // The output is shown to explain why a plugin is not connected.
        let last_output = if is_connected || is_on_standby {
            Vec::new()
        } else {
            process.last_output.iter().cloned().collect()
        };

        PluginStatus {
            state: state.to_owned(),
            detail: detail.to_owned(),
            pid: process.pid,
            restarts: process.restarts,
            last_output,
            files_digest: process.files_digest.clone(),
            queued: queue.unacknowledged + stored.waiting,
            dropped: queue.dropped.saturating_add(stored.dropped),
            late_replies,
            replicas: replicas as u32,
            uncounted_gaps: queue.uncounted_gaps,
            retrying: queue.retrying,
            warnings,
            ..PluginStatus::default()
        }
    }
}

/// Says why the observer is refusing events, if it is.
fn describe_retries(queue: &QueueStatus) -> Option<String> {
    if queue.retrying == 0 {
        return None;
    }
    let mut text = "has asked for a retry".to_owned();
    if !queue.retry_message.is_empty() {
        text += &format!(": {}", queue.retry_message);
    }
    Some(text)
}
