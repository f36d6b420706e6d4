//! Turns the plugins and shell hooks that Hermes runs by itself into sidecars.
//!
//! `own_hook` says what Hermes runs and which sidecar matches it. `plugin` and `shell_hook` each
//! write one such sidecar, with what `definition` has for both, and this file collects them for a
//! whole profile. No file is changed here.

mod definition;
mod own_hook;
mod plugin;
mod shell_hook;

use std::path::Path;

use anyhow::Result;
use futures::{StreamExt, stream};
use hookwire_proto::names;

use super::{
    settings::{Settings, ShellHook},
    survey::Survey,
};
use crate::{
    imported::{Definition, Imported},
    process::MAX_CONCURRENT_LOADS,
};
pub(super) use definition::{Importer, deciding_plugin_definition};
pub(super) use own_hook::{OwnHook, sidecar_of_plugin, sidecar_of_shell_hook};
pub(super) use plugin::describe_plugin;

/// What differs for every sidecar.
const DIFFERENCES: [&str; 4] = [
    "A guard that hangs or crashes blocks the call.",
    "Each sidecar gets its profile's .env, and no variable of the shell that starts Hermes.",
    "No sidecar gets the variables that Hermes sets as it runs, such as HERMES_SESSION_ID, \
     HERMES_CRON_SESSION, HERMES_YOLO_MODE and TERMINAL_CWD.",
    "After a change to .env run `hookwire reload`, and after one to a plugin's code add `--restart NAME`.",
];

impl Importer<'_> {
    /// Adds those of one profile's `hooks` that can move, in the order in which Hermes calls them.
    pub(super) async fn import(
        &self,
        profile: &str,
        survey: &Survey,
        mut hooks: Vec<OwnHook>,
        imported: &mut Imported,
    ) -> Result<()> {
        let settings = Settings::read(self.hermes.profile_home(profile))?;
        let position = |hook: &OwnHook| {
            let OwnHook::Plugin(name) = hook else {
                return None;
            };
            let mut plugins = survey.plugins.iter();
            plugins.position(|plugin| plugin.listed_as.contains(name))
        };
        hooks.sort_by_key(|hook| position(hook).unwrap_or(usize::MAX));
        // One plugin may be listed under several names.
        hooks.dedup_by(|one, other| position(one).is_some() && position(one) == position(other));

        let definitions: Vec<_> = stream::iter(&hooks)
            .map(|hook| self.define(profile, &settings, survey, hook))
            .buffered(MAX_CONCURRENT_LOADS)
            .collect()
            .await;
        let mut moved = Vec::new();
        for (hook, definition) in hooks.iter().zip(definitions) {
            match definition {
                Ok(definition) => moved.push((suggested_name(hook, survey), definition)),
                Err(reason) => imported.leave_behind(profile, &hook.to_string(), &reason),
            }
        }

        if !moved.is_empty() {
            let definitions: Vec<_> = moved.iter().map(|(_, definition)| definition).collect();
            for difference in differences(profile, &settings, survey, &definitions) {
                imported.note_difference(&difference);
            }
        }
        for (name, definition) in moved {
            imported.add(profile, name, definition);
        }
        Ok(())
    }

    /// Returns a sidecar that does all that `hook` does, or else why there can be none.
    pub(super) async fn define(
        &self,
        profile: &str,
        settings: &Settings,
        survey: &Survey,
        hook: &OwnHook,
    ) -> Result<Definition> {
        match hook {
            OwnHook::Plugin(name) => self.define_plugin(profile, settings, survey, name).await,
            OwnHook::Shell(hook) => self.define_shell_hook(settings, survey, hook),
        }
    }
}

/// Describes what will differ in one profile, beyond what each definition says of itself.
fn differences(
    profile: &str,
    settings: &Settings,
    survey: &Survey,
    moved: &[&Definition],
) -> Vec<String> {
    let mut differences = DIFFERENCES.map(str::to_owned).to_vec();
    if let Some(failure) = &survey.failure {
        let dialect = survey.dialect();
        differences.push(format!(
            "{profile}: replies are read as {dialect}, since Hermes cannot be asked: {failure}"
        ));
    }
    if settings.has_secret_sources() {
        differences.push(format!(
            "{profile}: no sidecar gets the variables from `secrets` in config.yaml; put those \
             that one needs in .env"
        ));
    }
    for hook in moved
        .iter()
        .flat_map(|definition| definition.deadlines.keys())
    {
        let plugins = moved.iter().filter(|it| it.deadlines.contains_key(hook));
        let is_chained =
            hook.starts_with("transform_") || ["tool_request", "llm_request"].contains(&&**hook);
        if is_chained && plugins.count() > 1 {
            differences.push(format!(
                "{profile}: the changes of its plugins on {hook} add up, where Hermes took only one"
            ));
        }
    }
    differences
}

fn suggested_name<'a>(hook: &'a OwnHook, survey: &'a Survey) -> &'a str {
    match hook {
        OwnHook::Plugin(name) => survey.find(name).map_or(name, |found| &found.key),
        OwnHook::Shell(hook) => script_name(hook),
    }
}

/// Returns what a person would call a shell hook: the name of its script, or else of its hook.
fn script_name(hook: &ShellHook) -> &str {
    for word in hook.command.split(' ') {
        let path = Path::new(word);
        if path.extension().is_some()
            && let Some(stem) = path.file_stem().and_then(|stem| stem.to_str())
            && names::is_valid(stem)
        {
            return stem;
        }
    }
    &hook.hook
}
