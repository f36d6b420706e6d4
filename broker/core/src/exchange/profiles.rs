//! The profiles that one sidecar serves, with the settings that it is given for each.
//!
//! A slot is never given out twice. A slot in a store or in an older routing table therefore never
//! comes to mean another profile (promise P5).

use std::collections::{BTreeMap, HashMap};

use hookwire_proto::v1::ProfileSettings;

use crate::fair::Slot;

/// A profile that a sidecar serves.
pub struct ServedProfile<'a> {
    /// The profile's name.
    pub name: &'a str,
    /// What the sidecar is told about the profile.
    pub settings: &'a ProfileSettings,
}

#[derive(Default)]
pub(super) struct Profiles {
    by_slot: BTreeMap<Slot, Profile>,
    slots: HashMap<String, Slot>,
    next_slot: Slot,
    served_count: usize,
    version: u64,
}

struct Profile {
    name: String,
    /// `None` while the profile is not served.
    settings: Option<ProfileSettings>,
}

impl Profiles {
    /// Returns the slot of the profile called `name`, which is given one if it has none.
    pub(super) fn slot_of(&mut self, name: &str) -> Slot {
        if let Some(&slot) = self.slots.get(name) {
            return slot;
        }
        let slot = self.next_slot;
        self.next_slot += 1;
        self.slots.insert(name.to_owned(), slot);
        let profile = Profile {
            name: name.to_owned(),
            settings: None,
        };
        self.by_slot.insert(slot, profile);
        slot
    }

    /// Forgets a profile that is not served.
    pub(super) fn remove(&mut self, slot: Slot) {
        if let Some(profile) = self.by_slot.remove(&slot) {
            self.slots.remove(&profile.name);
        }
    }

    pub(super) fn has(&self, slot: Slot) -> bool {
        self.by_slot.contains_key(&slot)
    }

    /// The name is empty if the profile has been removed.
    pub(super) fn name(&self, slot: Slot) -> &str {
        self.by_slot.get(&slot).map_or("", |profile| &profile.name)
    }

    pub(super) fn is_served(&self, slot: Slot) -> bool {
        let profile = self.by_slot.get(&slot);
        profile.is_some_and(|profile| profile.settings.is_some())
    }

    pub(super) fn serves(&self, name: &str) -> bool {
        let slot = self.slots.get(name);
        slot.is_some_and(|&slot| self.is_served(slot))
    }

    pub(super) fn served_count(&self) -> usize {
        self.served_count
    }

    /// Returns whether the settings differ from the earlier ones.
    pub(super) fn set_settings(&mut self, slot: Slot, settings: Option<ProfileSettings>) -> bool {
        let Some(profile) = self.by_slot.get_mut(&slot) else {
            return false;
        };
        if profile.settings == settings {
            return false;
        }
        self.served_count -= usize::from(profile.settings.is_some());
        self.served_count += usize::from(settings.is_some());
        profile.settings = settings;
        self.version += 1;
        true
    }

    /// A number that changes whenever any settings do.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn served(&self) -> impl Iterator<Item = ServedProfile<'_>> {
        self.by_slot.values().filter_map(|profile| {
            Some(ServedProfile {
                name: &profile.name,
                settings: profile.settings.as_ref()?,
            })
        })
    }
}
