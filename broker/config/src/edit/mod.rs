//! Changes one value in the text of a YAML file, and touches nothing else.
//!
//! The parser does not say where a value ends, so each step proposes the edits that could do the
//! job. One is taken only if the result parses to exactly the wanted content. A layout that is not
//! foreseen thus leads to an error, and never to a damaged file.

mod removal;
pub mod text;

use anyhow::{Context, Result};
use serde_json::Value;

pub use self::removal::{removals, remove_item, remove_key};
use self::text::{Edit, Start, block_below, entry, member, to_json};
use crate::yaml::{self, Kind, Node};

/// How many places are tried as the end of a value.
const MAX_ENDS: usize = 1000;

/// Returns what `text` says, with its aliases and merge keys resolved.
pub fn content(text: &str) -> Result<Value> {
    Ok(to_json(&yaml::parse(text)?))
}

/// Returns `text` with the key at `path` set to `written`, which is a value on one line, or else
/// the lines of a block.
pub fn set(text: &str, path: &[&str], written: &[String]) -> Result<String> {
    let root = yaml::parse(text)?;
    let value = to_json(&yaml::parse(&written.join("\n"))?);

    let (map, missing) = descend(&root, &path[..path.len() - 1]);
    let missing = &path[path.len() - 1 - missing..];
    let edits = match entry(map, missing[0]) {
        Some((key, _)) => replacements(text, key, &in_flow(&missing[1..], &value)),
        None => {
            let member = format!(
                "{}: {}",
                quote_name(missing[0]),
                in_flow(&missing[1..], &value)
            );
            let mut edits = additions(text, map, &in_block(missing, written), &member);
            if let Some((key, _)) = parent_entry(&root, &path[..path.len() - missing.len()]) {
                edits.extend(replacements(text, key, &format!("{{{member}}}")));
            }
            edits
        }
    };
    first_that_gives(text, edits, path, value)
}

/// Returns `text` with `name` at the end of the list at `path`, which may be absent or one name.
pub fn append(text: &str, path: &[&str], name: &str) -> Result<String> {
    let root = yaml::parse(text)?;
    let document = to_json(&root);
    let mut items = match path.iter().fold(&document, |value, key| &value[key]) {
        Value::Array(items) => items.clone(),
        Value::Null => Vec::new(),
        one => vec![one.clone()],
    };
    items.push(name.into());

    let (list, missing) = descend(&root, path);
    if missing == 0 && matches!(list.kind, Kind::List(_)) {
        let name = quote_name(name);
        let edits = additions(text, list, &[format!("- {name}")], &name);
        if let Ok(edited) = first_that_gives(text, edits, path, items.clone().into()) {
            return Ok(edited);
        }
    }
    // The list is no text of its own, as when it comes from an alias.
    let written = items.iter().map(|item| match item.as_str() {
        Some(name) => quote_name(name),
        None => item.to_string(),
    });
    let written: Vec<String> = written.collect();
    set(text, path, &[format!("[{}]", written.join(", "))])
}

/// Returns a name as YAML, with quotes only if it would otherwise mean something else.
pub fn quote_name(name: &str) -> String {
    let in_list = yaml::parse(&format!("[{name}]")).map(|root| to_json(&root));
    // Other tools that read the file may take these for booleans, as YAML 1.1 does.
    let is_old_boolean = ["y", "n", "yes", "no", "on", "off"].contains(&&*name.to_lowercase());
    match in_list {
        Ok(list) if list == Value::from([name]) && !is_old_boolean => name.to_owned(),
        _ => Value::from(name).to_string(),
    }
}

/// Follows `path` as far as the text has it. Returns that node, and how many keys are left.
fn descend<'a>(root: &'a Node, path: &[&str]) -> (&'a Node, usize) {
    let mut node = root;
    for (depth, key) in path.iter().enumerate() {
        match member(node, key) {
            Some(value) => node = value,
            None => return (node, path.len() - depth),
        }
    }
    (node, 0)
}

