//! Joins the acknowledgements of consecutive deliveries into one reply.

use std::time::Duration;

use hookwire_proto::v1::Reply;
use tokio::time::Instant;

use super::settlement::Settlement;

/// A reply is due once it stands for this many deliveries, so that the broker can refill the
/// window while a backlog is being handled.
const MAX_DELIVERIES: u64 = 256;
/// A reply is also due at this age, so that a slow handler's work is not taken for undone.
const MAX_AGE: Duration = Duration::from_millis(2);

/// The deliveries that are acknowledged, and whose reply has yet to be sent.
#[derive(Default)]
pub(super) struct Acknowledgements(Option<Unsent>);

struct Unsent {
    first_id: u64,
    last_id: u64,
    since: Instant,
}

impl Acknowledgements {
    /// Adds a delivery, and returns a reply if one is due.
    pub(super) fn add(&mut self, delivery_id: u64) -> Option<Reply> {
        if let Some(unsent) = &mut self.0
            && unsent.last_id.checked_add(1) == Some(delivery_id)
        {
            unsent.last_id = delivery_id;
            let is_full = delivery_id - unsent.first_id + 1 == MAX_DELIVERIES;
            let is_due = is_full || unsent.since.elapsed() >= MAX_AGE;
            return if is_due { self.take() } else { None };
        }
        let earlier = self.take();
        self.0 = Some(Unsent {
            first_id: delivery_id,
            last_id: delivery_id,
            since: Instant::now(),
        });
        earlier
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Takes the reply for all the deliveries that were added.
    pub(super) fn take(&mut self) -> Option<Reply> {
        let Unsent {
            first_id, last_id, ..
        } = self.0.take()?;
        Some(Reply {
            acknowledges_from: if first_id < last_id { first_id } else { 0 },
            ..Settlement::Acknowledged.into_reply(last_id)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reply_is_due_when_it_is_full_or_old_or_the_next_id_does_not_follow() {
        let mut unsent = Acknowledgements::default();
        let mut replies_to = |ids: &mut dyn Iterator<Item = u64>| {
            let replies = ids.filter_map(|id| unsent.add(id));
            Vec::from_iter(replies.map(|reply| (reply.acknowledges_from, reply.delivery_id)))
        };
        assert_eq!(replies_to(&mut (1..=300)), [(1, 256)]);
        tokio::time::advance(MAX_AGE).await;
        assert_eq!(replies_to(&mut (301..=303)), [(257, 301)]);
        assert_eq!(
            replies_to(&mut [305, 304].into_iter()),
            [(302, 303), (0, 305)]
        );
    }
}
