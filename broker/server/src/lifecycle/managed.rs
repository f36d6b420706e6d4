//! What the lifecycle knows about one sidecar: what it was started from, which profiles it serves,
//! and who takes its events when it stops.

use std::{path::PathBuf, sync::Arc, time::Duration};

use hookwire_config::Config;
use hookwire_core::{
    exchange::Slot,
    lanes::Lanes,
    limits::QueueLimits,
    plugin::{Delivery, Plugin},
    routing::SidecarKey,
};
use hookwire_home::Home;
use hookwire_proto::v1::ProfileSettings;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{Lifecycle, polling::until, spec::SidecarSpec};
use crate::{clock, sidecar::Sidecar};

/// How long a reload waits for a server that the broker has not dialled before.
const DIALLED_WITHIN: Duration = Duration::from_secs(6);

pub(crate) struct ManagedSidecar {
    pub(crate) key: SidecarKey,
    pub(super) handle: Arc<Sidecar>,
    pub(super) spec: SidecarSpec,
    /// The lanes that must be connected for the sidecar to count as up.
    pub(super) lanes: Lanes,
    queue_limits: QueueLimits,
    /// The folder that holds each profile's data folder, if the broker launches the sidecar.
    data_root: Option<PathBuf>,
    /// Counts the leases. Closing the tracker is the request to stop, and the stop is due once the
    /// tracker is both closed and empty.
    pub(super) leases: TaskTracker,
    /// The handovers that are to be made when the sidecar has stopped.
    handovers: Mutex<Vec<Handover>>,
    /// Cancelled once the sidecar has stopped, and its process has ended.
    pub(super) ended: CancellationToken,
}

/// Keeps a sidecar that has been told to stop from beginning to drain.
#[derive(Clone)]
pub(super) struct Lease {
    pub(super) sidecar: Arc<ManagedSidecar>,
    _token: TaskTrackerToken,
}

/// One profile's place at a sidecar.
#[derive(Clone)]
pub(crate) struct Binding {
    managed: Arc<ManagedSidecar>,
    pub(crate) slot: Slot,
}

/// Where one profile's undelivered events go.
struct Handover {
    from: Slot,
    to: Binding,
}

impl Binding {
    pub(crate) fn sidecar(&self) -> &Arc<Sidecar> {
        &self.managed.handle
    }

    /// The sidecar's `kind` in `hookwire status`.
    pub(crate) fn kind(&self) -> &'static str {
        self.managed.spec.kind()
    }

    /// Arranges for `successor` to get the events that this sidecar leaves undelivered when it
    /// stops. The successor holds its own events back until then, which keeps them in order.
    pub(crate) fn hand_over_to(&self, successor: &Self) {
        if Arc::ptr_eq(&self.managed, &successor.managed) {
            return;
        }
        successor
            .sidecar()
            .update(|exchange| exchange.expect_handover(successor.slot));
        self.managed.handovers.lock().push(Handover {
            from: self.slot,
            to: successor.clone(),
        });
    }
}

