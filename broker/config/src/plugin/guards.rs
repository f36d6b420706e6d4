//! What the loader does for the builtins `policy`, `limits` and `webhook` alone.

use hookwire_core::template::Template;
use serde_json::Value;

use crate::draft::PluginDraft;

pub(super) fn complete(builtin: &str, draft: &mut PluginDraft) {
    if builtin == "policy" || builtin == "limits" {
        combine_lists(draft);
    }
    if builtin == "policy" || builtin == "webhook" {
        name_homes(draft);
    }
}

/// Adds up `extra_rules` over the layers, and warns where an amendment drops items of another list.
fn combine_lists(draft: &mut PluginDraft) {
    let reader = draft.reader;
    for &(key, replaced) in &draft.replaced_config {
        let earlier = reader.json(replaced);
        let (Value::Array(earlier), Some(Value::Array(current))) =
            (earlier, draft.config.get_mut(key))
        else {
            continue;
        };
        let remedy = match key {
            // The last layer's rules stay first, so that a mistake in one is given the right line.
            "extra_rules" => {
                current.extend(earlier);
                continue;
            }
            _ if earlier.iter().all(|item| current.contains(item)) => continue,
            "rules" => "to add rules instead, write `extra_rules`",
            _ => "to keep them, list them again",
        };
        let message = format!(
            "this replaces the shared `{key}` of plugin `{}`, which no longer apply here; {remedy}",
            draft.name
        );
        reader.warn(draft.written_config[key].key, message);
    }
}

/// Tells the process which files are hookwire's and the host's, for the preset `self`.
fn name_homes(draft: &mut PluginDraft) {
    for (name, folder) in [
        ("HOOKWIRE_HOME", draft.reader.folder),
        ("HOOKWIRE_HOST_HOME", draft.host_home),
    ] {
        let value = Template::plain(&folder.to_string_lossy());
        draft.env.entry(name.to_owned()).or_insert(value);
    }
}
