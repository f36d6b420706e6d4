//! Records what a plugin has been sent, and applies the rules that hold for every reply.
//!
//! A reply must come on the stream of its delivery, come only once, and stay within the powers of
//! the call. These rules are checked in every case, whatever its steps say.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use hookwire_proto::{
    Cause,
    catalogue::Hook,
    json,
    v1::{Call, Outcome, Reply},
};

use super::streams::Traffic;
use crate::report::Mismatch;

/// What is needed to judge the reply to a call.
pub(super) struct SentCall {
    pub(super) hook: Hook,
    pub(super) powers: Call,
    /// The text of the payload field that the hook may replace.
    pub(super) value: Option<Bytes>,
}

/// A delivery that was sent.
pub(super) struct Sent {
    /// What the steps of a case call the delivery.
    label: String,
    /// This field is `None` for an observed event or a gap.
    call: Option<SentCall>,
    pub(super) stream_id: u64,
    reply: Option<Reply>,
    /// Whether the plugin may leave the delivery unanswered.
    is_excused: bool,
}

impl Sent {
    pub(super) fn traffic(&self) -> Traffic {
        traffic_of(self.call.as_ref())
    }

    fn awaits_reply(&self) -> bool {
        self.reply.is_none() && !self.is_excused
    }
}

/// Returns the lane's traffic for a delivery with this call.
pub(super) fn traffic_of(call: Option<&SentCall>) -> Traffic {
    match call {
        Some(call) if call.powers.invocation.is_some() => Traffic::Invocations,
        Some(_) => Traffic::Calls,
        None => Traffic::Observed,
    }
}

/// Says what is wrong with a reply, if it breaks the protocol. A plugin may well report a failure.
fn flaw(call: &SentCall, reply: &Reply) -> Option<String> {
    if call.powers.invocation.is_none() {
        let failure = reply
            .judge(&call.hook, &call.powers, call.value.as_deref())
            .err()?;
        return (failure.cause == Cause::IllegalReply).then_some(failure.detail);
    }
    if !matches!(reply.outcome(), Outcome::Allow | Outcome::Error) {
        return Some("an invocation ends with ALLOW or ERROR".to_owned());
    }
    let flaw = json::check(reply.value.as_ref()?).err()?;
    Some(format!("its result {flaw}"))
}

/// All that one plugin process has been sent.
#[derive(Default)]
pub(super) struct Deliveries {
    by_id: BTreeMap<u64, Sent>,
}

impl Deliveries {
    pub(super) fn next_id(&self) -> u64 {
        self.by_id.len() as u64 + 1
    }

    /// Records a delivery, which takes over `label` from any earlier delivery.
    pub(super) fn record(&mut self, id: u64, label: &str, call: Option<SentCall>, stream_id: u64) {
        for earlier in self.by_id.values_mut() {
            if earlier.label == label {
                earlier.label.clear();
            }
        }
        let sent = Sent {
            label: label.to_owned(),
            call,
            stream_id,
            reply: None,
            is_excused: false,
        };
        self.by_id.insert(id, sent);
    }

    /// Finds the delivery that has `label`, and its id.
    pub(super) fn find(&self, label: &str) -> Option<(u64, &Sent)> {
        let (&id, sent) = self.by_id.iter().find(|(_, sent)| sent.label == label)?;
        Some((id, sent))
    }

    pub(super) fn reply_to(&self, id: u64) -> Option<&Reply> {
        self.by_id.get(&id)?.reply.as_ref()
    }

    /// Allows the plugin to leave a delivery unanswered.
    pub(super) fn excuse(&mut self, id: u64) {
        if let Some(sent) = self.by_id.get_mut(&id) {
            sent.is_excused = true;
        }
    }

    /// Counts the deliveries on one stream that still need a reply.
    pub(super) fn in_flight(&self, stream_id: u64) -> usize {
        self.by_id
            .values()
            .filter(|sent| sent.stream_id == stream_id && sent.awaits_reply())
            .count()
    }

    pub(super) fn any_awaits_reply(&self) -> bool {
        self.by_id.values().any(Sent::awaits_reply)
    }

    /// Records a reply, or fails if it breaks a rule.
    pub(super) fn handle_reply(
        &mut self,
        stream_id: u64,
        reply: Reply,
        offers_batches: bool,
    ) -> Result<(), Mismatch> {
        if reply.acknowledges_from != 0 && !offers_batches {
            let wanted = "no `acknowledges_from`, since the Welcome lacks `batches`";
            return Err(Mismatch::new(wanted, reply.acknowledges_from));
        }
        let id = reply.delivery_id;
        let sent = match self.by_id.get_mut(&id) {
            Some(sent) if sent.stream_id == stream_id => sent,
            _ => {
                let wanted = "a Reply that bears the id of a delivery on its stream";
                return Err(Mismatch::new(wanted, format!("id {id}")));
            }
        };
        let label = &sent.label;

        if sent.reply.is_some() {
            let wanted = format!("one Reply to delivery {id} ({label})");
            return Err(Mismatch::new(wanted, "a second one"));
        }

        if let Some(flaw) = sent.call.as_ref().and_then(|call| flaw(call, &reply)) {
            let wanted = format!("a legal Reply to delivery {id} ({label})");
            return Err(Mismatch::new(wanted, flaw));
        }

        let acknowledges_from = reply.acknowledges_from;
        sent.reply = Some(reply);
        if (1..id).contains(&acknowledges_from) {
            self.acknowledge(stream_id, acknowledges_from..id);
        }
        Ok(())
    }

    /// Records an acknowledgement of each of these deliveries that is observed and has no reply.
    fn acknowledge(&mut self, stream_id: u64, ids: Range<u64>) {
        for (&delivery_id, sent) in self.by_id.range_mut(ids) {
            if sent.stream_id == stream_id && sent.call.is_none() {
                sent.reply.get_or_insert(Reply {
                    delivery_id,
                    outcome: Outcome::Allow.into(),
                    ..Reply::default()
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_needs_the_feature_and_answers_only_the_observed_events_of_its_stream() {
        let call = SentCall {
            hook: Hook::default(),
            powers: Call::default(),
            value: None,
        };
        let mut deliveries = Deliveries::default();
        deliveries.record(1, "before", None, 1);
        deliveries.record(2, "first", None, 1);
        deliveries.record(3, "call", Some(call), 1);
        deliveries.record(4, "elsewhere", None, 2);
        deliveries.record(5, "last", None, 1);
        let reply = Reply {
            delivery_id: 5,
            acknowledges_from: 2,
            ..Reply::default()
        };
        assert!(deliveries.handle_reply(1, reply.clone(), false).is_err());
        assert!(deliveries.handle_reply(1, reply, true).is_ok());
        let answered = (1..=5).filter(|&id| deliveries.reply_to(id).is_some());
        assert_eq!(Vec::from_iter(answered), [2, 5]);
    }
}
