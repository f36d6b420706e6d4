//! A plugin's roles on one hook: those that are written, those that the plugin's own `role`
//! implies, and whether the hook has them.

use hookwire_core::subscription::Roles;
use hookwire_proto::catalogue::Hook;

use crate::{
    reader::{Map, Reader, optional},
    yaml::Node,
};

/// The value of a hosted plugin's own `role`, which stands for a role on every hook.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PluginRole {
    Observe,
    Decide,
}

impl PluginRole {
    pub(super) fn read(reader: &Reader, plugin: &Map) -> Option<Self> {
        let choices = [("observe", Self::Observe), ("decide", Self::Decide)];
        optional(plugin, "role", |node| reader.choice(node, "role", &choices))
    }

    /// Returns the roles that this one implies on `hook`, which is `None` for `"*"`.
    pub(super) fn on(self, hook: Option<&Hook>) -> Roles {
        let (Self::Decide, Some(hook)) = (self, hook) else {
            return Roles {
                observe: true,
                ..Roles::default()
            };
        };
        let mut roles = powers_of(hook);
        roles.veto &= !hook.explicit_veto;
        if !roles.has_powers() {
            // A hook that must be asked for by name may fire for each token of a stream, and the
            // host cannot wait for a plugin that often.
            roles.observe = hook.by_name;
            roles.track = !hook.by_name;
        }
        roles
    }
}

/// Reads the `role` among the `keys` of the subscription to `hook_name`, which is written at `at`.
pub(super) fn read(reader: &Reader, hook_name: &str, at: &Node, keys: &Map) -> Option<Roles> {
    let nodes = reader.list_at(keys, "role");
    if nodes.is_empty() {
        return reader.mistake(
            at,
            format!("give this hook a role, as in `{hook_name}: {{role: observe}}`"),
        );
    }

    let choices = Roles::NAMES.map(|name| (name, name));
    let mut named = Vec::new();
    for node in nodes {
        if let Some(name) = reader.choice(node, "role", &choices) {
            named.push(name);
        }
    }
    if named.len() < nodes.len() {
        return None;
    }
    Some(Roles {
        transform: named.contains(&"transform"),
        veto: named.contains(&"veto"),
        track: named.contains(&"track"),
        observe: named.contains(&"observe"),
    })
}

/// Reports at `at` each of `roles` that `hook` does not have, or that another makes pointless.
pub(super) fn check(reader: &Reader, at: &Node, roles: Roles, hook_name: &str, hook: &Hook) {
    if hook_name == "*" {
        if roles.decides() {
            reader.report(
                at,
                "the hook \"*\" may only observe; name each hook that this plugin decides",
            );
        }
    } else {
        let possible = Roles {
            track: true,
            observe: true,
            ..powers_of(hook)
        };
        let report_lack = |power: &str| {
            let names = possible.names().join(", ");
            reader.report(
                at,
                format!("`{hook_name}` has no {power}; its roles are: {names}"),
            );
        };
        if roles.veto && !possible.veto {
            report_lack("veto");
        }
        if roles.transform && !possible.transform {
            report_lack("transform");
        }
    }

    if roles.track && roles.has_powers() {
        reader.report(
            at,
            "a plugin that decides a hook sees it already; remove `track`",
        );
    }
}

/// Returns the roles by which a plugin can change what the host does on `hook`.
fn powers_of(hook: &Hook) -> Roles {
    Roles {
        transform: hook.transform.is_some(),
        veto: !hook.veto.is_empty(),
        ..Roles::default()
    }
}
