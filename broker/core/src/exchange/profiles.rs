//! The profiles that one sidecar serves, with the settings that it is given for each.
//!
//! A profile keeps its slot for the life of the sidecar, even while it is not served. A slot in a
//! queue or in an older routing table therefore never comes to mean another profile (promise P5).

use hookwire_proto::v1::ProfileSettings;
use indexmap::IndexMap;

use crate::fair::Slot;

/// A profile that a sidecar serves.
pub struct ServedProfile<'a> {
    /// The profile's index at the sidecar.
    pub slot: Slot,
    /// The profile's name.
    pub name: &'a str,
    /// What the sidecar is told about the profile.
    pub settings: &'a ProfileSettings,
}

#[derive(Default)]
pub(super) struct Profiles {
    /// The index of an entry is its slot. A profile that is not served has no settings.
    settings: IndexMap<String, Option<ProfileSettings>>,
    served_count: usize,
    version: u64,
}

impl Profiles {
    /// Returns the slot of the profile called `name`, which is given one if it has none.
    pub(super) fn slot_of(&mut self, name: &str) -> Slot {
        let entry = self.settings.entry(name.to_owned());
        let slot = entry.index();
        entry.or_default();
        slot
    }

    pub(super) fn name(&self, slot: Slot) -> &str {
        let (name, _) = self
            .settings
            .get_index(slot)
            .expect("slots are never removed");
        name
    }

    pub(super) fn is_served(&self, slot: Slot) -> bool {
        self.settings[slot].is_some()
    }

    pub(super) fn serves(&self, name: &str) -> bool {
        self.settings.get(name).is_some_and(Option::is_some)
    }

    pub(super) fn served_count(&self) -> usize {
        self.served_count
    }

    /// Returns whether the settings differ from the earlier ones.
    pub(super) fn set_settings(&mut self, slot: Slot, settings: Option<ProfileSettings>) -> bool {
        if self.settings[slot] == settings {
            return false;
        }
        self.served_count -= usize::from(self.is_served(slot));
        self.served_count += usize::from(settings.is_some());
        self.settings[slot] = settings;
        self.version += 1;
        true
    }

    /// A number that changes whenever any settings do.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn served(&self) -> impl Iterator<Item = ServedProfile<'_>> {
        let all = self.settings.iter().enumerate();
        all.filter_map(|(slot, (name, settings))| {
            Some(ServedProfile {
                slot,
                name,
                settings: settings.as_ref()?,
            })
        })
    }
}
