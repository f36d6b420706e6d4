//! Which gateways are watching the plan, and which plan each has put to use.
//!
//! A reload uses this to say whether the new configuration really holds everywhere (promise P10).

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use hookwire_proto::v1::{Source, WatchPlanRequest};
use tokio::{sync::watch, time::timeout};

/// Each watcher's latest report, by the watcher's id.
type Reports = HashMap<u64, WatchPlanRequest>;

#[derive(Default)]
pub(crate) struct Gateways {
    reports: watch::Sender<Reports>,
    next_id: AtomicU64,
}

/// One gateway's entry, which is removed when this is dropped.
pub(crate) struct PlanWatcher {
    reports: watch::Sender<Reports>,
    id: u64,
}

impl Gateways {
    /// Adds a gateway that has no plan yet.
    pub(crate) fn register(&self) -> PlanWatcher {
        let watcher = PlanWatcher {
            reports: self.reports.clone(),
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
        };
        watcher.report(WatchPlanRequest::default());
        watcher
    }

    pub(super) fn count(&self) -> u32 {
        self.reports.borrow().len() as u32
    }

    /// Waits up to `limit` for every gateway to use this plan, and returns those that do not.
    pub(super) async fn lagging(&self, plan_id: &str, limit: Duration) -> Vec<Source> {
        let has_plan = |report: &WatchPlanRequest| report.applied_plan_id == plan_id;
        let mut reports = self.reports.subscribe();
        let confirmed = reports.wait_for(|reports| reports.values().all(has_plan));
        // Whether the wait succeeded shows in the list below.
        drop(timeout(limit, confirmed).await);

        let mut lagging = Vec::new();
        for report in self.reports.borrow().values() {
            if !has_plan(report) {
                lagging.push(report.source.clone().unwrap_or_default());
            }
        }
        lagging
    }
}

impl PlanWatcher {
    pub(crate) fn report(&self, report: WatchPlanRequest) {
        self.reports.send_modify(|reports| {
            reports.insert(self.id, report);
        });
    }
}

impl Drop for PlanWatcher {
    fn drop(&mut self) {
        self.reports.send_modify(|reports| {
            reports.remove(&self.id);
        });
    }
}
