//! The parts from which a YAML file's text is edited in place, so that it keeps its comments.

use std::ops::Range;

use serde_json::{Map, Value};

use crate::yaml::{self, Kind, Node};

/// A range of a text, and what replaces it.
pub struct Edit {
    /// The bytes that go.
    pub range: Range<usize>,
    /// The text that takes their place.
    pub replacement: String,
}

impl Edit {
    /// Returns the edit that only adds `replacement`.
    pub fn insert(offset: usize, replacement: String) -> Self {
        Self {
            range: offset..offset,
            replacement,
        }
    }

    /// Returns the edit that only removes `range`.
    pub fn delete(range: Range<usize>) -> Self {
        Self {
            range,
            replacement: String::new(),
        }
    }

    /// Returns `text` after the edit. New lines get the line breaks that `text` uses.
    pub fn apply(mut self, text: &str) -> Option<String> {
        if text.contains("\r\n") {
            self.replacement = self.replacement.replace('\n', "\r\n");
        }
        let before = text.get(..self.range.start)?;
        let after = text.get(self.range.end..)?;
        Some([before, &self.replacement, after].concat())
    }
}

/// Where a node starts.
pub struct Start<'a> {
    /// The index of the node's first byte.
    pub offset: usize,
    /// The part of the node's line that comes before the node, such as `"  - "`.
    pub prefix: &'a str,
}

impl<'a> Start<'a> {
    /// Finds a node of the tree that was parsed from `text`.
    pub fn of(text: &'a str, node: &Node) -> Option<Self> {
        let offset = yaml::locate(text, node.number)?.index();
        let prefix = text.get(..offset)?.rsplit('\n').next()?;
        Some(Self { offset, prefix })
    }

    /// The index of the first byte of the node's line.
    pub fn line_offset(&self) -> usize {
        self.offset - self.prefix.len()
    }
}

/// If `value` is blank, puts `lines` under its key, which is where a person would go on writing.
pub fn block_below(text: &str, value: &Node, lines: &[String]) -> Option<Edit> {
    if !matches!(value.kind, Kind::Null) {
        return None;
    }
    let start = Start::of(text, value)?;
    let indent_length = start.prefix.len() - start.prefix.trim_start().len();
    let indent = &start.prefix[..indent_length];

    let mut block = String::new();
    for line in lines {
        block += &format!("\n{indent}  {line}");
    }
    // The block goes after any comment on the key's line.
    let line_end = match text[start.offset..].find(['\r', '\n']) {
        Some(length) => start.offset + length,
        None => text.len(),
    };
    Some(Edit::insert(line_end, block))
}

/// Returns the value of `node` as Python's parser reads it: merge keys are resolved, and the last
/// of two equal keys counts.
pub fn to_json(node: &Node) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Scalar { value, .. } => value.clone(),
        Kind::List(items) => items.iter().map(to_json).collect(),
        Kind::Map(entries) => map_to_json(entries).into(),
    }
}

fn map_to_json(entries: &[(Node, Node)]) -> Map<String, Value> {
    let mut bases = Vec::new();
    let mut own = Map::new();
    for (key, value) in entries {
        let name = match to_json(key) {
            Value::String(name) => name,
            other => other.to_string(),
        };
        match to_json(value) {
            Value::Array(several) if name == "<<" => bases.extend(several),
            base if name == "<<" => bases.push(base),
            value => {
                own.insert(name, value);
            }
        }
    }

    // What is inserted later wins: an earlier base over a later one, and the map's own keys over
    // all.
    let mut merged = Map::new();
    for base in bases.into_iter().rev() {
        if let Value::Object(members) = base {
            merged.extend(members);
        }
    }
    merged.extend(own);
    merged
}

/// Returns the key `name` of `map` and its value. As in Python's parser, the last of two equal keys
/// counts. Keys that come from a merge key are not found.
pub fn entry<'a>(map: &'a Node, name: &str) -> Option<(&'a Node, &'a Node)> {
    let Kind::Map(entries) = &map.kind else {
        return None;
    };
    let (key, value) = entries.iter().rfind(|(key, _)| to_json(key) == name)?;
    Some((key, value))
}

/// Returns only the value of an [`entry`].
pub fn member<'a>(map: &'a Node, name: &str) -> Option<&'a Node> {
    let (_key, value) = entry(map, name)?;
    Some(value)
}
