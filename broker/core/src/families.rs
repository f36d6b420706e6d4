//! Which sessions belong together.
//!
//! A *family* is a session, its subagents at any depth, and the new ids that the host gives any of
//! them in mid-turn when it compresses their history. A store with several partitions keeps each
//! family in one, so that one observer sees the whole family, in order.

use hashlink::LruCache;
use hookwire_proto::canonical::EncodedEvent;

use crate::id;

/// How many ids are remembered. A session that is forgotten goes by its parent's id, or its own.
const REMEMBERED_IDS: usize = 100_000;
/// How many of the sessions that have joined another's family are remembered through a restart.
const REMEMBERED_MEMBERS: usize = 4096;

/// Remembers the family of each recent session and turn.
pub struct Families {
    /// The family, by the hash of a session's or a turn's id.
    by_id: LruCache<u64, u64>,
    /// The recent sessions that have not begun their families.
    members: LruCache<u64, ()>,
    /// Each change to `members`: a session with its family, or with `None` if it is forgotten.
    changes: Vec<(u64, Option<u64>)>,
}

impl Default for Families {
    fn default() -> Self {
        Self {
            by_id: LruCache::new(REMEMBERED_IDS),
            members: LruCache::new(REMEMBERED_MEMBERS),
            changes: Vec::new(),
        }
    }
}

impl Families {
    /// Returns the event's family, which is the hash of the session that the family began with.
    pub fn of(&mut self, event: &EncodedEvent) -> u64 {
        let hash = |id: &str| (!id.is_empty()).then(|| id::digest(&[event.profile(), id]));
        let session = hash(event.session_id());
        let parent = hash(event.parent_session_id());
        let turn = hash(event.turn_id());
        // A subagent's own events may not name its parent, but the parent's event names the child.
        let child = event
            .field("child_session_id")
            .and_then(|text| hash(serde_json::from_slice(text).ok()?));

        let mut known_ids = [session, parent, turn].into_iter().flatten();
        let remembered = known_ids.find_map(|id| self.by_id.get(&id).copied());
        let family = remembered.or(parent).or(session).unwrap_or(0);
        for session in [session, child].into_iter().flatten() {
            self.insert(session, family);
        }
        if let Some(turn) = turn {
            self.by_id.insert(turn, family);
        }
        family
    }

    /// Puts the session with this hash in a family.
    pub fn insert(&mut self, session: u64, family: u64) {
        self.by_id.insert(session, family);
        if session == family || self.members.get(&session).is_some() {
            return;
        }
        if self.members.len() == REMEMBERED_MEMBERS
            && let Some((oldest, ())) = self.members.remove_lru()
        {
            self.changes.push((oldest, None));
        }
        self.members.insert(session, ());
        self.changes.push((session, Some(family)));
    }

    /// Takes the changes to what the next broker must [insert](Self::insert), so that no session
    /// changes its partition. Each is a session with its family, or with `None` if it is forgotten.
    pub fn take_changes(&mut self) -> Vec<(u64, Option<u64>)> {
        std::mem::take(&mut self.changes)
    }
}

#[cfg(test)]
mod tests {
    use hookwire_proto::{json, v1::Event};

    use super::*;

    #[test]
    fn subagents_at_any_depth_and_a_renamed_session_stay_with_their_first() {
        let mut families = Families::default();
        let mut family_of = |session: &str, parent: &str, turn: &str, child: &str| {
            families.of(&EncodedEvent::from(&Event {
                session_id: session.to_owned(),
                parent_session_id: parent.to_owned(),
                turn_id: turn.to_owned(),
                payload: [("child_session_id".to_owned(), json::string(child))].into(),
                ..Event::new("h", "work")
            }))
        };
        let root = family_of("root", "", "t1", "");
        // Brokers of every version must agree on this value.
        assert_eq!(root, 0x462c9ba9a93c1c24);
        assert_eq!(family_of("child", "root", "t2", ""), root);
        assert_eq!(family_of("grandchild", "child", "t3", ""), root);
        assert_eq!(family_of("renamed", "", "t1", ""), root);
        assert_eq!(family_of("renamed", "", "t4", "silent"), root);
        assert_eq!(family_of("silent", "", "t5", ""), root);
        assert_ne!(family_of("stranger", "", "t6", ""), root);

        let mut restarted = Families::default();
        for (session, family) in families.take_changes() {
            restarted.insert(session, family.unwrap());
        }
        for session in ["root", "grandchild", "renamed"] {
            let event = Event {
                session_id: session.to_owned(),
                ..Event::new("h", "work")
            };
            assert_eq!(restarted.of(&(&event).into()), root, "{session}");
        }
    }
}
