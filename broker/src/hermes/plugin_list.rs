//! Adds the bridge to a list under `plugins` in a Hermes `config.yaml`, or removes it, and touches nothing else.
//!
//! Writing the parsed file back would lose its comments and layout. So the few text edits that could do the job are tried
//! in turn, and one is taken only if the result parses to exactly what is wanted.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::BRIDGE;
use crate::config::yaml::{self, Kind, Node};

type Edit = (Range<usize>, String);

/// `source` with the bridge in `plugins.<list>` or not, as `is_listed` says.
pub(crate) fn set(source: &str, list: &str, is_listed: bool) -> Result<String> {
    let (bom, text) = source.split_at(if source.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 });
    let root = yaml::parse(text).context("it cannot be read as YAML")?;
    let (rest, mut names) = meaning(&root, list);
    let position = names.iter().position(|name| name == BRIDGE);
    let edits = match (position, is_listed) {
        (Some(_), true) | (None, false) => return Ok(source.to_owned()),
        (None, true) => {
            names.insert(0, BRIDGE.into());
            additions(text, &root, list)
        }
        (Some(position), false) => {
            names.remove(position);
            removals(text, &root, list, position)
        }
    };
    let wanted = (rest, names);
    let apply = |(range, new): Edit| {
        let new = if text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
        Some([text.get(..range.start)?, &new, text.get(range.end..)?].concat())
    };
    let is_right = |edited: &String| yaml::parse(edited).is_ok_and(|root| meaning(&root, list) == wanted);
    let edited = edits.into_iter().flatten().filter_map(apply).find(is_right);
    let by_hand = if is_listed { "add `hookwire` to" } else { "remove `hookwire` from" };
    let edited = edited.with_context(|| format!("it cannot be edited safely; {by_hand} `plugins.{list}` by hand"))?;
    // It may have been listed twice.
    set(&format!("{bom}{edited}"), list, is_listed)
}

/// All that the file says apart from the list, and the list's items.
fn meaning(root: &Node, list: &str) -> (Value, Vec<Value>) {
    let mut document = match to_json(root) {
        Value::Null => json!({}),
        document => document,
    };
    let Some(members) = document.as_object_mut() else { return (document, Vec::new()) };
    let plugins = members.entry("plugins").or_insert(Value::Null);
    if plugins.is_null() {
        *plugins = json!({});
    }
    let names = match plugins.as_object_mut().and_then(|plugins| plugins.remove(list)) {
        Some(Value::Array(names)) => names,
        None | Some(Value::Null) => Vec::new(),
        // Hermes ignores what is not a list, but it is not ours to throw away.
        Some(other) => vec![json!([other])],
    };
    (document, names)
}

/// As Hermes's parser reads it.
pub(super) fn to_json(node: &Node) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Scalar { value, .. } => value.clone(),
        Kind::List(items) => items.iter().map(to_json).collect(),
        Kind::Map(entries) => {
            let name = |key| match to_json(key) {
                Value::String(name) => name,
                other => other.to_string(),
            };
            let (bases, own): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| name(key) == "<<");
            let bases = bases.into_iter().flat_map(|(_, base)| match to_json(base) {
                Value::Array(bases) => bases,
                base => vec![base],
            });
            let merged = bases.rev().filter_map(|base| base.as_object().cloned()).flatten();
            merged.chain(own.into_iter().map(|(key, value)| (name(key), to_json(value)))).collect()
        }
    }
}

/// As in Hermes's parser, the last of two equal keys counts.
fn member<'a>(map: &'a Node, name: &str) -> Option<&'a Node> {
    let Kind::Map(entries) = &map.kind else { return None };
    entries.iter().rfind(|(key, _)| to_json(key) == name).map(|(_, value)| value)
}

/// Where a node starts, and the text of its line before that.
fn start<'a>(text: &'a str, node: &Node) -> Option<(usize, &'a str)> {
    let at = yaml::locate(text, node.number)?.index();
    Some((at, text.get(..at)?.rsplit('\n').next()?))
}

fn additions(text: &str, root: &Node, list: &str) -> Option<Vec<Edit>> {
    let Some(plugins) = member(root, "plugins") else {
        let line_break = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let appended = (text.len()..text.len(), format!("{line_break}plugins:\n  {list}:\n    - {BRIDGE}\n"));
        return Some(
            [vec![appended], insertions(text, root, &format!("plugins: {{{list}: [{BRIDGE}]}}"), "{}")?].concat(),
        );
    };
    let (blank, lines, others) = match member(plugins, list) {
        Some(names) => (names, vec![format!("- {BRIDGE}")], insertions(text, names, BRIDGE, "[]")),
        None => {
            let others = insertions(text, plugins, &format!("{list}: [{BRIDGE}]"), "{}");
            (plugins, vec![format!("{list}:"), format!("  - {BRIDGE}")], others)
        }
    };
    Some(block_below(text, blank, &lines).into_iter().chain(others?).collect())
}

/// Puts `lines` under a key that was left blank, which is where a person would go on writing.
fn block_below(text: &str, blank: &Node, lines: &[String]) -> Option<Edit> {
    let (at, before) = start(text, blank).filter(|_| matches!(blank.kind, Kind::Null))?;
    let indent = &before[..before.len() - before.trim_start().len()];
    let end = text[at..].find(['\r', '\n']).map_or(text.len(), |offset| at + offset);
    Some((end..end, lines.iter().map(|line| format!("\n{indent}  {line}")).collect()))
}

