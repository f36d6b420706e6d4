//! Stops the builtins that have nothing to do, so that memory grows with the profiles that are at
//! work, and not with those that are configured.
//!
//! Every process is started once, so `status` and a reload have seen it work with its settings
//! (promise P10). Beyond the first `limits.resident_plugins`, a builtin is then stopped until its
//! next call or event. No process is shared to save memory, so promises P5 and P8 hold as they do
//! for a few profiles. Only builtins are stopped, because any other program may keep state.

use std::time::Duration;

use hookwire_config::Config;
use hookwire_core::plugin::Plugin;
use tokio::time::sleep;

use super::{managed::ManagedSidecar, task::SidecarTask};
use crate::clock;

/// A hook with a shorter budget leaves no time to start a process on a busy machine.
const MIN_BUDGET: Duration = Duration::from_secs(2);

/// When a sidecar's process is stopped for having nothing to do.
#[derive(Clone, Copy)]
pub(super) struct IdlePolicy {
    /// How long after its last work the process is stopped.
    after: Duration,
    /// A process that took longer than this to start is kept, since calls would wait too long.
    max_start: Duration,
}

impl IdlePolicy {
    /// Returns `None` if the process is to keep running. `position` is the number of sidecars that
    /// were started before this one.
    fn of(config: &Config, plugin: &Plugin, position: usize) -> Option<Self> {
        if !plugin.is_plain_builtin() || plugin.shared || position < config.limits.resident_plugins
        {
            return None;
        }
        let budget = shortest_budget(config, plugin);
        (budget >= MIN_BUDGET).then_some(Self {
            after: config.limits.idle,
            max_start: budget,
        })
    }
}

impl ManagedSidecar {
    /// Sets when the process is stopped for idleness. `position` sidecars have started before it.
    pub(super) fn apply_idle_policy(&self, config: &Config, position: usize) {
        let Some(profile) = self.key.profile() else {
            return;
        };
        let mut plugins = config.routing.plugins_of(profile).iter();
        let plugin = plugins.find(|plugin| plugin.name == self.key.plugin());
        let policy = plugin.and_then(|plugin| IdlePolicy::of(config, plugin, position));
        *self.idle_policy.lock() = policy;
        // A process that is to keep running from now on must be started again.
        if policy.is_none() && self.handle.startup.is_on_standby() {
            self.handle.startup.note_work();
        }
    }
}

/// Returns the shortest budget among the hooks that the plugin decides.
fn shortest_budget(config: &Config, plugin: &Plugin) -> Duration {
    let catalogue = &config.routing.catalogue;
    let mut shortest = Duration::MAX;
    for (name, hook) in &catalogue.hooks {
        if let Some(index) = plugin.subscription(name, catalogue)
            && plugin.subscriptions[index].roles.decides()
        {
            shortest = shortest.min(Duration::from_millis(hook.budget_ms.into()));
        }
    }
    shortest
}

/// Returns once the sidecar has become idle, and its process is to be ended. A process that has
/// never had any work becomes idle at once.
pub(super) async fn until_idle(task: &SidecarTask, start_took: Duration) {
    let sidecar = task.sidecar();
    let mut worked_at = None;
    loop {
        let now = clock::now();
        let is_busy = sidecar.is_busy_with(task.managed.key.profile().unwrap_or_default());
        if sidecar.startup.take_work() || is_busy || sidecar.exchange().has_in_flight() {
            worked_at = Some(now);
        }
        let policy = *task.managed.idle_policy.lock();
        if let Some(policy) = policy
            && start_took <= policy.max_start
            && worked_at.is_none_or(|at| now - at >= policy.after)
            && task.managed.is_connected()
            && sidecar.try_become_idle()
        {
            return;
        }
        sleep(task.check_interval()).await;
    }
}
