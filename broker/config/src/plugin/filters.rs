//! A subscription's `tools` and `fields`, which narrow what the plugin is sent.

use hookwire_proto::{
    catalogue::Catalogue,
    names,
    v1::{Ends, FieldSelection},
};

use crate::{
    reader::{Reader, optional},
    yaml::{Kind, Node},
};

/// Reads `tools`.
pub(super) fn read_tools(reader: &Reader, node: &Node) -> Vec<String> {
    let items = reader.list(node);
    if items.is_empty() {
        reader.report(
            node,
            "`tools` is empty; list some, or remove it to cover every tool",
        );
    }

    let mut globs = Vec::new();
    for item in items {
        match reader.text(item) {
            Some(glob) if names::is_glob(&glob) => globs.push(glob),
            Some(_) => reader.report(
                item,
                "`tools` is a list of globs with `*` and `?` only, as in `[terminal, \"mcp_*\"]`",
            ),
            None => {}
        }
    }
    globs
}

/// Reads `fields`. Each item is a field's name, or `NAME: {first: N, last: N}` for only its ends.
pub(super) fn read_fields(reader: &Reader, node: &Node, catalogue: &Catalogue) -> FieldSelection {
    let mut selection = FieldSelection::default();
    for item in reader.list(node) {
        if let Kind::Map(_) = item.kind {
            for (name, entry) in reader.map(item) {
                let ends = read_ends(reader, entry.value);
                selection.fields.insert(name.to_owned(), ends);
            }
        } else if let Some(name) = reader.text(item) {
            selection.fields.insert(name, Ends::WHOLE);
        }
    }
    warn_of_unknown_fields(reader, node, &selection, catalogue);
    selection
}

fn read_ends(reader: &Reader, node: &Node) -> Ends {
    let keys = reader.record(node, &["first", "last"]);
    let count = |key| optional(&keys, key, |node| reader.count(node)).unwrap_or(0);
    Ends {
        first: count("first"),
        last: count("last"),
    }
}

/// An unknown field is no mistake, because a newer host may send fields that the catalogue lacks.
fn warn_of_unknown_fields(
    reader: &Reader,
    at: &Node,
    selection: &FieldSelection,
    catalogue: &Catalogue,
) {
    let mut known = Vec::new();
    for hook in catalogue.hooks.values() {
        known.extend(hook.metadata.iter().map(String::as_str));
        known.extend(hook.content.iter().map(String::as_str));
    }
    known.extend(catalogue.common_metadata.iter().map(String::as_str));

    for name in selection.fields.keys() {
        if !known.contains(&name.as_str()) {
            reader.warn(at, names::unknown("field", name, known.iter().copied()));
        }
    }
}
