//! Which of a plugin's replicas gets a session.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use hookwire_proto::encoded::Heading;

use crate::fair::Seat;

/// At least this many sessions are remembered. One that is forgotten moves only if replicas have come or gone.
const REMEMBERED: usize = 50_000;

/// The same in every broker of one build.
pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What keeps an event with the others of its session, and a subagent's with its parent's. `None` if it has no session.
pub(super) fn session_of(event: &[u8]) -> Option<u64> {
    let Heading {
        session_id,
        parent_session_id,
        ..
    } = Heading::of(event);
    [parent_session_id, session_id]
        .iter()
        .find(|id| !id.is_empty())
        .map(hash)
}

/// The replica of each session: the newer generation, and the older.
#[derive(Default)]
pub(super) struct Owners([HashMap<(Seat, u64), u64>; 2]);

impl Owners {
    /// The one among `replicas` that the session has, or else gets now.
    pub(super) fn of(&mut self, seat: Seat, session: u64, replicas: &[u64]) -> Option<u64> {
        let (key, is_present) = ((seat, session), |replica: &u64| replicas.contains(replica));
        if let Some(owner) = self.0[0].get(&key).copied().filter(is_present) {
            return Some(owner);
        }
        let earlier = self.0[1].get(&key).copied().filter(is_present);
        let owner = earlier.or_else(|| {
            replicas
                .iter()
                .copied()
                .max_by_key(|replica| hash((session, replica)))
        })?;
        if self.0[0].len() >= REMEMBERED {
            self.0[1] = std::mem::take(&mut self.0[0]);
        }
        self.0[0].insert(key, owner);
        Some(owner)
    }
}
