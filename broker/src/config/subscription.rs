//! A plugin's role on one hook.

use std::{sync::Arc, time::Duration};

use hookwire_plugins::Redactor;
use hookwire_proto::{
    CLOSING_HOOKS,
    catalogue::{Catalogue, Hook},
    names,
    v1::{Ends, FieldSelection, Interest},
};

use super::{
    reader::{Entry, Map, Reader, get},
    yaml::{Kind, Node},
};

const KEYS: [&str; 7] = [
    "role",
    "mode",
    "tools",
    "deadline",
    "on_failure",
    "fields",
    "capture",
];
const ROLES: [&str; 4] = ["transform", "veto", "track", "observe"];
const DEFAULT_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    /// A hook's name, or `"*"`.
    pub(crate) hook: String,
    pub(crate) roles: Roles,
    pub(crate) deadline: Duration,
    /// Its plugin, tools, fields and failure policy. See [`Self::interest_in`] for the fields that it really gets.
    pub(crate) interest: Interest,
    pub(crate) capture: Capture,
    /// It comes from the plugin's own `role`, and holds only if the plugin's code registers this hook.
    pub(crate) is_implied: bool,
    /// It is asked afterwards, and what it says is only recorded.
    pub(crate) is_shadow: bool,
}

impl Subscription {
    /// Whether the host waits for it.
    pub(crate) fn is_awaited(&self) -> bool {
        self.roles.decides() && !self.is_shadow
    }

    /// Whether it gets any observed events. One that tracks a closing hook gets the synthetic closes.
    pub(crate) fn is_observer(&self) -> bool {
        self.roles.observe || (self.roles.track && CLOSING_HOOKS.contains(&self.hook.as_str()))
    }

    /// Its interest in one hook that it covers, where `capture: metadata` narrows its fields. What it judges stays.
    pub(crate) fn interest_in(&self, hook: &Hook, catalogue: &Catalogue) -> Interest {
        let mut interest = self.interest.clone();
        if matches!(self.capture, Capture::Metadata) {
            let content_free = catalogue.common_metadata.iter().chain(&hook.metadata);
            let is_wanted = |name: &&String| {
                interest
                    .fields
                    .as_ref()
                    .is_none_or(|it| it.fields.contains_key(*name))
            };
            interest.fields = Some(FieldSelection {
                fields: content_free
                    .filter(is_wanted)
                    .map(|name| (name.clone(), Ends::WHOLE))
                    .collect(),
            });
        }
        if let Some(selection) = interest
            .fields
            .as_mut()
            .filter(|_| self.roles.has_powers() && !hook.field.is_empty())
        {
            selection.fields.insert(hook.field.clone(), Ends::WHOLE);
        }
        interest
    }
}

/// How much of an event's content a plugin may see.
#[derive(Clone, Debug, Default)]
pub(crate) enum Capture {
    #[default]
    Full,
    Redacted(Arc<Redactor>),
    Metadata,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roles {
    pub(crate) transform: bool,
    pub(crate) veto: bool,
    pub(crate) track: bool,
    pub(crate) observe: bool,
}

impl Roles {
    /// Whether it gets calls.
    pub(crate) fn decides(self) -> bool {
        self.has_powers() || self.track
    }

    pub(crate) fn has_powers(self) -> bool {
        self.transform || self.veto
    }

    pub(crate) fn names(self) -> Vec<String> {
        let held = ROLES
            .iter()
            .zip([self.transform, self.veto, self.track, self.observe]);
        held.filter(|(_, is_held)| *is_held)
            .map(|(name, _)| (*name).to_owned())
            .collect()
    }
}

pub(super) struct SubscriptionReader<'a> {
    pub(super) reader: &'a Reader<'a>,
    pub(super) catalogue: &'a Catalogue,
    pub(super) redactor: &'a Arc<Redactor>,
    pub(super) plugin: &'a str,
}

