//! Takes typed values from the YAML tree.
//!
//! A wrong value never stops the reading. The [`Reader`] notes the mistake and returns `None` or an
//! empty collection, and the caller goes on with a default. That way one run finds every mistake.
//! A caller that gets `None` must not report it again.

use std::{cell::RefCell, path::Path, time::Duration};

use bytesize::ByteSize;
use hookwire_core::template::{Environment, Template};
use hookwire_proto::names;
use indexmap::IndexMap;
use serde_json::Value;

use crate::{
    mistakes::Findings,
    yaml::{Kind, Node},
};

const MIN_DURATION: Duration = Duration::from_millis(1);
const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// A map's entries by key, in the order of the file and with merge keys (`<<`) resolved.
pub type Map<'n> = IndexMap<&'n str, Entry<'n>>;

/// One entry of a [`Map`]. The key's node is kept so that a mistake can point at it.
#[derive(Clone, Copy)]
pub struct Entry<'n> {
    /// The entry's key.
    pub key: &'n Node,
    /// The entry's value.
    pub value: &'n Node,
}

/// Returns the value under `key`, if the map has that key and `read` accepts its value.
pub fn optional<'n, T>(
    map: &Map<'n>,
    key: &str,
    read: impl FnOnce(&'n Node) -> Option<T>,
) -> Option<T> {
    read(map.get(key)?.value)
}

/// Reads the values of one file, and collects its mistakes and warnings.
pub struct Reader<'a> {
    /// The variables that `${NAME}` can name.
    pub environment: &'a Environment,
    /// The folder that holds the file. Relative paths start there.
    pub folder: &'a Path,
    pub(crate) mistakes: Findings,
    pub(crate) warnings: Findings,
    /// An unknown name, and the names that would be valid in its place.
    pub(crate) unknown_name: Option<&'a str>,
    pub(crate) names_in_its_place: RefCell<Vec<String>>,
}

/// Reporting.
impl<'a> Reader<'a> {
    pub(crate) fn new(environment: &'a Environment, folder: &'a Path) -> Self {
        Self {
            environment,
            folder,
            mistakes: Findings::default(),
            warnings: Findings::default(),
            unknown_name: None,
            names_in_its_place: RefCell::default(),
        }
    }

    /// Notes a mistake at a node's line.
    pub fn report(&self, at: &Node, message: impl Into<String>) {
        self.mistakes.add(at, message.into());
    }

    /// Notes a mistake, and returns `None` in place of the value that could not be read.
    pub fn mistake<T>(&self, at: &Node, message: impl Into<String>) -> Option<T> {
        self.report(at, message);
        None
    }

    /// Notes something that is allowed but probably not meant.
    pub fn warn(&self, at: &Node, message: impl Into<String>) {
        self.warnings.add(at, message.into());
    }

    /// Whether `name` is among the `valid` names. If not, the mistake suggests the nearest one.
    pub fn check_known<'v>(
        &self,
        at: &Node,
        kind: &str,
        name: &str,
        valid: impl Iterator<Item = &'v str> + Clone,
    ) -> bool {
        let is_known = valid.clone().any(|candidate| candidate == name);
        if self.unknown_name == Some(name) {
            self.names_in_its_place
                .replace(valid.clone().map(str::to_owned).collect());
        }
        if !is_known {
            self.report(at, names::unknown(kind, name, valid));
        }
        is_known
    }

    /// Whether `name` may be given to a new thing of this kind. If not, a mistake is noted.
    pub fn check_name(&self, at: &Node, kind: &str, name: &str) -> bool {
        let is_valid = names::is_valid(name);
        if !is_valid {
            let name = name.escape_debug();
            let rule = names::RULE;
            self.report(at, format!("`{name}` cannot name a {kind}; {rule}"));
        }
        is_valid
    }

    fn report_expected(&self, at: &Node, expected: &str) {
        let found = match &at.kind {
            Kind::Null => "nothing".to_owned(),
            Kind::Scalar { text, .. } => format!("`{}`", text.escape_debug()),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        };
        self.report(at, format!("expected {expected}, found {found}"));
    }
}

