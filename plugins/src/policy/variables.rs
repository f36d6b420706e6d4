//! The variables that a rule can read. `call.rs` computes their values.

use std::collections::HashMap;

use cel::Value;
use chrono::DateTime;

use crate::origin;

pub(super) struct Variable {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) hooks: Hooks,
    /// The payload fields that the value is made from, besides `args`.
    pub(super) fields: &'static [&'static str],
}

/// A variable's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    String,
    List,
    Map,
    Timestamp,
}

/// The hooks on which rules about tools are left out.
const HOOKS_WITHOUT_TOOL: [&str; 2] = ["llm_request", "pre_gateway_dispatch"];

/// The hooks on which a variable says anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hooks {
    All,
    Tool,
    Only(&'static [&'static str]),
}

impl Hooks {
    pub(super) fn include(self, hook: &str) -> bool {
        match self {
            Self::All => true,
            Self::Tool => !HOOKS_WITHOUT_TOOL.contains(&hook),
            Self::Only(hooks) => hooks.contains(&hook),
        }
    }
}

impl Kind {
    /// Returns any value of this type.
    pub(super) fn sample(self) -> Value {
        match self {
            Self::Bool => Value::Bool(false),
            Self::String => "".into(),
            Self::List => Value::List(Default::default()),
            Self::Map => HashMap::<String, Value>::new().into(),
            Self::Timestamp => Value::Timestamp(DateTime::UNIX_EPOCH.fixed_offset()),
        }
    }
}

const fn variable(
    name: &'static str,
    kind: Kind,
    hooks: Hooks,
    fields: &'static [&'static str],
) -> Variable {
    Variable {
        name,
        kind,
        hooks,
        fields,
    }
}

const ON_REQUESTS: Hooks = Hooks::Only(&["llm_request"]);
const ON_MESSAGES: Hooks = Hooks::Only(&["pre_gateway_dispatch", "post_gateway_admission"]);

pub(super) const VARIABLES: &[Variable] = &[
    variable("tool", Kind::String, Hooks::Tool, &[]),
    variable("args", Kind::Map, Hooks::Tool, &[]),
    variable("commands", Kind::List, Hooks::Tool, &["cwd"]),
    variable("reads", Kind::List, Hooks::Tool, &["cwd"]),
    variable("writes", Kind::List, Hooks::Tool, &["cwd"]),
    variable("deletes", Kind::List, Hooks::Tool, &["cwd"]),
    variable("files", Kind::List, Hooks::Tool, &["cwd", "first_cwd"]),
    variable("domains", Kind::List, Hooks::Tool, &[]),
    variable("opaque", Kind::Bool, Hooks::Tool, &[]),
    variable("cwd", Kind::String, Hooks::All, &["cwd"]),
    variable("sender", Kind::String, Hooks::All, &origin::FIELDS),
    variable("platform", Kind::String, Hooks::All, &origin::FIELDS),
    variable("host", Kind::String, Hooks::All, &[]),
    variable("profile", Kind::String, Hooks::All, &[]),
    variable("session", Kind::String, Hooks::All, &[]),
    variable("hook", Kind::String, Hooks::All, &[]),
    variable("model", Kind::String, ON_REQUESTS, &["model"]),
    variable("provider", Kind::String, ON_REQUESTS, &["provider"]),
    variable("text", Kind::String, ON_MESSAGES, &["text"]),
    variable("now", Kind::Timestamp, Hooks::All, &[]),
    variable("home", Kind::String, Hooks::All, &[]),
    variable("hookwire_home", Kind::String, Hooks::All, &[]),
    variable("host_home", Kind::String, Hooks::All, &[]),
    variable("agent_home", Kind::String, Hooks::Tool, &["agent_home"]),
];

/// What only an observer knows, since it comes after the decision.
pub(super) const OF_OUTCOME: &[Variable] = &[
    variable("verdict", Kind::String, Hooks::All, &[]),
    variable("cause", Kind::String, Hooks::All, &[]),
    variable("rule", Kind::String, Hooks::All, &[]),
    variable("plugin", Kind::String, Hooks::All, &["plugin"]),
];

pub(super) fn find(name: &str) -> Option<&'static Variable> {
    let mut all = VARIABLES.iter().chain(OF_OUTCOME);
    all.find(|variable| variable.name == name)
}

/// Returns the fields of each item of `list`, or none if its items are not objects.
pub(super) fn item_fields(list: &str) -> &'static [&'static str] {
    match list {
        "commands" => &[
            "program",
            "args",
            "flags",
            "subcommand",
            "operands",
            "input",
            "env",
        ],
        "files" => &["path", "named", "action", "wholesale", "place"],
        _ => &[],
    }
}
