//! The three kinds of traffic to a plugin.
//!
//! A *lane* is one stream of a replica. Decisions and observed events can travel on separate lanes,
//! so that a backlog of events never holds up a guard. Invocations always have a lane of their own.

use hookwire_proto::v1::Lane;

/// A set of lanes: those that a stream carries, that a replica has connected, or that a plugin
/// needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lanes {
    /// The lane for calls, whose answers the host waits for.
    pub decisions: bool,
    /// The lane for observed events and gaps.
    pub observer: bool,
    /// The lane for invocations of the plugin's tools and commands.
    pub invocations: bool,
}

impl Lanes {
    /// Only the lane for calls.
    pub const DECISIONS: Self = Self {
        decisions: true,
        observer: false,
        invocations: false,
    };
    /// Only the lane for observed events.
    pub const OBSERVER: Self = Self {
        decisions: false,
        observer: true,
        invocations: false,
    };
    /// Only the lane for invocations.
    pub const INVOCATIONS: Self = Self {
        decisions: false,
        observer: false,
        invocations: true,
    };
    /// Both lanes that carry hooks.
    pub const BOTH: Self = Self {
        decisions: true,
        observer: true,
        invocations: false,
    };
    /// Every lane.
    pub const ALL: Self = Self {
        invocations: true,
        ..Self::BOTH
    };

    /// Whether the set has no lane.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Whether the set has every lane in `needed`.
    pub fn covers(self, needed: Self) -> bool {
        self.union(needed) == self
    }

    /// Whether the two sets have a lane in common.
    pub fn overlaps(self, other: Self) -> bool {
        (self.decisions && other.decisions)
            || (self.observer && other.observer)
            || (self.invocations && other.invocations)
    }

    /// Returns the lanes that are in either set.
    pub fn union(self, other: Self) -> Self {
        Self {
            decisions: self.decisions || other.decisions,
            observer: self.observer || other.observer,
            invocations: self.invocations || other.invocations,
        }
    }
}

impl From<Lane> for Lanes {
    /// A plugin that names no lane carries all its hooks on one stream.
    fn from(lane: Lane) -> Self {
        match lane {
            Lane::Unspecified => Self::BOTH,
            Lane::Decisions => Self::DECISIONS,
            Lane::Observer => Self::OBSERVER,
            Lane::Invocations => Self::INVOCATIONS,
        }
    }
}
