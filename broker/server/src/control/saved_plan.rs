//! Keeps the plan that is in force on disk, for the gateways that start while the broker is away.
//!
//! The file never has an older plan than a reload has put in force (promise P3). A file that is
//! deleted or damaged is written again, and the broker is not ready while that fails (promise P10).
//! All I/O runs on the blocking pool, one piece at a time, so a stalled disk holds one thread.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use hookwire_home::{Home, saved_plan};
use tokio::{
    sync::{Mutex, Notify, OwnedMutexGuard},
    task::spawn_blocking,
    time::timeout,
};

use super::Control;
use crate::deployment::Deployment;

/// The name under which [`Health`](crate::health::Health) lists a problem with the file.
const PART: &str = "saved plan";
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A disk that takes longer than this over a plan counts as stalled.
const STALLED_AFTER: Duration = Duration::from_secs(5);
const FIRST_SAVE_WITHIN: Duration = Duration::from_millis(500);

pub(super) struct PlanFile {
    /// Whoever holds this lock may write the file.
    home: Arc<Mutex<Home>>,
    /// Says that the file may differ from the plan in force.
    changed: Notify,
}

/// While this value lives, the saved plan is not put back to the one in force.
#[must_use]
pub(super) struct SavedForCommit {
    _lock: OwnedMutexGuard<Home>,
}

impl PlanFile {
    pub(super) fn new(home: &Home) -> std::io::Result<Self> {
        // The broker's environment may name a remote broker, whose plan this is not.
        let home = Home::at(home.path())?;
        Ok(Self {
            home: Arc::new(Mutex::new(home)),
            changed: Notify::new(),
        })
    }

    /// Has the plan in force saved soon.
    pub(super) fn save_soon(&self) {
        self.changed.notify_one();
    }
}

impl Control {
    /// Saves the plan of `new`. Call this as the last step that can fail a reload, and keep the
    /// result until `new` is in force. After an error, the saved plan is still the one in force.
    pub(super) async fn save_plan_for_commit(&self, new: &Deployment) -> Result<SavedForCommit> {
        let plan = new.table.shared_plan();
        let saving = async {
            let home = Arc::clone(&self.plan_file.home).lock_owned().await;
            // The check that this starts waits for the lock. If the reload is then not committed,
            // the check puts the plan in force back.
            self.plan_file.save_soon();
            // These are two steps so that a stalled write, once given up, replaces nothing.
            let staging = spawn_blocking(move || (saved_plan::stage(&home, &plan), home));
            let (staged, home) = staging.await?;
            let staged = staged?;
            let committing = spawn_blocking(move || staged.commit().map(|()| home));
            let lock = committing.await??;
            Ok(SavedForCommit { _lock: lock })
        };
        unless_stalled(saving).await.context(
            "the new plan cannot be saved, so a gateway could follow the old one; \
             make room in the home's `data` folder or make it writable, and reload again",
        )
    }

    /// Saves the plan that the broker starts with. A stalled disk keeps the broker from being
    /// ready, but not for long from deciding.
    pub(crate) async fn save_first_plan(&self) {
        if timeout(FIRST_SAVE_WITHIN, self.check_saved_plan())
            .await
            .is_err()
        {
            let problem = "has yet to be written, because the disk is slow".to_owned();
            self.lifecycle.health.report(PART, Some(problem));
            self.plan_file.save_soon();
        }
    }

    /// Saves the plan in force unless the file has it, and reports the outcome as the broker's
    /// health.
    async fn check_saved_plan(&self) {
        let saving = async {
            let home = Arc::clone(&self.plan_file.home).lock_owned().await;
            let plan = self.deployment().table.shared_plan();
            Ok(spawn_blocking(move || saved_plan::save(&home, &plan)).await??)
        };
        let problem = unless_stalled(saving).await.err().map(|error| {
            format!(
                "cannot be written, so a gateway that starts while the broker is away has no plan \
                 to follow: {error:#}; make room in that folder, or make it writable"
            )
        });
        self.lifecycle.health.report(PART, problem);
    }

    /// Checks the saved plan after each change, and every few seconds. This never returns.
    pub(crate) async fn keep_plan_saved(self: Arc<Self>) -> Result<()> {
        loop {
            // Either way, it is time for a check.
            let _ = timeout(CHECK_INTERVAL, self.plan_file.changed.notified()).await;
            self.check_saved_plan().await;
        }
    }
}

async fn unless_stalled<T>(saving: impl Future<Output = Result<T>>) -> Result<T> {
    match timeout(STALLED_AFTER, saving).await {
        Ok(outcome) => outcome,
        Err(_) => Err(anyhow!("the disk has not answered for {STALLED_AFTER:?}")),
    }
}
