//! What has become of an observed event or a gap, and the reply that says so.

use hookwire_proto::{
    v1::{Outcome, Reply},
    wire,
};

use super::Retry;
use crate::error::Result;

/// What a handler, or one of the event's holds, has made of an event.
#[derive(Clone, Debug, Default)]
pub(super) enum Settlement {
    #[default]
    Acknowledged,
    /// An explicit hold was dropped without an answer, which counts as a request for a retry.
    Abandoned,
    Failed(String),
    Retry(Retry),
}

impl Settlement {
    pub(super) fn of(result: Result<()>) -> Self {
        let Err(error) = result else {
            return Self::Acknowledged;
        };
        match Retry::within(&*error) {
            Some(retry) => Self::Retry(retry.clone()),
            None => Self::Failed(error.to_string()),
        }
    }

    /// Takes in what another party has made of the same event. A failure outranks an abandoned
    /// hold, because a handler that fails drops its holds, and would otherwise be retried for ever.
    pub(super) fn merge(&mut self, other: Self) {
        if other.rank() > self.rank() {
            *self = other;
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Acknowledged => 0,
            Self::Abandoned => 1,
            Self::Failed(_) => 2,
            Self::Retry(_) => 3,
        }
    }

    /// The request for a retry, if the event has to come again.
    pub(super) fn retry(&self) -> Option<Retry> {
        match self {
            Self::Acknowledged | Self::Failed(_) => None,
            Self::Abandoned => Some(Retry::new("its hold was dropped without an answer")),
            Self::Retry(retry) => Some(retry.clone()),
        }
    }

    pub(super) fn into_result(self) -> Result<()> {
        if let Some(retry) = self.retry() {
            return Err(retry.into());
        }
        match self {
            Self::Failed(message) => Err(message.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn into_reply(self, delivery_id: u64) -> Reply {
        let mut reply = Reply {
            delivery_id,
            outcome: Outcome::Allow.into(),
            ..Reply::default()
        };
        if let Some(retry) = self.retry() {
            reply.set_outcome(Outcome::Retry);
            reply.message = wire::cut(retry.to_string(), wire::MAX_MESSAGE_BYTES);
            reply.retry_after_ms = retry.delay().map_or(0, wire::millis);
        } else if let Self::Failed(message) = self {
            reply.set_outcome(Outcome::Error);
            reply.message = wire::cut(message, wire::MAX_MESSAGE_BYTES);
        }
        reply
    }
}
