//! The sections `hooks` and `budgets`, which extend the bundled catalogue of hooks.
//!
//! A configuration can add a hook and change any hook's budget. It cannot redefine a bundled hook.

use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    wire,
};

use crate::reader::{Entry, Map, Reader};

const HOOK_KEYS: [&str; 8] = [
    "veto",
    "transform",
    "field",
    "fail_closed",
    "tool",
    "by_name",
    "metadata",
    "content",
];

/// Returns the bundled catalogue, with the configured hooks and budgets.
pub(crate) fn read_catalogue(reader: &Reader, top: &Map) -> Catalogue {
    let mut catalogue = Catalogue::bundled().clone();
    // Hooks come first, so that an added hook can be given a budget.
    add_hooks(reader, top, &mut catalogue);
    set_budgets(reader, top, &mut catalogue);
    catalogue
}

fn add_hooks(reader: &Reader, top: &Map, catalogue: &mut Catalogue) {
    for (name, entry) in reader.map_at(top, "hooks") {
        if catalogue.hooks.contains_key(name) {
            reader.report(
                entry.key,
                format!("hook `{name}` exists already; to subscribe to it, list it under a plugin"),
            );
        } else if reader.check_name(entry.key, "hook", name) {
            // A wrong hook is still added, or each use of it would be reported as an unknown hook.
            let hook = read_hook(reader, entry).unwrap_or_default();
            catalogue.hooks.insert(name.to_owned(), hook);
        }
    }
}

fn read_hook(reader: &Reader, entry: Entry) -> Option<Hook> {
    let keys = reader.record(entry.value, &HOOK_KEYS);
    let description = reader.json_object(&keys);
    match serde_json::from_value::<Hook>(description.into()) {
        Err(error) => reader.mistake(
            entry.key,
            format!("this hook's definition is wrong: {error}"),
        ),
        Ok(hook) if hook.replaces_value() && hook.field.is_empty() => reader.mistake(
            entry.key,
            "name the `field` that this hook's transforms replace",
        ),
        Ok(hook) => Some(hook),
    }
}

fn set_budgets(reader: &Reader, top: &Map, catalogue: &mut Catalogue) {
    for (name, entry) in reader.map_at(top, "budgets") {
        let hook_names = catalogue.hooks.keys().map(String::as_str);
        reader.check_known(entry.key, "hook", name, hook_names);

        if let Some(budget) = reader.duration(entry.value)
            && let Some(hook) = catalogue.hooks.get_mut(name)
        {
            hook.budget_ms = wire::millis(budget);
        }
    }
}
