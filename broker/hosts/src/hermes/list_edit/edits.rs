//! Proposes text edits that might add an item to a list, or remove one, with the best first.
//!
//! A proposal may be wrong for the file's layout. The caller tries each and checks the result, so
//! nothing here needs to know whether the file is in block style or in flow style.

use hookwire_config::yaml::{self, Kind, Node};

use super::ListPath;
use crate::yaml_text::{Edit, Start, block_below, member, to_json};

/// How many places are tried as the end of what is removed.
const MAX_ENDS: usize = 100;
const NULL_SPELLINGS: [&str; 4] = ["null", "Null", "NULL", "~"];

/// What a value that may still be blank is meant to be.
#[derive(Clone, Copy)]
enum Collection {
    List,
    Map,
}

/// Returns the ways to make `item` the first in the list, creating its keys if they are absent.
pub(super) fn additions(text: &str, root: &Node, path: ListPath, item: &str) -> Vec<Edit> {
    let [section_key, list_key] = path;
    let mut edits = Vec::new();

    let Some(section) = member(root, section_key) else {
        let ends_in_line_break = text.is_empty() || text.ends_with('\n');
        let line_break = if ends_in_line_break { "" } else { "\n" };
        let block = format!("{line_break}{section_key}:\n  {list_key}:\n    - {item}\n");
        edits.push(Edit::insert(text.len(), block));

        let flow = format!("{section_key}: {{{list_key}: [{item}]}}");
        edits.extend(insertions(text, root, Collection::Map, &flow));
        return edits;
    };

    if let Some(list) = member(section, list_key) {
        edits.extend(block_below(text, list, &[format!("- {item}")]));
        edits.extend(insertions(text, list, Collection::List, item));
    } else {
        let block = [format!("{list_key}:"), format!("  - {item}")];
        edits.extend(block_below(text, section, &block));

        let flow = format!("{list_key}: [{item}]");
        edits.extend(insertions(text, section, Collection::Map, &flow));
    }
    edits
}

/// Returns the ways to make `item` the first member of `container`, which may be empty or blank.
fn insertions(text: &str, container: &Node, collection: Collection, item: &str) -> Vec<Edit> {
    let first_member = match &container.kind {
        Kind::List(items) => items.first(),
        Kind::Map(entries) => entries.first().map(|(key, _)| key),
        Kind::Null | Kind::Scalar { .. } => None,
    };
    let Some(start) = Start::of(text, first_member.unwrap_or(container)) else {
        return Vec::new();
    };

    if first_member.is_some() {
        // In block style the item gets a line of its own, which starts as the first member's does.
        let in_block = Edit::insert(start.line_offset(), format!("{}{item}\n", start.prefix));
        let in_flow = Edit::insert(start.offset, format!("{item}, "));
        return vec![in_block, in_flow];
    }
    if !matches!(container.kind, Kind::Null) {
        // The container is `[]` or `{}`, and the item goes after the opening bracket.
        return vec![Edit::insert(start.offset + 1, item.to_owned())];
    }

    let in_brackets = match collection {
        Collection::List => format!("[{item}]"),
        Collection::Map => format!("{{{item}}}"),
    };
    for null in NULL_SPELLINGS {
        if text[start.offset..].starts_with(null) {
            return vec![Edit {
                range: start.offset..start.offset + null.len(),
                replacement: in_brackets,
            }];
        }
    }
    vec![Edit::insert(start.offset, format!(" {in_brackets}"))]
}

/// Returns the ways to remove the list item, or the map entry, that starts with `node`. The
/// shortest come first.
pub(super) fn removals(text: &str, node: &Node) -> Vec<Edit> {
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
