//! Keeps a gateway's plan and the [saved plan](hookwire_home::saved_plan) in step (promise P3).
//!
//! While the broker is away, the gateway follows the saved plan, and any that replaces it. While
//! the broker is connected, the gateway saves each new plan and repairs the file, unless the broker
//! does that itself. One task does this, with its I/O on the blocking pool, so a stalled disk
//! delays no decision.

use std::{io, sync::Arc, time::Duration};

use hookwire_home::{Home, saved_plan};
use hookwire_proto::v1::Plan;
use tokio::{task::spawn_blocking, time::timeout};

use super::{decide, link::Link, plan::Absence};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Runs until its task is aborted.
pub(super) async fn keep_in_step(link: Arc<Link>, home: Home) {
    let mut file = PlanFile {
        link: &link,
        home,
        last_read: None,
        last_plan: None,
        is_kept_by_broker: false,
        problem: String::new(),
    };
    loop {
        let (plan, was_connected) = {
            let state = link.state();
            (state.plan.clone(), state.is_connected())
        };
        let plan = file.check(plan).await;
        link.confirm(plan.as_deref());

        let change = link.wait_until(|state| {
            state.is_connected() != was_connected || !is_same(&state.plan, &plan)
        });
        if was_connected && file.is_kept_by_broker {
            change.await;
        } else {
            // Either way, it is time for a check.
            let _ = timeout(CHECK_INTERVAL, change).await;
        }
    }
}

struct PlanFile<'a> {
    link: &'a Link,
    home: Home,
    /// What the file held when it was last accounted for.
    last_read: Option<Arc<Plan>>,
    /// The gateway's plan after the last check.
    last_plan: Option<Arc<Plan>>,
    is_kept_by_broker: bool,
    /// The last problem that was logged, so that the log has each one once.
    problem: String,
}

impl PlanFile<'_> {
    /// Compares the file with the gateway's `plan`, and returns the plan that the gateway has then.
    async fn check(&mut self, mut plan: Option<Arc<Plan>>) -> Option<Arc<Plan>> {
        let saved = self.read(plan.is_none()).await;
        let on_disk = saved.clone().ok();
        let has_file_changed = on_disk != self.last_read;

        if let Some(own) = &plan
            && on_disk != plan
            && !self.is_kept_by_broker
        {
            // If another process has changed the file, its plan may be the newer one. Only the
            // broker can tell.
            let is_next = !has_file_changed && !is_same(&plan, &self.last_plan);
            if is_next || decide::is_current(self.link, own).await {
                self.write(Arc::clone(own)).await;
                self.last_plan.clone_from(&plan);
                return plan;
            }
        }

        let is_news = plan.is_none() || (has_file_changed && on_disk.is_some());
        if is_news && self.link.follow_saved(plan.as_ref(), saved) {
            plan.clone_from(&on_disk);
        }
        if on_disk == plan || self.is_kept_by_broker {
            self.last_read = on_disk;
        }
        self.last_plan.clone_from(&plan);
        plan
    }

    async fn read(&mut self, is_needed: bool) -> Result<Arc<Plan>, Absence> {
        let home = self.home.clone();
        let reading = spawn_blocking(move || {
            let is_kept_by_broker = saved_plan::is_kept_by_broker(&home);
            (is_kept_by_broker, saved_plan::load(&home))
        });
        let (is_kept_by_broker, loaded) = reading.await.map_err(|_| Absence::Unusable)?;
        self.is_kept_by_broker = is_kept_by_broker;
        match loaded {
            Ok(Some(plan)) => Ok(Arc::new(plan)),
            Ok(None) => Err(Absence::NeverSaved),
            Err(error) => {
                // A connection that is new to this home has no file yet, which is no problem.
                if is_needed && error.kind() != io::ErrorKind::NotFound {
                    self.warn("ignoring the saved plan", &error);
                }
                Err(Absence::Unusable)
            }
        }
    }

    async fn write(&mut self, plan: Arc<Plan>) {
        let (home, saved) = (self.home.clone(), Arc::clone(&plan));
        let saving = spawn_blocking(move || saved_plan::save(&home, &saved));
        match saving.await.map_err(io::Error::other).flatten() {
            Ok(()) => {
                self.last_read = Some(plan);
                self.problem.clear();
            }
            Err(error) => self.warn(
                "cannot save the plan, so a process that starts without the broker will lack it",
                &error,
            ),
        }
    }

    fn warn(&mut self, message: &str, error: &io::Error) {
        let problem = format!("{message}: {}", error.kind());
        if self.problem != problem {
            tracing::warn!(%error, "{message}");
            self.problem = problem;
        }
    }
}

fn is_same(one: &Option<Arc<Plan>>, other: &Option<Arc<Plan>>) -> bool {
    one.as_ref().map(Arc::as_ptr) == other.as_ref().map(Arc::as_ptr)
}
