//! A plugin's `hooks`, read into its subscriptions.
//!
//! A subscription has only roles that its hook has, and its deadline is within the hook's budget. A
//! key that would have no effect, such as an observer's `deadline`, is a mistake.

use std::{sync::Arc, time::Duration};

use hookwire_core::redactors::Redactors;
use hookwire_core::subscription::{Capture, Originals, Roles, Subscription};
use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    v1::Interest,
};

use super::{
    filters,
    roles::{self, PluginRole},
};
use crate::{
    reader::{Entry, Map, Reader, optional},
    yaml::{Kind, Node},
};

const KEYS: [&str; 8] = [
    "role",
    "mode",
    "tools",
    "deadline",
    "on_failure",
    "after_block",
    "fields",
    "capture",
];
const DEFAULT_DEADLINE: Duration = Duration::from_secs(1);

/// The value of `on_failure`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnFailure {
    Block,
    Skip,
}

/// The value of `mode`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Enforce,
    Shadow,
}

/// Reads the subscriptions of one plugin.
pub(super) struct SubscriptionReader<'a> {
    pub(super) reader: &'a Reader<'a>,
    pub(super) catalogue: &'a Catalogue,
    pub(super) redactors: &'a Arc<Redactors>,
    pub(super) plugin_name: &'a str,
    /// The plugin's own keys. Its `role`, `mode`, `fields` and `capture` apply to each hook that
    /// does not have that key.
    pub(super) plugin_keys: &'a Map<'a>,
}

/// What is written under one hook, before it is checked against the hook.
struct Written<'n> {
    hook_name: &'n str,
    keys: Map<'n>,
    roles: Roles,
    deadline: Option<Duration>,
    on_failure: Option<OnFailure>,
    tools: Vec<String>,
}