fn parent_entry<'a>(root: &'a Node, path: &[&str]) -> Option<(&'a Node, &'a Node)> {
    let (last, parents) = path.split_last()?;
    entry(descend(root, parents).0, last)
}

fn in_flow(keys: &[&str], value: &Value) -> String {
    let innermost = match value {
        Value::String(word) => quote_name(word),
        other => other.to_string(),
    };
    let wrap = |inner, key: &&str| format!("{{{}: {inner}}}", quote_name(key));
    keys.iter().rfold(innermost, wrap)
}

fn in_block(keys: &[&str], written: &[String]) -> Vec<String> {
    let mut lines = written.to_vec();
    for (depth, key) in keys.iter().enumerate().rev() {
        let key = quote_name(key);
        lines = match &lines[..] {
            [value] if depth + 1 == keys.len() => vec![format!("{key}: {value}")],
            _ => {
                let nested = lines.iter().map(|line| format!("  {line}"));
                [format!("{key}:")].into_iter().chain(nested).collect()
            }
        };
    }
    lines
}

/// Returns the ways to add a last member to a list or a map, as `block` or as `flow`.
fn additions(text: &str, container: &Node, block: &[String], flow: &str) -> Vec<Edit> {
    let mut edits: Vec<Edit> = block_below(text, container, block).into_iter().collect();
    let Some(start) = Start::of(text, container) else {
        return edits;
    };

    let first = match &container.kind {
        Kind::List(items) => items.first(),
        Kind::Map(entries) => entries.first().map(|(key, _)| key),
        Kind::Null | Kind::Scalar { .. } => None,
    };
    if let Some(first) = first.and_then(|first| Start::of(text, first)) {
        let indent = first.prefix.len() - first.prefix.trim_start().len();
        let lines = block.iter().map(|line| format!("\n{:indent$}{line}", ""));
        let end = end_of_block(
            text,
            &first,
            indent,
            matches!(container.kind, Kind::List(_)),
        );
        edits.push(Edit::insert(end, lines.collect()));
    }

    for (length, _) in text[start.offset..]
        .match_indices([']', '}'])
        .take(MAX_ENDS)
    {
        let bracket = start.offset + length;
        // A comment may stand between the last member and the bracket.
        for end in [text[..bracket].trim_end().len(), bracket] {
            for separator in [", ", "", " "] {
                edits.push(Edit::insert(end, format!("{separator}{flow}")));
            }
        }
    }
    edits
}

/// Returns the end of the last line of a block. A comment after it that is indented no deeper than
/// its members belongs to whatever follows.
fn end_of_block(text: &str, first: &Start, indent: usize, is_list: bool) -> usize {
    let mut offset = first.line_offset();
    let mut end = offset;
    for line in text[offset..].split_inclusive('\n') {
        let content = line.trim_start();
        let depth = line.len() - content.len();
        if !content.is_empty() && (!content.starts_with('#') || depth > indent) {
            let is_sibling = !content.starts_with("...") && (!is_list || content.starts_with('-'));
            if depth < indent || (depth == indent && !is_sibling) {
                break;
            }
            end = offset + line.trim_end_matches(['\r', '\n']).len();
        }
        offset += line.len();
    }
    end
}

/// Returns the ways to replace a value that stands on the line of its `key`.
fn replacements(text: &str, key: &Node, flow: &str) -> Vec<Edit> {
    let Some(key) = Start::of(text, key) else {
        return Vec::new();
    };
    let line = text[key.offset..].lines().next().unwrap_or_default();
    let Some(start) = line.find(':').map(|colon| colon + 1) else {
        return Vec::new();
    };
    let value = line[start..].split(" #").next().unwrap_or_default();
    let ends = value.match_indices([',', '}']).map(|(end, _)| end);
    let start = key.offset + start;
    let replace = |end| Edit {
        range: start..start + value[..end].trim_end().len(),
        replacement: format!(" {flow}"),
    };
    ends.chain([value.len()]).map(replace).collect()
}

