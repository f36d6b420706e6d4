//! What a valid `config` asks of the rest of its plugin's entry.

use crate::config::ConfigMistake;

/// The result of [`Builtin::review`](crate::Builtin::review).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Review {
    /// What is allowed but probably not meant.
    pub warnings: Vec<ConfigMistake>,
    /// Entries of `hooks`, each as one line of YAML. The plugin gets those whose hooks the operator
    /// has not written.
    pub hooks: Vec<&'static str>,
    /// Payload fields that the plugin gets besides those in `fields`.
    pub fields: Vec<&'static str>,
    /// Hooks that the operator must subscribe to, each with the warning to give otherwise. A
    /// subscription to any one hook of an entry is enough.
    pub expected_hooks: Vec<(Vec<String>, ConfigMistake)>,
    /// Whether the plugin is a guard that allows everything, as it has no rules but shadows.
    pub enforces_no_rule: bool,
}
