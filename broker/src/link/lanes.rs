//! The two kinds of traffic to a plugin.

use hookwire_proto::v1::Lane;

/// A set of lanes: those that a stream carries, that a process has connected, or that a plugin needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lanes {
    pub(crate) decisions: bool,
    pub(crate) observer: bool,
}

impl Lanes {
    pub(crate) const DECISIONS: Self = Self {
        decisions: true,
        observer: false,
    };
    pub(crate) const OBSERVER: Self = Self {
        decisions: false,
        observer: true,
    };
    pub(crate) const BOTH: Self = Self {
        decisions: true,
        observer: true,
    };

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn covers(self, needed: Self) -> bool {
        self.union(needed) == self
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        (self.decisions && other.decisions) || (self.observer && other.observer)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            decisions: self.decisions || other.decisions,
            observer: self.observer || other.observer,
        }
    }
}

impl From<Lane> for Lanes {
    fn from(lane: Lane) -> Self {
        Self {
            decisions: lane != Lane::Observer,
            observer: lane != Lane::Decisions,
        }
    }
}