impl SubscriptionReader<'_> {
    /// Returns the subscriptions under `hooks`, and then those that the plugin's `role` implies.
    pub(super) fn read_all(&self, hooks: &Map) -> Vec<Subscription> {
        let plugin_role = PluginRole::read(self.reader, self.plugin_keys);
        let mut subscriptions = Vec::new();
        for (hook_name, entry) in hooks {
            if let Some(subscription) = self.read(hook_name, *entry, plugin_role) {
                subscriptions.push(subscription);
            }
        }

        if let Some(plugin_role) = plugin_role {
            subscriptions.extend(self.implied(hooks, plugin_role));
        } else if subscriptions.len() == hooks.len() {
            // If a subscription could not be read, it may be the one that has a power.
            self.check_tracking(hooks, &subscriptions);
        }
        subscriptions
    }

    /// Returns a subscription to each hook that is not among the `written` ones.
    fn implied(&self, written: &Map, plugin_role: PluginRole) -> Vec<Subscription> {
        let mut hook_names: Vec<&str> = self.catalogue.hooks.keys().map(String::as_str).collect();
        if plugin_role == PluginRole::Observe {
            // The wildcard queues events until the plugin's code has said which hooks it wants.
            hook_names.push("*");
        }

        // Each is read as if the hook were written, with no keys, at the plugin's `role`.
        let at = self.plugin_keys["role"].key;
        let blank = Node::blank_at(at);
        let entry = Entry {
            key: at,
            value: &blank,
        };

        let mut implied = Vec::new();
        for hook_name in hook_names {
            if !written.contains_key(hook_name)
                && let Some(mut subscription) = self.read(hook_name, entry, Some(plugin_role))
            {
                subscription.is_implied = true;
                implied.push(subscription);
            }
        }
        implied
    }

    /// Tracking makes the host wait, which is justified only for the sake of a later decision, or of
    /// a tool or command that must know what has just happened.
    fn check_tracking(&self, hooks: &Map, subscriptions: &[Subscription]) {
        if subscriptions
            .iter()
            .any(|subscription| subscription.roles.has_powers())
            || self.plugin_keys.contains_key("provides")
        {
            return;
        }
        for subscription in subscriptions {
            if subscription.roles.track {
                self.reader.report(
                    hooks[subscription.hook.as_str()].key,
                    "only a plugin that also vetoes, transforms or provides may track; use `role: observe`",
                );
            }
        }
    }

    pub(super) fn read(
        &self,
        hook_name: &str,
        entry: Entry,
        plugin_role: Option<PluginRole>,
    ) -> Option<Subscription> {
        let written = self.read_keys(hook_name, entry, plugin_role)?;
        // The wildcard stands for a hook that has no powers and no tool.
        let wildcard = Hook::default();
        let hook = self.catalogue.hooks.get(hook_name).unwrap_or(&wildcard);
        self.check_keys_apply(&written, hook);

        let roles = written.roles;
        let fail_closed = match written.on_failure {
            Some(policy) => policy == OnFailure::Block,
            None => roles.veto && (hook.fail_closed || hook.explicit_veto),
        };
        let fields = self
            .own_or_plugins(&written.keys, "fields")
            .map(|node| filters::read_fields(self.reader, node, self.catalogue));
        // The plugin's own `mode: shadow` is no mistake for the hooks that it only observes.
        let is_shadow = self.mode(&written.keys) == Some(Mode::Shadow) && roles.decides();

        Some(Subscription {
            hook: hook_name.to_owned(),
            roles,
            deadline: self.deadline(&written, hook),
            capture: self.capture(&written.keys).unwrap_or_default(),
            originals: self.originals().unwrap_or_default(),
            is_implied: false,
            is_shadow,
            after_block: optional(&written.keys, "after_block", |node| self.reader.flag(node))
                .unwrap_or(false),
            interest: Interest {
                plugin: self.plugin_name.to_owned(),
                tools: written.tools,
                fields,
                fail_closed,
                ..Interest::default()
            },
        })
    }

    /// Reads the keys under one hook. Returns `None` if the hook is unknown or its roles are wrong.
    fn read_keys<'n>(
        &self,
        hook_name: &'n str,
        entry: Entry<'n>,
        plugin_role: Option<PluginRole>,
    ) -> Option<Written<'n>> {
        let reader = self.reader;
        let keys = match entry.value.kind {
            // `HOOK: veto` is short for `HOOK: {role: veto}`.
            Kind::Scalar { .. } | Kind::List(_) => Map::from([("role", entry)]),
            Kind::Map(_) | Kind::Null => reader.record(entry.value, &KEYS),
        };

        // Everything is read before the first return, so that each mistake is reported.
        let known = self.catalogue.hooks.keys().map(String::as_str);
        let is_known = hook_name == "*" || reader.check_known(entry.key, "hook", hook_name, known);
        let roles = match plugin_role {
            Some(plugin_role) if !keys.contains_key("role") => {
                Some(plugin_role.on(self.catalogue.hooks.get(hook_name)))
            }
            _ => roles::read(reader, hook_name, entry.key, &keys),
        };
        let deadline = optional(&keys, "deadline", |node| reader.duration(node));
        let policies = [("block", OnFailure::Block), ("skip", OnFailure::Skip)];
        let on_failure = optional(&keys, "on_failure", |node| {
            reader.choice(node, "policy", &policies)
        });
        let tools = match keys.get("tools") {
            Some(tools) => filters::read_tools(reader, tools.value),
            None => Vec::new(),
        };

        if !is_known {
            return None;
        }
        Some(Written {
            hook_name,
            keys,
            roles: roles?,
            deadline,
            on_failure,
            tools,
        })
    }

    /// Reports each written key that makes no sense for this hook and these roles.
    fn check_keys_apply(&self, written: &Written, hook: &Hook) {
        let hook_name = written.hook_name;
        let roles = written.roles;
        let report_if_written = |key: &str, message: &str| {
            if let Some(entry) = written.keys.get(key) {
                self.reader.report(entry.value, message);
            }
        };

        if let Some(entry) = written.keys.get("role") {
            roles::check(self.reader, entry.value, roles, hook_name, hook);
        }
        if !hook.tool {
            let message = format!("`{hook_name}` has no tool to filter by; remove `tools`");
            report_if_written("tools", &message);
        }
        if !roles.decides() {
            report_if_written(
                "deadline",
                "nobody waits for an observer; remove `deadline`, or change the `role`",
            );
            report_if_written(
                "after_block",
                "an observer sees blocked calls anyway; remove `after_block`",
            );
            report_if_written(
                "mode",
                "an observer decides nothing; remove `mode`, or change the `role`",
            );
        }
        let can_block = roles.veto || (roles.transform && hook.replaces_value());
        if written.on_failure == Some(OnFailure::Block) && !can_block {
            report_if_written(
                "on_failure",
                "only a guard, or a transform of a value, can block when it fails; remove \
                 `on_failure`",
            );
        }
    }

    /// Returns the subscription's deadline, cut to the hook's budget.
    fn deadline(&self, written: &Written, hook: &Hook) -> Duration {
        let budget = Duration::from_millis(hook.budget_ms.into());
        let deadline = written.deadline.unwrap_or(DEFAULT_DEADLINE);
        // The default is cut without a warning, since the operator did not ask for it.
        if written.deadline.is_some() && deadline > budget {
            let name = written.hook_name;
            self.reader.warn(
                written.keys["deadline"].value,
                format!("this deadline is cut to the budget of {budget:?}; raise `budgets.{name}`"),
            );
        }
        deadline.min(budget)
    }

    fn capture(&self, keys: &Map) -> Option<Capture> {
        let node = self.own_or_plugins(keys, "capture")?;
        let choices = [
            ("full", Capture::Full),
            ("redacted", Capture::Redacted(Arc::clone(self.redactors))),
            ("metadata", Capture::Metadata),
        ];
        self.reader.choice(node, "capture", &choices)
    }

    fn mode(&self, keys: &Map) -> Option<Mode> {
        let node = self.own_or_plugins(keys, "mode")?;
        let choices = [("enforce", Mode::Enforce), ("shadow", Mode::Shadow)];
        self.reader.choice(node, "mode", &choices)
    }

    fn originals(&self) -> Option<Originals> {
        let choices = [
            ("none", Originals::None),
            ("arguments", Originals::Arguments),
            ("all", Originals::All),
        ];
        let node = self.plugin_keys.get("originals")?.value;
        self.reader.choice(node, "value", &choices)
    }

    /// Returns the value of `key` among the subscription's own `keys`, or else among the plugin's.
    fn own_or_plugins<'n>(&'n self, keys: &Map<'n>, key: &str) -> Option<&'n Node> {
        let entry = keys.get(key).or(self.plugin_keys.get(key))?;
        Some(entry.value)
    }
}
