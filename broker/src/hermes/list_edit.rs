//! Adds an item to a list in a Hermes `config.yaml`, or removes one, and touches nothing else.
//!
//! Writing the parsed file back would lose its comments and layout. So the text edits that could do the job are tried in
//! turn, and one is taken only if the result parses to exactly what is wanted.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::config::yaml::{self, Kind, Node};

/// How many places are tried as the end of what is removed.
const MAX_ENDS: usize = 100;

/// A top-level key, and the key of a list within it, such as `["plugins", "enabled"]`.
pub(super) type ListPath<'a> = [&'a str; 2];
type Edit = (Range<usize>, String);

/// The items of a list. A list that is absent has none.
pub(super) fn items(source: &str, list: ListPath) -> Result<Vec<Value>> {
    Ok(meaning(&parse(source)?.1, list).1)
}

/// `source` with `item` at the start of the list, unless the list has it already.
pub(super) fn add(source: &str, list: ListPath, item: &Value) -> Result<String> {
    let (text, root) = parse(source)?;
    let (rest, mut items) = meaning(&root, list);
    if items.contains(item) {
        return Ok(source.to_owned());
    }
    items.insert(0, item.clone());
    // JSON is YAML, but a person would write a plain word without quotes.
    let word = item
        .as_str()
        .filter(|word| word.chars().all(|it| it.is_ascii_lowercase()));
    let written = word.map_or_else(|| item.to_string(), str::to_owned);
    let wanted = (rest, items);
    first_right(source, additions(text, &root, list, &written), |edited| {
        meaning(edited, list) == wanted
    })
    .with_context(|| {
        format!(
            "it cannot be edited safely; add `{written}` to `{}` by hand",
            list.join(".")
        )
    })
}

/// `source` without any occurrence of `item` in the list.
pub(super) fn remove(source: &str, list: ListPath, item: &Value) -> Result<String> {
    let (text, root) = parse(source)?;
    let (rest, mut items) = meaning(&root, list);
    let Some(position) = items.iter().position(|it| it == item) else {
        return Ok(source.to_owned());
    };
    items.remove(position);
    let node = match member(&root, list[0])
        .and_then(|section| member(section, list[1]))
        .map(|it| &it.kind)
    {
        Some(Kind::List(nodes)) => nodes.get(position),
        _ => None,
    };
    let (wanted, name) = (
        (rest, items),
        item.as_str()
            .map_or_else(|| item.to_string(), str::to_owned),
    );
    let edited = first_right(source, node.and_then(|node| removals(text, node)), |it| {
        meaning(it, list) == wanted
    })
    .with_context(|| {
        format!(
            "it cannot be edited safely; remove `{name}` from `{}` by hand",
            list.join(".")
        )
    })?;
    remove(&edited, list, item)
}

/// `source` without those keys on the way to the list that are now empty, and that `original` did not have.
pub(super) fn prune(source: &str, list: ListPath, original: &str) -> Result<String> {
    let original = to_json(&parse(original)?.1);
    let mut source = source.to_owned();
    for (parent, name) in [(Some(list[0]), list[1]), (None, list[0])] {
        let pointer = parent.map_or(String::new(), |parent| format!("/{parent}"));
        let (text, root) = parse(&source)?;
        let mut wanted = to_json(&root);
        let removed = wanted
            .pointer_mut(&pointer)
            .and_then(Value::as_object_mut)
            .and_then(|it| it.remove(name));
        let is_empty = removed.is_some_and(|it| [json!(null), json!([]), json!({})].contains(&it));
        if !is_empty || original.pointer(&format!("{pointer}/{name}")).is_some() {
            continue;
        }
        let key = parent
            .map_or(Some(&root), |parent| member(&root, parent))
            .and_then(|map| Some(entry(map, name)?.0));
        let is_right =
            |edited: &Node| meaning(edited, list).0 == without_list(wanted.clone(), list).0;
        // An empty key that cannot be removed safely does no harm.
        source = first_right(&source, key.and_then(|key| removals(text, key)), is_right)
            .unwrap_or(source);
    }
    Ok(source)
}

/// The text after any byte order mark, and what it says.
fn parse(source: &str) -> Result<(&str, Node)> {
    let text = source.strip_prefix('\u{feff}').unwrap_or(source);
    Ok((
        text,
        yaml::parse(text).context("it cannot be read as YAML")?,
    ))
}

