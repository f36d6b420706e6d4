//! How unlisted profiles join a deployment, and how idle ones are evicted from it.
//!
//! An eviction has two steps. The profile first loses only its place, which takes no time, so that
//! another can join at once. The next deployment then leaves the profile out, which stops its
//! sidecars as any reload would. A profile that comes back in between gets a place like any other,
//! and keeps its sidecars.
//!
//! A profile is never evicted while it has a call under way, an undelivered event, an open session
//! or a bypass. So an eviction loses nothing but counts (promises P6 and P7).

use std::{collections::HashSet, sync::Arc, time::Duration};

use hookwire_config::Store;
use hookwire_core::routing::{ProfileRoutes, TOO_MANY_UNLISTED};
use hookwire_proto::{canonical::EncodedEvent, names};
use indexmap::IndexMap;

use super::{BoundProfile, Deployment};
use crate::{
    clock,
    descriptors::{FOR_GATEWAYS, Need, Shortage},
};

type Profiles = IndexMap<String, Arc<BoundProfile>>;

impl Deployment {
    /// Gives an unlisted profile a place, and starts its plugins unless they still run.
    pub(super) fn add_unlisted(&self, name: &str) -> Option<Arc<BoundProfile>> {
        if !names::is_valid(name) {
            return None;
        }
        let mut unlisted = self.unlisted.write();
        // Another thread may have added the profile since the caller looked.
        let known = unlisted.get(name).cloned();
        if known.as_ref().is_some_and(|known| !known.is_evicted()) {
            return known;
        }
        if !self.make_room(&unlisted, name) {
            self.newcomers.lock().handle_refusal(name, clock::now());
            return None;
        }
        if let Some(profile) = known {
            profile.usage().note_use();
            profile.usage().set_evicted(false);
            return Some(profile);
        }

        tracing::info!(
            profile = name,
            "first event of a profile that is not listed"
        );
        let declarations = |key: &_| self.sidecars.declared(key);
        let routes = ProfileRoutes::compile(&self.config.routing, name, &declarations);
        let profile = BoundProfile::new(Arc::new(routes), &self.sidecars, None);
        unlisted.insert(name.to_owned(), Arc::clone(&profile));
        Some(profile)
    }

    /// Returns why an event is blocked before any plugin is asked, if it is. `profile` is `None` if
    /// the event's profile is not served.
    pub(crate) fn refusal(
        &self,
        profile: Option<&BoundProfile>,
        event: &EncodedEvent,
    ) -> Option<String> {
        let routes = profile.map(|profile| profile.table.as_ref());
        let reason = self.table.refusal(routes, event)?;
        if reason == TOO_MANY_UNLISTED
            && let Err(shortage) = self.check_descriptors(event.profile(), FOR_GATEWAYS)
        {
            return Some(format!("the profile's guards cannot start: {shortage}."));
        }
        Some(reason)
    }

    /// Takes the places of the profiles that have been idle for `limits.idle`, and returns whether
    /// this deployment now has any evicted profile. Call this about once a second.
    pub(crate) fn evict_idle(&self) -> bool {
        let profiles: Vec<_> = self.unlisted.read().values().cloned().collect();
        for profile in &profiles {
            let idle_for = profile.usage().idle_for(clock::now());
            if self.is_needed(profile) {
                profile.usage().note_use();
            } else if idle_for >= Some(self.config.limits.idle) {
                self.evict(profile);
            }
        }
        profiles.iter().any(|profile| profile.is_evicted())
    }

    /// Notes which profiles have a session that is yet to be closed. `find_open` gives their names.
    pub(crate) fn note_open_sessions<'a>(&self, find_open: impl FnOnce() -> HashSet<&'a str>) {
        if self.unlisted.read().is_empty() {
            return;
        }
        let open = find_open();
        for (name, profile) in self.unlisted.read().iter() {
            let has_open_session = open.contains(name.as_str());
            profile.usage().set_has_open_session(has_open_session);
        }
    }

    /// Returns the unlisted profiles that the next deployment is to have.
    pub(super) fn unlisted_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (name, profile) in self.unlisted.read().iter() {
            if !profile.is_evicted() {
                names.push(name.clone());
            }
        }
        names
    }

    /// Returns whether there is a place for the profile called `name`, if need be after evicting
    /// another.
    fn make_room(&self, unlisted: &Profiles, name: &str) -> bool {
        let max = self.config.routing.max_unlisted;
        let evicted = unlisted.values().filter(|it| it.is_evicted()).count();
        if unlisted.len() - evicted < max && self.check_descriptors(name, FOR_GATEWAYS).is_ok() {
            return true;
        }
        // A long reload may keep the evicted profiles running, so their number has a limit too.
        if evicted >= max && !unlisted.contains_key(name) {
            return false;
        }
        // The evicted profile frees its descriptors only in a moment, so until then its successor
        // may borrow some from the gateways.
        if self.check_descriptors(name, 0).is_err() {
            return false;
        }
        let required = self.newcomers.lock().idle_required(name, clock::now());
        self.evict_least_recently_used(unlisted, required.min(self.config.limits.idle))
    }

    /// Returns whether any profile has been idle for as long as `required`, and so was evicted.
    fn evict_least_recently_used(&self, unlisted: &Profiles, required: Duration) -> bool {
        let now = clock::now();
        let mut candidates = Vec::new();
        for profile in unlisted.values() {
            let idle_for = profile.usage().idle_for(now);
            if idle_for >= Some(required) {
                candidates.push((idle_for, profile));
            }
        }
        candidates.sort_by_key(|&(idle_for, _)| idle_for);
        while let Some((_, profile)) = candidates.pop() {
            if !self.is_needed(profile) {
                self.evict(profile);
                return true;
            }
            profile.usage().note_use();
        }
        false
    }

    fn evict(&self, profile: &BoundProfile) {
        tracing::info!(profile = profile.name(), "evicted an idle unlisted profile");
        self.newcomers.lock().handle_eviction(profile.name());
        profile.usage().set_evicted(true);
    }

    /// Whether evicting the profile would lose anything, apart from a session that is known to be
    /// open.
    fn is_needed(&self, profile: &BoundProfile) -> bool {
        // In a fleet, other brokers publish events that this one must deliver.
        let is_in_fleet = self.config.store != Store::Embedded;
        let mut members = profile.members.iter();
        let idle_session = self.config.closing.idle_session;
        (is_in_fleet && members.any(|member| member.plugin().is_durable()))
            || profile.usage().has_untracked_session(idle_session)
            || profile.is_busy()
    }

    fn check_descriptors(&self, profile: &str, spare: usize) -> Result<(), Shortage> {
        let need = Need::of_profiles(&self.config, [profile], |key| self.sidecars.has(key));
        self.sidecars.lifecycle.descriptors.check_room(need, spare)
    }
}
