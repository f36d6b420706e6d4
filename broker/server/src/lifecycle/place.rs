//! One profile's place at a sidecar, and whether the sidecar serves the profile there.
//!
//! Having a place changes nothing that the plugin can see. The plugin hears of the profile only
//! once the place is *served*, and is sent nothing of the profile's once the place is withdrawn
//! (promise P5).

use std::{path::PathBuf, sync::Arc};

use hookwire_core::exchange::Slot;
use hookwire_proto::v1::ProfileSettings;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::Generation;
use crate::sidecar::Sidecar;

pub(super) struct Place {
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) profile: String,
    pub(super) slot: Slot,
    /// The profile's data folder, if the broker launches the sidecar.
    pub(super) folder: Option<PathBuf>,
    /// Counts the sets that have bound the place. A decision through any of them may still come.
    pub(super) leases: TaskTracker,
    /// This is locked before the exchange.
    state: Mutex<State>,
}

struct State {
    /// `None` while the place is not served.
    settings: Option<ProfileSettings>,
    /// The newest generation that has had the place in force.
    generation: Generation,
    /// Whether the plugin must not hear of the profile yet, because it would find no data folder.
    awaits_folder: bool,
}

impl Place {
    pub(super) fn new(
        sidecar: &Arc<Sidecar>,
        profile: &str,
        folder: Option<PathBuf>,
        awaits_folder: bool,
    ) -> Self {
        Self {
            sidecar: Arc::clone(sidecar),
            profile: profile.to_owned(),
            slot: sidecar.update(|exchange| exchange.reserve_slot(profile)),
            folder,
            leases: TaskTracker::new(),
            state: Mutex::new(State {
                settings: None,
                generation: Generation::STAGED,
                awaits_folder,
            }),
        }
    }

    /// Returns the settings with which the place is served, if it is.
    pub(super) fn settings(&self) -> Option<ProfileSettings> {
        self.state.lock().settings.clone()
    }

    /// Serves the place with these settings, unless a newer generation has given it others.
    pub(super) fn serve(&self, settings: ProfileSettings, generation: Generation) {
        let mut state = self.state.lock();
        if generation > state.generation {
            self.sidecar.stop_forwarding(self.slot);
        }
        if generation >= state.generation {
            state.generation = generation;
            state.settings = Some(settings);
            self.tell_plugin(&state);
        }
    }

    /// Whether the place is served although the generation `in_force` has not bound it.
    pub(super) fn is_left_by(&self, in_force: Generation) -> bool {
        let state = self.state.lock();
        state.settings.is_some() && state.generation < in_force
    }

    /// Drops what the observer has not taken, if the place is still left by `in_force`. The ledger
    /// has a note that stands for those events, and a store keeps its own records.
    pub(super) fn drop_undelivered(&self, in_force: Generation) {
        let state = self.state.lock();
        if state.generation < in_force {
            self.sidecar
                .update(|exchange| exchange.take_undelivered(self.slot));
        }
    }

    /// Stops serving the place, if it is still left by `in_force`.
    pub(super) fn withdraw(&self, in_force: Generation) {
        let mut state = self.state.lock();
        if state.generation < in_force {
            state.generation = Generation::STAGED;
            state.settings = None;
            self.sidecar.clear_store_status(self.slot);
            self.tell_plugin(&state);
        }
    }

    pub(super) fn has_undelivered(&self) -> bool {
        self.sidecar.exchange().has_undelivered(self.slot)
    }

    pub(super) fn is_delivering(&self) -> bool {
        self.sidecar.exchange().is_delivering(self.slot)
    }

    /// Returns the data folder, if the place is served.
    pub(super) fn folder_in_use(&self) -> Option<&PathBuf> {
        let is_served = self.state.lock().settings.is_some();
        self.folder.as_ref().filter(|_| is_served)
    }

    /// Whether the place is to be served, and waits only for its data folder.
    pub(super) fn awaits_folder(&self) -> bool {
        let state = self.state.lock();
        state.awaits_folder && state.settings.is_some()
    }

    pub(super) fn stop_awaiting_folder(&self) {
        let mut state = self.state.lock();
        state.awaits_folder = false;
        self.tell_plugin(&state);
    }

    fn tell_plugin(&self, state: &State) {
        if !state.awaits_folder {
            let settings = state.settings.clone();
            self.sidecar
                .update(|exchange| exchange.set_settings(self.slot, settings));
        }
    }
}
