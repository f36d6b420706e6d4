//! An operator's bypasses: plugins that are not asked, in one profile, for a limited time.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use hookwire_proto::v1::BypassStatus;
use parking_lot::RwLock;

use crate::clock;

/// One profile's bypasses, by plugin.
#[derive(Default)]
pub(crate) struct Bypasses(RwLock<HashMap<String, Bypass>>);

/// A bypass ends as soon as either clock says so. The monotonic clock stops while the machine
/// sleeps, and the wall clock can be set back, and neither may keep a guard switched off.
struct Bypass {
    reason: String,
    ends_at: Instant,
    ends_at_wall_time: SystemTime,
}

impl Bypasses {
    /// Starts or replaces a bypass. A `duration` of zero ends it.
    pub(crate) fn set(&self, plugin: &str, duration: Duration, reason: String) {
        let bypass = Bypass {
            reason,
            ends_at: clock::now() + duration,
            ends_at_wall_time: SystemTime::now() + duration,
        };
        self.0.write().insert(plugin.to_owned(), bypass);
    }

    /// Returns the plugin's bypass, if one is in force.
    pub(crate) fn of(&self, plugin: &str) -> Option<BypassStatus> {
        let bypasses = self.0.read();
        let bypass = bypasses.get(plugin)?;
        let left_by_wall_time = bypass.ends_at_wall_time.duration_since(SystemTime::now());
        let left = (bypass.ends_at - clock::now()).min(left_by_wall_time.unwrap_or_default());
        if left.is_zero() {
            return None;
        }
        Some(BypassStatus {
            reason: bypass.reason.clone(),
            seconds_left: left.as_secs_f64().ceil() as u32,
        })
    }
}
