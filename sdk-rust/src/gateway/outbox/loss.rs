//! Counts of lost events, by what the broker needs in order to find the observers that missed them.

use std::collections::BTreeMap;

use bytes::Bytes;
use hookwire_proto::v1::{Entry, Loss, entry};
use prost::Message;

// The reasons that gaps give for a source's losses.
pub(super) const OVERFLOW: &str = "source_overflow";
pub(super) const OVERSIZE: &str = "oversize";
pub(super) const UNSENT: &str = "source_unsent";

/// A loss whose hook and tool are longer than this is counted by its profile alone.
const MAX_NAME_BYTES: usize = 256;

/// How many events of one profile were lost, by kind.
pub(super) type Counts = BTreeMap<LossKind, u64>;

/// What lost events of one profile have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LossKind {
    hook: String,
    tool: String,
    pub(super) reason: &'static str,
}

impl LossKind {
    /// Losses of any hook and tool.
    pub(super) fn any(reason: &'static str) -> Self {
        Self {
            hook: String::new(),
            tool: String::new(),
            reason,
        }
    }

    /// What is lost with an encoded entry: the kind, and how many events.
    pub(super) fn of_entry(encoded: &Bytes, reason: &'static str) -> (Self, u64) {
        let (hook, tool, count) = match Entry::decode(encoded.clone()).unwrap_or_default().entry {
            Some(entry::Entry::Event(event)) => (event.hook, event.tool, 1),
            Some(entry::Entry::Loss(loss)) => {
                let count = loss.count();
                (loss.hook, loss.tool, count)
            }
            Some(entry::Entry::Goodbye(_)) | None => return (Self::any(reason), 0),
        };
        if hook.len() + tool.len() > MAX_NAME_BYTES {
            return (Self::any(reason), count);
        }
        (Self { hook, tool, reason }, count)
    }

    pub(super) fn into_loss(self, profile: &str, count: Option<u64>) -> Loss {
        Loss {
            profile: profile.to_owned(),
            hook: self.hook,
            tool: self.tool,
            reason: self.reason.to_owned(),
            count,
        }
    }
}