/// The result of the first edit that gives what is wanted. An edit's range leaves out the byte order mark.
fn first_right(
    source: &str,
    edits: Option<Vec<Edit>>,
    is_right: impl Fn(&Node) -> bool,
) -> Option<String> {
    let text = source.strip_prefix('\u{feff}').unwrap_or(source);
    let apply = |(range, new): Edit| {
        let new = if text.contains("\r\n") {
            new.replace('\n', "\r\n")
        } else {
            new
        };
        Some([text.get(..range.start)?, &new, text.get(range.end..)?].concat())
    };
    let edited = edits?
        .into_iter()
        .filter_map(apply)
        .find(|it| yaml::parse(it).is_ok_and(|root| is_right(&root)))?;
    Some([&source[..source.len() - text.len()], &edited].concat())
}

/// All that the file says apart from the list, and the list's items.
fn meaning(root: &Node, list: ListPath) -> (Value, Vec<Value>) {
    without_list(to_json(root), list)
}

fn without_list(document: Value, [section, list]: ListPath) -> (Value, Vec<Value>) {
    let mut document = if document.is_null() {
        json!({})
    } else {
        document
    };
    let Some(members) = document.as_object_mut() else {
        return (document, Vec::new());
    };
    let section = members.entry(section).or_insert(Value::Null);
    if section.is_null() {
        *section = json!({});
    }
    let items = match section
        .as_object_mut()
        .and_then(|section| section.remove(list))
    {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => Vec::new(),
        // Hermes ignores what is not a list, but it is not ours to throw away.
        Some(other) => vec![json!([other])],
    };
    (document, items)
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
            let (bases, own): (Vec<_>, Vec<_>) =
                entries.iter().partition(|(key, _)| name(key) == "<<");
            let bases = bases.into_iter().flat_map(|(_, base)| match to_json(base) {
                Value::Array(bases) => bases,
                base => vec![base],
            });
            let merged = bases
                .rev()
                .filter_map(|base| base.as_object().cloned())
                .flatten();
            merged
                .chain(
                    own.into_iter()
                        .map(|(key, value)| (name(key), to_json(value))),
                )
                .collect()
        }
    }
}

/// A key and its value. As in Hermes's parser, the last of two equal keys counts.
fn entry<'a>(map: &'a Node, name: &str) -> Option<(&'a Node, &'a Node)> {
    let Kind::Map(entries) = &map.kind else {
        return None;
    };
    entries
        .iter()
        .rfind(|(key, _)| to_json(key) == name)
        .map(|(key, value)| (key, value))
}

fn member<'a>(map: &'a Node, name: &str) -> Option<&'a Node> {
    entry(map, name).map(|(_, value)| value)
}

/// Where a node starts, and the text of its line before that.
fn start<'a>(text: &'a str, node: &Node) -> Option<(usize, &'a str)> {
    let at = yaml::locate(text, node.number)?.index();
    Some((at, text.get(..at)?.rsplit('\n').next()?))
}

fn additions(text: &str, root: &Node, [section, list]: ListPath, item: &str) -> Option<Vec<Edit>> {
    let Some(lists) = member(root, section) else {
        let line_break = if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        let appended = (
            text.len()..text.len(),
            format!("{line_break}{section}:\n  {list}:\n    - {item}\n"),
        );
        let inserted = insertions(
            text,
            root,
            &format!("{section}: {{{list}: [{item}]}}"),
            "{}",
        )?;
        return Some([vec![appended], inserted].concat());
    };
    let (blank, lines, others) = match member(lists, list) {
        Some(items) => (
            items,
            vec![format!("- {item}")],
            insertions(text, items, item, "[]"),
        ),
        None => {
            let others = insertions(text, lists, &format!("{list}: [{item}]"), "{}");
            (
                lists,
                vec![format!("{list}:"), format!("  - {item}")],
                others,
            )
        }
    };
    Some(
        block_below(text, blank, &lines)
            .into_iter()
            .chain(others?)
            .collect(),
    )
}

