//! Reads Hermes's YAML files into JSON values, as leniently as Hermes reads them.
//!
//! A missing file is empty, and so is a list that is missing or is not a list.

use std::path::Path;

use anyhow::{Context, Result};
use hookwire_config::{edit::text::to_json, yaml};
use serde_json::Value;

use crate::files::{read_text, without_bom};

/// The words that Hermes takes for "yes" in a setting or a variable.
pub(super) const TRUE_WORDS: [&str; 4] = ["1", "true", "yes", "on"];

/// Returns the content of a YAML file.
pub(super) fn read_yaml(path: &Path) -> Result<Value> {
    let Some(text) = read_text(path)? else {
        return Ok(Value::Null);
    };
    let root = yaml::parse(without_bom(&text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(to_json(&root))
}

/// Returns the items of `list`.
pub(super) fn items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        _ => &[],
    }
}

/// Returns the items of `list` that are strings.
pub(super) fn strings(list: &Value) -> Vec<String> {
    items(list)
        .iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}