/// Maps and lists.
impl Reader<'_> {
    /// Reads a map with any keys. A blank value is an empty map.
    pub fn map<'n>(&self, node: &'n Node) -> Map<'n> {
        let entries = match &node.kind {
            Kind::Map(entries) => entries,
            Kind::Null => return Map::new(),
            // The text is not quoted, since it may be a secret, as in `env: TOKEN=…`.
            Kind::Scalar { .. } => {
                self.report(node, "expected a map of `key: value`, found a text");
                return Map::new();
            }
            Kind::List(_) => {
                self.report_expected(node, "a map of `key: value`");
                return Map::new();
            }
        };

        let mut own = Map::new();
        let mut merged = Map::new();
        for (key, value) in entries {
            let Some(name) = self.literal(key) else {
                continue;
            };
            if name == "<<" {
                self.merge(value, &mut merged);
            } else if own.insert(name, Entry { key, value }).is_some() {
                let name = name.escape_debug();
                self.report(key, format!("duplicate key `{name}`; keep one of them"));
            }
        }
        // A map's own keys win over merged ones, wherever the merge key stands.
        merged.extend(own);
        merged
    }

    /// Adds the maps under a merge key to `merged`. As YAML defines it, an earlier map wins.
    fn merge<'n>(&self, bases: &'n Node, merged: &mut Map<'n>) {
        for base in self.list(bases) {
            for (name, entry) in self.map(base) {
                merged.entry(name).or_insert(entry);
            }
        }
    }

    /// Reads a map that may have only these keys. Other keys are reported and left out.
    pub fn record<'n>(&self, node: &'n Node, keys: &[&str]) -> Map<'n> {
        let mut map = self.map(node);
        map.retain(|name, entry| self.check_known(entry.key, "key", name, keys.iter().copied()));
        map
    }

    /// Reads a list. A blank value is an empty list, and any other value is a list of one item.
    pub fn list<'n>(&self, node: &'n Node) -> &'n [Node] {
        match &node.kind {
            Kind::List(items) => items,
            Kind::Null => &[],
            Kind::Scalar { .. } | Kind::Map(_) => std::slice::from_ref(node),
        }
    }

    /// Reads the [`map`](Self::map) under `key`, which is empty if the key is absent.
    pub fn map_at<'n>(&self, parent: &Map<'n>, key: &str) -> Map<'n> {
        match parent.get(key) {
            Some(entry) => self.map(entry.value),
            None => Map::new(),
        }
    }

    /// Reads the [`record`](Self::record) under `key`, which is empty if the key is absent.
    pub fn record_at<'n>(&self, parent: &Map<'n>, key: &str, keys: &[&str]) -> Map<'n> {
        match parent.get(key) {
            Some(entry) => self.record(entry.value, keys),
            None => Map::new(),
        }
    }

    /// Reads the [`list`](Self::list) under `key`, which is empty if the key is absent.
    pub fn list_at<'n>(&self, parent: &Map<'n>, key: &str) -> &'n [Node] {
        match parent.get(key) {
            Some(entry) => self.list(entry.value),
            None => &[],
        }
    }

    /// Reads any value as JSON. Its strings are templates.
    pub fn json(&self, node: &Node) -> Value {
        match &node.kind {
            Kind::Null => Value::Null,
            Kind::Scalar { value, .. } if value.is_string() => {
                self.template(node).unwrap_or_default().into()
            }
            Kind::Scalar { value, .. } => value.clone(),
            Kind::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Kind::Map(_) => self.json_object(&self.map(node)).into(),
        }
    }

    /// Reads each of a map's values as [`json`](Self::json).
    pub fn json_object(&self, map: &Map) -> serde_json::Map<String, Value> {
        let mut object = serde_json::Map::new();
        for (&name, entry) in map {
            object.insert(name.to_owned(), self.json(entry.value));
        }
        object
    }
}

/// Scalars.
impl Reader<'_> {
    /// Reads a scalar exactly as it was typed.
    pub fn literal<'n>(&self, node: &'n Node) -> Option<&'n str> {
        let Kind::Scalar { text, .. } = &node.kind else {
            self.report_expected(node, "a word or a text");
            return None;
        };
        Some(text)
    }

    /// Reads a scalar that may depend on the profile, and replaces its variables.
    pub fn template(&self, node: &Node) -> Option<Template> {
        match Template::parse(self.literal(node)?, self.environment) {
            Ok(template) => Some(template),
            Err(error) => self.mistake(node, error.to_string()),
        }
    }

    /// Reads a [`template`](Self::template) in which a leading `~/` is the user's home folder.
    pub fn path(&self, node: &Node) -> Option<Template> {
        Some(self.template(node)?.expand_tilde(self.environment))
    }

    /// Reads a scalar that may not depend on the profile, and replaces its variables.
    pub fn text(&self, node: &Node) -> Option<String> {
        match self.template(node)?.fixed() {
            Some(text) => Some(text),
            None => self.mistake(node, "this value cannot name the profile; write it out"),
        }
    }

    /// Reads one of the names in `choices`, and returns the value that goes with it.
    pub fn choice<T: Clone>(&self, node: &Node, kind: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(node)?;
        for (name, choice) in choices {
            if *name == text {
                return Some(choice.clone());
            }
        }
        let valid = choices.iter().map(|(name, _)| *name);
        self.check_known(node, kind, &text, valid);
        None
    }

    /// Reads a boolean, which may also be spelt `yes`, `no`, `on` or `off`.
    pub fn flag(&self, node: &Node) -> Option<bool> {
        self.parsed(node, "`true` or `false`", |text| {
            match text.to_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true),
                "false" | "no" | "off" => Some(false),
                _ => None,
            }
        })
    }

    /// Reads a whole number above zero.
    pub fn count(&self, node: &Node) -> Option<u32> {
        self.parsed(node, "a whole number above zero", |text| {
            text.parse().ok().filter(|&count| count > 0)
        })
    }

    /// Reads a time with its unit, from one millisecond to 30 days.
    pub fn duration(&self, node: &Node) -> Option<Duration> {
        let expected = "a time with its unit, such as `200ms` or `2s`, from 1ms to 30days";
        self.parsed(node, expected, |text| {
            let duration = humantime::parse_duration(text).ok();
            duration.filter(|duration| (MIN_DURATION..=MAX_DURATION).contains(duration))
        })
    }

    /// Reads a size above zero, in bytes.
    pub fn bytes(&self, node: &Node) -> Option<u64> {
        self.parsed(node, "a size such as `64MiB`", |text| match text.parse() {
            Ok(ByteSize(0)) | Err(_) => None,
            Ok(ByteSize(bytes)) => Some(bytes),
        })
    }

    /// Reads a scalar with `parse`. If that fails, the mistake says what was `expected`.
    fn parsed<T>(
        &self,
        node: &Node,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = match node.kind {
            Kind::Scalar { .. } => parse(self.text(node)?.trim()),
            Kind::Null | Kind::List(_) | Kind::Map(_) => None,
        };
        if value.is_none() {
            self.report_expected(node, expected);
        }
        value
    }
}
