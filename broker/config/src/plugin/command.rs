//! A command line: the value of `command`, `exec` or `wrapper`.
//!
//! No shell is involved. A command is a list of words, of which the first is the program.

use hookwire_core::template::Template;

use crate::{
    draft::PluginDraft,
    reader::Reader,
    yaml::{Kind, Node},
};

const SCRIPT_EXTENSIONS: [&str; 6] = [".sh", ".py", ".js", ".mjs", ".rb", ".pl"];

/// Reads a command, and checks that its program can be launched. The result is never empty.
pub(super) fn read(node: &Node, draft: &PluginDraft) -> Option<Vec<Template>> {
    let words = read_words(draft.reader, node)?;

    // Only the outermost program is looked for. A wrapper may have files of its own, as a container
    // does, so what it runs need not exist here.
    let is_outermost = match draft.keys.get("wrapper") {
        Some(wrapper) => wrapper.value.number == node.number,
        None => true,
    };
    let is_wrapper = is_outermost && draft.keys.contains_key("wrapper");
    let is_known_now = |word| is_wrapper || !draft.is_resolved_later(word);
    if is_outermost && is_known_now(&words[0]) {
        draft.check_program(node, &words[0]);
    }
    if words.get(1).is_some_and(is_known_now) {
        warn_of_missing_script(draft, node, &words);
    }
    Some(words)
}

fn read_words(reader: &Reader, node: &Node) -> Option<Vec<Template>> {
    if let Kind::Scalar { text, .. } = &node.kind
        && text.contains(' ')
    {
        return reader.mistake(
            node,
            "no shell splits this; write the words as a list, as in `[node, plugin.js]`",
        );
    }
    let items = reader.list(node);
    if items.is_empty() {
        return reader.mistake(node, "name a program, as in `[node, plugin.js]`");
    }

    // The loop goes on after a wrong word, so that each of them is reported.
    let mut words = Vec::new();
    for item in items {
        if let Some(word) = reader.path(item) {
            words.push(word);
        }
    }
    if words.len() < items.len() {
        return None;
    }
    Some(words)
}

/// Warns if the first argument looks like a script that does not exist. `sh` exits with 2 for a
/// script that it cannot find, and a shell hook that exits with 2 blocks the call.
fn warn_of_missing_script(draft: &PluginDraft, at: &Node, words: &[Template]) {
    let Some(argument) = words.get(1).and_then(Template::fixed) else {
        return;
    };
    let has_extension = SCRIPT_EXTENSIONS
        .iter()
        .any(|extension| argument.ends_with(extension));
    if !has_extension || argument.contains(' ') {
        return;
    }

    let script = draft.working_folder().join(argument);
    if !script.exists() {
        draft.reader.warn(
            at,
            format!("the script {} does not exist", script.display()),
        );
    }
}
