//! Runs of events, which are consecutive events of one session.
//!
//! Most of what an event costs a queue is finding its session, and bringing the indexes in step. A
//! run pays that once. Each method here does what several calls of the method for one item would.

use std::iter;

use super::{Entry, Queue, Sent, ids_of, session::Size, waiting::Waiting};
use crate::{
    affinity::ReplicaId,
    fair::{Position, Slot},
    item::{Item, ObservedEvent},
};

impl<R> Queue<R> {
    /// Does what [`Self::push`] does, for each entry.
    #[must_use = "each receipt must go back to its sender"]
    pub(crate) fn push_all(&mut self, entries: impl Iterator<Item = (Slot, Entry<R>)>) -> Vec<R> {
        let mut receipts = Vec::new();
        let mut entries = entries.peekable();
        while let Some((slot, first)) = entries.next() {
            let ids = ids_of(&first.item);
            receipts.extend(self.push(slot, first));

            // The run ends before the queue is full, so nothing has to be dropped for it.
            let mut room = Size {
                events: self.limits.events.saturating_sub(self.size.events),
                bytes: self.limits.bytes.saturating_sub(self.size.bytes),
            };
            let mut continues = |(other_slot, entry): &(Slot, Entry<R>)| {
                matches!(&entry.item, Item::Event(event)
                    if (*other_slot, event.ids) == (slot, ids)
                        && !event.is_synthetic
                        && room.take(event))
            };
            let Some(second) = entries.next_if(&mut continues) else {
                continue;
            };
            let run = iter::once(second).chain(iter::from_fn(|| entries.next_if(&mut continues)));
            let mut number = self.last_number;
            self.edit_with_items(slot, ids, |session, waiting| {
                let waiting = waiting.of_slot(slot);
                for (_, entry) in run {
                    number += 1;
                    session.add_waiting(number, &entry.item);
                    waiting.insert(number, Waiting { entry, ids });
                }
            });
            self.last_number = number;
        }
        receipts
    }

    /// Takes the profile's next event for `replica` and the rest of its run, for as long as they
    /// are `accepted`, and gives each to `send`. Returns whether there was any.
    ///
    /// A session that has to do with a retry gives nothing, because its events go out one by one.
    pub(crate) fn send_run(
        &mut self,
        slot: Slot,
        replica: ReplicaId,
        mut accepted: impl FnMut(&ObservedEvent) -> bool,
        mut send: impl FnMut(Sent<R>),
    ) -> bool {
        let rotation = self.ready.get(&self.affinity.owner_for(replica));
        let Some(first) = rotation.and_then(|rotation| rotation.first_in(slot)) else {
            return false;
        };
        let Some(&Waiting { ids, .. }) = self.waiting.get(first) else {
            return false;
        };
        let mut continues = |next: &Waiting<R>| {
            next.ids == ids && matches!(&next.entry.item, Item::Event(event) if accepted(event))
        };

        let mut number = first.number;
        let root = self.edit_with_items(slot, ids, |session, waiting| {
            let waiting = waiting.of_slot(slot);
            while !session.is_refusing()
                && waiting.get(number).is_some_and(&mut continues)
                && let Some(Waiting { entry, ids }) = waiting.remove(number)
            {
                session.remove_waiting(number, &entry.item);
                session.add_in_flight(number, replica);
                send(Sent {
                    position: Position { slot, number },
                    entry,
                    resumes: false,
                    ids,
                });
                number += 1;
            }
            session.root
        });
        let has_sent = number > first.number;
        if has_sent {
            self.affinity.remember(slot, root, replica);
        }
        has_sent
    }

    /// Forgets entries that the observer has taken.
    pub(crate) fn finish(&mut self, taken: &[Sent<R>]) {
        let session_of = |sent: &Sent<R>| (sent.position.slot, sent.ids);
        for run in taken.chunk_by(|one, next| session_of(one) == session_of(next)) {
            let (slot, ids) = session_of(&run[0]);
            self.edit(slot, ids, |session| {
                for sent in run {
                    session.remove_in_flight(sent.position.number);
                    session.end_retry_of(sent.position.number);
                }
            });
            self.resume(slot);
        }
    }
}
