//! What a YAML file says, whatever its layout, as Hermes's parser reads it.

use hookwire_config::yaml::{Kind, Node};
use serde_json::{Map, Value, json};

use super::ListPath;

/// What a file says, split into one list and all the rest.
///
/// A list or a section that is absent has the same content as one that is empty. So an edit may
/// create those keys, and still counts as changing only the list.
#[derive(PartialEq)]
pub(super) struct Content {
    pub(super) items: Vec<Value>,
    pub(super) rest: Value,
}

impl Content {
    pub(super) fn of(root: &Node, list: ListPath) -> Self {
        Self::split(to_json(root), list)
    }

    pub(super) fn split(mut document: Value, list: ListPath) -> Self {
        let items = match take_list(&mut document, list) {
            Some(Value::Array(items)) => items,
            None | Some(Value::Null) => Vec::new(),
            // Hermes ignores a value that is not a list, but it is not ours to throw away. Wrapped
            // like this it equals no item, and no edit that replaces it has the wanted content.
            Some(other) => vec![json!([other])],
        };
        Self {
            items,
            rest: document,
        }
    }
}

/// Takes the list's value out of `document`. A blank or absent section is left as an empty map.
fn take_list(document: &mut Value, [section, list]: ListPath) -> Option<Value> {
    if document.is_null() {
        *document = json!({});
    }
    let section = document
        .as_object_mut()?
        .entry(section)
        .or_insert(Value::Null);
    if section.is_null() {
        *section = json!({});
    }
    section.as_object_mut()?.remove(list)
}

/// Whether `value` is blank, an empty list or an empty map.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) | Value::String(_) => false,
    }
}

/// Returns the value of `node` as Hermes's parser reads it: merge keys are resolved, and the last
/// of two equal keys counts.
pub(in crate::hermes) fn to_json(node: &Node) -> Value {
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

/// Returns the key `name` of `map` and its value. As in Hermes's parser, the last of two equal keys
/// counts. Keys that come from a merge key are not found.
pub(super) fn entry<'a>(map: &'a Node, name: &str) -> Option<(&'a Node, &'a Node)> {
    let Kind::Map(entries) = &map.kind else {
        return None;
    };
    let (key, value) = entries.iter().rfind(|(key, _)| to_json(key) == name)?;
    Some((key, value))
}

/// Returns only the value of an [`entry`].
pub(super) fn member<'a>(map: &'a Node, name: &str) -> Option<&'a Node> {
    let (_key, value) = entry(map, name)?;
    Some(value)
}
