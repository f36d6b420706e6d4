//! The one failure policy, and its wording. The broker applies it to plugins, and a gateway to the broker.

use std::fmt;

use crate::{
    json,
    v1::{Decision, Step, Verdict},
};

/// [`Decision::cause`] when a plugin chose the verdict.
pub const CAUSE_POLICY: &str = "policy";
/// [`Decision::cause`] when the failure policy chose it.
pub const CAUSE_FAILURE: &str = "failure";

/// Why a plugin gave no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It was asked, and its deadline passed.
    Timeout,
    /// It is not running or not connected.
    Unavailable,
    /// Its connection ended while it held the call.
    Disconnected,
    /// The call could not be sent in time, for the number of others.
    Overloaded,
    /// Its breaker is open, so it was not asked.
    BreakerOpen,
    /// The budget was spent before its turn.
    NoTime,
    /// It replied with an error.
    Error,
    /// Its reply was malformed, or used a power that the call lacked.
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
}

impl Cause {
    /// Those that only a gateway can find, so that the broker learns of them from the settled event.
    pub const OF_GATEWAY: [Self; 3] = [
        Self::BrokerUnreachable,
        Self::BrokerTimeout,
        Self::HostError,
    ];

    /// Its reason code, as in [`Step::failure`].
    pub fn code(self) -> &'static str {
        self.wording().0
    }

    /// The code, what happened, and the remedy.
    fn wording(self) -> (&'static str, &'static str, &'static str) {
        const LOOK: &str = "Run `hookwire status` and read the broker's log.";
        match self {
            Self::Timeout => (
                "timeout",
                "it timed out",
                "Check it with `hookwire status`, or raise its `deadline`.",
            ),
            Self::Unavailable => ("unavailable", "it is not running", LOOK),
            Self::Disconnected => ("disconnected", "it crashed or lost its connection", LOOK),
            Self::Overloaded => (
                "overloaded",
                "too many calls were waiting",
                "Try again, or raise its `deadline`.",
            ),
            Self::BreakerOpen => (
                "breaker_open",
                "its last calls timed out or were lost",
                LOOK,
            ),
            Self::NoTime => (
                "no_time",
                "the budget ran out before its turn",
                "Raise this hook's entry in `budgets`.",
            ),
            Self::Error => (
                "error",
                "it reported an error",
                "Mend the plugin or its settings.",
            ),
            Self::IllegalReply => (
                "illegal_reply",
                "its reply was not allowed",
                "Mend the plugin or its `role`.",
            ),
            Self::Oversize => (
                "oversize",
                "the call is too large",
                "Send less in one call.",
            ),
            Self::HostError => (
                "host_error",
                "the host could not ask it",
                "Read the host's log.",
            ),
            Self::TooDeep => (
                "too_deep",
                "the call nests too deeply",
                "Send a flatter value.",
            ),
            Self::BrokerUnreachable => (
                "broker_unreachable",
                "the broker is unreachable",
                "Start it with `hookwire serve`.",
            ),
            Self::BrokerTimeout => (
                "broker_timeout",
                "the broker timed out",
                "Run `hookwire status`, or restart it.",
            ),
        }
    }

    /// This cause, with particulars.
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
    /// The particulars, if any. A plugin may have quoted the payload here, so it is never logged.
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let what = self.cause.wording().1;
        if self.detail.is_empty() {
            formatter.write_str(what)
        } else {
            write!(formatter, "{what} ({})", self.detail)
        }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        cause.with("")
    }
}

impl Decision {
    /// Go on, with nothing changed.
    pub fn allow() -> Self {
        Self {
            verdict: Verdict::Allow.into(),
            ..Self::default()
        }
    }

    /// Whether the host must not go on.
    pub fn is_block(&self) -> bool {
        self.verdict() == Verdict::Block
    }

    /// Whether any plugin or rule had a part in it.
    pub fn is_decided(&self) -> bool {
        self.is_block() || !self.steps.is_empty()
    }

    /// The steps that failed without the broker's knowing.
    pub fn gateway_failures(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| {
            Cause::OF_GATEWAY
                .iter()
                .any(|cause| cause.code() == step.failure)
        })
    }

    /// Records that `plugin` failed, and blocks if it fails closed. The first block stands.
    pub fn fail(&mut self, plugin: &str, failure: &Failure, fail_closed: bool, withholds: bool) {
        let (code, what, remedy) = failure.cause.wording();
        self.steps.push(Step {
            plugin: plugin.to_owned(),
            failure: code.to_owned(),
            ..Step::default()
        });
        if fail_closed && !self.is_block() {
            // A failed redactor's error may quote the very text that is being withheld.
            let hidden = failure.detail.is_empty() || withholds;
            let detail = if hidden {
                String::new()
            } else {
                format!(" ({})", failure.detail)
            };
            self.refuse(
                &format!("plugin `{plugin}` failed: {what}{detail}. {remedy}"),
                withholds,
            );
            plugin.clone_into(&mut self.decided_by);
        }
    }

    /// Blocks by the failure policy. `reason` completes "Blocked by hookwire because".
    pub fn refuse(&mut self, reason: &str, withholds: bool) {
        self.set_verdict(Verdict::Block);
        CAUSE_FAILURE.clone_into(&mut self.cause);
        self.message = format!(
            "{} by hookwire because {reason}",
            if withholds { "Withheld" } else { "Blocked" }
        );
        if withholds {
            self.value = Some(json::string(&format!("[{}]", self.message)));
        }
    }
}

impl Verdict {
    /// The one that has this [`name`](Self::name), in either case.
    pub fn named(name: &str) -> Option<Self> {
        Self::from_str_name(&format!("VERDICT_{}", name.to_uppercase()))
    }

    /// "allow", "ask" or "block"; `None` if it is unspecified.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Unspecified => None,
            Self::Allow => Some("allow"),
            Self::Ask => Some("ask"),
            Self::Block => Some("block"),
        }
    }
}
