//! What the lifecycle knows about one sidecar: what it was started from, and which profiles have a
//! place at it.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    ops::Bound,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use hookwire_config::Config;
use hookwire_core::{
    lanes::Lanes,
    limits::QueueLimits,
    plugin::{Delivery, Plugin},
    program::Program,
    routing::SidecarKey,
};
use hookwire_proto::v1::ProfileSettings;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    Generation, Lifecycle, idle::IdlePolicy, overlap::Predecessor, place::Place, polling::until,
    set::SidecarSet, spec::SidecarSpec,
};
use crate::{
    clock,
    sidecar::{Phase, Sidecar},
};

/// How long a reload waits for the first connection with a plugin that runs elsewhere.
const DIALLED_WITHIN: Duration = Duration::from_secs(6);

pub(crate) struct ManagedSidecar {
    pub(crate) key: SidecarKey,
    pub(super) handle: Arc<Sidecar>,
    pub(super) spec: SidecarSpec,
    /// The lanes that must be connected for the sidecar to count as up.
    pub(super) lanes: Lanes,
    queue_limits: QueueLimits,
    pub(super) is_plain_builtin: bool,
    pub(super) may_overlap: bool,
    /// The sidecars that must end before this one starts. There are none if it may overlap.
    pub(super) predecessors: Mutex<Vec<Predecessor>>,
    /// `None` if the process keeps running while it has nothing to do.
    pub(super) idle_policy: Mutex<Option<IdlePolicy>>,
    /// The folder that holds each profile's data folder, if the broker launches the sidecar.
    data_root: Option<PathBuf>,
    /// The folders that did not exist before the sidecar needed them.
    pub(super) created_folders: Mutex<BTreeSet<PathBuf>>,
    /// The generation of the set that has started the sidecar.
    pub(super) started_by: Generation,
    /// The newest generation that has had the sidecar in force.
    generation: Mutex<Generation>,
    /// The places by profile.
    places: Mutex<BTreeMap<String, Arc<Place>>>,
    /// Notified when a place begins to wait for its data folder.
    pub(super) profile_joined: Notify,
    /// Counts the leases. The tracker is closed along with the request to stop.
    pub(super) leases: TaskTracker,
    /// Cancelled when the sidecar is told to stop.
    pub(super) stop_requested: CancellationToken,
    /// Cancelled once the sidecar has stopped, and its process has ended.
    pub(super) ended: CancellationToken,
}

/// Keeps a sidecar that has been told to stop from beginning to drain.
#[derive(Clone)]
pub(super) struct Lease {
    pub(super) sidecar: Arc<ManagedSidecar>,
    _token: TaskTrackerToken,
}

