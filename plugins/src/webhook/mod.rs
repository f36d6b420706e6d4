//! The `webhook` builtin, which posts chosen events to a URL.
//!
//! An event is acknowledged once the receiver has taken it, or once it is counted in a summary on
//! disk. Until then the broker keeps it, and sends it again.
//!
//! | File | Job |
//! |---|---|
//! | `config.rs` | the settings, compiled |
//! | `outlet.rs` | one profile's way to the receiver: a message for each event, or a summary |
//! | `flood.rs`, `summary.rs` | how many messages may go out; what is kept of the others |
//! | `message.rs`, `format.rs` | what is said of an event; how each receiver wants that |
//! | `post.rs`, `signature.rs` | one request; its signature |

mod config;
mod flood;
mod format;
mod message;
mod outlet;
mod post;
mod signature;
mod summary;

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Plugin, Profile, Result};
use parking_lot::Mutex;

pub(crate) use self::config::review;
use self::{config::Webhook, outlet::Outlet};
use crate::by_profile::ByProfile;

pub(crate) const DEFAULTS: &str = include_str!("defaults.yaml");

pub(crate) fn plugin() -> Plugin {
    let outlets = Arc::new(Outlets {
        webhooks: ByProfile::new(Webhook::compile),
        by_profile: Mutex::default(),
    });
    let [for_new, for_removed] = [(); 2].map(|()| Arc::clone(&outlets));
    Plugin::new()
        .observe_profiles_concurrently()
        .on_profile(move |profile| {
            if let Err(error) = for_new.get(profile) {
                profile.report_problem(Some(&error.to_string()));
            }
        })
        .on_profile_removed(move |profile| {
            for_removed.webhooks.remove(profile);
            for_removed.by_profile.lock().remove(profile.name());
        })
        .observe("*", move |event| {
            let outlet = outlets.get(event.settings());
            async move { outlet?.handle(&event).await }
        })
}

struct Outlets {
    webhooks: Arc<ByProfile<Webhook>>,
    by_profile: Mutex<HashMap<String, Arc<Outlet>>>,
}

impl Outlets {
    /// Returns the profile's outlet, which is made anew when the profile's settings change.
    fn get(&self, profile: &Arc<Profile>) -> Result<Arc<Outlet>> {
        let mut outlets = self.by_profile.lock();
        if let Some(outlet) = outlets.get(profile.name()).filter(|it| it.serves(profile)) {
            return Ok(Arc::clone(outlet));
        }
        let webhook = Arc::clone(&self.webhooks.get(profile)?.compiled);
        let outlet = Outlet::start(profile, webhook);
        outlets.insert(profile.name().to_owned(), Arc::clone(&outlet));
        Ok(outlet)
    }
}

#[cfg(test)]
mod tests;
