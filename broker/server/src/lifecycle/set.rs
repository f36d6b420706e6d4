//! The sidecars that one routing table names.

use std::{collections::HashMap, sync::Arc};

use hookwire_config::Config;
use hookwire_core::{
    plugin::Plugin,
    routing::{Member, SidecarKey},
};
use hookwire_proto::v1::Registration;
use parking_lot::Mutex;

use super::{
    Lifecycle,
    managed::{Binding, Lease, ManagedSidecar},
};

/// The sidecars of one configuration, by the keys that its routing table uses. A set only grows.
pub(crate) struct SidecarSet {
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(super) config: Arc<Config>,
    /// A set's generation is higher than that of the set that it was made from.
    pub(super) generation: u64,
    pub(super) leases: Mutex<HashMap<SidecarKey, Lease>>,
}

impl SidecarSet {
    /// Returns the empty set that a broker starts with.
    pub(crate) fn first(lifecycle: Arc<Lifecycle>, config: Arc<Config>) -> Self {
        Self {
            lifecycle,
            config,
            generation: 0,
            leases: Mutex::default(),
        }
    }

    /// Returns a set for `config`, with those of this set's sidecars that can serve `profiles` as
    /// they are. The sidecars of the plugins named in `restart` are left out. This may block.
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
        let mut candidates = self.leases.lock().clone();
        let mut kept = HashMap::new();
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
        self.next_generation(config, kept)
    }

    /// Returns a successor with the same configuration and the same sidecars.
    pub(crate) fn unchanged_successor(&self) -> Self {
        self.next_generation(&self.config, self.leases.lock().clone())
    }

    /// Joins one of a profile's plugins to its sidecar, which is started if the set lacks it. This
    /// may block.
    pub(crate) fn bind(&self, member: &Member, profile: &str) -> Binding {
        let plugin = &member.configured;
        let mut leases = self.leases.lock();
        let lease = leases.entry(member.sidecar.clone()).or_insert_with(|| {
            self.lifecycle
                .start(self.generation, &self.config, plugin, profile)
        });
        let sidecar = Arc::clone(&lease.sidecar);
        drop(leases);
        sidecar.bind(&self.config, plugin, profile)
    }

    /// Returns what the sidecar with this key has registered, if it runs and has said.
    pub(crate) fn registration(&self, key: &SidecarKey) -> Option<Registration> {
        let leases = self.leases.lock();
        leases.get(key)?.sidecar.handle.registration.lock().clone()
    }

    pub(crate) fn all(&self) -> Vec<Arc<ManagedSidecar>> {
        let leases = self.leases.lock();
        let sidecars = leases.values().map(|lease| Arc::clone(&lease.sidecar));
        sidecars.collect()
    }

    /// Returns this set's sidecars that `other` lacks.
    pub(crate) fn difference(&self, other: &Self) -> Vec<Arc<ManagedSidecar>> {
        let mut sidecars = self.all();
        let theirs = other.leases.lock();
        sidecars.retain(|sidecar| {
            let same_key = theirs.get(&sidecar.key);
            same_key.is_none_or(|lease| !Arc::ptr_eq(&lease.sidecar, sidecar))
        });
        sidecars
    }

    fn next_generation(&self, config: &Arc<Config>, leases: HashMap<SidecarKey, Lease>) -> Self {
        Self {
            lifecycle: Arc::clone(&self.lifecycle),
            config: Arc::clone(config),
            generation: self.generation + 1,
            leases: Mutex::new(leases),
        }
    }
}
