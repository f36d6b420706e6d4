//! Why a call to a plugin can fail, and how each cause is worded.
//!
//! Each cause has a reason code, which is part of the contract and never changes, and a description
//! and a remedy for people.

use std::fmt;

/// Why a plugin gave no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The plugin was asked, and its deadline passed.
    Timeout,
    /// The plugin is not running or not connected.
    Unavailable,
    /// The plugin's connection ended while it held the call.
    Disconnected,
    /// So many other calls were waiting that this one could not be sent in time.
    Overloaded,
    /// The plugin's breaker is open, so the plugin was not asked.
    BreakerOpen,
    /// The budget was spent before the plugin could be asked.
    NoTime,
    /// The plugin replied with an error.
    Error,
    /// The plugin's reply was malformed, or used a power that the call lacked.
    IllegalReply,
    /// The event or the reply would not fit in a frame.
    Oversize,
    /// The event nests too deeply.
    TooDeep,
    /// The gateway could not reach the broker.
    BrokerUnreachable,
    /// The broker did not answer within the budget.
    BrokerTimeout,
    /// The host could not make the call, or could not apply its answer.
    HostError,
    /// The event's payload is not JSON, or has a duplicate key.
    Malformed,
}

impl Cause {
    /// The causes that only a gateway can detect. The broker learns of them from the settled event.
    pub const OF_GATEWAY: [Self; 3] = [
        Self::BrokerUnreachable,
        Self::BrokerTimeout,
        Self::HostError,
    ];

    /// The cause's reason code, as in [`Step::failure`](crate::v1::Step::failure).
    pub fn code(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Unavailable => "unavailable",
            Self::Disconnected => "disconnected",
            Self::Overloaded => "overloaded",
            Self::BreakerOpen => "breaker_open",
            Self::NoTime => "no_time",
            Self::Error => "error",
            Self::IllegalReply => "illegal_reply",
            Self::Oversize => "oversize",
            Self::TooDeep => "too_deep",
            Self::BrokerUnreachable => "broker_unreachable",
            Self::BrokerTimeout => "broker_timeout",
            Self::HostError => "host_error",
            Self::Malformed => "malformed",
        }
    }

    /// What happened, as a clause that follows "plugin `name` failed:".
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Timeout => "it timed out",
            Self::Unavailable => "it is not running",
            Self::Disconnected => "it crashed or lost its connection",
            Self::Overloaded => "too many calls were waiting",
            Self::BreakerOpen => "its last calls timed out or were lost",
            Self::NoTime => "the budget ran out before its turn",
            Self::Error => "it reported an error",
            Self::IllegalReply => "its reply was not allowed",
            Self::Oversize => "the call is too large",
            Self::TooDeep => "the call nests too deeply",
            Self::BrokerUnreachable => "the broker is unreachable",
            Self::BrokerTimeout => "the broker timed out",
            Self::HostError => "the host could not ask it",
            Self::Malformed => "the call could be read in more than one way",
        }
    }

    /// What the operator can do about the failure, as a sentence.
    pub(crate) fn remedy(self) -> &'static str {
        match self {
            Self::Timeout => "Check it with `hookwire status`, or raise its `deadline`.",
            Self::Unavailable | Self::Disconnected | Self::BreakerOpen => {
                "Run `hookwire status` and read the broker's log."
            }
            Self::Overloaded => "Try again, or raise its `deadline`.",
            Self::NoTime => "Raise this hook's entry in `budgets`.",
            Self::Error => "Fix the plugin or its settings.",
            Self::IllegalReply => "Fix the plugin or its `role`.",
            Self::Oversize => "Send less in one call.",
            Self::TooDeep => "Send a flatter value.",
            Self::BrokerUnreachable => "Start it with `hookwire serve`.",
            Self::BrokerTimeout => "Run `hookwire status`, or restart it.",
            Self::HostError => "Read the host's log.",
            Self::Malformed => "Send valid JSON, with each key once in its object.",
        }
    }

    /// Makes a failure of this cause, with details.
    pub fn with(self, detail: impl fmt::Display) -> Failure {
        Failure {
            cause: self,
            detail: detail.to_string(),
        }
    }
}

/// A failed call to a plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The kind of failure.
    pub cause: Cause,
    /// The details, if any. A plugin may have quoted the payload here, so never log them.
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let description = self.cause.description();
        if self.detail.is_empty() {
            formatter.write_str(description)
        } else {
            write!(formatter, "{description} ({})", self.detail)
        }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        cause.with("")
    }
}
