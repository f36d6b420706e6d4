//! Generates the JSON Schema of `hookwire.yaml`, with which an editor completes and checks the file.
//!
//! `outline.yaml` describes the keys, in JSON Schema with four keywords of our own:
//!
//! | Keyword | Stands for |
//! |---|---|
//! | `keys` | a map that has only these keys, or is blank |
//! | `items_or_one` | a list of such items, one such item, or a blank |
//! | `choices` | one of these words or of the `builtins`, or a text with a variable |
//! | `by_hook` | a map with such a value for each hook |

use hookwire_config::edit;
use hookwire_plugins::BUILTINS;
use hookwire_proto::catalogue::Catalogue;
use serde_json::{Map, Value, json};

pub(crate) fn generate() -> Value {
    let mut schema = outline();
    expand(&mut schema);
    schema
}

fn outline() -> Value {
    edit::content(include_str!("outline.yaml")).expect("the outline is tested")
}

fn expand(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("keys" | "properties" | "definitions", Value::Object(schemas)) => {
                for schema in schemas.values_mut() {
                    expand(schema);
                }
            }
            ("anyOf", Value::Array(schemas)) => {
                for schema in schemas {
                    expand(schema);
                }
            }
            (_, value) => expand(value),
        }
    }

    let mut add = |keyword: &str, stands_for: &dyn Fn(Value) -> Value| {
        if let Some(Value::Object(standard)) = keywords.remove(keyword).map(stands_for) {
            for (keyword, value) in standard {
                keywords.entry(keyword).or_insert(value);
            }
        }
    };
    add("keys", &|mut keys| {
        // An editor whose parser does not resolve merge keys sees them as they are written.
        keys["<<"] = json!({"description": "Takes the keys of another map."});
        json!({"type": ["object", "null"], "properties": keys, "additionalProperties": false})
    });
    add(
        "items_or_one",
        &|item| json!({"anyOf": [{"type": ["array", "null"], "items": item}, item]}),
    );
    add("choices", &|choices| {
        let choices = if choices == "builtins" {
            BUILTINS.iter().map(|builtin| builtin.name).collect()
        } else {
            choices
        };
        json!({"anyOf": [{"enum": choices}, {"type": "string", "pattern": r"\$\{"}]})
    });
    add("by_hook", &|value| {
        let hooks = Catalogue::bundled().hooks.keys();
        let known: Map<_, _> = hooks.map(|hook| (hook.clone(), value.clone())).collect();
        // The file may define further hooks.
        json!({"type": ["object", "null"], "properties": known, "additionalProperties": value})
    });
}

#[cfg(test)]
#[cfg(feature = "nats")]
mod tests;