/// The ways to make `item` the first in a list or a map, in block or flow style, which may be empty or blank.
fn insertions(text: &str, container: &Node, item: &str, brackets: &str) -> Option<Vec<Edit>> {
    let first = match &container.kind {
        Kind::List(items) => items.first(),
        Kind::Map(entries) => entries.first().map(|(key, _)| key),
        Kind::Null | Kind::Scalar { .. } => None,
    };
    let (at, before) = start(text, first.unwrap_or(container))?;
    let alone = [&brackets[..1], item, &brackets[1..]].concat();
    Some(match (first, &container.kind) {
        (Some(_), _) => {
            vec![(at - before.len()..at - before.len(), format!("{before}{item}\n")), (at..at, format!("{item}, "))]
        }
        (None, Kind::Null) => {
            let spelt = ["null", "Null", "NULL", "~"].into_iter().find(|null| text[at..].starts_with(null));
            vec![spelt.map_or_else(|| (at..at, format!(" {alone}")), |null| (at..at + null.len(), alone.clone()))]
        }
        (None, _) => vec![(at + 1..at + 1, item.to_owned())],
    })
}

fn removals(text: &str, root: &Node, list: &str, position: usize) -> Option<Vec<Edit>> {
    let Kind::List(names) = &member(member(root, "plugins")?, list)?.kind else { return None };
    let (at, before) = start(text, names.get(position)?)?;
    let end = at + BRIDGE.len() + if text[at..].starts_with(['"', '\'']) { 2 } else { 0 };
    let after = text.get(end..)?.split_inclusive('\n').next().unwrap_or_default();
    let comma_after = after.trim_start().strip_prefix(',').map(|rest| after.len() - rest.trim_start_matches(' ').len());
    let ranges = [
        // Its whole line; then only the item, if a comment follows; then the three places in a flow list.
        after.trim().is_empty().then(|| at - before.len()..end + after.len()),
        before.rfind('-').map(|dash| at - before.len() + dash..end),
        comma_after.map(|length| at..end + length),
        before.trim_end().strip_suffix(',').map(|kept| at - before.len() + kept.len()..end),
        Some(at..end),
    ];
    Some(ranges.into_iter().flatten().map(|range| (range, String::new())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_is_edited_in_place_and_can_be_put_back() {
        for (before, after, restored) in [
            ("", "plugins:\n  enabled:\n    - hookwire\n", "plugins:\n  enabled:\n"),
            (
                "# é\na: 1 # b",
                "# é\na: 1 # b\nplugins:\n  enabled:\n    - hookwire\n",
                "# é\na: 1 # b\nplugins:\n  enabled:\n",
            ),
            ("{a: 1}", "{plugins: {enabled: [hookwire]}, a: 1}", "{plugins: {enabled: []}, a: 1}"),
            (
                "plugins: # p\nb: 1\n",
                "plugins: # p\n  enabled:\n    - hookwire\nb: 1\n",
                "plugins: # p\n  enabled:\nb: 1\n",
            ),
            ("plugins: {}\n", "plugins: {enabled: [hookwire]}\n", "plugins: {enabled: []}\n"),
            ("plugins:\n  x: 1\n", "plugins:\n  enabled: [hookwire]\n  x: 1\n", "plugins:\n  enabled: []\n  x: 1\n"),
            ("plugins:\n  enabled: null\n", "plugins:\n  enabled: [hookwire]\n", "plugins:\n  enabled: []\n"),
            ("plugins:\n  enabled: [] # e\n", "plugins:\n  enabled: [hookwire] # e\n", ""),
            ("é: é\nplugins: {enabled: [a, b]}\n", "é: é\nplugins: {enabled: [hookwire, a, b]}\n", ""),
            ("plugins:\n  enabled:\n  # c\n  - a # d\n", "plugins:\n  enabled:\n  # c\n  - hookwire\n  - a # d\n", ""),
            (
                "\u{feff}plugins:\r\n  enabled:\r\n    - a\r\n",
                "\u{feff}plugins:\r\n  enabled:\r\n    - hookwire\r\n    - a\r\n",
                "",
            ),
        ] {
            assert_eq!(set(before, "enabled", true).unwrap(), after);
            assert_eq!(set(after, "enabled", true).unwrap(), after);
            assert_eq!(set(after, "enabled", false).unwrap(), if restored.is_empty() { before } else { restored });
        }
    }

    #[test]
    fn a_removal_keeps_comments_and_neighbours() {
        for (before, after) in [
            ("plugins:\n  disabled:\n    - hookwire # why\n    - a\n", "plugins:\n  disabled:\n     # why\n    - a\n"),
            ("plugins: {disabled: [a, 'hookwire', b, hookwire]}", "plugins: {disabled: [a, b]}"),
        ] {
            assert_eq!(set(before, "disabled", false).unwrap(), after);
        }
    }

    #[test]
    fn an_edit_that_would_change_anything_else_is_refused() {
        for source in
            ["tools: &shared [a]\nplugins: {enabled: *shared}", "plugins: {enabled: a}", "plugins: [a]", "- a", "a: ["]
        {
            assert!(set(source, "enabled", true).is_err(), "{source}");
        }
    }
}
