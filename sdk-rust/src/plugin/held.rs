//! The deliveries of one stream whose replies wait for their events' holds.

use std::{
    collections::BTreeMap,
    task::{Context, Poll},
};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture, abortable},
    stream::FuturesUnordered,
};

use super::{repeats::Release, settlement::Settlement};

/// A `T` for each held delivery. Their number is bounded by the stream's `max_in_flight`.
pub(super) struct Held<T> {
    by_delivery: BTreeMap<u64, (T, AbortHandle)>,
    releases: FuturesUnordered<Abortable<BoxFuture<'static, (u64, Settlement)>>>,
}

impl<T> Held<T> {
    pub(super) fn new() -> Self {
        Self {
            by_delivery: BTreeMap::new(),
            releases: FuturesUnordered::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_delivery.is_empty()
    }

    pub(super) fn insert(&mut self, delivery_id: u64, value: T, release: Release) {
        let release = release
            .settlement
            .map(move |settlement| (delivery_id, settlement));
        let (release, abort) = abortable(release.boxed());
        self.releases.push(release);
        self.by_delivery.insert(delivery_id, (value, abort));
    }

    /// Takes out a delivery whose holds are all gone. If there is none, the task is woken once
    /// there is.
    pub(super) fn take_released(&mut self, context: &mut Context<'_>) -> Option<(T, Settlement)> {
        while let Poll::Ready(Some(released)) = self.releases.poll_next_unpin(context) {
            if let Ok((delivery_id, settlement)) = released
                && let Some((value, _)) = self.by_delivery.remove(&delivery_id)
            {
                return Some((value, settlement));
            }
        }
        None
    }

    /// Takes out the wanted deliveries from `first_id` on, in order, though they are still held.
    pub(super) fn take_from(&mut self, first_id: u64, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut wanted_ids = Vec::new();
        for (&delivery_id, (value, _)) in self.by_delivery.range(first_id..) {
            if is_wanted(value) {
                wanted_ids.push(delivery_id);
            }
        }
        let mut taken = Vec::new();
        for delivery_id in wanted_ids {
            if let Some((value, abort)) = self.by_delivery.remove(&delivery_id) {
                abort.abort();
                taken.push(value);
            }
        }
        taken
    }
}
