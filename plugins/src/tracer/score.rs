//! A score or a note that a plugin has given a turn.

use std::sync::Arc;

use hookwire_sdk::Event;
use serde_json::Value;

use super::{
    content,
    fields::{field, label},
    settings::Settings,
    span::{Kind, Score, Span, SpanId, Trace, derive_id},
};

/// Where a turn stands, which is remembered after the turn has been sent.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) trace: Arc<Trace>,
    /// The turn's root span. A score of a session that has had no known turn has none.
    pub(super) root: Option<SpanId>,
    pub(super) has_parent: bool,
}

/// Makes the span for `event`. Returns `None` for a note whose text the profile does not send.
pub(super) fn span(event: &Event, place: Place, settings: &Settings) -> Option<Span> {
    let score = Score {
        name: label(event, "name"),
        value: field(event, "value"),
        comment: content::shape(field(event, "comment"), settings)
            .as_str()
            .map(str::to_owned),
        shares_trace: place.has_parent,
    };
    if score.value == Value::Null && score.comment.is_none() {
        return None;
    }
    let id = derive_id(&[&place.trace.id, b"score", event.id.as_bytes()]);
    let mut span = Span::new(place.trace, id, place.root, Kind::Score(score), event);
    span.note("plugin", label(event, "plugin"));
    span.events.hold_last(event);
    Some(span)
}