impl SubscriptionReader<'_> {
    /// `plugin` has the `role`, `mode`, `fields` and `capture` for the hooks that do not say.
    pub(super) fn read_all(&self, hooks: &Map, plugin: &Map) -> Vec<Subscription> {
        let choices = [("observe", false), ("decide", true)];
        let decides = get(plugin, "role", |node| {
            self.reader.choice(node, "role", &choices)
        });
        let mut all: Vec<_> = hooks
            .iter()
            .filter_map(|(name, entry)| self.read(name, *entry, plugin, decides))
            .collect();
        if let (Some(role), Some(decides)) = (plugin.get("role"), decides) {
            let blank = Entry {
                key: role.key,
                value: &Node {
                    number: role.key.number,
                    kind: Kind::Null,
                },
            };
            let names = self
                .catalogue
                .hooks
                .keys()
                .map(String::as_str)
                .chain((!decides).then_some("*"));
            let implied = names.filter(|name| !hooks.contains_key(name));
            let implied = implied.filter_map(|name| self.read(name, blank, plugin, Some(decides)));
            all.extend(implied.map(|subscription| Subscription {
                is_implied: true,
                ..subscription
            }));
        } else if all.len() == hooks.len()
            && !all
                .iter()
                .any(|subscription| subscription.roles.has_powers())
        {
            for tracked in all.iter().filter(|subscription| subscription.roles.track) {
                let message =
                    "only a plugin that also vetoes or transforms may track; use `role: observe`";
                self.reader
                    .report(hooks[tracked.hook.as_str()].key, message);
            }
        }
        all
    }

    /// `decides` is the plugin's own `role`, if it has one.
    fn read(
        &self,
        name: &str,
        entry: Entry,
        plugin: &Map,
        decides: Option<bool>,
    ) -> Option<Subscription> {
        let reader = self.reader;
        // `hook: veto` is short for `hook: {role: veto}`.
        let keys = match entry.value.kind {
            Kind::Scalar { .. } | Kind::List(_) => Map::from([("role", entry)]),
            _ => reader.record(entry.value, &KEYS),
        };
        let known = self.catalogue.hooks.keys().map(String::as_str);
        let is_known = name == "*" || reader.known(entry.key, "hook", name, known);
        let roles = match decides.filter(|_| !keys.contains_key("role")) {
            Some(decides) => Some(implied_roles(
                self.catalogue.hooks.get(name).filter(|_| decides),
            )),
            None => self.roles(name, entry.key, &keys),
        };
        let deadline = get(&keys, "deadline", |node| reader.duration(node));
        let blocks = get(&keys, "on_failure", |node| {
            reader.choice(node, "policy", &[("block", true), ("skip", false)])
        });
        let tools = get(&keys, "tools", |node| self.tools(node)).unwrap_or_default();
        let any_hook = Hook::default();
        let (roles, hook) = (
            roles.filter(|_| is_known)?,
            self.catalogue.hooks.get(name).unwrap_or(&any_hook),
        );

        let complain = |key: &str, wrong: bool, message: &str| {
            if let (true, Some(entry)) = (wrong, keys.get(key)) {
                reader.report(entry.value, message);
            }
        };
        let lacks = |power: &str| match name {
            "*" => "the hook \"*\" may only observe; name each hook that this plugin decides"
                .to_owned(),
            _ => format!(
                "`{name}` has no {power}; its roles are: {}",
                possible_roles(hook).names().join(", ")
            ),
        };
        complain("role", roles.veto && hook.veto.is_empty(), &lacks("veto"));
        complain(
            "role",
            roles.transform && hook.transform.is_none(),
            &lacks("transform"),
        );
        complain("role", roles.track && name == "*", &lacks("track"));
        complain(
            "role",
            roles.track && roles.has_powers(),
            "a plugin that decides a hook sees it already; remove `track`",
        );
        complain(
            "tools",
            !hook.tool,
            &format!("`{name}` has no tool to filter by; remove `tools`"),
        );
        complain(
            "deadline",
            !roles.decides(),
            "nobody waits for an observer; remove `deadline`, or change the `role`",
        );
        let can_block = roles.veto || (roles.transform && hook.replaces_value());
        let message =
            "only a guard, or a transform of a value, can block when it fails; remove `on_failure`";
        complain("on_failure", blocks == Some(true) && !can_block, message);

        let budget = Duration::from_millis(hook.budget_ms.into());
        if let Some(entry) = keys.get("deadline").filter(|_| deadline > Some(budget)) {
            reader.warn(
                entry.value,
                format!("this deadline is cut to the budget of {budget:?}; raise `budgets.{name}`"),
            );
        }
        let inherited = |key| {
            keys.get(key)
                .or_else(|| plugin.get(key))
                .map(|entry| entry.value)
        };
        let fields = inherited("fields").map(|node| self.fields(node));
        let captures = [
            ("full", Capture::Full),
            ("redacted", Capture::Redacted(Arc::clone(self.redactor))),
            ("metadata", Capture::Metadata),
        ];
        let capture =
            inherited("capture").and_then(|node| reader.choice(node, "capture", &captures));
        let is_shadow = inherited("mode")
            .and_then(|node| reader.choice(node, "mode", &[("enforce", false), ("shadow", true)]));
        complain(
            "mode",
            !roles.decides(),
            "an observer decides nothing; remove `mode`, or change the `role`",
        );
        let fail_closed = blocks.unwrap_or(roles.veto && hook.fail_closed);
        Some(Subscription {
            hook: name.to_owned(),
            roles,
            deadline: deadline.unwrap_or(DEFAULT_DEADLINE).min(budget),
            capture: capture.unwrap_or_default(),
            is_implied: false,
            is_shadow: is_shadow == Some(true) && roles.decides(),
            interest: Interest {
                plugin: self.plugin.to_owned(),
                tools,
                fields,
                fail_closed,
            },
        })
    }

    fn roles(&self, hook: &str, at: &Node, keys: &Map) -> Option<Roles> {
        let nodes = get(keys, "role", |node| Some(self.reader.list(node))).unwrap_or_default();
        if nodes.is_empty() {
            return self.reader.mistake(
                at,
                format!("give this hook a role, as in `{hook}: {{role: observe}}`"),
            );
        }
        let choices = ROLES.map(|role| (role, role));
        let named: Vec<_> = nodes
            .iter()
            .filter_map(|node| self.reader.choice(node, "role", &choices))
            .collect();
        let [transform, veto, track, observe] = ROLES.map(|role| named.contains(&role));
        (named.len() == nodes.len()).then_some(Roles {
            transform,
            veto,
            track,
            observe,
        })
    }

    fn tools(&self, node: &Node) -> Option<Vec<String>> {
        let glob = |node| match self.reader.text(node)? {
            // A Hermes `matcher` pasted here would match nothing, and so switch a guard off.
            glob if !is_glob(&glob) => self.reader.mistake(
                node,
                "`tools` is a list of globs with `*` and `?` only, as in `[terminal, \"mcp_*\"]`",
            ),
            glob => Some(glob),
        };
        match self.reader.list(node) {
            [] => self.reader.mistake(
                node,
                "`tools` is empty; list some, or remove it to cover every tool",
            ),
            globs => Some(globs.iter().filter_map(glob).collect()),
        }
    }

    /// Only a warning, because a later host may send fields that the catalogue lacks.
    fn warn_of_unknown_fields(&self, at: &Node, selection: &FieldSelection) {
        let of_hooks = self
            .catalogue
            .hooks
            .values()
            .flat_map(|hook| hook.metadata.iter().chain(&hook.content));
        let known = of_hooks
            .chain(&self.catalogue.common_metadata)
            .map(String::as_str);
        for name in selection
            .fields
            .keys()
            .filter(|name| !known.clone().any(|known| known == *name))
        {
            self.reader
                .warn(at, names::unknown("field", name, known.clone()));
        }
    }

    fn fields(&self, node: &Node) -> FieldSelection {
        let reader = self.reader;
        let mut selection = FieldSelection::default();
        for item in reader.list(node) {
            if !matches!(item.kind, Kind::Map(_)) {
                selection
                    .fields
                    .extend(reader.text(item).map(|name| (name, Ends::WHOLE)));
                continue;
            }
            for (name, entry) in reader.map(item) {
                let ends = reader.record(entry.value, &["first", "last"]);
                let [first, last] = ["first", "last"]
                    .map(|end| get(&ends, end, |node| reader.count(node)).unwrap_or(0));
                selection
                    .fields
                    .insert(name.to_owned(), Ends { first, last });
            }
        }
        self.warn_of_unknown_fields(node, &selection);
        selection
    }
}

pub(crate) fn is_glob(text: &str) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || "_-.:/@*?".contains(character);
    !text.is_empty() && text.chars().all(is_plain) && !text.contains(".*") && !text.contains(".?")
}

/// Every power that a decided hook has, or else `track`. Nobody can wait for each token of a stream.
fn implied_roles(decided: Option<&Hook>) -> Roles {
    match decided.map(|hook| {
        (
            Roles {
                track: false,
                observe: false,
                ..possible_roles(hook)
            },
            hook.by_name,
        )
    }) {
        Some((powers, _)) if powers.has_powers() => powers,
        Some((_, false)) => Roles {
            track: true,
            ..Roles::default()
        },
        Some((_, true)) | None => Roles {
            observe: true,
            ..Roles::default()
        },
    }
}

fn possible_roles(hook: &Hook) -> Roles {
    Roles {
        transform: hook.transform.is_some(),
        veto: !hook.veto.is_empty(),
        track: true,
        observe: true,
    }
}
