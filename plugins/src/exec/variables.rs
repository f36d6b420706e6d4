//! The variables that a script gets for one event, and the references to them in its command.

use std::{collections::BTreeMap, env};

use hookwire_sdk::{Event, proto::variables};

use super::Config;

/// Returns what a script gets beyond the sidecar's own environment.
pub(super) fn of(event: &Event, config: &Config) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (label, value) in event.source.iter().flat_map(|source| &source.labels) {
        // A gateway may claim any label, and must not get to set `PATH` or the like.
        if let Some(name) = label.strip_prefix("env.")
            && is_of_kanban_worker(name)
            && !value.contains('\0')
        {
            variables.insert(name.to_owned(), value.clone());
        }
    }

    let data_dir = event.settings().data_dir().display().to_string();
    variables.insert("HOOKWIRE_DATA_DIR".to_owned(), data_dir);
    variables.insert("HOOKWIRE_PROFILE".to_owned(), event.profile.clone());
    if let Some(home) = &config.hermes_home {
        variables.insert("HERMES_HOME".to_owned(), home.clone());
    }
    variables
}

fn is_of_kanban_worker(name: &str) -> bool {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    is_plain
        && (name.starts_with("HERMES_KANBAN_")
            || ["HERMES_PROFILE", "HERMES_TENANT"].contains(&name))
}

/// Fills in each `${NAME}` that is set, as Hermes does with its settings, and then a leading `~/`.
pub(super) fn fill_in(words: &[String], own: &BTreeMap<String, String>) -> Vec<String> {
    let value_of = |name: &str| match own.get(name) {
        Some(value) => Some(value.clone()),
        None if name == "HOOKWIRE_TOKEN" => None,
        None => env::var(name).ok(),
    };
    let mut words: Vec<String> = words
        .iter()
        .map(|word| variables::fill_in(word, value_of))
        .collect();
    if let Some(program) = words.first_mut()
        && let (Some(rest), Some(home)) = (program.strip_prefix("~/"), value_of("HOME"))
    {
        *program = format!("{home}/{rest}");
    }
    words
}
