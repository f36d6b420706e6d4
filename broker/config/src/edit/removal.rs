//! Takes a key out of a map, or an item out of a list.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    MAX_ENDS, descend,
    text::{Edit, Start, entry, to_json},
    unsafe_to_edit,
};
use crate::yaml::{self, Kind, Node};

/// Returns `text` without the key at `path`.
pub fn remove_key(text: &str, path: &[&str]) -> Result<String> {
    let (name, parents) = path.split_last().context("no key is named")?;
    let root = yaml::parse(text)?;
    let key = match descend(&root, parents) {
        (map, 0) => entry(map, name).map(|(key, _)| key),
        _ => None,
    };
    without(text, &root, parents, key, |map| {
        map.as_object_mut()?.remove(*name)
    })
}

/// Returns `text` without the item at `index` of the list at `path`.
pub fn remove_item(text: &str, path: &[&str], index: usize) -> Result<String> {
    let root = yaml::parse(text)?;
    let (list, missing) = descend(&root, path);
    let item = match &list.kind {
        Kind::List(items) if missing == 0 => items.get(index),
        _ => None,
    };
    without(text, &root, path, item, |list| {
        let items = list.as_array_mut().filter(|items| index < items.len())?;
        Some(items.remove(index))
    })
}

/// Removes `member` from the text, provided that this changes the content just as `remove` changes
/// the collection at `path`.
fn without(
    text: &str,
    root: &Node,
    path: &[&str],
    member: Option<&Node>,
    remove: impl FnOnce(&mut Value) -> Option<Value>,
) -> Result<String> {
    let advice = || unsafe_to_edit(path);
    let mut wanted = to_json(root);
    let collection = at(&mut wanted, path).with_context(advice)?;
    remove(collection).with_context(advice)?;
    blank_if_empty(collection);

    let is_right = |edited: &String| {
        let Ok(new_root) = yaml::parse(edited) else {
            return false;
        };
        let mut content = to_json(&new_root);
        // The rest of a half-removed entry would join the entry above, and might repeat its keys.
        duplicate_keys(&new_root) <= duplicate_keys(root)
            && at(&mut content, path).map(blank_if_empty).is_some()
            && content == wanted
    };
    let edits = removals(text, member.with_context(advice)?).into_iter();
    let mut edited = edits.filter_map(|edit| edit.apply(text));
    edited.find(is_right).with_context(advice)
}

fn duplicate_keys(node: &Node) -> usize {
    match &node.kind {
        Kind::Null | Kind::Scalar { .. } => 0,
        Kind::List(items) => items.iter().map(duplicate_keys).sum(),
        Kind::Map(entries) => {
            let distinct: HashSet<_> = entries.iter().map(|(key, _)| to_json(key)).collect();
            let within: usize = entries.iter().map(|(_, value)| duplicate_keys(value)).sum();
            entries.len() - distinct.len() + within
        }
    }
}

fn at<'a>(content: &'a mut Value, path: &[&str]) -> Option<&'a mut Value> {
    path.iter()
        .try_fold(content, |value, key| value.get_mut(key))
}

/// A block that loses its last member is blank, which says the same as an empty collection.
fn blank_if_empty(collection: &mut Value) {
    let is_empty = match collection {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    };
    if is_empty {
        *collection = Value::Null;
    }
}

/// Returns the ways to remove the list item, or the map entry, that starts with `node`. The
/// shortest come first.
pub fn removals(text: &str, node: &Node) -> Vec<Edit> {
    let Some(start) = Start::of(text, node) else {
        return Vec::new();
    };

    // The parser does not say where a node ends, so each place where one can end is tried.
    let delimiters = text[start.offset..].match_indices([',', ']', '}', '#', '\n']);
    let mut limits: Vec<usize> = delimiters
        .map(|(length, _)| start.offset + length)
        .collect();
    limits.push(text.len());

    let mut edits = Vec::new();
    for limit in limits.into_iter().take(MAX_ENDS) {
        let end = text[..limit].trim_end().len().max(start.offset);
        edits.extend(removals_up_to(text, &start, end));
    }
    edits
}

/// Returns the ways to remove a member, supposing that it ends at `end`.
fn removals_up_to(text: &str, start: &Start, end: usize) -> Vec<Edit> {
    let rest_of_line = text[end..].split_inclusive('\n').next().unwrap_or_default();
    let line_end = end + rest_of_line.len();
    let next = rest_of_line.trim_start();
    let has_comment = is_comment(text, end, rest_of_line);
    let mut edits = Vec::new();

    // In block style the member's lines go whole. If a comment follows it, the comment stays.
    if next.is_empty() {
        edits.push(Edit::delete(start.line_offset()..line_end));
    }
    if has_comment && let Some(dash) = start.prefix.rfind('-') {
        edits.push(Edit::delete(start.line_offset() + dash..end));
    }

    // In flow style the member goes with the comma after it, with the comma before it, or alone.
    if let Some(after_comma) = next.strip_prefix(',') {
        let kept = after_comma.trim_start_matches(' ');
        edits.push(Edit::delete(start.offset..line_end - kept.len()));
    }
    if let Some(kept) = text[..start.offset].trim_end().strip_suffix(',') {
        edits.push(Edit::delete(kept.len()..end));
    }
    // Before a `#` that is no comment, this would turn the rest of a string into one.
    if has_comment || !next.starts_with('#') {
        edits.push(Edit::delete(start.offset..end));
    }
    edits
}

/// Whether `rest_of_line`, which starts at `offset` in `text`, is a comment.
fn is_comment(text: &str, offset: usize, rest_of_line: &str) -> bool {
    if !rest_of_line.starts_with([' ', '\t']) || !rest_of_line.trim_start().starts_with('#') {
        return false;
    }
    // The `#` may also be part of a string. It is a comment if the file says the same without it.
    let comment_end = offset + rest_of_line.trim_end().len();
    let without_comment = [&text[..offset], &text[comment_end..]].concat();
    let read = |text: &str| yaml::parse(text).ok().map(|root| to_json(&root));
    read(&without_comment) == read(text)
}
