//! Puts an event, or the news of its loss, in the queue of each observer that wants it.

use std::sync::{Arc, atomic::Ordering};

use hookwire_proto::v1::{Event, Loss};

use super::{Gap, Item, Observed};
use crate::routing::Table;

/// The reasons that a source's loss can keep. Any other becomes the first.
const LOSS_REASONS: [&str; 4] = ["source_loss", "source_overflow", "oversize", "queue_full"];

pub(super) fn event(table: &Table, mut event: Event) {
    let Some(profile) = table.profile(&event.profile) else { return };
    let mut whole = None;
    for observer in profile.subscribers(&event.hook, &event.tool) {
        if !observer.subscription().roles.observe {
            continue;
        }
        let encoded = match observer.subscription().interest.fields {
            None => whole.get_or_insert_with(|| observer.encode(&mut event)).clone(),
            Some(_) => observer.encode(&mut event),
        };
        observer.counts.observed.fetch_add(1, Ordering::Relaxed);
        let observed =
            Observed { encoded, is_closing: event.is_closing(), strikes: 0, counts: Arc::clone(&observer.counts) };
        observer.sidecar.exchange().handle_observed(observer.seat, Item::Event(observed));
    }
}

pub(super) fn loss(table: &Table, loss: &Loss) {
    let Some(profile) = table.profile(&loss.profile) else { return };
    let reason = LOSS_REASONS.into_iter().find(|reason| *reason == loss.reason).unwrap_or(LOSS_REASONS[0]);
    if loss.hook.is_empty() {
        // Which of the lost events each observer would have got is unknown, and so is its count.
        for member in profile.members.iter().filter(|member| member.plugin.lanes().observer) {
            member.sidecar.exchange().handle_observed(member.seat, Item::Gap(Gap::new(reason, None)));
        }
    }
    for observer in profile.subscribers(&loss.hook, &loss.tool) {
        if observer.subscription().roles.observe {
            observer.sidecar.exchange().handle_observed(observer.seat, Item::Gap(Gap::new(reason, loss.count)));
        }
    }
}
