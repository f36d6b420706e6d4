//! Joins the acknowledgements of consecutive deliveries into one reply.

use std::ops::RangeInclusive;

use hookwire_proto::v1::Reply;

use super::settlement::Settlement;

/// A reply stands for at most this many deliveries, so that the broker can refill the window while
/// a backlog is being handled.
const MAX_DELIVERIES: u64 = 256;

/// The ids of the deliveries that are acknowledged, and whose reply has yet to be sent.
#[derive(Default)]
pub(super) struct Acknowledgements(Option<RangeInclusive<u64>>);

impl Acknowledgements {
    /// Adds a delivery. Returns the reply for the earlier ones, if this one cannot join them.
    pub(super) fn add(&mut self, delivery_id: u64) -> Option<Reply> {
        if let Some(ids) = &mut self.0
            && ids.end().checked_add(1) == Some(delivery_id)
            && delivery_id - ids.start() < MAX_DELIVERIES
        {
            *ids = *ids.start()..=delivery_id;
            return None;
        }
        let earlier = self.take();
        self.0 = Some(delivery_id..=delivery_id);
        earlier
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Takes the reply for all the deliveries that were added.
    pub(super) fn take(&mut self) -> Option<Reply> {
        let (first, last) = self.0.take()?.into_inner();
        Some(Reply {
            acknowledges_from: if first < last { first } else { 0 },
            ..Settlement::Acknowledged.into_reply(last)
        })
    }
}
