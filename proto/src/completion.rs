//! Makes and reads the end of an invocation or a callback.

use bytes::Bytes;

use crate::{Cause, Failure, v1::Completion, wire};

/// The reason code for an invocation or a callback that the configuration does not allow.
pub const NOT_GRANTED: &str = "not_granted";

impl Completion {
    /// Returns a success whose result is this JSON text.
    pub fn of(value: impl Into<Bytes>) -> Self {
        let value = value.into();
        if value.len() > wire::MAX_EVENT_BYTES {
            let message = "The result is over the limit of 32 MiB.";
            return Self::failed(Cause::Oversize.code(), message);
        }
        Self {
            value,
            ..Self::default()
        }
    }

    /// Returns a failure with a reason code.
    pub fn failed(code: &str, message: impl Into<String>) -> Self {
        Self {
            failure: code.to_owned(),
            message: wire::cut(message.into(), wire::MAX_MESSAGE_BYTES),
            ..Self::default()
        }
    }

    /// Returns the end of an invocation that the configuration does not allow.
    pub fn not_provided(plugin: &str, profile: &str) -> Self {
        let message = format!(
            "hookwire's plugin `{plugin}` does not provide this to the profile `{profile}`. \
             Nothing was run. See the plugin's `provides`."
        );
        Self::failed(NOT_GRANTED, message)
    }

    /// Returns the end of an invocation to which `plugin` gave no result.
    pub fn unanswered(plugin: &str, failure: &Failure) -> Self {
        let cause = failure.cause;
        let outcome = match cause {
            Cause::Timeout | Cause::Disconnected | Cause::BrokerTimeout | Cause::IllegalReply => {
                "The work may have been done, and is not tried again."
            }
            _ => "Nothing was run.",
        };
        let remedy = match cause {
            Cause::Timeout | Cause::Overloaded => "Check the plugin, or raise its `time_limit`.",
            Cause::IllegalReply => "Fix the plugin.",
            _ => cause.remedy(),
        };
        let message = format!("hookwire's plugin `{plugin}` failed: {failure}. {outcome} {remedy}");
        Self::failed(cause.code(), message)
    }

    /// Returns the result's JSON text, or else the failure's message.
    pub fn into_result(self) -> Result<Bytes, String> {
        if !self.failure.is_empty() {
            return Err(self.message);
        }
        if self.value.is_empty() {
            return Ok(Bytes::from_static(b"null"));
        }
        Ok(self.value)
    }
}
