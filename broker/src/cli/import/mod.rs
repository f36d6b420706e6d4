//! `hookwire hermes import`.

mod definition;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use futures::{StreamExt, stream};
use hookwire_proto::names;
use indexmap::IndexMap;

use super::{check::LOADED_AT_ONCE, twins};
use crate::{
    hermes::{BRIDGE, Hermes, Settings, ShellHook},
    launch::printable,
};
use definition::SHELL_ROLES;
pub(super) use definition::{Definition, Purpose, quote};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The interpreter that loads the plugins, if it is not Hermes's own
    #[arg(long)]
    python: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Imported {
    plugins: IndexMap<String, Definition>,
    profiles: IndexMap<String, Vec<String>>,
    /// By hook, in seconds: what the slowest profile's shell hooks may take together.
    budgets: BTreeMap<String, u64>,
    /// Those of the other plugins in the same configuration.
    reserved_names: &'static [&'static str],
    /// What cannot move, and why.
    pub(super) left: Vec<String>,
}

pub(super) async fn run(hermes: &Hermes, profiles: &[String], args: &Args) -> Result<()> {
    let mut imported = Imported::new(profiles, &[]);
    imported
        .add_hooks(
            hermes,
            Purpose::Review {
                python: args.python.as_deref(),
            },
        )
        .await?;
    let (root, plugins) = (
        quote(&hermes.root.to_string_lossy()),
        imported.plugins_yaml(),
    );
    Ok(write!(
        io::stdout(),
        "# Once this is in force, remove these plugins and hooks from Hermes's config.yaml, or each will run twice.\n\
         # A guard that hangs or crashes now blocks the call. Each gets only the variables in its `env` and `env_from`.\n\
         version: 1\nhermes_home: {root}\n\nplugins:\n{plugins}\nprofiles:\n{}",
        imported.profiles_yaml()
    )?)
}

/// What a person would call a shell hook: after its script, or else after its hook.
fn script_name(hook: &ShellHook) -> &str {
    let scripts = hook
        .command
        .split(' ')
        .map(Path::new)
        .filter(|word| word.extension().is_some());
    scripts
        .filter_map(|script| script.file_stem()?.to_str())
        .find(|stem| names::is_valid(stem))
        .unwrap_or(&hook.hook)
}

impl Imported {
    /// With nothing in it yet.
    pub(super) fn new(profiles: &[String], reserved_names: &'static [&'static str]) -> Self {
        let profiles = profiles
            .iter()
            .map(|profile| (profile.clone(), Vec::new()))
            .collect();
        Self {
            profiles,
            reserved_names,
            ..Self::default()
        }
    }

    /// Adds each profile's hook plugins and shell hooks.
    pub(super) async fn add_hooks(&mut self, hermes: &Hermes, purpose: Purpose<'_>) -> Result<()> {
        for profile in &self.profiles.keys().cloned().collect::<Vec<_>>() {
            let settings = Settings::read(hermes.profile_home(profile))?;
            // `setup` offers the tracer in place of Hermes's Langfuse plugin.
            let is_replaced = |name: &str| purpose.is_setup() && twins::is_langfuse(name);
            let names = settings
                .plugins()
                .into_iter()
                .filter(|name| name != BRIDGE && !is_replaced(name));
            let define = async |name: String| {
                (
                    Definition::of_plugin(hermes, profile, &settings, &name, purpose).await,
                    name,
                )
            };
            for (definition, name) in stream::iter(names)
                .map(define)
                .buffered(LOADED_AT_ONCE)
                .collect::<Vec<_>>()
                .await
            {
                self.add(profile, &name, &format!("plugin {name}"), definition);
            }

            let mut seconds = BTreeMap::<String, u64>::new();
            for hook in settings.shell_hooks()? {
                let (definition, what) = (
                    Definition::of_shell_hook(hermes, profile, &hook, purpose),
                    format!("{} hook `{}`", hook.hook, hook.command),
                );
                if definition.is_ok() && SHELL_ROLES.iter().any(|(name, _)| *name == hook.hook) {
                    *seconds.entry(hook.hook.clone()).or_default() += hook.timeout_seconds;
                }
                self.add(profile, script_name(&hook), &what, definition);
            }
            for (hook, seconds) in seconds {
                // A guard may be asked twice, and the chain gets half of the budget.
                let budget = self.budgets.entry(hook).or_insert(5);
                *budget = (2 * seconds + 1).max(*budget);
            }
        }
        Ok(())
    }

    /// Gives a profile the tracer, with the keys in its `.env`.
    pub(super) fn add_tracer(&mut self, profile: &str) {
        self.add(profile, "tracer", "the tracer", Ok(Definition::of_tracer()));
    }

    /// Profiles that have the same definition share it.
    fn add(&mut self, profile: &str, name: &str, what: &str, definition: Result<Definition>) {
        let definition = match definition {
            Ok(definition) => definition,
            Err(why) => {
                return self
                    .left
                    .push(printable(&format!("{profile}: {what}: {why:#}")));
            }
        };
        let stem = name
            .rsplit('/')
            .next()
            .filter(|stem| names::is_valid(stem) && stem.len() < 58)
            .unwrap_or("plugin");
        let mut candidates = (1..).map(|count| {
            if count == 1 {
                stem.to_owned()
            } else {
                format!("{stem}-{count}")
            }
        });
        let is_free = |name: &String| {
            self.plugins
                .get(name)
                .is_none_or(|taken| *taken == definition)
        };
        let name = candidates
            .find(|name| is_free(name) && !self.reserved_names.contains(&name.as_str()))
            .unwrap_or_default();
        let listed = self.profiles.entry(profile.to_owned()).or_default();
        listed.extend((!listed.contains(&name)).then(|| name.clone()));
        self.plugins.insert(name, definition);
    }

    /// The entries of the `plugins` section.
    pub(super) fn plugins_yaml(&self) -> String {
        self.plugins
            .iter()
            .map(|(name, Definition(lines))| format!("  {name}:\n    {}\n", lines.join("\n    ")))
            .collect()
    }

    /// The entries of the `profiles` section, and the rest of the file.
    pub(super) fn profiles_yaml(&self) -> String {
        let entry = |(name, listed): (&String, &Vec<String>)| {
            format!("  \"{name}\":\n    plugins: [{}]\n", listed.join(", "))
        };
        let mut yaml: String = self.profiles.iter().map(entry).collect();
        if !self.budgets.is_empty() {
            yaml += "\nbudgets:    # Room for Hermes's timeouts. Lower both if the scripts are quick.\n";
            yaml.extend(
                self.budgets
                    .iter()
                    .map(|(hook, seconds)| format!("  {hook}: {seconds}s\n")),
            );
        }
        if !self.left.is_empty() {
            yaml += &format!("\n# What cannot move:\n#   {}\n", self.left.join("\n#   "));
        }
        yaml
    }
}
