//! The sidecars that one routing table names.
//!
//! Nothing here does I/O or waits, and each lock is held for one entry at a time. The thread that
//! decides may therefore bind a profile.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::future::join_all;
use hookwire_config::Config;
use hookwire_core::{
    plugin::Plugin,
    routing::{Declared, Member, SidecarKey},
};
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Generation, Lifecycle,
    handover::Binding,
    managed::{Lease, ManagedSidecar},
    place::Place,
    spec::SidecarSpec,
};
use crate::descriptors::Need;

/// The sidecars of one configuration, by the keys that its routing table uses.
///
/// A set is *staged* until it is activated. A staged set starts the sidecars that it lacks, but
/// changes nothing at those that it shares with other sets.
pub(crate) struct SidecarSet {
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(super) config: Arc<Config>,
    pub(super) generation: Generation,
    is_active: AtomicBool,
    leases: Mutex<IndexMap<SidecarKey, Lease>>,
    places: Mutex<Vec<BoundPlace>>,
}

/// A place that a set has bound.
#[derive(Clone)]
struct BoundPlace {
    sidecar: Arc<ManagedSidecar>,
    place: Arc<Place>,
    plugin: Arc<Plugin>,
    _lease: TaskTrackerToken,
}

impl SidecarSet {
    /// Returns the empty set that a broker starts with, which is active.
    pub(crate) fn first(lifecycle: Arc<Lifecycle>, config: Arc<Config>) -> Self {
        lifecycle.tokens.expect(&[&config]);
        let set = Self::staged(&lifecycle, &config, IndexMap::new());
        set.activate();
        set
    }

    /// Reads each sidecar's `env_from` file again, for [`Self::successor`] to go by.
    pub(crate) async fn check_env_files(&self) {
        let sidecars = self.all();
        let mut checks = Vec::new();
        for sidecar in &sidecars {
            if let SidecarSpec::Launched(launch) = &sidecar.spec {
                checks.push(launch.check_env_file(&self.lifecycle));
            }
        }
        join_all(checks).await;
    }

