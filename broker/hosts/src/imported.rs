//! A host's own hooks and plugins, written as part of a `hookwire.yaml`.
//!
//! The YAML is written by hand rather than serialised, because a person will read and edit it, and
//! it carries comments. Every plugin gets a valid name that no other plugin has. Whatever cannot be
//! imported is listed with its reason, so nothing is dropped in silence.

use std::collections::BTreeMap;

use hookwire_core::text::printable;
use hookwire_proto::names::is_valid;
use indexmap::IndexMap;
use serde_json::Value;

use crate::names::Names;

/// The longest name that leaves room for a suffix such as `-2`.
const MAX_STEM_BYTES: usize = 57;

/// One entry under `plugins:`, as lines of YAML with no indentation and without the entry's name.
#[derive(PartialEq)]
pub(crate) struct Definition {
    pub(crate) lines: Vec<String>,
}

/// The plugins that have been imported from a host, and the profiles that list them.
pub struct Imported {
    host: &'static Names,
    plugins: IndexMap<String, Definition>,
    /// The names of each profile's plugins.
    profiles: IndexMap<String, Vec<String>>,
    /// The budget that each hook needs, in seconds.
    budgets: BTreeMap<String, u64>,
    /// The names of the other plugins in the same configuration.
    reserved_names: &'static [&'static str],
    left_behind: Vec<String>,
}

impl Imported {
    /// Returns `profiles` with no plugins yet. No plugin will get one of `reserved_names`.
    pub fn new(
        host: &'static Names,
        profiles: &[String],
        reserved_names: &'static [&'static str],
    ) -> Self {
        let profiles = profiles
            .iter()
            .map(|profile| (profile.clone(), Vec::new()))
            .collect();
        Self {
            host,
            plugins: IndexMap::new(),
            profiles,
            budgets: BTreeMap::new(),
            reserved_names,
            left_behind: Vec::new(),
        }
    }

    /// Returns the profiles whose hooks are to be imported.
    pub(crate) fn profiles(&self) -> Vec<String> {
        self.profiles.keys().cloned().collect()
    }

    /// Gives `profile` a plugin, with a name as close to `suggested_name` as is free. Profiles that
    /// have the same definition share one entry.
    pub(crate) fn add(&mut self, profile: &str, suggested_name: &str, definition: Definition) {
        let name = self.choose_name(suggested_name, &definition);
        let listed = self.profiles.entry(profile.to_owned()).or_default();
        if !listed.contains(&name) {
            listed.push(name.clone());
        }
        self.plugins.insert(name, definition);
    }

    fn choose_name(&self, suggested_name: &str, definition: &Definition) -> String {
        let stem = match suggested_name.rsplit('/').next() {
            Some(stem) if is_valid(stem) && stem.len() <= MAX_STEM_BYTES => stem,
            _ => "plugin",
        };
        let mut name = stem.to_owned();
        let mut attempt = 1;
        while !self.is_free(&name, definition) {
            attempt += 1;
            name = format!("{stem}-{attempt}");
        }
        name
    }

    fn is_free(&self, name: &str, definition: &Definition) -> bool {
        if self.reserved_names.contains(&name) {
            return false;
        }
        match self.plugins.get(name) {
            Some(existing) => existing == definition,
            None => true,
        }
    }

    /// Notes that `what` cannot be imported from `profile`.
    pub(crate) fn leave_behind(&mut self, profile: &str, what: &str, reason: &anyhow::Error) {
        let line = format!("{profile}: {what}: {reason:#}");
        self.left_behind.push(printable(&line));
    }

    /// Makes the budget of `hook` at least `seconds`.
    pub(crate) fn require_budget(&mut self, hook: &str, seconds: u64) {
        let budget = self.budgets.entry(hook.to_owned()).or_default();
        *budget = seconds.max(*budget);
    }

    /// Describes each hook or plugin that cannot be imported, with the reason.
    pub fn left_behind(&self) -> &[String] {
        &self.left_behind
    }

    /// Returns the entries of the `plugins` section.
    pub fn plugins_yaml(&self) -> String {
        let mut yaml = String::new();
        for (name, definition) in &self.plugins {
            yaml += &format!("  {name}:\n");
            for line in &definition.lines {
                yaml += &format!("    {line}\n");
            }
        }
        yaml
    }

    /// Returns the entries of the `profiles` section, followed by the rest of the file.
    pub fn profiles_yaml(&self) -> String {
        let mut yaml = String::new();
        for (profile, plugins) in &self.profiles {
            yaml += &format!("  \"{profile}\":\n    plugins: [{}]\n", plugins.join(", "));
        }

        if !self.budgets.is_empty() {
            yaml += &format!(
                "\nbudgets:    # Room for {}'s timeouts. Lower both if the scripts are quick.\n",
                self.host.product
            );
            for (hook, seconds) in &self.budgets {
                yaml += &format!("  {hook}: {seconds}s\n");
            }
        }

        if !self.left_behind.is_empty() {
            yaml += "\n# What cannot move:\n";
            for line in &self.left_behind {
                yaml += &format!("#   {line}\n");
            }
        }
        yaml
    }
}

/// Returns `text` as a YAML scalar that the configuration reads back unchanged.
pub fn quote(text: &str) -> String {
    // A JSON string is valid YAML. A single `$` could begin the name of a variable.
    Value::from(text.replace('$', "$$")).to_string()
}

/// Returns `texts` as a YAML list on one line, with each item [quoted](quote).
pub(crate) fn quote_all(texts: &[String]) -> String {
    let quoted: Vec<String> = texts.iter().map(|text| quote(text)).collect();
    format!("[{}]", quoted.join(", "))
}
