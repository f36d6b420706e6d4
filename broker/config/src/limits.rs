//! The sections `limits` and `closing`. A key that is absent has the core's default.

use hookwire_core::{
    limits::{ClosingLimits, Limits},
    routing::RoutingConfig,
};

use crate::reader::{Map, Reader, optional};

const LIMITS_KEYS: [&str; 5] = [
    "unlisted_profiles",
    "unresponsive",
    "drain",
    "idle",
    "resident_plugins",
];
const CLOSING_KEYS: [&str; 4] = ["after_error", "idle_turn", "idle_session", "sessions"];

/// Reads `limits`. Returns the timeouts, and how many unlisted profiles are served.
pub(crate) fn read_limits(reader: &Reader, top: &Map) -> (Limits, usize) {
    let section = reader.record_at(top, "limits", &LIMITS_KEYS);
    let duration = |key| optional(&section, key, |node| reader.duration(node));

    let resident = optional(&section, "resident_plugins", |node| reader.count(node));

    let default = Limits::default();
    let limits = Limits {
        unresponsive: duration("unresponsive").unwrap_or(default.unresponsive),
        drain: duration("drain").unwrap_or(default.drain),
        idle: duration("idle").unwrap_or(default.idle),
        resident_plugins: resident.map_or(default.resident_plugins, |count| count as usize),
    };
    let max_unlisted = match optional(&section, "unlisted_profiles", |node| reader.count(node)) {
        Some(count) => count as usize,
        None => RoutingConfig::MAX_UNLISTED,
    };
    (limits, max_unlisted)
}

/// Reads `closing`.
pub(crate) fn read_closing(reader: &Reader, top: &Map) -> ClosingLimits {
    let section = reader.record_at(top, "closing", &CLOSING_KEYS);
    let duration = |key| optional(&section, key, |node| reader.duration(node));
    let sessions = optional(&section, "sessions", |node| reader.count(node));

    let default = ClosingLimits::default();
    ClosingLimits {
        after_error: duration("after_error").unwrap_or(default.after_error),
        idle_turn: duration("idle_turn").unwrap_or(default.idle_turn),
        idle_session: duration("idle_session").unwrap_or(default.idle_session),
        max_sessions: sessions.map_or(default.max_sessions, |count| count as usize),
    }
}
