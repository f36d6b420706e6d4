//! A host's own hooks and plugins, written as part of a `hookwire.yaml`.
//!
//! The YAML is written by hand rather than serialised, because a person will read and edit it, and
//! it carries comments. Every plugin gets a valid name that no other plugin has. Whatever cannot be
//! imported is listed with its reason, and so is whatever will differ (promise P10).

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use hookwire_config::{
    Config,
    edit::{self, quote_name, text::to_json},
    yaml,
};
use hookwire_proto::names::is_valid;
use hookwire_proto::text::printable;
use indexmap::IndexMap;
use serde_json::Value;

use crate::{files::without_bom, names::Names};

/// The longest name that leaves room for a suffix such as `-2`.
const MAX_STEM_BYTES: usize = 57;
/// The least budget that is written for a hook with imported plugins.
const MIN_BUDGET_SECONDS: u64 = 5;

/// One entry under `plugins:`, as lines of YAML with no indentation and without the entry's name.
#[derive(Default)]
pub(crate) struct Definition {
    pub(crate) lines: Vec<String>,
    /// How many seconds the host may wait for the plugin, by hook.
    pub(crate) deadlines: BTreeMap<String, u64>,
    /// What will not be as it was in the host, each in words that can follow the plugin's name.
    pub(crate) differences: Vec<String>,
}

/// The plugins that have been imported from a host, and the profiles that list them.
pub struct Imported {
    host: &'static Names,
    plugins: IndexMap<String, Definition>,
    /// The names of each profile's plugins.
    profiles: IndexMap<String, Vec<String>>,
    /// The names of the other plugins in the same configuration.
    reserved_names: Vec<String>,
    left_behind: Vec<String>,
    differences: Vec<String>,
}

impl Imported {
    /// Returns `profiles` with no plugins yet. No plugin will get one of `reserved_names`.
    pub fn new(host: &'static Names, profiles: &[String], reserved_names: &[&str]) -> Self {
        let profiles = profiles
            .iter()
            .map(|profile| (profile.clone(), Vec::new()))
            .collect();
        Self {
            host,
            plugins: IndexMap::new(),
            profiles,
            reserved_names: reserved_names.iter().map(ToString::to_string).collect(),
            left_behind: Vec::new(),
            differences: Vec::new(),
        }
    }

    /// Returns `profiles` with no plugins yet, for the configuration that has this `text`.
    pub fn beside(host: &'static Names, profiles: &[String], text: &str) -> Result<Self> {
        let document = to_json(&yaml::parse(without_bom(text))?);
        let plugins = document["plugins"].as_object().into_iter().flatten();
        let names: Vec<&str> = plugins.map(|(name, _)| name.as_str()).collect();
        Ok(Self::new(host, profiles, &names))
    }

    /// Lists a further profile, which has nothing to import.
    pub fn list_profile(&mut self, profile: String) {
        self.profiles.entry(profile).or_default();
    }

    /// Returns the profiles whose hooks are to be imported.
    pub(crate) fn profiles(&self) -> Vec<String> {
        self.profiles.keys().cloned().collect()
    }

    /// Gives `profile` a plugin, with a name as close to `suggested_name` as is free. Profiles that
    /// have the same definition share one entry.
    pub(crate) fn add(&mut self, profile: &str, suggested_name: &str, definition: Definition) {
        let name = self.choose_name(suggested_name, &definition);
        for difference in &definition.differences {
            self.note_difference(&format!("{name}: {difference}"));
        }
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
        if self.reserved_names.iter().any(|reserved| reserved == name) {
            return false;
        }
        match self.plugins.get(name) {
            Some(existing) => existing.lines == definition.lines,
            None => true,
        }
    }

    /// Notes that `what` cannot be imported from `profile`.
    pub(crate) fn leave_behind(&mut self, profile: &str, what: &str, reason: &anyhow::Error) {
        let line = format!("{profile}: {what}: {reason:#}");
        self.left_behind.push(printable(&line));
    }

    /// Notes something that will not be as it was in the host.
    pub(crate) fn note_difference(&mut self, difference: &str) {
        let line = printable(difference);
        if !self.differences.contains(&line) {
            self.differences.push(line);
        }
    }

    /// Describes what will not be as it was in the host.
    pub fn differences(&self) -> &[String] {
        &self.differences
    }

    /// Returns each profile that has got any plugin, with the names of those plugins.
    pub fn additions(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.profiles.iter().filter(|(_, names)| !names.is_empty())
    }

    /// Returns the budget, in seconds, within which every profile's plugins get their deadlines.
    fn budgets(&self) -> BTreeMap<&str, u64> {
        let mut budgets = BTreeMap::<&str, u64>::new();
        for names in self.profiles.values() {
            let mut totals = BTreeMap::<&str, u64>::new();
            for (hook, seconds) in names.iter().flat_map(|name| &self.plugins[name].deadlines) {
                *totals.entry(hook).or_default() += seconds;
            }
            for (hook, seconds) in totals {
                // A guard may be asked twice, and the chain of transforms gets half of the budget.
                let budget = budgets.entry(hook).or_insert(MIN_BUDGET_SECONDS);
                *budget = (2 * seconds + 1).max(*budget);
            }
        }
        budgets
    }

    /// Returns `source`, which is the text of `config`, with the plugins after each profile's own.
    pub fn merged_into(&self, source: &str, config: &Config) -> Result<String> {
        let mut text = without_bom(source).to_owned();
        let byte_order_mark = &source[..source.len() - text.len()];
        for (name, definition) in &self.plugins {
            text = edit::set(&text, &["plugins", name], &definition.lines)?;
        }
        for (profile, names) in self.additions() {
            for name in names {
                text = edit::append(&text, &["profiles", profile, "plugins"], name)?;
            }
        }
        for (hook, seconds) in self.budgets() {
            // The plugins that are there already keep the time that they have.
            let present = config.routing.catalogue.hooks.get(hook);
            let present = Duration::from_millis(present.map_or(0, |hook| hook.budget_ms.into()));
            let budget = format!("{}s", seconds + present.as_millis().div_ceil(1000) as u64);
            text = edit::set(&text, &["budgets", hook], &[budget])?;
        }
        Ok(format!("{byte_order_mark}{text}"))
    }

    /// Describes each hook or plugin that cannot be imported, with the reason.
    pub fn left_behind(&self) -> &[String] {
        &self.left_behind
    }

    /// Returns the entries of the `plugins` section.
    pub fn plugins_yaml(&self) -> String {
        let mut yaml = String::new();
        for (name, definition) in &self.plugins {
            yaml += &format!("  {}:\n", quote_name(name));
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
            let plugins: Vec<String> = plugins.iter().map(|name| quote_name(name)).collect();
            yaml += &format!("  \"{profile}\":\n    plugins: [{}]\n", plugins.join(", "));
        }

        let budgets = self.budgets();
        if !budgets.is_empty() {
            yaml += &format!(
                "\nbudgets:    # Room for {}'s timeouts. Lower both if the plugins are quick.\n",
                self.host.product
            );
            for (hook, seconds) in budgets {
                yaml += &format!("  {hook}: {seconds}s\n");
            }
        }

        for (heading, lines) in [
            ("What will differ", &self.differences),
            ("What cannot move", &self.left_behind),
        ] {
            if !lines.is_empty() {
                yaml += &format!("\n# {heading}:\n#   {}\n", lines.join("\n#   "));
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
