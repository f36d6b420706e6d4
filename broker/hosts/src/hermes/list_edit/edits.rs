//! Proposes text edits that might add an item to a list, with the best first.
//!
//! A proposal may be wrong for the file's layout. The caller tries each and checks the result, so
//! nothing here needs to know whether the file is in block style or in flow style.

use hookwire_config::{
    edit::text::{Edit, Start, block_below, member},
    yaml::{Kind, Node},
};

use super::ListPath;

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
