//! Which gateways are following the plan, and which plan each has put to use.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use hookwire_proto::v1::{Source, WatchPlanRequest};
use tokio::{sync::watch, time::timeout};

type Reports = HashMap<u64, WatchPlanRequest>;

#[derive(Default)]
pub(crate) struct Gateways {
    reports: watch::Sender<Reports>,
    next_id: AtomicU64,
}

/// One gateway's place, which it has until this is dropped.
pub(crate) struct Follower {
    reports: watch::Sender<Reports>,
    id: u64,
}

impl Gateways {
    pub(crate) fn join(&self) -> Follower {
        let follower = Follower {
            reports: self.reports.clone(),
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
        };
        follower.report(WatchPlanRequest::default());
        follower
    }

    pub(super) fn count(&self) -> u32 {
        self.reports.borrow().len() as u32
    }

    /// Those that still lack this plan after `limit`.
    pub(super) async fn lagging(&self, plan_id: &str, limit: Duration) -> Vec<Source> {
        let (mut reports, lacks) = (self.reports.subscribe(), |it: &WatchPlanRequest| {
            it.applied_plan_id != plan_id
        });
        drop(
            timeout(
                limit,
                reports.wait_for(|reports| !reports.values().any(lacks)),
            )
            .await,
        );
        self.reports
            .borrow()
            .values()
            .filter(|it| lacks(it))
            .map(|it| it.source.clone().unwrap_or_default())
            .collect()
    }
}

impl Follower {
    pub(crate) fn report(&self, report: WatchPlanRequest) {
        self.reports
            .send_modify(|reports| drop(reports.insert(self.id, report)));
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.reports
            .send_modify(|reports| drop(reports.remove(&self.id)));
    }
}
