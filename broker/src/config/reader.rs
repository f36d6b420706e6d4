//! Takes typed values from the YAML tree. A mistake is noted and reading goes on, so that all are reported together.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use bytesize::ByteSize;
use hookwire_proto::names;
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    Environment, Template,
    yaml::{Kind, Node},
};

/// A map's entries by key, with merge keys resolved.
pub(super) type Map<'n> = IndexMap<&'n str, Entry<'n>>;

#[derive(Clone, Copy)]
pub(super) struct Entry<'n> {
    pub(super) key: &'n Node,
    pub(super) value: &'n Node,
}

/// Messages by node number. A plugin is read once for each of its profiles, and its mistakes must be reported once.
pub(super) type Findings = RefCell<BTreeSet<(usize, String)>>;

pub(super) struct Reader<'e> {
    pub(super) environment: &'e Environment,
    pub(super) mistakes: Findings,
    pub(super) warnings: Findings,
}

impl Reader<'_> {
    /// Notes a mistake, and gives `None` for the value that could not be read.
    pub(super) fn mistake<T>(&self, at: &Node, message: impl Into<String>) -> Option<T> {
        self.report(at, message);
        None
    }

    pub(super) fn report(&self, at: &Node, message: impl Into<String>) {
        self.mistakes
            .borrow_mut()
            .insert((at.number, message.into()));
    }

    pub(super) fn warn(&self, at: &Node, message: impl Into<String>) {
        self.warnings
            .borrow_mut()
            .insert((at.number, message.into()));
    }

    fn expected<T>(&self, at: &Node, what: &str) -> Option<T> {
        let found = match &at.kind {
            Kind::Null => "nothing".to_owned(),
            Kind::Scalar { text, .. } => format!("`{}`", text.escape_debug()),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        };
        self.mistake(at, format!("expected {what}, found {found}"))
    }

    /// A map, which may be left blank.
    pub(super) fn map<'n>(&self, node: &'n Node) -> Map<'n> {
        let entries = match &node.kind {
            Kind::Map(entries) => entries.as_slice(),
            Kind::Null => &[],
            _ => self
                .expected(node, "a map of `key: value`")
                .unwrap_or_default(),
        };
        let (mut own, mut merged) = (Map::new(), Map::new());
        for (key, value) in entries {
            let Some(name) = self.literal(key) else {
                continue;
            };
            if name == "<<" {
                for (name, entry) in self.list(value).iter().flat_map(|base| self.map(base)) {
                    merged.entry(name).or_insert(entry);
                }
            } else if own.insert(name, Entry { key, value }).is_some() {
                self.report(
                    key,
                    format!("duplicate key `{}`; keep one of them", name.escape_debug()),
                );
            }
        }
        merged.extend(own);
        merged
    }

    /// A map with only these keys.
    pub(super) fn record<'n>(&self, node: &'n Node, keys: &[&str]) -> Map<'n> {
        let mut map = self.map(node);
        map.retain(|name, entry| self.known(entry.key, "key", name, keys.iter().copied()));
        map
    }

    /// The record under `key`, which is empty if there is none.
    pub(super) fn section<'n>(&self, map: &Map<'n>, key: &str, keys: &[&str]) -> Map<'n> {
        map.get(key)
            .map(|entry| self.record(entry.value, keys))
            .unwrap_or_default()
    }

    /// Whether `name` is among the `valid` ones. If not, the nearest is suggested.
    pub(super) fn known<'a>(
        &self,
        at: &Node,
        kind: &str,
        name: &str,
        valid: impl Iterator<Item = &'a str> + Clone,
    ) -> bool {
        let is_known = valid.clone().any(|valid| valid == name);
        if !is_known {
            self.report(at, names::unknown(kind, name, valid));
        }
        is_known
    }

    /// Whether `name` may be given to a new thing of this kind.
    pub(super) fn valid_name(&self, at: &Node, kind: &str, name: &str) -> bool {
        if !names::is_valid(name) {
            self.report(
                at,
                format!(
                    "`{}` cannot name a {kind}; {}",
                    name.escape_debug(),
                    names::RULE
                ),
            );
        }
        names::is_valid(name)
    }

    /// A list, which may be left blank, or be its one item.
    pub(super) fn list<'n>(&self, node: &'n Node) -> &'n [Node] {
        match &node.kind {
            Kind::List(items) => items,
            Kind::Null => &[],
            _ => std::slice::from_ref(node),
        }
    }

    /// A scalar exactly as typed.
    pub(super) fn literal<'n>(&self, node: &'n Node) -> Option<&'n str> {
        match &node.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => self.expected(node, "a word or a text"),
        }
    }

    /// A scalar with its variables filled in, and room for the profile.
    pub(super) fn template(&self, node: &Node) -> Option<Template> {
        Template::parse(self.literal(node)?, self.environment)
            .map_or_else(|why| self.mistake(node, why), Some)
    }

    /// A scalar with its variables filled in.
    pub(super) fn text(&self, node: &Node) -> Option<String> {
        self.template(node)?
            .fixed()
            .or_else(|| self.mistake(node, "this value cannot name the profile; write it out"))
    }

    fn parsed<T>(
        &self,
        node: &Node,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let Kind::Scalar { .. } = node.kind else {
            return self.expected(node, what);
        };
        parse(self.text(node)?.trim()).or_else(|| self.expected(node, what))
    }

    pub(super) fn choice<T: Clone>(
        &self,
        node: &Node,
        kind: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let text = self.text(node)?;
        self.known(node, kind, &text, choices.iter().map(|(name, _)| *name));
        choices
            .iter()
            .find(|(name, _)| *name == text)
            .map(|(_, choice)| choice.clone())
    }

    pub(super) fn flag(&self, node: &Node) -> Option<bool> {
        self.parsed(node, "`true` or `false`", |text| {
            match text.to_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true),
                "false" | "no" | "off" => Some(false),
                _ => None,
            }
        })
    }

    pub(super) fn count(&self, node: &Node) -> Option<u32> {
        self.parsed(node, "a whole number above zero", |text| {
            text.parse().ok().filter(|&count| count > 0)
        })
    }

    pub(super) fn duration(&self, node: &Node) -> Option<Duration> {
        let sensible = Duration::from_millis(1)..=Duration::from_secs(30 * 24 * 3600);
        self.parsed(
            node,
            "a time with its unit, such as `200ms` or `2s`, from 1ms to 30days",
            |text| {
                humantime::parse_duration(text)
                    .ok()
                    .filter(|duration| sensible.contains(duration))
            },
        )
    }

    pub(super) fn bytes(&self, node: &Node) -> Option<u64> {
        self.parsed(node, "a size such as `64MiB`", |text| {
            Some(text.parse::<ByteSize>().ok()?.0).filter(|&it| it > 0)
        })
    }

    /// Any value as JSON, whose strings are templates.
    pub(super) fn json(&self, node: &Node) -> Value {
        match &node.kind {
            Kind::Null => Value::Null,
            Kind::Scalar {
                value: Value::String(_),
                ..
            } => self.template(node).unwrap_or_default().into(),
            Kind::Scalar { value, .. } => value.clone(),
            Kind::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Kind::Map(_) => self
                .map(node)
                .into_iter()
                .map(|(name, entry)| (name, self.json(entry.value)))
                .collect(),
        }
    }
}

/// The value under `key`, if there is one and `read` accepts it.
pub(super) fn get<'n, T>(
    map: &Map<'n>,
    key: &str,
    read: impl FnOnce(&'n Node) -> Option<T>,
) -> Option<T> {
    read(map.get(key)?.value)
}
