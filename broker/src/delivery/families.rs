//! Which sessions belong together: one, its subagents at any depth, and the new ids that compression gives it in mid-turn.

use std::collections::HashMap;

use hookwire_proto::v1::Event;

/// At least this many ids are remembered. A session that is forgotten goes by its parent's id, or its own.
const REMEMBERED: usize = 100_000;

/// By the hash of a session's or a turn's id, its family: the newer generation, and the older.
#[derive(Default)]
pub(super) struct Families([HashMap<u64, u64>; 2]);

impl Families {
    /// The hash of the session that the event's family began with.
    pub(super) fn of(&mut self, event: &Event) -> u64 {
        let hash = |id: &str| (!id.is_empty()).then(|| crate::digest(&[&event.profile, id]));
        let [session, parent, turn] =
            [&event.session_id, &event.parent_session_id, &event.turn_id].map(|id| hash(id));
        let recalled = [session, parent, turn]
            .into_iter()
            .flatten()
            .find_map(|id| self.0.iter().find_map(|it| it.get(&id)));
        let family = recalled.copied().or(parent).or(session).unwrap_or(0);
        let child = event
            .payload
            .get("child_session_id")
            .and_then(|text| hash(serde_json::from_slice(text).ok()?));
        if self.0[0].len() >= REMEMBERED {
            self.0[1] = std::mem::take(&mut self.0[0]);
        }
        self.0[0].extend(
            [session, turn, child]
                .into_iter()
                .flatten()
                .map(|id| (id, family)),
        );
        family
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subagents_at_any_depth_and_a_renamed_session_stay_with_their_first() {
        let mut families = Families::default();
        let mut of = |session: &str, parent: &str, turn: &str, child: &str| {
            let [session_id, parent_session_id, turn_id] =
                [session, parent, turn].map(str::to_owned);
            let payload = [(
                "child_session_id".to_owned(),
                hookwire_proto::json::string(child),
            )]
            .into();
            families.of(&Event {
                session_id,
                parent_session_id,
                turn_id,
                payload,
                ..Event::new("h", "work")
            })
        };
        let root = of("root", "", "t1", "");
        // Brokers of every version must agree on it.
        assert_eq!(root, 0x462c9ba9a93c1c24);
        let kin = [
            of("child", "root", "t2", ""),
            of("grandchild", "child", "t3", ""),
            of("renamed", "", "t1", ""),
        ];
        assert_eq!(
            (
                kin,
                of("renamed", "", "t4", "silent"),
                of("silent", "", "t5", "")
            ),
            ([root; 3], root, root)
        );
        assert_ne!(of("stranger", "", "t6", ""), root);
    }
}