/// Puts `lines` under a key that was left blank, which is where a person would go on writing.
fn block_below(text: &str, blank: &Node, lines: &[String]) -> Option<Edit> {
    let (at, before) = start(text, blank).filter(|_| matches!(blank.kind, Kind::Null))?;
    let indent = &before[..before.len() - before.trim_start().len()];
    let end = text[at..]
        .find(['\r', '\n'])
        .map_or(text.len(), |offset| at + offset);
    Some((
        end..end,
        lines
            .iter()
            .map(|line| format!("\n{indent}  {line}"))
            .collect(),
    ))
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
            vec![
                (
                    at - before.len()..at - before.len(),
                    format!("{before}{item}\n"),
                ),
                (at..at, format!("{item}, ")),
            ]
        }
        (None, Kind::Null) => {
            let spelt = ["null", "Null", "NULL", "~"]
                .into_iter()
                .find(|null| text[at..].starts_with(null));
            vec![spelt.map_or_else(
                || (at..at, format!(" {alone}")),
                |null| (at..at + null.len(), alone.clone()),
            )]
        }
        (None, _) => vec![(at + 1..at + 1, item.to_owned())],
    })
}

/// The ways to remove the list item, or the map entry, that starts with `node`. The shortest come first.
fn removals(text: &str, node: &Node) -> Option<Vec<Edit>> {
    let (at, before) = start(text, node)?;
    let line_start = at - before.len();
    // The parser does not say where a node ends, so each place where one can end is tried.
    let ends = text[at..]
        .match_indices([',', ']', '}', '#', '\n'])
        .map(|(offset, _)| at + offset)
        .chain([text.len()]);
    let ranges = ends.take(MAX_ENDS).flat_map(|delimiter| {
        let end = text[..delimiter].trim_end().len().max(at);
        let after = text[end..].split_inclusive('\n').next().unwrap_or_default();
        let comma_after = after
            .trim_start()
            .strip_prefix(',')
            .map(|it| after.len() - it.trim_start_matches(' ').len());
        let is_last_on_line = after.trim().is_empty();
        // A `#` may also be part of a string, in which case the file cannot do without it.
        let read = |text: &str| yaml::parse(text).ok().map(|root| to_json(&root));
        let is_before_comment = after.starts_with([' ', '\t'])
            && after.trim_start().starts_with('#')
            && read(&[&text[..end], &text[end + after.trim_end().len()..]].concat()) == read(text);
        [
            // Its whole lines; then only the item, if a comment follows; then the three places in flow style.
            is_last_on_line.then(|| line_start..end + after.len()),
            before
                .rfind('-')
                .filter(|_| is_before_comment)
                .map(|dash| line_start + dash..end),
            comma_after.map(|length| at..end + length),
            text[..at]
                .trim_end()
                .strip_suffix(',')
                .map(|kept| kept.len()..end),
            (is_before_comment || !after.trim_start().starts_with('#')).then_some(at..end),
        ]
    });
    Some(
        ranges
            .flatten()
            .map(|range| (range, String::new()))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOOKS: ListPath = ["hooks", "pre_tool_call"];

    fn set(source: &str, list: &str, is_listed: bool) -> Result<String> {
        let edit = if is_listed { add } else { remove };
        edit(source, ["plugins", list], &json!("hookwire"))
    }

    #[test]
    fn a_mapping_is_added_and_removed_in_each_layout() {
        let item = json!({"command": "say 'a, b' #1", "timeout": 5});
        for (with, without) in [
            (
                "hooks:\n  pre_tool_call:\n  - command: \"say 'a, b' #1\"\n    timeout: 5\n  # c\n  - command: b\nz: 1\n",
                "hooks:\n  pre_tool_call:\n  # c\n  - command: b\nz: 1\n",
            ),
            (
                "hooks:\n  pre_tool_call:\n    - command: b\n    - timeout: 5\n      command: >-\n        say 'a,\n        b' #1",
                "hooks:\n  pre_tool_call:\n    - command: b\n",
            ),
            (
                r#"{"hooks": {"pre_tool_call": [{"command": "b"}, {"command": "say 'a, b' #1", "timeout": 5}]}}"#,
                r#"{"hooks": {"pre_tool_call": [{"command": "b"}]}}"#,
            ),
        ] {
            assert_eq!(remove(with, HOOKS, &item).unwrap(), without);
            let added = add(without, HOOKS, &item).unwrap();
            assert_eq!(
                items(&added, HOOKS).unwrap(),
                [item.clone(), json!({"command": "b"})]
            );
            assert_eq!(remove(&added, HOOKS, &item).unwrap(), without);
        }
    }

    #[test]
    fn only_empty_keys_that_the_original_lacked_are_pruned() {
        for (source, original, pruned) in [
            (
                "a: 1\nhooks:\n  pre_tool_call:\nb: 2\n",
                "a: 1",
                "a: 1\nb: 2\n",
            ),
            ("hooks:\n  pre_tool_call: []\n", "hooks: {}", "hooks:\n"),
            ("{hooks: {pre_tool_call: []}, a: 1}", "", "{a: 1}"),
            (
                "hooks:\n  pre_tool_call:\n  other: [a]\n",
                "",
                "hooks:\n  other: [a]\n",
            ),
            (
                "hooks: {pre_tool_call: [a]}",
                "",
                "hooks: {pre_tool_call: [a]}",
            ),
        ] {
            assert_eq!(prune(source, HOOKS, original).unwrap(), pruned);
        }
    }

    #[test]
    fn each_layout_is_edited_in_place_and_can_be_put_back() {
        for (before, after, restored) in [
            (
                "",
                "plugins:\n  enabled:\n    - hookwire\n",
                "plugins:\n  enabled:\n",
            ),
            (
                "# é\na: 1 # b",
                "# é\na: 1 # b\nplugins:\n  enabled:\n    - hookwire\n",
                "# é\na: 1 # b\nplugins:\n  enabled:\n",
            ),
            (
                "{a: 1}",
                "{plugins: {enabled: [hookwire]}, a: 1}",
                "{plugins: {enabled: []}, a: 1}",
            ),
            (
                "plugins: # p\nb: 1\n",
                "plugins: # p\n  enabled:\n    - hookwire\nb: 1\n",
                "plugins: # p\n  enabled:\nb: 1\n",
            ),
            (
                "plugins: {}\n",
                "plugins: {enabled: [hookwire]}\n",
                "plugins: {enabled: []}\n",
            ),
            (
                "plugins:\n  x: 1\n",
                "plugins:\n  enabled: [hookwire]\n  x: 1\n",
                "plugins:\n  enabled: []\n  x: 1\n",
            ),
            (
                "plugins:\n  enabled: null\n",
                "plugins:\n  enabled: [hookwire]\n",
                "plugins:\n  enabled: []\n",
            ),
            (
                "plugins:\n  enabled: [] # e\n",
                "plugins:\n  enabled: [hookwire] # e\n",
                "",
            ),
            (
                "é: é\nplugins: {enabled: [a, b]}\n",
                "é: é\nplugins: {enabled: [hookwire, a, b]}\n",
                "",
            ),
            (
                "plugins:\n  enabled:\n  # c\n  - a # d\n",
                "plugins:\n  enabled:\n  # c\n  - hookwire\n  - a # d\n",
                "",
            ),
            (
                "\u{feff}plugins:\r\n  enabled:\r\n    - a\r\n",
                "\u{feff}plugins:\r\n  enabled:\r\n    - hookwire\r\n    - a\r\n",
                "",
            ),
        ] {
            assert_eq!(set(before, "enabled", true).unwrap(), after);
            assert_eq!(set(after, "enabled", true).unwrap(), after);
            assert_eq!(
                set(after, "enabled", false).unwrap(),
                if restored.is_empty() {
                    before
                } else {
                    restored
                }
            );
        }
    }

    #[test]
    fn a_removal_keeps_comments_and_neighbours() {
        for (before, after) in [
            (
                "plugins:\n  disabled:\n    - hookwire # why\n    - a\n",
                "plugins:\n  disabled:\n     # why\n    - a\n",
            ),
            (
                "plugins: {disabled: [a, 'hookwire', b, hookwire]}",
                "plugins: {disabled: [a, b]}",
            ),
        ] {
            assert_eq!(set(before, "disabled", false).unwrap(), after);
        }
    }

    #[test]
    fn an_edit_that_would_change_anything_else_is_refused() {
        for source in [
            "tools: &shared [a]\nplugins: {enabled: *shared}",
            "plugins: {enabled: a}",
            "plugins: [a]",
            "- a",
            "a: [",
        ] {
            assert!(set(source, "enabled", true).is_err(), "{source}");
        }
    }
}
