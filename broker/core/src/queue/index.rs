//! Keeps a queue's totals and indexes in step with its sessions.
//!
//! Every change to a session goes through this file. A change costs the same however long the
//! session's backlog is.

use std::mem;

use super::{
    Queue, SessionKey,
    session::{Backlog, Session, Summary},
    waiting::WaitingItems,
};
use crate::{
    affinity::SessionIds,
    fair::{Position, Slot},
};

impl<R> Queue<R> {
    /// Divides the sessions among the replicas again, after replicas have come or gone.
    pub(crate) fn reassign(&mut self) {
        let mut moves = Vec::new();
        for (&key @ (slot, _), session) in &self.sessions {
            let owner = self.affinity.observer_of(slot, session.root);
            if owner != session.owner {
                moves.push((key, owner));
            }
        }
        for (key, owner) in moves {
            self.edit_existing(key, |session| session.owner = owner);
        }
        self.ready.retain(|_, rotation| !rotation.is_empty());
    }

    /// Says whether the sidecar serves a profile. The items of any other profile are kept, but are
    /// not sent: the plugin has no settings for them, and would answer with errors.
    pub(crate) fn set_served(&mut self, slot: Slot, is_served: bool) {
        self.share_mut(slot).is_unserved = !is_served;
        let sessions = self.sessions.range((slot, 0)..=(slot, u64::MAX));
        let keys: Vec<SessionKey> = sessions.map(|(&key, _)| key).collect();
        for key in keys {
            self.edit_existing(key, |_| {});
        }
    }

    /// Changes a session, which is made if the queue does not have it.
    pub(super) fn edit<T>(
        &mut self,
        slot: Slot,
        ids: SessionIds,
        change: impl FnOnce(&mut Session) -> T,
    ) -> T {
        self.edit_with_items(slot, ids, |session, _| change(session))
    }

    /// The same, for a change that also adds or removes waiting items of that session.
    pub(super) fn edit_with_items<T>(
        &mut self,
        slot: Slot,
        ids: SessionIds,
        change: impl FnOnce(&mut Session, &mut WaitingItems<R>) -> T,
    ) -> T {
        let is_served = !self.share_mut(slot).is_unserved;
        let key = (slot, ids.own);
        let session = self.sessions.entry(key).or_insert_with(|| {
            let owner = self.affinity.observer_of(slot, ids.root);
            Box::new(Session::new(ids.root, owner))
        });
        let result = change(session, &mut self.waiting);

        let new = session.summary(is_served);
        let old = mem::replace(&mut session.indexed, new);
        if session.is_idle() {
            self.sessions.remove(&key);
        }
        self.reindex(key, &old, &new);
        result
    }

    pub(super) fn edit_existing(&mut self, key: SessionKey, change: impl FnOnce(&mut Session)) {
        let (slot, own) = key;
        if let Some(session) = self.sessions.get(&key) {
            let root = session.root;
            self.edit(slot, SessionIds { own, root }, change);
        }
    }

    fn reindex(&mut self, key: SessionKey, old: &Summary, new: &Summary) {
        let (slot, _) = key;
        self.size.replace(old.size, new.size);
        if (old.size.events, old.is_retrying) != (new.size.events, new.is_retrying) {
            let share = self.share_mut(slot);
            share.events = share.events - old.size.events + new.size.events;
            share.retrying =
                share.retrying - u64::from(old.is_retrying) + u64::from(new.is_retrying);
        }

        if (old.backlog, old.head) != (new.backlog, new.head) {
            if let (Backlog::Ready(owner), Some(number)) = (old.backlog, old.head) {
                self.rotation(owner).remove(Position { slot, number });
            }
            if let (Backlog::Ready(owner), Some(number)) = (new.backlog, new.head) {
                self.rotation(owner).insert(Position { slot, number });
            }
        }

        if old.timer != new.timer {
            if let Some(due_at) = old.timer {
                self.timers.remove(&(due_at, key));
            }
            if let Some(due_at) = new.timer {
                self.timers.insert((due_at, key));
            }
        }

        if self.sessions.is_empty() {
            self.victims = None;
        } else if let Some(victims) = &mut self.victims {
            victims.replace(slot, old, new);
        }
    }
}
