//! Turns what a manifest asks for into an entry of `hookwire.yaml`, and into words for the operator.
//!
//! Both come from the same values, so the operator has seen whatever is granted. Only known keys are
//! copied, and every text of the manifest stays text: `${NAME}` in a command names no variable.

use hookwire_config::{Manifest, edit::quote_name};
use hookwire_proto::text::printable;
use serde_json::Value;

/// One plugin's entry.
pub(super) struct Entry<'a> {
    pub(super) manifest: &'a Manifest,
    /// The value of the key `source`.
    pub(super) source: &'a str,
    pub(super) config: Option<&'a Value>,
    /// A shadow must change nothing, so it gets neither provisions nor callbacks.
    pub(super) is_shadow: bool,
}

impl Entry<'_> {
    /// Returns the entry as the lines of a block. `manifest_path` is relative to the home.
    pub(super) fn lines(&self, manifest_path: &str) -> Vec<String> {
        let manifest = self.manifest;
        let line = |key: &str, value: Value| format!("{key}: {}", as_text(&value));
        let mut lines = vec![
            line("source", self.source.into()),
            line("manifest", manifest_path.into()),
            line("command", manifest.command.clone().into()),
        ];
        if self.is_shadow {
            lines.push("mode: shadow".to_owned());
        }
        if !manifest.hooks.is_empty() {
            lines.push("hooks:".to_owned());
        }
        for (hook, subscription) in self.subscriptions() {
            lines.push(line(&format!("  {}", quote_name(hook)), subscription));
        }
        let variables: Vec<_> = manifest.variables.keys().cloned().collect();
        for (key, names) in [
            ("provides", self.unless_shadow(&manifest.provides)),
            ("callbacks", self.unless_shadow(&manifest.callbacks)),
            ("inherit", &variables),
        ] {
            if !names.is_empty() {
                lines.push(line(key, names.into()));
            }
        }
        // The settings are the operator's own, so they may name variables.
        if let Some(config) = self.config {
            lines.push(format!("config: {}", in_flow(config)));
        }
        lines
    }

    /// Describes each power, in a line that begins with a verb.
    pub(super) fn powers(&self) -> Vec<String> {
        let mut powers = Vec::new();
        for (hook, subscription) in self.subscriptions() {
            let subject = if hook == "*" { "every hook" } else { hook };
            let written = in_flow(&subscription);
            powers.push(format!(
                "{} {subject}: {written}",
                self.verbs(&subscription)
            ));
        }
        for kind in self.unless_shadow(&self.manifest.provides) {
            powers.push(format!("offer {kind} to the agent"));
        }
        for callback in self.unless_shadow(&self.manifest.callbacks) {
            let meaning = match callback.as_str() {
                "dispatch_tool" => "run the agent's tools",
                "llm" => "use the profile's model",
                "inject_message" => "write to the agent as if it were the user",
                _ => "give turns a score",
            };
            powers.push(format!("{meaning} ({callback})"));
        }
        for (name, purpose) in &self.manifest.variables {
            powers.push(format!("read the variable {name} ({purpose})"));
        }
        powers.iter().map(|power| printable(power)).collect()
    }

    fn subscriptions(&self) -> impl Iterator<Item = (&str, Value)> {
        self.manifest.hooks.iter().map(|(hook, subscription)| {
            let mut subscription = subscription.clone();
            // The mode is the operator's choice, and a subscription's own would outrank it.
            if let Value::Object(keys) = &mut subscription {
                keys.retain(|key, _| key != "mode" && key != "<<");
            }
            (hook.as_str(), subscription)
        })
    }

    fn verbs(&self, subscription: &Value) -> &'static str {
        let roles = subscription.get("role").unwrap_or(subscription);
        let has = |role: &str| {
            roles == role || roles.as_array().is_some_and(|it| it.contains(&role.into()))
        };
        match (has("veto"), has("transform"), has("track")) {
            _ if self.is_shadow => "see",
            (true, true, _) => "see, block and change",
            (true, false, _) => "see and block",
            (false, true, _) => "see and change",
            (false, false, true) => "see and delay",
            (false, false, false) => "see",
        }
    }

    fn unless_shadow<'n>(&self, names: &'n [String]) -> &'n [String] {
        if self.is_shadow { &[] } else { names }
    }
}

/// Returns a value as YAML on one line, in which no `$` has a meaning.
fn as_text(value: &Value) -> String {
    in_flow(value).replace('$', "$$")
}

/// Returns a value as YAML on one line, with no more quotes than it needs.
fn in_flow(value: &Value) -> String {
    match value {
        Value::String(text) => quote_name(text),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(in_flow)).join(", "))
        }
        Value::Object(members) => {
            let member =
                |(key, value): (&String, _)| format!("{}: {}", quote_name(key), in_flow(value));
            format!(
                "{{{}}}",
                Vec::from_iter(members.iter().map(member)).join(", ")
            )
        }
        other => other.to_string(),
    }
}
