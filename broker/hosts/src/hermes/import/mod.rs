//! Turns the plugins and shell hooks that Hermes runs by itself into sidecars.
//!
//! `own_hook` says what Hermes runs and which sidecar matches it. `definition` writes one such
//! sidecar, and this file collects them for whole profiles. No file is changed here.

mod definition;
mod own_hook;

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use futures::{StreamExt, stream};
use hookwire_proto::names;

use super::{
    langfuse,
    settings::{Settings, ShellHook},
};
use crate::{imported::Imported, process::MAX_CONCURRENT_LOADS};
use definition::shell_hook_roles;
pub(super) use definition::{Importer, Purpose, deciding_plugin_definition, describe_plugin};
pub(super) use own_hook::{OwnHook, sidecar_of_plugin, sidecar_of_shell_hook};

/// The least budget that is written for a hook with imported shell hooks.
const MIN_BUDGET_SECONDS: u64 = 5;

impl Importer<'_> {
    /// Adds the plugins and shell hooks of each profile in `imported`.
    pub(super) async fn import_all(&self, imported: &mut Imported) -> Result<()> {
        for profile in imported.profiles() {
            let settings = Settings::read(self.hermes.profile_home(&profile))?;
            self.import_plugins(&profile, &settings, imported).await;
            self.import_shell_hooks(&profile, &settings.shell_hooks()?, imported);
        }
        Ok(())
    }

    async fn import_plugins(&self, profile: &str, settings: &Settings, imported: &mut Imported) {
        let mut names = settings.own_plugins();
        if self.purpose.is_setup() {
            // `setup` offers the tracer in place of this plugin.
            names.retain(|name| !langfuse::is_plugin(name));
        }

        // `buffered` keeps the order, which is the order in which the guards will be asked.
        let definitions: Vec<_> = stream::iter(&names)
            .map(|name| self.define_plugin(profile, settings, name))
            .buffered(MAX_CONCURRENT_LOADS)
            .collect()
            .await;
        for (name, definition) in names.iter().zip(definitions) {
            match definition {
                Ok(definition) => imported.add(profile, name, definition),
                Err(reason) => imported.leave_behind(profile, &format!("plugin {name}"), &reason),
            }
        }
    }

    fn import_shell_hooks(&self, profile: &str, hooks: &[ShellHook], imported: &mut Imported) {
        // How long the scripts that Hermes waits for may take together, by hook.
        let mut total_seconds = BTreeMap::<&str, u64>::new();
        for hook in hooks {
            match self.define_shell_hook(profile, hook) {
                Ok(definition) => {
                    imported.add(profile, script_name(hook), definition);
                    if shell_hook_roles(&hook.hook).is_some() {
                        *total_seconds.entry(&hook.hook).or_default() += hook.timeout_seconds;
                    }
                }
                Err(reason) => imported.leave_behind(profile, &hook.to_string(), &reason),
            }
        }

        for (hook, seconds) in total_seconds {
            // A guard may be asked twice, and the chain of transforms gets half of the budget.
            let budget = 2 * seconds + 1;
            imported.require_budget(hook, budget.max(MIN_BUDGET_SECONDS));
        }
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
