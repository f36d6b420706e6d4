//! A plugin whose program is a builtin: its defaults, and the checks that the builtin supplies.
//!
//! A builtin's `config` is checked when the file is read, so a wrong one never reaches a process.

use hookwire_core::program::Program;
use serde_json::Value;

use super::PluginReader;
use crate::{
    builtin::Builtin,
    draft::PluginDraft,
    reader::Reader,
    yaml::{self, Kind, Node},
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
    match yaml::parse(builtin.defaults) {
        Ok(mut defaults) => {
            defaults.move_to(at);
            defaults
        }
        Err(error) => {
            let name = builtin.name;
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

    // The check comes first, so that it sees only values that have a line under this plugin.
    check_config(builtin, plugins, draft);
    if builtin.name == REDACT {
        append(&mut draft.config, "patterns", plugins.redactor.patterns());
        append(&mut draft.config, "keys", plugins.redactor.keys());
    }
    Program::Builtin(builtin.name)
}

fn check_config(builtin: &Builtin, plugins: &PluginReader, draft: &PluginDraft) {
    let config = draft.placeholders.json(&draft.config.clone().into());
    let text = format!("{}{config}", builtin.name);
    if plugins.valid_configs.borrow().contains(&text) {
        return;
    }
    let Err(mistakes) = (builtin.check)(&config) else {
        plugins.valid_configs.borrow_mut().insert(text);
        return;
    };
    for mistake in mistakes {
        let message = format!(
            "the `config` of plugin `{}` is wrong: {}",
            draft.name, mistake.message
        );
        draft
            .reader
            .report(node_at(&mistake.pointer, draft), message);
    }
}

/// Returns the node that a JSON pointer into `config` names, or else the nearest one above it.
fn node_at<'a>(pointer: &str, draft: &PluginDraft<'a>) -> &'a Node {
    let mut steps = pointer.split('/').skip(1);

    // The first step is looked up in the merged `config`, since its entries come from several
    // layers.
    let setting = steps.next().and_then(|key| draft.written_config.get(key));
    let mut node = match (setting, draft.keys.get("config")) {
        (Some(setting), _) => setting.value,
        (None, Some(config)) => config.key,
        (None, None) => draft.at,
    };
    for step in steps {
        node = child(draft.reader, node, step).unwrap_or(node);
    }
    node
}

/// Follows one step of a JSON pointer.
fn child<'n>(reader: &Reader, parent: &'n Node, step: &str) -> Option<&'n Node> {
    match &parent.kind {
        Kind::List(items) => items.get(step.parse::<usize>().ok()?),
        Kind::Map(_) => Some(reader.map(parent).get(step)?.value),
        Kind::Null | Kind::Scalar { .. } => None,
    }
}

/// Appends `items` to the list under `key`, which is made if it is absent.
fn append(config: &mut serde_json::Map<String, Value>, key: &str, items: Vec<&str>) {
    if let Value::Array(list) = config.entry(key).or_insert(Value::Array(Vec::new())) {
        list.extend(items.into_iter().map(Value::from));
    }
}
