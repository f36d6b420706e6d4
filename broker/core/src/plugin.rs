//! A plugin as one profile has it, after the builtin's defaults and the profile's amendments.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use hookwire_proto::{CLOSING_HOOKS, catalogue::Catalogue, v1::Registration};
use serde_json::Value;

use crate::{
    grants::Grants,
    lanes::Lanes,
    limits::{BreakerPolicy, QueueLimits, Retention},
    program::{EnvFile, Program, Transport},
    subscription::{Capture, Subscription},
    template::Template,
};

/// One entry under `plugins:`, as one profile has it.
#[derive(Clone)]
pub struct Plugin {
    /// The entry's name.
    pub name: String,
    /// What runs.
    pub program: Program,
    /// The words that go before a launched program, such as a sandbox's command line.
    pub wrapper: Vec<Template>,
    /// The folder in which a launched program runs, if not that of the configuration.
    pub folder: Option<PathBuf>,
    /// Variables for a launched program.
    pub env: BTreeMap<String, Template>,
    /// A file with more variables for a launched program.
    pub env_from: Option<EnvFile>,
    /// The names of the variables that a launched program takes from the broker, and from its
    /// profile's `.env`.
    pub inherit: Vec<String>,
    /// The plugin's own settings: an object whose strings are templates.
    pub config: Value,
    /// The plugin's role on each of its hooks.
    pub subscriptions: Vec<Subscription>,
    /// Whether the plugin is a bundled guard that allows everything, as it has no rules but shadows.
    pub enforces_no_rule: bool,
    /// What the plugin may provide, and ask of its host.
    pub grants: Grants,
    /// Whether one launched process serves every profile that lists the plugin.
    pub shared: bool,
    /// Whether a launched process may start while the one that it replaces still runs.
    pub may_overlap: bool,
    /// How a launched program reaches the broker.
    pub transport: Transport,
    /// Where observed events wait for the plugin.
    pub delivery: Delivery,
    /// When the broker stops waiting for a plugin that does not answer.
    pub breaker: BreakerPolicy,
}

/// Where an observer's events wait.
#[derive(Clone, Copy)]
pub enum Delivery {
    /// In the broker's memory. A restart of the broker turns waiting events into a gap.
    Memory(QueueLimits),
    /// In a store that outlasts the broker.
    Durable(Retention),
}

impl Plugin {
    /// Returns a plugin that has no subscription, and the default of every setting.
    pub fn new(name: &str, program: Program) -> Self {
        Self {
            name: name.to_owned(),
            program,
            wrapper: Vec::new(),
            folder: None,
            env: BTreeMap::new(),
            env_from: None,
            inherit: Vec::new(),
            config: Value::Object(Default::default()),
            subscriptions: Vec::new(),
            enforces_no_rule: false,
            grants: Grants::default(),
            shared: false,
            may_overlap: true,
            transport: Transport::Unix,
            delivery: Delivery::Memory(QueueLimits::default()),
            breaker: BreakerPolicy::default(),
        }
    }

    /// Whether the plugin's events wait in a store.
    pub fn is_durable(&self) -> bool {
        matches!(self.delivery, Delivery::Durable(_))
    }

    /// Whether the plugin is a builtin with no wrapper, and so starts quickly and keeps no state.
    pub fn is_plain_builtin(&self) -> bool {
        matches!(self.program, Program::Builtin(_)) && self.wrapper.is_empty()
    }

    /// Whether the broker masks the secrets in any of the plugin's events.
    pub fn is_redacted(&self) -> bool {
        let mut subscriptions = self.subscriptions.iter();
        subscriptions.any(|subscription| matches!(subscription.capture, Capture::Redacted(_)))
    }

    /// Whether one sidecar serves all of the plugin's profiles.
    pub fn has_one_sidecar(&self) -> bool {
        self.shared || self.program.is_remote()
    }

    /// Returns the plugin without the implied subscriptions that its code has not registered.
    ///
    /// `registration` is `None` until the code has loaded. Until then a plugin that decides counts
    /// as a guard on `pre_tool_call`, so that a failure to load blocks calls (promise P3), and a
    /// plugin that observes has every event queued for it (promise P7).
    pub fn as_registered(self: &Arc<Self>, registration: Option<&Registration>) -> Arc<Self> {
        let holds = |subscription: &Subscription| {
            if !subscription.is_implied {
                return true;
            }
            let hook = &subscription.hook;
            match registration {
                Some(registration) => hook != "*" && registration.hooks.contains(hook),
                None => hook == "*" || (hook == "pre_tool_call" && subscription.roles.veto),
            }
        };
        if self.subscriptions.iter().all(holds) {
            return Arc::clone(self);
        }
        let mut narrowed = Self::clone(self);
        narrowed.subscriptions.retain(holds);
        Arc::new(narrowed)
    }

    /// Returns the lanes that the plugin's subscriptions and grants use.
    pub fn lanes(&self) -> Lanes {
        let mut lanes = Lanes {
            invocations: !self.grants.provides.is_empty(),
            ..Lanes::default()
        };
        for subscription in &self.subscriptions {
            lanes.decisions |= subscription.roles.decides();
            lanes.observer |= subscription.is_observer();
        }
        lanes
    }

    /// Whether the plugin gets the closing events that the broker makes. The broker follows a
    /// profile's turns only if one of its plugins does.
    pub fn observes_closes(&self, catalogue: &Catalogue) -> bool {
        CLOSING_HOOKS
            .iter()
            .filter_map(|hook| self.subscription(hook, catalogue))
            .any(|index| self.subscriptions[index].is_observer())
    }

    /// Returns the index of the subscription that covers `hook`: the one that names it, or else the
    /// one to `"*"`. That wildcard leaves out the hooks that must be asked for by name.
    pub fn subscription(&self, hook: &str, catalogue: &Catalogue) -> Option<usize> {
        let named = |name: &str| {
            self.subscriptions
                .iter()
                .position(|subscription| subscription.hook == name)
        };
        if let Some(index) = named(hook) {
            return Some(index);
        }
        if catalogue.hooks.get(hook)?.by_name {
            None
        } else {
            named("*")
        }
    }
}

/// Names the queue of one observer in one profile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueName {
    /// The observer's name.
    pub plugin: String,
    /// The profile's name.
    pub profile: String,
}