    /// Returns a staged set for `config`, with those of this set's sidecars that can serve
    /// `profiles` without a restart. The sidecars of the plugins in `restart` are left out.
    pub(crate) fn successor<'a>(
        &self,
        config: &Arc<Config>,
        profiles: impl Iterator<Item = &'a str>,
        restart: &[String],
    ) -> Self {
        let fits = |sidecar: &ManagedSidecar, plugin: &Plugin, profile: &str| {
            !restart.contains(&plugin.name)
                && sidecar.fits(&self.lifecycle, config, plugin, profile)
        };
        // Each candidate is taken out as it is judged, so a shared sidecar is judged only once.
        let mut candidates: HashMap<_, _> = self.leases().collect();
        let mut kept = IndexMap::new();
        for profile in profiles {
            for plugin in config.routing.plugins_of(profile) {
                let key = SidecarKey::of(plugin, profile);
                if let Some(lease) = candidates.remove(&key)
                    && fits(&lease.sidecar, plugin, profile)
                {
                    kept.insert(key, lease);
                }
            }
        }
        Self::staged(&self.lifecycle, config, kept)
    }

    /// Returns a staged set with the same configuration and the same sidecars.
    pub(crate) fn unchanged_successor(&self) -> Self {
        Self::staged(&self.lifecycle, &self.config, self.leases().collect())
    }

    /// Takes the sidecars that serve only one profile out of this staged set, unless that profile
    /// `is_served`.
    pub(crate) fn retain_profiles(&self, is_served: impl Fn(&str) -> bool) {
        let mut leases = self.leases.lock();
        leases.retain(|key, _| key.profile().is_none_or(&is_served));
    }

    pub(crate) fn has(&self, key: &SidecarKey) -> bool {
        self.leases.lock().contains_key(key)
    }

    /// Returns a set through which this staged set's guards can be tried in `profiles`. The result
    /// is never to be activated.
    ///
    /// A running guard does not hear of new profiles and settings before the commit. The result
    /// leaves such a guard out, and so starts one of its own that does have them. That is
    /// impossible for a guard that dials in or may not overlap, which is told of a new profile for
    /// the trial's time.
    pub(crate) fn for_trial(&self, profiles: &[String]) -> Self {
        let mut leases: IndexMap<_, _> = self.leases().collect();
        for profile in profiles {
            for plugin in self.config.routing.plugins_of(profile) {
                let key = SidecarKey::of(plugin, profile);
                let Some(Lease { sidecar, .. }) = leases.get(&key) else {
                    continue;
                };
                if !plugin.lanes().decisions || sidecar.is_up_to_date(&self.config, profile) {
                    continue;
                }
                if matches!(sidecar.spec, SidecarSpec::DialsIn(_)) || !sidecar.may_overlap {
                    let place = sidecar.place(profile);
                    sidecar.serve(&place, &self.config, plugin, Generation::STAGED);
                } else {
                    leases.swap_remove(&key);
                }
            }
        }
        Self::staged(&self.lifecycle, &self.config, leases)
    }

    /// Waits for the guards of `profiles` that dial in, and that no set in force has.
    pub(crate) async fn let_dial_in_for_trial(&self, profiles: Vec<&str>) {
        let mut sidecars = Vec::new();
        for profile in profiles {
            for plugin in self.config.routing.plugins_of(profile) {
                sidecars.extend(self.get(&SidecarKey::of(plugin, profile)));
            }
        }
        let waits = sidecars
            .iter()
            .map(|sidecar| sidecar.let_dial_in_for_trial(&self.lifecycle));
        join_all(waits).await;
    }

    /// Whether the sidecar of `plugin` serves `profile` with this set's settings.
    pub(crate) fn is_up_to_date(&self, plugin: &Plugin, profile: &str) -> bool {
        let sidecar = self.get(&SidecarKey::of(plugin, profile));
        sidecar.is_some_and(|sidecar| sidecar.is_up_to_date(&self.config, profile))
    }

    /// Whether the sidecar of `plugin` cannot start before this set is in force.
    pub(crate) fn awaits_commit(&self, plugin: &Plugin, profile: &str) -> bool {
        let sidecar = self.get(&SidecarKey::of(plugin, profile));
        sidecar.is_some_and(|sidecar| sidecar.awaits_commit())
    }

    /// Joins one of a profile's plugins to its sidecar, which is started if the set lacks it.
    pub(crate) fn bind(&self, member: &Member, profile: &str) -> Binding {
        let plugin = &member.configured;
        let sidecar = self.get(&member.sidecar);
        let sidecar = sidecar.unwrap_or_else(|| self.start(plugin, profile));
        let place = sidecar.place(profile);

        if self.is_active.load(Ordering::Relaxed) {
            sidecar.serve(&place, &self.config, plugin, self.generation);
        } else if sidecar.started_by == self.generation {
            sidecar.serve(&place, &self.config, plugin, Generation::STAGED);
        }
        self.places.lock().push(BoundPlace {
            sidecar: Arc::clone(&sidecar),
            place: Arc::clone(&place),
            plugin: Arc::clone(plugin),
            _lease: place.leases.token(),
        });
        Binding {
            lifecycle: Arc::clone(&self.lifecycle),
            managed: sidecar,
            slot: place.slot,
        }
    }

    /// Gives the sidecars this set's profiles and settings, and the tokens of those that dial in.
    /// Call this before any other thread can use the set.
    pub(crate) fn activate(&self) {
        self.is_active.store(true, Ordering::Relaxed);
        self.lifecycle.set_in_force(self.generation, &self.config);
        for (position, sidecar) in self.all().iter().enumerate() {
            sidecar.put_in_force(&self.lifecycle, self.generation);
            sidecar.apply_idle_policy(&self.config, position);
        }
        let places = self.places.lock().clone();
        for bound in places {
            let sidecar = bound.sidecar;
            sidecar.serve(&bound.place, &self.config, &bound.plugin, self.generation);
            sidecar.set_queue_limits(&bound.plugin);
        }
    }

    /// Returns what the sidecar with this key has declared, if it runs.
    pub(crate) fn declared(&self, key: &SidecarKey) -> Declared {
        let declared = self.get(key).map(|it| it.handle.declared.lock().clone());
        declared.unwrap_or_default()
    }

    pub(crate) fn all(&self) -> Vec<Arc<ManagedSidecar>> {
        self.leases().map(|(_, lease)| lease.sidecar).collect()
    }

    /// Returns this set's sidecars that `other` lacks.
    pub(crate) fn difference(&self, other: &Self) -> Vec<Arc<ManagedSidecar>> {
        let mut sidecars = self.all();
        sidecars.retain(|sidecar| {
            let same_key = other.get(&sidecar.key);
            same_key.is_none_or(|theirs| !Arc::ptr_eq(&theirs, sidecar))
        });
        sidecars
    }

    fn staged(
        lifecycle: &Arc<Lifecycle>,
        config: &Arc<Config>,
        leases: IndexMap<SidecarKey, Lease>,
    ) -> Self {
        Self {
            lifecycle: Arc::clone(lifecycle),
            config: Arc::clone(config),
            generation: lifecycle.next_generation(),
            is_active: AtomicBool::new(false),
            leases: Mutex::new(leases),
            places: Mutex::default(),
        }
    }

    fn get(&self, key: &SidecarKey) -> Option<Arc<ManagedSidecar>> {
        Some(Arc::clone(&self.leases.lock().get(key)?.sidecar))
    }

    fn leases(&self) -> impl Iterator<Item = (SidecarKey, Lease)> {
        (0..).map_while(|index| {
            let leases = self.leases.lock();
            let (key, lease) = leases.get_index(index)?;
            Some((key.clone(), lease.clone()))
        })
    }

    /// Starts the sidecar that runs `plugin` for `profile`, unless another thread just has.
    fn start(&self, plugin: &Arc<Plugin>, profile: &str) -> Arc<ManagedSidecar> {
        let sidecar = ManagedSidecar::new(self, plugin, profile);
        let mut leases = self.leases.lock();
        if let Some(lease) = leases.get(&sidecar.key) {
            return Arc::clone(&lease.sidecar);
        }
        let (position, _) = leases.insert_full(sidecar.key.clone(), sidecar.lease());
        drop(leases);
        sidecar.apply_idle_policy(&self.config, position);

        if self.is_active.load(Ordering::Relaxed) {
            sidecar.put_in_force(&self.lifecycle, self.generation);
        }
        self.lifecycle
            .start(self, &sidecar, Need::of(&self.config, plugin));
        sidecar
    }
}
