//! A plugin whose program is a builtin: its defaults, and the checks that the builtin supplies.
//!
//! A builtin's `config` is checked when the file is read, so a wrong one never reaches a process.

use std::rc::Rc;

use hookwire_core::{program::Program, template::Template};
use hookwire_proto::v1::Ends;
use serde_json::Value;

use super::{PluginReader, guards};
use crate::{
    builtin::{Builtin, BuiltinMistake, BuiltinNeeds, HISTORY_PLUGIN},
    draft::PluginDraft,
    host::ENV_FILE,
    reader::Reader,
    yaml::{self, Node},
};

/// The builtin that the key `exec` stands for.
pub(super) const EXEC: &str = "exec";
/// The builtin whose `config` also takes the top-level section `redact`.
const REDACT: &str = "redact";

/// Returns a builtin's default keys, as if they were written at `at`. A mistake in them thus points
/// at the plugin's definition.
pub(super) fn defaults(reader: &Reader, builtin: Option<&Builtin>, at: &Node) -> Node {
    let Some(builtin) = builtin else {
        return Node::blank_at(at);
    };
    parse_at(reader, builtin.name, builtin.defaults, at)
}

/// Parses YAML that the builtin called `name` supplies, as if it were written at `at`.
fn parse_at(reader: &Reader, name: &str, text: &str, at: &Node) -> Node {
    match yaml::parse(text) {
        Ok(mut parsed) => {
            parsed.move_to(at);
            parsed
        }
        Err(error) => {
            let message = format!("the defaults of builtin `{name}` cannot be read: {error}");
            reader.report(at, message);
            Node::blank_at(at)
        }
    }
}

/// Checks the draft against `builtin`, which was chosen at `at`, and completes its `config`.
pub(super) fn program(
    builtin: &Builtin,
    at: &Node,
    plugins: &PluginReader,
    draft: &mut PluginDraft,
) -> Program {
    let mut subscriptions = draft.subscriptions.iter();
    if !builtin.decides && subscriptions.any(|subscription| subscription.roles.decides()) {
        draft.reader.report(
            at,
            "this builtin only observes; give each of its hooks `role: observe`",
        );
    }

    guards::complete(builtin.name, draft);
    match check_config(builtin, plugins, draft) {
        Some(needs) => meet(builtin.name, &needs, plugins, draft),
        // The `config` that was meant may bring hooks of its own.
        None => draft.has_hooks = true,
    }
    // These come after the check, which must see only values that have a line under this plugin.
    if builtin.name == REDACT {
        let redactor = plugins.redactors.common();
        append(&mut draft.config, "patterns", redactor.patterns());
        append(&mut draft.config, "keys", redactor.keys());
        // The plugin reads the file itself, so the secrets pass through no other process.
        let file = Template::in_profile_home(ENV_FILE);
        draft.config.entry("secrets_file").or_insert(file.into());
    }
    Program::Builtin(builtin.name)
}

/// Reports the mistakes in the `config`. Returns what the `config` needs, if it has none.
fn check_config(
    builtin: &Builtin,
    plugins: &PluginReader,
    draft: &PluginDraft,
) -> Option<Rc<BuiltinNeeds>> {
    let config = draft.placeholders.json(&draft.config.clone().into());
    let text = format!("{}{config}", builtin.name);
    if let Some(needs) = plugins.valid_configs.borrow().get(&text) {
        return Some(Rc::clone(needs));
    }
    match (builtin.check)(&config) {
        Ok(needs) => {
            let needs = Rc::new(needs);
            plugins
                .valid_configs
                .borrow_mut()
                .insert(text, Rc::clone(&needs));
            Some(needs)
        }
        Err(mistakes) => {
            for BuiltinMistake { pointer, message } in mistakes {
                let name = draft.name;
                let message = match builtin.name {
                    HISTORY_PLUGIN => format!("the section `{name}` is wrong: {message}"),
                    _ => format!("the `config` of plugin `{name}` is wrong: {message}"),
                };
                draft.reader.report(draft.node_at(&pointer), message);
            }
            None
        }
    }
}

/// Adds the hooks and fields that a `config` needs, and gives its warnings.
fn meet(builtin: &str, needs: &BuiltinNeeds, plugins: &PluginReader, draft: &mut PluginDraft) {
    draft.enforces_no_rule = needs.enforces_no_rule;
    let hooks = parse_at(draft.reader, builtin, &needs.hooks.join("\n"), draft.at);
    let subscriptions = plugins.subscription_reader(draft.name, &draft.keys);
    for (hook, entry) in draft.reader.map(&hooks) {
        let Some(needed) = subscriptions.read(hook, entry, None) else {
            continue;
        };
        draft.has_hooks = true;
        let mut written = draft.subscriptions.iter();
        let Some(roles) = written.find(|it| it.hook == hook).map(|it| it.roles) else {
            draft.subscriptions.push(needed);
            continue;
        };
        if !roles.decides() || (needed.roles.veto && !roles.veto) {
            let (name, role) = (draft.name, needed.roles.names().join(", "));
            let message = format!(
                "the `config` of plugin `{name}` needs the role `{role}` on `{hook}`; give it that, \
                 or remove the hook"
            );
            draft.reader.report(draft.at, message);
        }
    }

    for subscription in &mut draft.subscriptions {
        if let Some(selection) = &mut subscription.interest.fields {
            let fields = needs
                .fields
                .iter()
                .map(|name| ((*name).to_owned(), Ends::WHOLE));
            selection.fields.extend(fields);
        }
    }

    let guards = |hook: &String| {
        let mut subscriptions = draft.subscriptions.iter();
        subscriptions.any(|subscription| subscription.hook == *hook && subscription.roles.veto)
    };
    let unmet = needs.expected_hooks.iter();
    let unmet = unmet.filter(|(hooks, _)| !hooks.iter().any(guards));
    for warning in needs
        .warnings
        .iter()
        .chain(unmet.map(|(_, warning)| warning))
    {
        let message = format!("plugin `{}`: {}", draft.name, warning.message);
        draft.reader.warn(draft.node_at(&warning.pointer), message);
    }
}

/// Appends `items` to the list under `key`, which is made if it is absent.
fn append(config: &mut serde_json::Map<String, Value>, key: &str, items: Vec<&str>) {
    if let Value::Array(list) = config.entry(key).or_insert(Value::Array(Vec::new())) {
        list.extend(items.into_iter().map(Value::from));
    }
}
