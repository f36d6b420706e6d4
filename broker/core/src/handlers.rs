//! Compares a plugin's subscriptions with the handlers that its code has.
//!
//! The configuration alone says what a plugin is asked. So a guard that is configured to observe
//! guards nothing, and an operator must be told (promise P10).

use hookwire_proto::v1::Handlers;

use crate::{plugin::Plugin, program::Program, subscription::Subscription};

/// A subscription that does not fit the plugin's code, as "cause; remedy".
#[derive(Debug, PartialEq)]
pub enum Mismatch {
    /// The subscription cannot work.
    Problem(String),
    /// The subscription works, but may not be what was meant.
    Warning(String),
}

impl Plugin {
    /// Returns a mismatch for each subscription that `handlers` do not bear out.
    pub fn mismatches(&self, handlers: &Handlers) -> Vec<Mismatch> {
        // The handlers of these take every hook, and the configuration has checked the roles.
        if matches!(self.program, Program::Builtin(_) | Program::Hosted(_)) {
            return Vec::new();
        }
        let subscriptions = self.subscriptions.iter();
        subscriptions
            .filter_map(|subscription| self.mismatch(subscription, handlers))
            .collect()
    }

    fn mismatch(&self, subscription: &Subscription, handlers: &Handlers) -> Option<Mismatch> {
        let hook = &subscription.hook;
        let has_handler = |hooks: &[String]| hooks.iter().any(|name| name == hook || name == "*");
        if subscription.roles.decides() {
            return (!has_handler(&handlers.decides)).then(|| {
                Mismatch::Problem(format!(
                    "it has no handler that decides `{hook}`, so each such call fails; add one, or \
                     give it `role: observe` there"
                ))
            });
        }

        let observes =
            has_handler(&handlers.observes) || (hook == "*" && !handlers.observes.is_empty());
        // A subscription to "*" also stands for each hook that has no subscription of its own.
        let is_covered = |name: &&String| {
            let has_own = self.subscriptions.iter().any(|other| other.hook == **name);
            *name != "*" && (*name == hook || (hook == "*" && !has_own))
        };
        let unasked = |name: &str| {
            format!(
                "its code decides `{name}`, but it is configured only to observe that, so it \
                 guards nothing there; give it the role `veto` or `transform`"
            )
        };
        match (handlers.decides.iter().find(is_covered), observes) {
            (Some(name), false) => Some(Mismatch::Problem(unasked(name))),
            (Some(name), true) => Some(Mismatch::Warning(unasked(name))),
            (None, false) if has_handler(&handlers.decides) => {
                Some(Mismatch::Problem(unasked(hook)))
            }
            (None, false) => Some(Mismatch::Warning(format!(
                "it has no handler that observes `{hook}`; add one, or remove the hook"
            ))),
            (None, true) => None,
        }
    }
}
