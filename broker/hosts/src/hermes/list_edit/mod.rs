//! Adds an item to a list in a Hermes `config.yaml`, or removes one, and touches nothing else.
//!
//! Writing the parsed file back would lose its comments and layout, so the text is edited in place.
//! `edits` proposes the edits that could do the job, and they are tried in turn. One is taken only
//! if the result parses to exactly the wanted `content`. A layout that `edits` does not foresee
//! thus leads to an error, and never to a damaged file.

mod content;
mod edits;

use anyhow::{Context, Result};
use hookwire_config::{
    edit::{
        removals,
        text::{Edit, entry, member, to_json},
    },
    yaml::{self, Kind, Node},
};
use serde_json::Value;

use content::Content;

/// A top-level key, and the key of a list within it, such as `["plugins", "enabled"]`.
pub(super) type ListPath<'a> = [&'a str; 2];

/// Returns the items of a list. A list that is absent has none.
pub(super) fn items(source: &str, list: ListPath) -> Result<Vec<Value>> {
    Ok(Document::parse(source)?.content(list).items)
}

/// Returns `source` with `item` at the start of the list, unless the list has it already.
pub(super) fn add(source: &str, list: ListPath, item: &Value) -> Result<String> {
    let document = Document::parse(source)?;
    let mut wanted = document.content(list);
    if wanted.items.contains(item) {
        return Ok(source.to_owned());
    }
    wanted.items.insert(0, item.clone());

    // JSON is YAML, but a person would write a plain word without quotes.
    let written = match item.as_str() {
        Some(word) if word.bytes().all(|byte| byte.is_ascii_lowercase()) => word.to_owned(),
        _ => item.to_string(),
    };
    let candidates = edits::additions(document.text, &document.root, list, &written);
    let edited = document.apply_first(candidates, list, |content| *content == wanted);
    edited.with_context(|| {
        let list = list.join(".");
        format!("it cannot be edited safely; add `{written}` to `{list}` by hand")
    })
}

/// Returns `source` without any occurrence of `item` in the list.
pub(super) fn remove(source: &str, list: ListPath, item: &Value) -> Result<String> {
    let mut source = source.to_owned();
    while let Some(edited) = remove_first(&source, list, item)? {
        source = edited;
    }
    Ok(source)
}

/// Returns `source` without the first occurrence of `item`, or `None` if the list has none.
fn remove_first(source: &str, list: ListPath, item: &Value) -> Result<Option<String>> {
    let document = Document::parse(source)?;
    let mut wanted = document.content(list);
    let Some(index) = wanted.items.iter().position(|listed| listed == item) else {
        return Ok(None);
    };
    wanted.items.remove(index);

    let candidates = match document.item(list, index) {
        Some(node) => removals(document.text, node),
        // The list comes from a merge key, so its text belongs to another map too.
        None => Vec::new(),
    };
    let edited = document.apply_first(candidates, list, |content| *content == wanted);
    let edited = edited.with_context(|| {
        let name = item
            .as_str()
            .map_or_else(|| item.to_string(), str::to_owned);
        let list = list.join(".");
        format!("it cannot be edited safely; remove `{name}` from `{list}` by hand")
    })?;
    Ok(Some(edited))
}

/// Returns `source` without the list's key and its section's key, each if it is now empty and
/// `original` did not have it.
pub(super) fn prune(source: &str, list: ListPath, original: &str) -> Result<String> {
    let original = to_json(&Document::parse(original)?.root);
    let [section, name] = list;

    // The list goes first, since that may leave the section empty.
    let mut source = source.to_owned();
    for (parent, key) in [(Some(section), name), (None, section)] {
        let document = Document::parse(&source)?;
        let original_map = parent.map_or(&original, |parent| &original[parent]);
        // An empty key that cannot be removed safely does no harm, so that is no error.
        if original_map.get(key).is_none()
            && let Some(edited) = without_empty_key(&document, list, parent, key)
        {
            source = edited;
        }
    }
    Ok(source)
}

/// Returns the file without the key `name`, if its value is empty and it can be removed safely. The
/// key is under the top-level key `parent`, or else is a top-level key itself.
fn without_empty_key(
    document: &Document,
    list: ListPath,
    parent: Option<&str>,
    name: &str,
) -> Option<String> {
    let map = match parent {
        Some(parent) => member(&document.root, parent)?,
        None => &document.root,
    };
    let (key, value) = entry(map, name)?;
    if !content::is_empty(&to_json(value)) {
        return None;
    }

    // Where the section is empty, the wanted file has no section. Otherwise it only loses the list,
    // which is no part of `rest`.
    let mut wanted = to_json(&document.root);
    if parent.is_none() {
        wanted.as_object_mut()?.remove(name);
    }
    let wanted = Content::split(wanted, list).rest;

    let candidates = removals(document.text, key);
    document.apply_first(candidates, list, |content| content.rest == wanted)
}

/// A file's text, and its tree.
struct Document<'a> {
    /// The byte order mark with which the file starts, or else nothing.
    byte_order_mark: &'a str,
    /// The rest of the file. The ranges of edits refer to this.
    text: &'a str,
    root: Node,
}

impl<'a> Document<'a> {
    fn parse(source: &'a str) -> Result<Self> {
        let text = source.strip_prefix('\u{feff}').unwrap_or(source);
        Ok(Self {
            byte_order_mark: &source[..source.len() - text.len()],
            text,
            root: yaml::parse(text).context("it cannot be read as YAML")?,
        })
    }

    fn content(&self, list: ListPath) -> Content {
        Content::of(&self.root, list)
    }

    /// Returns the node of one of the list's items, if the list is written under its own key.
    fn item(&self, [section, name]: ListPath, index: usize) -> Option<&Node> {
        match &member(member(&self.root, section)?, name)?.kind {
            Kind::List(items) => items.get(index),
            _ => None,
        }
    }

    /// Returns the file after the first of the `candidates` that gives it the right content.
    fn apply_first(
        &self,
        candidates: Vec<Edit>,
        list: ListPath,
        is_right: impl Fn(&Content) -> bool,
    ) -> Option<String> {
        for edit in candidates {
            if let Some(edited) = edit.apply(self.text)
                && let Ok(root) = yaml::parse(&edited)
                && is_right(&Content::of(&root, list))
            {
                return Some(format!("{}{edited}", self.byte_order_mark));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;