impl ManagedSidecar {
    /// Describes the sidecar that runs `plugin` for `profile`. Nothing runs until its task does.
    pub(super) fn new(set: &SidecarSet, plugin: &Arc<Plugin>, profile: &str) -> Arc<Self> {
        let (lifecycle, config) = (&set.lifecycle, &set.config);
        let spec = SidecarSpec::of(lifecycle, config, plugin, profile);
        let queue_limits = queue_limits(plugin);
        let handle = Sidecar::new(&plugin.name, queue_limits);
        handle
            .on_declared
            .get_or_init(|| Arc::clone(&lifecycle.registered));
        let mut data_root = None;
        match spec {
            SidecarSpec::Launched(_) => {
                data_root = Some(lifecycle.home.data_dir().join(&plugin.name));
            }
            SidecarSpec::DialsIn(_) => handle.process.lock().last_end = "has not dialled in".into(),
            SidecarSpec::Dialled(..) => {}
            SidecarSpec::Published => handle.process.lock().is_elsewhere = true,
        }
        if spec != SidecarSpec::Published {
            handle.startup.set_phase(Phase::Starting);
        }
        if !spec.is_launched() {
            handle.update(|exchange| exchange.expect_replicas());
        }

        let sidecar = Arc::new(Self {
            key: SidecarKey::of(plugin, profile),
            handle,
            spec,
            // Whether a plugin has anything to be invoked is its own business.
            lanes: Lanes {
                invocations: false,
                ..plugin.lanes()
            },
            queue_limits,
            is_plain_builtin: plugin.is_plain_builtin(),
            may_overlap: plugin.may_overlap,
            predecessors: Mutex::default(),
            idle_policy: Mutex::default(),
            data_root,
            created_folders: Mutex::default(),
            started_by: set.generation,
            generation: Mutex::new(Generation::STAGED),
            places: Mutex::default(),
            profile_joined: Notify::new(),
            leases: TaskTracker::new(),
            stop_requested: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        // This comes before the plugin can connect, so that its first `Welcome` has a profile.
        sidecar.serve(&sidecar.place(profile), config, plugin, Generation::STAGED);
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
        self.stop_requested.cancel();
    }

    /// Notes that an active set has the sidecar. Only from then on does the token of a plugin that
    /// dials in lead here, and never for a set that has been replaced.
    pub(super) fn put_in_force(&self, lifecycle: &Lifecycle, generation: Generation) {
        let earlier = std::mem::replace(&mut *self.generation.lock(), generation);
        if let SidecarSpec::DialsIn(token) = self.spec
            && earlier == Generation::STAGED
            && generation == lifecycle.generation_in_force()
        {
            lifecycle.tokens.register(token, &self.handle);
        }
    }

    /// Lets a new guard that dials in connect before the commit, and waits a moment for it, so that
    /// canaries can try it. A token that leads to another sidecar stays with that one.
    pub(super) async fn let_dial_in_for_trial(&self, lifecycle: &Lifecycle) {
        if let SidecarSpec::DialsIn(token) = self.spec
            && self.lanes.decisions
            && lifecycle.tokens.holder(token).is_none()
        {
            lifecycle.tokens.register(token, &self.handle);
            // A guard that stays away fails each canary that needs it.
            drop(timeout(DIALLED_WITHIN, until(|| self.has_started())).await);
            self.handle.startup.set_phase(Phase::Settled);
        }
    }

    pub(super) fn generation(&self) -> Generation {
        *self.generation.lock()
    }

    pub(super) fn has_been_in_force(&self) -> bool {
        self.generation() != Generation::STAGED
    }

    /// Returns the profile's place, which is made if there is none.
    pub(super) fn place(&self, profile: &str) -> Arc<Place> {
        let mut places = self.places.lock();
        let place = places.entry(profile.to_owned()).or_insert_with(|| {
            // A process for one profile is started only once its folder exists.
            let awaits_folder = self.spec.is_launched() && self.key.profile().is_none();
            let folder = self.data_dir(profile);
            Arc::new(Place::new(&self.handle, profile, folder, awaits_folder))
        });
        Arc::clone(place)
    }

    /// Returns all the places. The lock is taken for one at a time, so that no decision waits.
    pub(super) fn places(&self) -> Vec<Arc<Place>> {
        let after = |profile: &str| {
            let places = self.places.lock();
            let mut later = places.range::<str, _>((Bound::Excluded(profile), Bound::Unbounded));
            later.next().map(|(_, place)| Arc::clone(place))
        };
        iter::successors(after(""), |place| after(&place.profile)).collect()
    }

    /// Removes the places that are withdrawn and that nothing refers to, so that profiles which
    /// come and go leave nothing behind.
    pub(super) fn remove_unused_places(&self) {
        for place in self.places() {
            let mut places = self.places.lock();
            // Only this loop and the map have the place, and the lock keeps others from getting it.
            if Arc::strong_count(&place) == 2
                && place.settings().is_none()
                && self.handle.remove_profile(place.slot, &place.profile)
            {
                places.remove(&place.profile);
            }
        }
    }

    /// Serves one of the sidecar's places with the settings of `plugin`.
    pub(super) fn serve(
        &self,
        place: &Place,
        config: &Config,
        plugin: &Arc<Plugin>,
        generation: Generation,
    ) {
        self.handle.grant_callbacks(&place.profile, plugin);
        if plugin.lanes().decisions {
            self.handle.update(|exchange| exchange.expect_calls());
        }
        place.serve(self.settings(config, plugin, &place.profile), generation);
        if place.awaits_folder() {
            self.profile_joined.notify_one();
        }
    }

    pub(super) fn set_queue_limits(&self, plugin: &Plugin) {
        self.handle
            .update(|exchange| exchange.set_queue_limits(queue_limits(plugin)));
    }

    /// Whether the sidecar serves `profile` with the settings that `config` has for it.
    pub(super) fn is_up_to_date(&self, config: &Config, profile: &str) -> bool {
        let place = self.places.lock().get(profile).cloned();
        place.and_then(|place| place.settings()) == self.wanted_settings(config, profile)
    }

    /// Whether the sidecar can serve under `config` without being replaced.
    pub(super) fn fits(
        &self,
        lifecycle: &Lifecycle,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> bool {
        if self.spec != SidecarSpec::of(lifecycle, config, plugin, profile) {
            return false;
        }
        // The broker cannot restart a plugin that dials in, so that one takes new settings and
        // limits as it runs.
        if matches!(self.spec, SidecarSpec::DialsIn(_)) {
            return true;
        }
        if self.queue_limits != queue_limits(plugin) {
            return false;
        }

        let (mut is_any_changed, mut is_any_unchanged) = (false, false);
        for place in self.places() {
            if let Some(given) = place.settings()
                && let Some(wanted) = self.wanted_settings(config, &place.profile)
            {
                is_any_changed |= given != wanted;
                is_any_unchanged |= given == wanted;
            }
        }
        // A shared builtin takes new settings as it runs too, if that spares any profile a restart.
        let is_builtin = matches!(plugin.program, Program::Builtin(_));
        !is_any_changed || (is_builtin && is_any_unchanged)
    }

    /// Waits for a new sidecar to connect, or says why it does not.
    pub(crate) async fn until_ready(&self, launched_within: Duration) -> Result<(), String> {
        let limit = match self.spec {
            SidecarSpec::Launched(_) if self.awaits_commit() => return Ok(()),
            SidecarSpec::Launched(_) => launched_within,
            SidecarSpec::Dialled(..) => DIALLED_WITHIN,
            // A plugin that dials in may not have been given its token yet.
            SidecarSpec::DialsIn(_) | SidecarSpec::Published => return Ok(()),
        };
        // The process may have to wait for its turn to start, and that time does not count. The
        // supervisor ends a process that takes too long from then on.
        let startup = &self.handle.startup;
        if self.spec.is_launched() {
            startup.until_tried().await;
        }
        let is_up = || self.is_connected() || startup.is_on_standby();
        let has_exited =
            || self.spec.is_launched() && !self.handle.process.lock().last_end.is_empty();
        let outcome = timeout(limit, until(|| is_up() || has_exited())).await;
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
        let connected = self.handle.exchange().connected_lanes();
        !connected.is_empty() && connected.covers(self.lanes)
    }

    /// Whether a start has come far enough. Calls do not need the observer's lane.
    pub(super) fn has_started(&self) -> bool {
        let connected = self.handle.exchange().connected_lanes();
        if self.lanes.decisions {
            connected.decisions
        } else {
            !connected.is_empty()
        }
    }

    /// Closes the exchange for good. What is undelivered stays there for a handover.
    pub(super) fn close(&self) {
        self.handle
            .update(|exchange| exchange.handle_close(clock::now()));
        self.handle.startup.set_phase(Phase::Settled);
    }

    /// Returns `None` if `config` does not have this sidecar serve the profile.
    pub(super) fn wanted_settings(
        &self,
        config: &Config,
        profile: &str,
    ) -> Option<ProfileSettings> {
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
