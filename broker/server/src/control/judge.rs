//! Decides past events with a configuration that is only being tried.

use std::{collections::HashSet, time::Duration};

use hookwire_proto::v1::{Decision, Event, Plan};
use tokio::time::{sleep, timeout};

use super::Control;
use crate::decision;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Has a broker of its own decide events as dry runs.
pub struct Judge<'a> {
    control: &'a Control,
    /// The profiles whose plugins have been waited for.
    started: HashSet<String>,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(control: &'a Control) -> Self {
        Self {
            control,
            started: HashSet::new(),
        }
    }

    /// Returns the plan, which says who decides each hook.
    pub fn plan(&self) -> Plan {
        self.control.deployment().table.plan().clone()
    }

    /// Returns `None` if the event's hook is unknown.
    pub async fn decide(&mut self, event: &Event) -> Option<Decision> {
        if self.started.insert(event.profile.clone()) {
            let limit = self.control.deployment().config.limits.unresponsive;
            // A plugin that has not started by then fails its calls, which the caller sees.
            drop(timeout(limit, self.until_started(&event.profile)).await);
        }
        let deployment = self.control.deployment();
        let (decision, _) = decision::dry_run(&deployment, &mut event.into(), false).await?;
        Some(decision)
    }

    /// A plugin that loads other code is still starting until its hooks are in force.
    async fn until_started(&self, name: &str) {
        loop {
            let Some(profile) = self.control.deployment().profile_for_event(name) else {
                return;
            };
            let mut states = profile.members.iter().map(|member| member.status(name));
            if !states.any(|it| it.state == "starting" && it.restarts == 0) {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
