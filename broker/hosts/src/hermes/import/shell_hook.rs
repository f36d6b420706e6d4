//! Writes one of Hermes's shell hooks as an `exec` sidecar. The hook's command is not run.

use anyhow::{Context, Result, bail, ensure};
use hookwire_config::edit::quote_name;
use hookwire_proto::{names::is_glob, variables::fill_in};

use super::definition::{Importer, surroundings};
use crate::{
    hermes::{
        settings::{Settings, ShellHook},
        survey::Survey,
    },
    imported::{Definition, quote, quote_all},
};

impl Importer<'_> {
    /// Returns a sidecar that runs the hook when, where and as Hermes did.
    pub(in crate::hermes) fn define_shell_hook(
        &self,
        settings: &Settings,
        survey: &Survey,
        hook: &ShellHook,
    ) -> Result<Definition> {
        let mut lines = vec![format!("exec: {}", quote_all(&words_of(settings, hook)?))];
        lines.extend(surroundings(survey)?);
        ensure!(hook.is_approved, "it has not been approved in Hermes");
        if let Some(hooks) = &survey.shell_hooks {
            ensure!(
                hooks.contains(&hook.hook),
                "this Hermes runs no shell hook there"
            );
        }

        // The members of the sidecar's `config`, and those of its one subscription.
        let mut config = Vec::new();
        let mut subscription = Vec::new();
        let mut definition = Definition::default();
        let seconds = hook.timeout_seconds;
        if let Some(roles) = roles_on(&hook.hook) {
            subscription.push(format!("role: {roles}, deadline: {seconds}s"));
            definition.deadlines.insert(hook.hook.clone(), seconds);
            if roles.contains("veto") {
                subscription.push("after_block: true".to_owned());
            }
        } else {
            subscription.push("role: observe".to_owned());
            config.push(format!("timeout: {seconds}s"));
        }
        if hook.fails_closed() && survey.has_current_dialect {
            config.push("fail_closed: true".to_owned());
        }
        if let Some(matcher) = &hook.matcher {
            let variables = settings.variables()?;
            let matcher = fill_in(matcher, |name| variables.get(name).cloned());
            // With globs, the broker does not even call the sidecar about other tools.
            match equivalent_globs(&matcher) {
                Some(globs) => subscription.push(format!("tools: {}", quote_all(&globs))),
                None => config.push(format!("matcher: {}", quote(&matcher))),
            }
        }

        if !config.is_empty() {
            lines.push(format!("config: {{{}}}", config.join(", ")));
        }
        let (name, subscription) = (quote_name(&hook.hook), subscription.join(", "));
        lines.push(format!("hooks: {{{name}: {{{subscription}}}}}"));
        definition.lines = lines;

        // Whatever is imported must pass `hookwire check`, so the definition is tried out here.
        self.parse(&definition, "it")?;
        Ok(definition)
    }
}

/// Splits the command into words. Each keeps its `${NAME}`, which `exec` fills in for each call, so
/// that no secret is copied into the configuration.
fn words_of(settings: &Settings, hook: &ShellHook) -> Result<Vec<String>> {
    let words = shlex::split(&hook.command).context("its quotes are not closed")?;
    let variables = settings.variables()?;
    let mut absent = None;
    let command = fill_in(&hook.command, |name| {
        if !variables.contains_key(name) && std::env::var_os(name).is_some() {
            absent = Some(name.to_owned());
        }
        variables.get(name).cloned()
    });
    if let Some(name) = absent {
        bail!(
            "its command has ${{{name}}}, which only your shell sets; put that in the profile's .env"
        );
    }

    // Hermes fills the variables in first, and splits afterwards.
    let filled = words
        .iter()
        .map(|word| fill_in(word, |name| variables.get(name).cloned()));
    ensure!(
        shlex::split(&command) == Some(filled.collect()),
        "a variable in its command stands for several words, or none; write them out"
    );
    Ok(words)
}

/// Returns the roles that a shell hook has on `hook`, as YAML. Returns `None` for the hooks on
/// which Hermes ignores what a shell hook prints.
fn roles_on(hook: &str) -> Option<&'static str> {
    match hook {
        "pre_tool_call" => Some("[transform, veto]"),
        "pre_llm_call" => Some("transform"),
        "pre_verify" => Some("veto"),
        _ => None,
    }
}

/// Returns globs that mean the same as the regular expression `matcher`, if there are any. That is
/// the case when the expression has only plain names, `|` and `.*`.
pub(super) fn equivalent_globs(matcher: &str) -> Option<Vec<String>> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    let mut globs = Vec::new();
    for choice in matcher.split('|') {
        let is_simple = choice.split(".*").all(|part| part.chars().all(is_plain));
        let glob = choice.replace(".*", "*");
        if !is_simple || !is_glob(&glob) {
            return None;
        }
        globs.push(glob);
    }
    Some(globs)
}
