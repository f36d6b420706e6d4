//! Compares a plugin's subscriptions with the handlers that its code has.
//!
//! The configuration alone says what a plugin is asked. So a guard that is configured to observe
//! guards nothing, and an operator must be told (promise P10).

use std::{collections::BTreeSet, sync::Arc};

use hookwire_proto::v1::Handlers;

use crate::{plugin::Plugin, program::Program, subscription::Subscription};

/// A way in which the configuration does not fit the plugin's code, as "cause; remedy".
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    /// A subscription cannot work.
    Problem(String),
    /// The plugin works, but perhaps not as was meant.
    Warning(String),
}

impl Plugin {
    /// Returns what does not fit the handlers of any of the plugin's replicas.
    pub fn mismatches(&self, replicas: &[Arc<Handlers>]) -> BTreeSet<Mismatch> {
        let mut mismatches = BTreeSet::new();
        // The handlers of these take every hook, and the configuration has checked the roles.
        if matches!(self.program, Program::Builtin(_) | Program::Hosted(_)) {
            return mismatches;
        }
        for handlers in replicas {
            let subscriptions = self.subscriptions.iter();
            mismatches.extend(subscriptions.filter_map(|it| lacking_handler(it, handlers)));
            let deciders = handlers.decides.iter();
            mismatches.extend(deciders.filter_map(|hook| self.unasked_handler(hook, handlers)));
        }
        mismatches
    }

    /// Finds a deciding handler that is never called, unless the operator has plainly chosen so by
    /// granting other calls and leaving this hook out.
    fn unasked_handler(&self, hook: &str, handlers: &Handlers) -> Option<Mismatch> {
        let named = |name: &str| self.subscriptions.iter().find(|it| it.hook == name);
        let has_calls = self.lanes().decisions;
        let is_suspect = match hook {
            "*" => !has_calls && handlers.observes.is_empty(),
            _ => named(hook).map_or(!has_calls, |subscription| !subscription.roles.decides()),
        };
        if !is_suspect {
            return None;
        }
        let words = format!(
            "its code decides `{hook}`, but it has no role to do so, and so guards nothing there; \
             give it the role `veto` or `transform`"
        );
        // Events that come in place of the calls, and that no handler takes, cannot be meant.
        let gets_events = hook == "*" || named(hook).or(named("*")).is_some();
        Some(if gets_events && !covers(&handlers.observes, hook) {
            Mismatch::Problem(words)
        } else {
            Mismatch::Warning(words)
        })
    }
}

fn lacking_handler(subscription: &Subscription, handlers: &Handlers) -> Option<Mismatch> {
    let (hook, roles) = (&subscription.hook, subscription.roles);
    if roles.decides() && !covers(&handlers.decides, hook) {
        return Some(Mismatch::Problem(format!(
            "it has no handler that decides `{hook}`, so each such call fails; add one, or give it \
             `role: observe` there"
        )));
    }
    let observes =
        covers(&handlers.observes, hook) || (hook == "*" && !handlers.observes.is_empty());
    (roles.observe && !observes).then(|| {
        Mismatch::Warning(format!(
            "it has no handler that observes `{hook}`; add one, or remove that role"
        ))
    })
}

fn covers(handled: &[String], hook: &str) -> bool {
    handled.iter().any(|name| name == hook || name == "*")
}
