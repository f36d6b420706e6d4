//! What a deciding handler returns, and the reply that it becomes. A reply always fits within the
//! broker's limit.

use bytes::Bytes;
use hookwire_proto::{
    context,
    v1::{Outcome, Reply, ShadowRule, Verdict},
    wire,
};
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};

use crate::error::Result;

/// A plugin's answer to a call.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Answer(pub(super) Reply);

impl Answer {
    fn new(outcome: Outcome, message: String) -> Self {
        let message = wire::cut(message, wire::MAX_MESSAGE_BYTES);
        Self(Reply {
            outcome: outcome.into(),
            message,
            ..Reply::default()
        })
    }

    /// Lets the host go on.
    pub fn allow() -> Self {
        Self::new(Outcome::Allow, String::new())
    }

    /// Stops the host from going on. The model reads the message.
    pub fn block(message: impl Into<String>) -> Self {
        Self::new(Outcome::Block, message.into())
    }

    /// Lets the host go on only if a human agrees. The human reads the message.
    pub fn ask(message: impl Into<String>) -> Self {
        Self::new(Outcome::Ask, message.into())
    }

    /// Lets the host go on with `value` in place of the hook's whole transformable field. The value
    /// must have the same JSON type as the field.
    pub fn replace(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self::allow().with_json(serde_json::to_vec(value)?))
    }

    /// Makes this answer also replace the transformable field, with this JSON text.
    pub fn with_json(mut self, text: impl Into<Bytes>) -> Self {
        self.0.value = Some(text.into());
        self
    }

    /// Makes this answer also add to the model's context.
    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self.0.context_pieces.clear();
        self
    }

    /// Makes this answer also add several pieces of context, each of which a host limits by itself.
    pub fn with_contexts(mut self, pieces: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        (self.0.context, self.0.context_pieces) = context::join(pieces);
        self
    }

    /// Names the rule that gave this block or ask, for logs, metrics and traces. Put nothing from
    /// the payload in the name.
    pub fn with_rule(mut self, name: impl Into<String>) -> Self {
        self.0.rule = name.into();
        self
    }

    /// Records what a rule that is only being tried would have said. [`Verdict::Unspecified`] means
    /// that the rule could not be evaluated.
    pub fn with_shadow_rule(mut self, name: impl Into<String>, verdict: Verdict) -> Self {
        self.0.shadow_rules.push(ShadowRule {
            rule: name.into(),
            verdict: verdict.into(),
        });
        self
    }

    /// Adds something that the plugin knew, for `hookwire emit --explain`. Facts are wanted only if
    /// the call has [`explain`](hookwire_proto::v1::Call::explain). A value of over 16 KiB is cut,
    /// and is then shown as a string.
    pub fn with_fact(mut self, name: impl Into<String>, value: &serde_json::Value) -> Self {
        let mut text = value.to_string();
        if text.len() > wire::MAX_MESSAGE_BYTES {
            text = serde_json::Value::from(wire::cut(text, wire::MAX_MESSAGE_BYTES)).to_string();
        }
        self.0.facts.insert(name.into(), text);
        self
    }

    /// The name of the rule that gave the verdict, or the empty string.
    pub fn rule(&self) -> &str {
        &self.0.rule
    }

    /// What the rules that are only being tried would have said.
    pub fn shadow_rules(&self) -> &[ShadowRule] {
        &self.0.shadow_rules
    }

    /// The answer's verdict: allow, ask or block.
    pub fn verdict(&self) -> Verdict {
        match self.0.outcome() {
            Outcome::Block => Verdict::Block,
            Outcome::Ask => Verdict::Ask,
            _ => Verdict::Allow,
        }
    }

    /// The message of a block or an ask.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The replacement value, if there is one.
    pub fn value<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        match &self.0.value {
            Some(text) => serde_json::from_slice(text).map(Some),
            None => Ok(None),
        }
    }

    /// The added context, if there is any.
    pub fn context(&self) -> Option<&str> {
        self.0.context.as_deref()
    }

    /// The reply for what a handler returned, within the broker's limit of `max_bytes`.
    pub(super) fn reply(result: Result<Self>, delivery_id: u64, max_bytes: usize) -> Reply {
        let answer = match result {
            Ok(answer) if answer.0.encoded_len() <= max_bytes => answer,
            Ok(_) => Self::new(
                Outcome::Error,
                format!("its reply is over the broker's limit of {max_bytes} bytes"),
            ),
            Err(error) => Self::new(Outcome::Error, error.to_string()),
        };
        Reply {
            delivery_id,
            ..answer.0
        }
    }
}
