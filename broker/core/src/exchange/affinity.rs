//! Which of a sidecar's replicas has which session.
//!
//! A plugin may keep state for a session, so all of a session's calls and events go to one replica
//! for as long as that replica is connected.

use std::hash::{DefaultHasher, Hash, Hasher};

use hashlink::LruCache;
use hookwire_proto::encoded::Heading;

use crate::fair::Slot;

/// How many sessions are remembered. A forgotten one moves only if replicas have come or gone.
const REMEMBERED_SESSIONS: usize = 50_000;

/// Identifies a replica. The streams of one process have the same id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ReplicaId(u64);

impl ReplicaId {
    /// Returns the id of the replica that gives `instance` as its name.
    pub(super) fn of(instance: &str) -> Self {
        Self(hash(instance))
    }
}

#[derive(Default)]
pub(super) struct Affinity {
    /// The replica of each session. This is `None` while only one replica is expected, which spares
    /// the usual sidecar the cost of finding each event's session.
    owners: Option<LruCache<(Slot, u64), ReplicaId>>,
}

impl Affinity {
    pub(super) fn enable(&mut self) {
        self.owners
            .get_or_insert_with(|| LruCache::new(REMEMBERED_SESSIONS));
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.owners.is_some()
    }

    /// Returns the hash that keeps an encoded event with the others of its session, and a
    /// subagent's events with its parent's. Returns `None` if any replica may have the event.
    pub(super) fn session_of(&self, event: &[u8]) -> Option<u64> {
        if !self.is_enabled() {
            return None;
        }
        let heading = Heading::of(event);
        let ids = [heading.parent_session_id, heading.session_id];
        ids.iter().find(|id| !id.is_empty()).map(hash)
    }

    /// Whether `replica` has the session. A session whose replica is not among those `connected` is
    /// given to one that is.
    pub(super) fn belongs_to(
        &mut self,
        replica: ReplicaId,
        slot: Slot,
        session: u64,
        connected: &[ReplicaId],
    ) -> bool {
        let Some(owners) = &mut self.owners else {
            return true;
        };
        if let Some(owner) = owners.get(&(slot, session))
            && connected.contains(owner)
        {
            return *owner == replica;
        }
        // Rendezvous hashing: brokers that have the same replicas choose the same one.
        let Some(&owner) = connected.iter().max_by_key(|owner| hash((session, owner))) else {
            return false;
        };
        owners.insert((slot, session), owner);
        owner == replica
    }
}

/// Returns a hash that is the same in every broker of one build.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
