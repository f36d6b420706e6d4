//! The limits and timeouts that an operator can configure, each with its default.

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

/// How long the broker waits for its plugins, and keeps those that have nothing to do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a plugin may go without connecting, or without answering, before it counts as hung.
    pub unresponsive: Duration,
    /// How long a sidecar that is being stopped may take to finish its queue.
    pub drain: Duration,
    /// How long a builtin or an unlisted profile may have nothing to do before it is stopped.
    pub idle: Duration,
    /// How many sidecars keep their processes however long they are idle.
    pub resident_plugins: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            unresponsive: Duration::from_secs(30),
            drain: Duration::from_secs(3),
            idle: 10 * MINUTE,
            resident_plugins: 64,
        }
    }
}

/// How much an observer's queue may hold. What exceeds a limit becomes a gap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueLimits {
    /// The number of waiting events.
    pub events: u64,
    /// The encoded size of all waiting events.
    pub bytes: u64,
}

impl QueueLimits {
    /// For a queue whose input is bounded elsewhere.
    pub const NONE: Self = Self {
        events: u64::MAX,
        bytes: u64::MAX,
    };
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self {
            events: 65_536,
            bytes: 64 << 20,
        }
    }
}

/// How much a durable queue keeps, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// The size of the queue.
    pub limits: QueueLimits,
    /// The age at which an undelivered event becomes a gap.
    pub age: Duration,
}

impl Retention {
    /// Returns the retention of a queue that is no longer configured as durable. Its `queue.age` is
    /// unknown, so this has the longest that a configuration can give.
    pub fn of_former_queue() -> Self {
        Self {
            age: 30 * 24 * 60 * MINUTE,
            ..Self::default()
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            limits: QueueLimits {
                bytes: 1 << 30,
                ..QueueLimits::NONE
            },
            age: 7 * 24 * 60 * MINUTE,
        }
    }
}

/// When a circuit breaker opens, and when it tries the plugin again.
#[derive(Clone, Copy, Debug)]
pub struct BreakerPolicy {
    /// How many calls in a row must go unanswered for the breaker to open.
    pub failures: u32,
    /// How long after the last unanswered call the breaker lets a probe through.
    pub cooldown: Duration,
}

impl Default for BreakerPolicy {
    fn default() -> Self {
        Self {
            failures: 5,
            cooldown: Duration::from_secs(1),
        }
    }
}

/// When the broker closes a turn or a session that the host has left open.
#[derive(Clone, Copy, Debug)]
pub struct ClosingLimits {
    /// The silence after an API error with no retry left. The host's request to a fallback provider
    /// comes sooner than this, and keeps the turn open.
    pub after_error: Duration,
    /// The silence after which a turn with no call under way is closed.
    pub idle_turn: Duration,
    /// The silence after which a session with no open turn is closed.
    pub idle_session: Duration,
    /// How many open sessions are followed. Beyond this, the least recently active are closed.
    pub max_sessions: usize,
}

impl Default for ClosingLimits {
    fn default() -> Self {
        Self {
            after_error: Duration::from_secs(10),
            idle_turn: 15 * MINUTE,
            idle_session: 60 * MINUTE,
            max_sessions: 100_000,
        }
    }
}
