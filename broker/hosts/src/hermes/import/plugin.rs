//! Writes one of Hermes's plugins as a hosted sidecar. The plugin is loaded, to see what it does.
//!
//! A plugin moves whole or not at all. If it would lose anything, the result is an error that says
//! what, and the plugin stays in Hermes.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hookwire_proto::catalogue::{Catalogue, Hook};

use super::definition::{Importer, only_plugin, surroundings};
use crate::{
    hermes::{
        configuration::{WRAPPERS, hosting},
        installation::Hermes,
        settings::Settings,
        survey::{Found, Survey},
    },
    hosted::Description,
    imported::{Definition, quote},
};

/// The deadline of a callback for which Hermes would wait without end.
const UNLIMITED_SECONDS: u64 = 600;

impl Importer<'_> {
    /// Returns the sidecar for the plugin that `plugins.enabled` lists as `name`.
    pub(in crate::hermes) async fn define_plugin(
        &self,
        profile: &str,
        settings: &Settings,
        survey: &Survey,
        name: &str,
    ) -> Result<Definition> {
        let surroundings = surroundings(survey)?;
        let found = survey.find(name);
        let target = match found {
            Some(found) => target_of(found, survey)?,
            None => settings.plugin_target(name),
        };
        let description = describe_plugin(self.hermes, profile, &target, self.python)
            .await
            .context("it cannot be loaded")?;
        check_can_move(&description)?;

        // Profiles that each have the plugin in their own home then share one definition.
        let target = match Path::new(&target).strip_prefix(self.hermes.profile_home(profile)) {
            Ok(within) => format!("{{profile_home}}/{}", within.display()),
            Err(_) => target,
        };
        let mut definition = Definition::default();
        let lines = &mut definition.lines;
        lines.push(format!("hermes_plugin: {}", quote(&target)));
        if let Some(python) = self.python {
            lines.push(format!("python: {}", quote(&python.to_string_lossy())));
        }
        lines.extend(surroundings);
        for (key, granted) in [
            ("provides", description.provided_kinds().join(", ")),
            ("callbacks", description.callbacks.join(", ")),
        ] {
            if !granted.is_empty() {
                lines.push(format!("{key}: [{granted}]"));
            }
        }
        add_hooks(&mut definition, &description, survey);

        definition.differences = differences(&description);
        if found.is_none() && survey.failure.is_none() {
            let difference = "it will run, although this Hermes finds no such plugin";
            definition.differences.push(difference.to_owned());
        }
        Ok(definition)
    }
}

/// Returns the value of `hermes_plugin` for a plugin that Hermes has found.
fn target_of(found: &Found, survey: &Survey) -> Result<String> {
    let kind = &found.kind;
    ensure!(
        ["standalone", "backend"].contains(&kind.as_str()),
        "it is a plugin of the kind `{kind}`, which works only in Hermes's process"
    );
    ensure!(found.is_loaded, "Hermes does not load it");
    match found.source.as_str() {
        "user" => Ok(found.path.clone()),
        "bundled" if kind == "backend" => bail!("Hermes loads it whether it is enabled or not"),
        "entrypoint" if !survey.has_current_dialect && found.path.ends_with(":register") => {
            bail!("this Hermes cannot load it, as its entry point names a function")
        }
        "bundled" | "entrypoint" => Ok(found.key.clone()),
        _ => bail!("it belongs to the folder that Hermes is started in"),
    }
}

fn check_can_move(description: &Description) -> Result<()> {
    let ignored = &description.ignored;
    for wrapper in WRAPPERS {
        if ignored.iter().any(|feature| feature.contains(wrapper)) {
            bail!("it wraps {wrapper}, which a sidecar cannot do, and may be a gate");
        }
    }
    ensure!(ignored.is_empty(), "it would lose: {}", ignored.join(", "));
    ensure!(
        description.obstacles.is_empty(),
        "{}",
        description.obstacles.join("; ")
    );
    ensure!(
        !description.hooks.is_empty() || !description.provided_kinds().is_empty(),
        "it registers no hooks, tools, commands or skills"
    );
    for name in &description.missing_env {
        ensure!(
            std::env::var_os(name).is_none(),
            "it needs {name}, which only your shell sets; put that in the profile's .env"
        );
    }
    Ok(())
}

