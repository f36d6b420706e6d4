//! How gaps enter an observer's queue.
//!
//! Gaps count against no limit. Like gaps that no event separates are joined, and that bounds their
//! number. A gap that stands for a stored record is never joined, and its store bounds those.

use super::{Entry, Queue, Waiting, session::Backlog};
use crate::{
    affinity::SessionIds,
    fair::{Position, Slot},
    item::{Gap, GapReason, Item},
};

impl<R> Entry<R> {
    /// Returns the gap, if it may still be joined to another. A gap that has been sent must stay as
    /// it is, and so must one that stands for a stored record.
    pub(super) fn as_open_gap(&self) -> Option<&Gap> {
        match &self.item {
            Item::Gap(gap) if gap.id.is_none() && self.receipt.is_none() => Some(gap),
            _ => None,
        }
    }
}

impl<R> Queue<R> {
    /// Puts a gap in place of the waiting event at `position`.
    ///
    /// The gap inherits the receipt of a stored event, so that the record stays in its store until
    /// the observer has answered the gap. The receipt of any other event is returned.
    #[must_use = "the receipt must go back to its sender"]
    pub(crate) fn replace_with_gap(&mut self, position: Position, reason: GapReason) -> Option<R> {
        let Waiting { entry, ids } = self.remove(position)?;
        let share = self.share_mut(position.slot);
        share.dropped = share.dropped.saturating_add(1);

        let is_stored = entry.item.expires_at().is_some();
        let (receipt, returned) = if is_stored {
            (entry.receipt, None)
        } else {
            (None, entry.receipt)
        };
        let item = Item::Gap(Gap::new(reason, Some(1)));
        self.insert_joined(position, ids, Entry { item, receipt });
        returned
    }

    /// Moves the gap at `position` out of the session whose event it has replaced, where it has
    /// waited for the earlier events. Returns `false` if there is no such gap.
    ///
    /// An observer cannot tell a gap's session, so it sees all gaps as having none.
    pub(super) fn detach_gap(&mut self, position: Position) -> bool {
        let is_attached = self.waiting.get(position).is_some_and(|waiting| {
            matches!(waiting.entry.item, Item::Gap(_)) && waiting.ids.own != SessionIds::NONE.own
        });
        if is_attached && let Some(gap) = self.remove(position) {
            self.insert_joined(position, SessionIds::NONE, gap.entry);
        }
        is_attached
    }

    /// Puts an entry at `position`. An open gap is first joined with its like neighbours.
    pub(super) fn insert_joined(
        &mut self,
        position: Position,
        mut ids: SessionIds,
        mut entry: Entry<R>,
    ) {
        let neighbours = match entry.as_open_gap() {
            Some(gap) => self.like_neighbours(position, gap),
            None => [None, None],
        };
        for neighbour in neighbours.into_iter().flatten() {
            if let Item::Gap(gap) = &mut entry.item
                && let Some(joined) = self.remove(neighbour)
            {
                gap.absorb(joined.entry.item.events());
                // The news of one session's loss must not wait for another session's retry.
                if self.is_held(position.slot, ids) {
                    ids = joined.ids;
                }
            }
        }
        self.insert(position, ids, entry);
    }

    fn like_neighbours(&self, position: Position, gap: &Gap) -> [Option<Position>; 2] {
        let Position { slot, number } = position;
        [
            nearest_like(gap, self.waiting.range(slot, ..number).rev()),
            nearest_like(gap, self.waiting.range(slot, number + 1..)),
        ]
    }

    fn is_held(&self, slot: Slot, ids: SessionIds) -> bool {
        self.sessions.get(&(slot, ids.own)).is_some_and(|session| {
            session.indexed.head.is_some() && session.indexed.backlog == Backlog::Held
        })
    }
}

/// Looks through `neighbours` for a gap that `gap` can be joined to, as far as the first item
/// that is not an open gap.
fn nearest_like<'a, R: 'a>(
    gap: &Gap,
    neighbours: impl Iterator<Item = (Position, &'a Waiting<R>)>,
) -> Option<Position> {
    for (position, waiting) in neighbours {
        if waiting.entry.as_open_gap()?.is_like(gap) {
            return Some(position);
        }
    }
    None
}
