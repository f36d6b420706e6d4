//! One profile's part of the outbox: its events and gaps in order, until they are numbered.

use std::{collections::VecDeque, ops};

use bytes::Bytes;
use hookwire_proto::v1::{Entry, entry};
use prost::Message;

use super::{
    Ticket,
    loss::{Counts, LossKind, OVERFLOW, UNSENT},
};

/// While a profile has this many counts waiting, its further losses are counted by reason alone.
const MAX_COUNTS: usize = 4096;

/// An amount of entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Size {
    pub(super) entries: usize,
    pub(super) bytes: usize,
}

impl Size {
    pub(super) fn of(encoded: &Bytes) -> Self {
        Self {
            entries: 1,
            bytes: encoded.len(),
        }
    }

    pub(super) fn fits(self, limit: Self) -> bool {
        self.entries <= limit.entries && self.bytes <= limit.bytes
    }

    /// Raises or lowers each of the two measures, so that it is at least `least`, and otherwise at
    /// most `most`.
    pub(super) fn clamp(self, least: Self, most: Self) -> Self {
        Self {
            entries: self.entries.min(most.entries).max(least.entries),
            bytes: self.bytes.min(most.bytes).max(least.bytes),
        }
    }
}

impl ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            entries: self.entries + other.entries,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl ops::Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            entries: self.entries - other.entries,
            bytes: self.bytes - other.bytes,
        }
    }
}

struct Item {
    /// For a gap, the ticket of the first event that it stands for.
    ticket: Ticket,
    content: Content,
}

enum Content {
    Event {
        encoded: Bytes,
        is_closing: bool,
    },
    /// Two gaps are never next to each other, and no gap is empty.
    Gap(Counts),
}

#[derive(Default)]
pub(super) struct Queue {
    items: VecDeque<Item>,
    /// The size of the events among `items`.
    pub(super) waiting: Size,
    /// The size of the profile's entries that are numbered and not acknowledged.
    pub(super) numbered: Size,
    closing_events: usize,
    /// How many counts the gaps among `items` have in all.
    counts: usize,
}

impl Queue {
    pub(super) fn held(&self) -> Size {
        self.waiting + self.numbered
    }

    pub(super) fn first_ticket(&self) -> Option<Ticket> {
        self.items.front().map(|item| item.ticket)
    }

    /// The size of the entry that [`pop`](Self::pop) would give. A gap's few bytes are left out.
    pub(super) fn next_size(&self) -> Size {
        match self.items.front().map(|item| &item.content) {
            Some(Content::Event { encoded, .. }) => Size::of(encoded),
            Some(Content::Gap(_)) | None => Size {
                entries: 1,
                bytes: 0,
            },
        }
    }

    pub(super) fn has_ordinary_event(&self) -> bool {
        self.waiting.entries > self.closing_events
    }

    pub(super) fn push_event(&mut self, ticket: Ticket, encoded: Bytes, is_closing: bool) {
        self.waiting = self.waiting + Size::of(&encoded);
        self.closing_events += usize::from(is_closing);
        let content = Content::Event {
            encoded,
            is_closing,
        };
        self.items.push_back(Item { ticket, content });
    }

    pub(super) fn push_loss(&mut self, ticket: Ticket, loss: (LossKind, u64)) {
        self.count_loss(self.items.len(), ticket, loss);
    }

    /// Turns the newest waiting event into a gap, and returns the size that is freed. A closing
    /// event goes only if there is no other.
    pub(super) fn drop_newest(&mut self) -> Option<Size> {
        let drops_closing = !self.has_ordinary_event();
        let index = self.items.iter().rposition(|item| {
            matches!(item.content, Content::Event { is_closing, .. } if is_closing == drops_closing)
        })?;
        let (ticket, encoded) = self.remove_event(index)?;
        self.count_loss(index, ticket, LossKind::of_entry(&encoded, OVERFLOW));
        Some(Size::of(&encoded))
    }

    /// Takes the oldest entry. A gap gives one entry for each of its counts.
    pub(super) fn pop(&mut self, profile: &str) -> Option<(Ticket, Bytes)> {
        let first = self.items.front_mut()?;
        let ticket = first.ticket;
        let Content::Gap(counts) = &mut first.content else {
            return self.remove_event(0);
        };
        let (kind, count) = counts.pop_first()?;
        self.counts -= 1;
        if counts.is_empty() {
            self.items.pop_front();
        }
        let loss = kind.into_loss(profile, Some(count));
        Some((ticket, encode(entry::Entry::Loss(loss))))
    }

    /// Adds every waiting event and gap to `unsent`.
    pub(super) fn count_unsent(&self, unsent: &mut Counts) {
        for item in &self.items {
            match &item.content {
                Content::Event { encoded, .. } => {
                    let (kind, count) = LossKind::of_entry(encoded, UNSENT);
                    *unsent.entry(kind).or_default() += count;
                }
                Content::Gap(counts) => {
                    for (kind, count) in counts {
                        let mut kind = kind.clone();
                        kind.reason = UNSENT;
                        *unsent.entry(kind).or_default() += count;
                    }
                }
            }
        }
    }

    fn remove_event(&mut self, index: usize) -> Option<(Ticket, Bytes)> {
        let item = self.items.remove(index)?;
        let Content::Event {
            encoded,
            is_closing,
        } = item.content
        else {
            return None;
        };
        self.waiting = self.waiting - Size::of(&encoded);
        self.closing_events -= usize::from(is_closing);
        Some((item.ticket, encoded))
    }

    /// Counts one event as lost before `items[index]`, in one gap with the gaps on either side.
    fn count_loss(
        &mut self,
        mut index: usize,
        mut ticket: Ticket,
        (mut kind, lost): (LossKind, u64),
    ) {
        let mut counts = self.take_gap(index).map(|(_, gap)| gap).unwrap_or_default();
        if index > 0
            && let Some((earlier_ticket, mut earlier)) = self.take_gap(index - 1)
        {
            for (kind, count) in counts {
                *earlier.entry(kind).or_default() += count;
            }
            (index, ticket, counts) = (index - 1, earlier_ticket, earlier);
        }

        if self.counts + counts.len() >= MAX_COUNTS && !counts.contains_key(&kind) {
            kind = LossKind::any(kind.reason);
        }
        // The loss that another gateway has left may have no count, and is still not to vanish.
        *counts.entry(kind).or_default() += lost.max(1);
        self.counts += counts.len();
        let content = Content::Gap(counts);
        self.items.insert(index, Item { ticket, content });
    }

    /// Removes `items[index]` if it is a gap.
    fn take_gap(&mut self, index: usize) -> Option<(Ticket, Counts)> {
        let Content::Gap(counts) = &mut self.items.get_mut(index)?.content else {
            return None;
        };
        let counts = std::mem::take(counts);
        self.counts -= counts.len();
        let item = self.items.remove(index)?;
        Some((item.ticket, counts))
    }
}

pub(super) fn encode(entry: entry::Entry) -> Bytes {
    Entry { entry: Some(entry) }.encode_to_vec().into()
}
