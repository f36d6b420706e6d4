//! What the operator lets a plugin do beyond its hooks: provide things, and call back into the host.

use std::time::Duration;

use hookwire_proto::{
    Cause, NOT_GRANTED,
    v1::{Completion, InvocationKind},
};

/// How many callbacks may lead to one another. This ends the loop of a guard that calls a tool for
/// every call that it judges.
pub const MAX_CALLBACK_DEPTH: u32 = 3;

/// One plugin's grants in one profile.
#[derive(Clone, Debug, PartialEq)]
pub struct Grants {
    /// Any of [`Self::PROVISIONS`].
    pub provides: Vec<&'static str>,
    /// Any of [`Self::CALLBACKS`].
    pub callbacks: Vec<&'static str>,
    /// The longest that an invocation or a callback may take.
    pub time_limit: Duration,
}

impl Default for Grants {
    fn default() -> Self {
        Self {
            provides: Vec::new(),
            callbacks: Vec::new(),
            time_limit: Duration::from_secs(30 * 60),
        }
    }
}

impl Grants {
    /// What a plugin can provide.
    pub const PROVISIONS: [&str; 3] = ["tools", "commands", "skills"];
    /// The kinds of callback.
    pub const CALLBACKS: [&str; 4] = ["dispatch_tool", "llm", "inject_message", Self::SCORE];
    /// The one kind of callback that the broker serves itself.
    pub const SCORE: &str = "score";

    /// Whether the plugin may make any callback that a host has to serve.
    pub fn needs_host(&self) -> bool {
        self.callbacks.iter().any(|kind| *kind != Self::SCORE)
    }

    /// Whether a host may send the plugin this kind of invocation.
    pub fn allow_invocation(&self, kind: InvocationKind) -> bool {
        let needed = match kind {
            InvocationKind::Tool | InvocationKind::Availability => "tools",
            InvocationKind::Command | InvocationKind::Subcommand => "commands",
            InvocationKind::Unspecified => return false,
        };
        self.provides.contains(&needed)
    }

    /// Returns the end of a callback that may not go to the host, if it may not. `depth` is that of
    /// the event that the plugin is handling.
    pub fn refuse_callback(&self, kind: &str, depth: u32) -> Option<Completion> {
        if !self.callbacks.contains(&kind) {
            let message = if Self::CALLBACKS.contains(&kind) {
                format!("The plugin may not call `{kind}`. Add that to its `callbacks`.")
            } else {
                format!("A callback is one of: {}.", Self::CALLBACKS.join(", "))
            };
            return Some(Completion::failed(NOT_GRANTED, message));
        }
        if depth >= MAX_CALLBACK_DEPTH {
            let message = format!(
                "{MAX_CALLBACK_DEPTH} callbacks have led to this one, which is the limit. \
                 Do not call back about the calls that the plugin has made itself."
            );
            return Some(Completion::failed(Cause::TooDeep.code(), message));
        }
        None
    }
}
