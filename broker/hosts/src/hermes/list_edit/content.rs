//! What a YAML file says, whatever its layout, as Hermes's parser reads it.

use hookwire_config::{edit::text::to_json, yaml::Node};
use serde_json::{Value, json};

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