/// Writes the plugin's `role`, and the hooks on which Hermes is to wait for it.
///
/// Nobody can tell whether a callback on a deciding hook ever acts, so each gets the hook's powers.
/// Hermes also waits on the other hooks if the plugin decides or provides anything, since a guard
/// or a tool may depend on what the plugin has just seen.
fn add_hooks(definition: &mut Definition, description: &Description, survey: &Survey) {
    let catalogue = Catalogue::bundled();
    let hooks = &description.hooks;
    // `decide` blocks every tool while the plugin cannot be loaded, which only a guard should do.
    let is_guard = hooks.iter().any(|hook| hook == "pre_tool_call");
    let role = if is_guard { "decide" } else { "observe" };
    definition.lines.push(format!("role: {role}"));

    let decides = hooks.iter().any(|hook| catalogue.can_be_decided(hook));
    if !decides
        && description
            .provided_kinds()
            .iter()
            .all(|kind| *kind == "skills")
    {
        return;
    }
    let mut lines = Vec::new();
    for name in hooks {
        let Some(hook) = catalogue.hooks.get(name) else {
            continue;
        };
        let Some(roles) = roles_on(hook) else {
            continue;
        };
        let seconds = *survey.timeouts.get(name).unwrap_or(&UNLIMITED_SECONDS);
        let mut keys = Vec::new();
        if !is_guard {
            keys.push(format!("role: {roles}"));
        }
        keys.push(format!("deadline: {seconds}s"));
        if roles.contains("veto") {
            keys.push("after_block: true".to_owned());
        }
        lines.push(format!("  {name}: {{{}}}", keys.join(", ")));
        definition.deadlines.insert(name.clone(), seconds);
    }
    if !lines.is_empty() {
        definition.lines.push("hooks:".to_owned());
        definition.lines.extend(lines);
    }
}

/// Returns, as YAML, the roles that `role: decide` implies, unless that only observes the hook.
fn roles_on(hook: &Hook) -> Option<&'static str> {
    let can_veto = !hook.veto.is_empty() && !hook.explicit_veto;
    match (hook.transform.is_some(), can_veto) {
        (true, true) => Some("[transform, veto]"),
        (true, false) => Some("transform"),
        (false, true) => Some("veto"),
        (false, false) => (!hook.by_name).then_some("track"),
    }
}

fn differences(description: &Description) -> Vec<String> {
    let mut differences = Vec::new();
    for subcommand in &description.provisions.subcommands {
        differences.push(format!(
            "`hermes {}` gets no terminal and no input, and prints once it has ended",
            subcommand.name
        ));
    }
    if description
        .callbacks
        .iter()
        .any(|kind| kind == "dispatch_tool")
    {
        let mut difference = "the tools that it calls now pass the guards".to_owned();
        if description.hooks.iter().any(|hook| hook == "pre_tool_call") {
            difference += ", even its own; if it then blocks itself, add `ignore: [own_calls]`";
        }
        differences.push(difference);
    }
    if !description.callbacks.is_empty() {
        let difference = "if a thread of its own calls back, that goes to the session which the \
                          plugin is serving, or else to the latest";
        differences.push(difference.to_owned());
    }
    if !description.missing_env.is_empty() {
        let names = description.missing_env.join(", ");
        differences.push(format!(
            "it asks for {names}, which the profile's .env lacks"
        ));
    }
    differences
}

/// Loads a plugin that a profile of Hermes has enabled, to see what it registers. `target` is the
/// plugin's folder or its name.
pub(in crate::hermes) async fn describe_plugin(
    hermes: &Hermes,
    profile: &str,
    target: &str,
    python: Option<&Path>,
) -> Result<Description> {
    let config = hosting(hermes, target, python)?;
    Description::load(&config, only_plugin(&config)?, profile).await
}
