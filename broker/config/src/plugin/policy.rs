//! What the loader does for the builtin `policy` alone: its `extra_rules` add up over the layers,
//! and its process is told which files are hookwire's and the host's.

use hookwire_core::template::Template;
use serde_json::Value;

use crate::draft::PluginDraft;

pub(super) const NAME: &str = "policy";

pub(super) fn complete(draft: &mut PluginDraft) {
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
            "presets" => "list them again, or switch off single rules with `except`",
            _ => continue,
        };
        let message = format!(
            "this replaces the shared `{key}` of plugin `{}`, which no longer apply here; {remedy}",
            draft.name
        );
        reader.warn(draft.written_config[key].key, message);
    }

    for (name, folder) in [
        ("HOOKWIRE_HOME", reader.folder),
        ("HOOKWIRE_HOST_HOME", draft.host_home),
    ] {
        let value = Template::plain(&folder.to_string_lossy());
        draft.env.entry(name.to_owned()).or_insert(value);
    }
}