fn first_that_gives(text: &str, edits: Vec<Edit>, path: &[&str], value: Value) -> Result<String> {
    let advice = || unsafe_to_edit(path);
    let mut wanted = content(text)?;
    let mut place = &mut wanted;
    for key in path {
        anyhow::ensure!(place.is_object() || place.is_null(), advice());
        place = &mut place[key];
    }
    *place = value;

    let mut edited = edits.into_iter().filter_map(|edit| edit.apply(text));
    let is_right = |text: &String| yaml::parse(text).is_ok_and(|root| to_json(&root) == wanted);
    edited.find(is_right).with_context(advice)
}

fn unsafe_to_edit(path: &[&str]) -> String {
    let path = path.join(".");
    format!("its `{path}` cannot be edited safely; write it out as a plain block, with no alias")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_guard(text: &str) -> String {
        let definition = ["exec: [x] # Why.", "cwd: event"].map(str::to_owned);
        let text = set(text, &["plugins", "null"], &definition).unwrap();
        let text = append(&text, &["profiles", "work", "plugins"], "null").unwrap();
        set(&text, &["budgets", "pre_tool_call"], &["9s".to_owned()]).unwrap()
    }

    #[test]
    fn additions_go_last_and_before_the_comment_of_the_next_section() {
        let before = "plugins:\n  a:\n    x: 1 # One.\n\n# Who.\nprofiles:\n  work:\n    \
                      plugins:\n    - a # First.\n    # - b\n";
        let after = "plugins:\n  a:\n    x: 1 # One.\n  \"null\":\n    exec: [x] # Why.\n    \
                     cwd: event\n\n# Who.\nprofiles:\n  work:\n    plugins:\n    - a # First.\n    \
                     - \"null\"\n    # - b\nbudgets:\n  pre_tool_call: 9s\n";
        assert_eq!(with_guard(before), after);
    }

    #[test]
    fn every_layout_gets_the_guard_and_keeps_its_comments() {
        for (text, earlier) in [
            ("version: 1 # Keep.", 0),
            ("plugins: # Keep.\nprofiles:\nbudgets: ~\n", 0),
            ("plugins: {} # Keep.\r\nprofiles:\r\n  work:\r\n", 0),
            ("{version: 1, profiles: {work: {plugins: [a,]}}} # Keep.", 1),
            (
                "profiles:\n  work: {plugins: a} # Keep.\nbudgets: {pre_tool_call: 1s}",
                1,
            ),
            (
                "profiles:\n  work:\n    plugins: [\n      a # Keep.\n    ]\n...\n",
                1,
            ),
            (
                "profiles:\n  home: {plugins: &all [a]}\n  work: {plugins: *all} # Keep.",
                1,
            ),
            (
                "profiles:\n  home: &it {plugins: [a]}\n  work: {<<: *it} # Keep.",
                1,
            ),
            (
                "profiles:\n  work:\n    plugins:\n      - a: # Keep.\n          mode: shadow",
                1,
            ),
        ] {
            let edited = with_guard(text);
            let content = to_json(&yaml::parse(&edited).unwrap());
            assert!(edited.contains("# Keep."), "{edited}");
            assert_eq!(
                content["profiles"]["work"]["plugins"][earlier], "null",
                "{edited}"
            );
            assert_eq!(content["plugins"]["null"]["cwd"], "event", "{edited}");
            assert_eq!(content["budgets"]["pre_tool_call"], "9s", "{edited}");
        }
    }

    #[test]
    fn a_list_that_another_profile_shares_is_left_alone() {
        let text = "profiles:\n  work:\n    plugins: &all\n    - a\n  home: {plugins: *all}";
        let error = append(text, &["profiles", "work", "plugins"], "b").unwrap_err();
        assert!(error.to_string().contains("with no alias"), "{error}");
    }
}