impl ManagedSidecar {
    /// Describes the sidecar that runs `plugin` for `profile`. Nothing runs until its task does.
    pub(super) fn new(
        lifecycle: &Lifecycle,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> Arc<Self> {
        let spec = SidecarSpec::of(lifecycle, config, plugin, profile);
        let queue_limits = queue_limits(plugin);
        let handle = Sidecar::new(&plugin.name, queue_limits);
        let mut data_root = None;
        match spec {
            SidecarSpec::Launched(_) => {
                data_root = Some(lifecycle.home.data_dir().join(&plugin.name));
            }
            SidecarSpec::DialsIn(_) => handle.process.lock().last_end = "has not dialled in".into(),
            SidecarSpec::Dialled(..) => {}
            SidecarSpec::Published => handle.process.lock().is_elsewhere = true,
        }
        if !spec.is_launched() {
            handle.update(|exchange| exchange.expect_replicas());
        }

        let sidecar = Arc::new(Self {
            key: SidecarKey::of(plugin, profile),
            handle,
            spec,
            lanes: plugin.lanes(),
            queue_limits,
            data_root,
            leases: TaskTracker::new(),
            handovers: Mutex::default(),
            ended: CancellationToken::new(),
        });
        // This comes before the plugin can connect, so that its first `Welcome` has a profile.
        sidecar.bind(config, plugin, profile);
        sidecar
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        Lease {
            sidecar: Arc::clone(self),
            _token: self.leases.token(),
        }
    }

    /// Has the sidecar drain and stop, as soon as it has no lease.
    pub(super) fn request_stop(&self) {
        self.leases.close();
    }

    /// Has the sidecar serve `profile`, if it does not already.
    pub(super) fn bind(
        self: &Arc<Self>,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> Binding {
        // A shared process may be running already, and will hear of the folder at once.
        if plugin.shared
            && let Some(folder) = self.data_dir(profile)
            && let Err(error) = Home::create_private(&folder)
        {
            tracing::error!(%error, "cannot create {}", folder.display());
        }
        let settings = self.settings(config, plugin, profile);
        let slot = self
            .handle
            .update(|exchange| exchange.add_profile(profile, settings));
        Binding {
            managed: Arc::clone(self),
            slot,
        }
    }

    /// Whether the sidecar can serve under `config` without being replaced.
    pub(super) fn fits(
        &self,
        lifecycle: &Lifecycle,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> bool {
        if self.spec != SidecarSpec::of(lifecycle, config, plugin, profile)
            || self.queue_limits != queue_limits(plugin)
        {
            return false;
        }
        // The broker cannot restart a plugin that dials in, so that one takes new settings as it
        // runs.
        if matches!(self.spec, SidecarSpec::DialsIn(_)) {
            return true;
        }
        self.served().into_iter().all(|(_, profile, given)| {
            let wanted = self.wanted_settings(config, &profile);
            wanted.is_none_or(|wanted| wanted == given)
        })
    }

    /// Gives the sidecar the settings in `config`, and takes away the profiles that it has lost.
    pub(super) fn apply_settings(&self, config: &Config) {
        for (slot, profile, _) in self.served() {
            let wanted = self.wanted_settings(config, &profile);
            self.handle
                .update(|exchange| exchange.set_settings(slot, wanted));
        }
    }

    /// Waits for a new sidecar to connect, or says why it does not.
    pub(crate) async fn until_ready(&self, launched_within: Duration) -> Result<(), String> {
        let limit = match self.spec {
            SidecarSpec::Launched(_) => launched_within,
            SidecarSpec::Dialled(..) => DIALLED_WITHIN,
            // A plugin that dials in may not have been given its token yet.
            SidecarSpec::DialsIn(_) | SidecarSpec::Published => return Ok(()),
        };
        let has_exited =
            || self.spec.is_launched() && !self.handle.process.lock().last_end.is_empty();
        let outcome = timeout(limit, until(|| self.is_connected() || has_exited())).await;
        if outcome.is_ok() && !has_exited() {
            return Ok(());
        }

        let process = self.handle.process.lock();
        let mut why = process.last_end.clone();
        if why.is_empty() {
            why = format!("did not connect within {limit:?}");
        }
        for line in &process.last_output {
            why += &format!("\n  | {line}");
        }
        Err(why)
    }

    /// Waits until the sidecar has stopped. The caller must hold no set that has the sidecar.
    pub(crate) async fn until_ended(&self) {
        self.ended.cancelled().await;
    }

    pub(super) fn is_connected(&self) -> bool {
        self.handle.exchange().connected_lanes().covers(self.lanes)
    }

    /// Closes the exchange for good, and makes the handovers.
    pub(super) fn close(&self) {
        self.handle
            .update(|exchange| exchange.handle_close(clock::now()));
        for Handover { from, to } in self.handovers.lock().drain(..) {
            let entries = self
                .handle
                .update(|exchange| exchange.take_undelivered(from));
            to.sidecar()
                .update(|exchange| exchange.handle_handover(to.slot, entries));
        }
    }

    /// Returns the slot, name and settings of each profile that the sidecar serves. This is a copy,
    /// so that decisions do not wait for the lock while settings are compared.
    fn served(&self) -> Vec<(Slot, String, ProfileSettings)> {
        let mut served = Vec::new();
        for profile in self.handle.exchange().profiles() {
            served.push((profile.slot, profile.name.into(), profile.settings.clone()));
        }
        served
    }

    /// Returns `None` if `config` does not have this sidecar serve the profile.
    fn wanted_settings(&self, config: &Config, profile: &str) -> Option<ProfileSettings> {
        let mut plugins = config.routing.plugins_of(profile).iter();
        let plugin = plugins.find(|plugin| SidecarKey::of(plugin, profile) == self.key)?;
        Some(self.settings(config, plugin, profile))
    }

    fn settings(&self, config: &Config, plugin: &Plugin, profile: &str) -> ProfileSettings {
        let own_config = config.placeholders(profile).json(&plugin.config);
        let data_dir = self.data_dir(profile).unwrap_or_default();
        ProfileSettings {
            config: own_config.to_string().into(),
            data_dir: data_dir.display().to_string(),
        }
    }

    fn data_dir(&self, profile: &str) -> Option<PathBuf> {
        Some(self.data_root.as_ref()?.join(profile))
    }
}

fn queue_limits(plugin: &Plugin) -> QueueLimits {
    match plugin.delivery {
        Delivery::Memory(limits) => limits,
        // A store hands the sidecar only a bounded part of its queue at a time.
        Delivery::Durable(_) => QueueLimits::NONE,
    }
}
