//! Which of a sidecar's replicas has which session.
//!
//! A plugin may keep state for a session, so all of a session's calls and events go to one replica
//! for as long as that replica is connected. A subagent's session goes with its parent's.

use std::hash::{DefaultHasher, Hash, Hasher};

use hashlink::LruCache;
use hookwire_proto::canonical::{Reader, number::event};

use crate::fair::Slot;

/// How many sessions are remembered. A forgotten one moves only if replicas have come or gone.
const REMEMBERED_SESSIONS: usize = 50_000;
/// Only this much of a session's id is hashed. Ids that differ only later count as one session.
const MAX_HASHED_BYTES: usize = 1024;

/// Identifies a replica. The streams of one process have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ReplicaId(u64);

impl ReplicaId {
    /// Returns the id of the replica that gives `instance` as its name.
    pub(crate) fn of(instance: &str) -> Self {
        Self(hash(instance))
    }
}

/// The replica that a call or a session waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    /// There is no choice to make, because only one replica is expected or none is connected.
    Unassigned,
    Replica(ReplicaId),
}

/// The hashes of the ids that say where an event belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionIds {
    /// The event's own session, within which the order of events always holds.
    pub(crate) own: u64,
    /// The session whose replica gets the event: the parent's, if the event names one.
    pub(crate) root: u64,
}

impl SessionIds {
    /// The ids of a gap, and of an event that has no session.
    pub(crate) const NONE: Self = Self { own: 0, root: 0 };

    /// Reads the ids of an event in its canonical encoding, where they come before the payload.
    /// Bytes that are not an event have no session.
    pub(crate) fn of(encoded: &[u8]) -> Self {
        let mut fields = Reader(encoded);
        let ids: [&[u8]; event::PARENT_SESSION_ID as usize] =
            std::array::from_fn(|index| fields.bytes(index as u32 + 1));
        let hash_of = |field: u32| {
            let id = ids[field as usize - 1];
            (!id.is_empty()).then(|| hash(&id[..id.len().min(MAX_HASHED_BYTES)]))
        };
        let own = hash_of(event::SESSION_ID).unwrap_or(Self::NONE.own);
        let root = hash_of(event::PARENT_SESSION_ID).unwrap_or(own);
        Self { own, root }
    }
}

#[derive(Default)]
pub(crate) struct Affinity {
    /// The replica of each session. This is `None` while only one replica is expected.
    owners: Option<LruCache<(Slot, u64), ReplicaId>>,
    /// The replicas that take new calls.
    pub(crate) deciders: Vec<ReplicaId>,
    /// The replicas that take new observed items.
    pub(crate) observers: Vec<ReplicaId>,
    /// The replicas that take new invocations.
    pub(crate) providers: Vec<ReplicaId>,
}

impl Affinity {
    pub(crate) fn enable(&mut self) {
        self.owners
            .get_or_insert_with(|| LruCache::new(REMEMBERED_SESSIONS));
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.owners.is_some()
    }

    /// Returns the owner whose work goes to `replica`.
    pub(crate) fn owner_for(&self, replica: ReplicaId) -> Owner {
        if self.is_enabled() {
            Owner::Replica(replica)
        } else {
            Owner::Unassigned
        }
    }

    pub(crate) fn decider_of(&self, slot: Slot, root: u64) -> Owner {
        self.choose(slot, root, &self.deciders)
    }

    pub(crate) fn provider_of(&self, slot: Slot, root: u64) -> Owner {
        self.choose(slot, root, &self.providers)
    }

    pub(crate) fn observer_of(&self, slot: Slot, root: u64) -> Owner {
        self.choose(slot, root, &self.observers)
    }

    /// Ties a session to the replica that has just been sent a part of it. Until then the session
    /// may still move, so that a backlog is spread over replicas that connect one after another.
    pub(crate) fn remember(&mut self, slot: Slot, root: u64, replica: ReplicaId) {
        if let Some(owners) = &mut self.owners {
            owners.insert((slot, root), replica);
        }
    }

    fn choose(&self, slot: Slot, root: u64, connected: &[ReplicaId]) -> Owner {
        let Some(owners) = &self.owners else {
            return Owner::Unassigned;
        };
        if let Some(owner) = owners.peek(&(slot, root))
            && connected.contains(owner)
        {
            return Owner::Replica(*owner);
        }
        // Rendezvous hashing: brokers that have the same replicas choose the same one.
        match connected.iter().max_by_key(|owner| hash((root, owner))) {
            Some(&owner) => Owner::Replica(owner),
            None => Owner::Unassigned,
        }
    }
}

/// Returns a hash that is the same in every broker of one build.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
