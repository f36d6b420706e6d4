//! Writes one of Hermes's plugins or shell hooks as an entry under `plugins:` in `hookwire.yaml`.
//!
//! An entry has every power that the hook had in Hermes. Where a sidecar cannot do the same job,
//! the result is an error that says why, and the hook stays in Hermes.

use std::{mem::discriminant, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_config::{Config, Loader, Mistakes, environment, is_glob};
use hookwire_core::{plugin::Plugin, subscription::Subscription, text::printable};
use hookwire_proto::catalogue::Catalogue;
use serde_json::{Value, json};

use crate::{
    hermes::{
        configuration::{WRAPPERS, hosting},
        installation::{Hermes, ROOT_PROFILE},
        settings::{Settings, ShellHook},
    },
    hosted::Description,
    imported::{Definition, quote, quote_all},
};

const WHOLE_ENV_FILE: &str = r#"env_from: {file: "{profile_home}/.env", keys: "*"}"#;

/// Who will use what is imported.
#[derive(Clone, Copy)]
pub(in crate::hermes) enum Purpose<'a> {
    /// A person, who reads and adapts the result.
    Review {
        /// The interpreter that loads the plugins in place of Hermes's own.
        python: Option<&'a Path>,
    },
    /// `setup`, which puts the result in force unread. So each sidecar gets its profile's whole
    /// `.env`, as it had in Hermes, and a plugin that would lose anything stays where it is.
    Setup {
        /// Whether Hermes's gateway runs the root profile's hooks for the other profiles too.
        root_serves_all: bool,
    },
}

impl<'a> Purpose<'a> {
    pub(super) fn is_setup(self) -> bool {
        matches!(self, Self::Setup { .. })
    }

    fn python(self) -> Option<&'a Path> {
        match self {
            Self::Review { python } => python,
            Self::Setup { .. } => None,
        }
    }

    /// Fails if moving a hook out of `profile` would take a guard away from other profiles.
    fn check_profile(self, profile: &str) -> Result<()> {
        if let Self::Setup { root_serves_all } = self
            && root_serves_all
            && profile == ROOT_PROFILE
        {
            bail!("this Hermes's multiplexed gateway runs it for the other profiles too");
        }
        Ok(())
    }
}

/// Writes the definitions of sidecars for one installation and one purpose.
pub(in crate::hermes) struct Importer<'a> {
    pub(in crate::hermes) hermes: &'a Hermes,
    pub(in crate::hermes) loader: &'a Loader,
    pub(in crate::hermes) purpose: Purpose<'a>,
}

impl Importer<'_> {
    /// Returns the sidecar for the plugin called `name`. The plugin is loaded, to see what it does.
    pub(in crate::hermes) async fn define_plugin(
        &self,
        profile: &str,
        settings: &Settings,
        name: &str,
    ) -> Result<Definition> {
        self.purpose.check_profile(profile)?;
        let python = self.purpose.python();
        let target = settings.plugin_target(name);
        let description = describe_plugin(self.hermes, profile, &target, python)
            .await
            .context("it cannot be loaded")?;
        self.check_can_move(&description)?;

        let mut lines = vec![format!("hermes_plugin: {}", quote(&target))];
        if let Some(python) = python {
            lines.push(format!("python: {}", quote(&python.to_string_lossy())));
        }
        lines.push(role_line(&description));
        if self.purpose.is_setup() {
            lines.push(WHOLE_ENV_FILE.to_owned());
        } else if !description.requires_env.is_empty() {
            let keys = quote_all(&description.requires_env);
            lines.push(format!(
                r#"env_from: {{file: "{{profile_home}}/.env", keys: {keys}}}"#
            ));
        }
        if !description.ignored.is_empty() {
            let lost = printable(&description.ignored.join(", "));
            lines.push(format!("# Lost: {lost}"));
        }
        Ok(Definition { lines })
    }

    fn check_can_move(&self, description: &Description) -> Result<()> {
        let ignored = &description.ignored;
        for wrapper in WRAPPERS {
            if ignored.iter().any(|feature| feature.contains(wrapper)) {
                bail!("it wraps {wrapper}, which a sidecar cannot do, and may be a gate");
            }
        }
        ensure!(!description.hooks.is_empty(), "it registers no hooks");
        if self.purpose.is_setup() && !ignored.is_empty() {
            bail!("it would lose: {}", ignored.join(", "));
        }
        Ok(())
    }

    /// Returns the `exec` sidecar for a shell hook. The hook's command is not run.
    pub(in crate::hermes) fn define_shell_hook(
        &self,
        profile: &str,
        hook: &ShellHook,
    ) -> Result<Definition> {
        self.purpose.check_profile(profile)?;
        ensure!(hook.is_approved, "it has not been approved in Hermes");
        let words = shlex::split(&hook.command).unwrap_or_default();
        let program = words.first().context("its quotes are not closed")?;

        // The members of the sidecar's `config`, and those of its one subscription.
        let mut config = Vec::new();
        let mut subscription = Vec::new();
        if self.purpose.is_setup() {
            let is_relative = program.contains('/') && !program.starts_with(['/', '~']);
            ensure!(
                !is_relative,
                "its program's path depends on where Hermes is started"
            );
            config.push("in_gateway_cwd: true".to_owned());
        }
        if let Some(roles) = shell_hook_roles(&hook.hook) {
            subscription.push(format!("role: {roles}"));
            subscription.push(format!("deadline: {}s", hook.timeout_seconds));
        } else {
            subscription.push("role: observe".to_owned());
            config.push(format!("timeout: {}s", hook.timeout_seconds));
        }
        if let Some(matcher) = &hook.matcher {
            // With globs, the broker does not even call the sidecar about other tools.
            match equivalent_globs(matcher) {
                Some(globs) => subscription.push(format!("tools: {}", quote_all(&globs))),
                None => config.push(format!("matcher: {}", quote(matcher))),
            }
        }

        let mut lines = vec![format!("exec: {}", quote_all(&words))];
        if !config.is_empty() {
            lines.push(format!("config: {{{}}}", config.join(", ")));
        }
        let hook_name = Value::from(hook.hook.as_str());
        let subscription = subscription.join(", ");
        lines.push(format!("hooks: {{{hook_name}: {{{subscription}}}}}"));
        if self.purpose.is_setup() {
            lines.push(WHOLE_ENV_FILE.to_owned());
        }

        // Whatever is imported must pass `hookwire check`, so the definition is tried out here.
        let definition = Definition { lines };
        self.parse(&definition, "it")?;
        Ok(definition)
    }

    /// Whether `sidecar` has the powers, events and settings that `definition` would give it. The
    /// deadlines may differ.
    pub(in crate::hermes) fn is_equivalent(
        &self,
        definition: &Definition,
        sidecar: &Plugin,
    ) -> Result<bool> {
        let defined = self.parse(definition, &sidecar.name)?;
        if defined.subscriptions.len() != sidecar.subscriptions.len() {
            return Ok(false);
        }
        let mut pairs = defined.subscriptions.iter().zip(&sidecar.subscriptions);
        Ok(pairs.all(|(wanted, actual)| has_same_terms(wanted, actual))
            && defined.config == sidecar.config
            && defined.env_from == sidecar.env_from)
    }

    /// Reads `definition` as the broker would, as the plugin called `name`.
    pub(in crate::hermes) fn parse(&self, definition: &Definition, name: &str) -> Result<Plugin> {
        let root = quote(&self.hermes.root.to_string_lossy());
        let profiles = json!({"*": {"plugins": name}});
        let lines = definition.lines.join("\n  ");
        let text = format!(
            "version: 1\nhermes_home: {root}\nprofiles: {profiles}\nplugins:\n {name}:\n  {lines}"
        );

        let config = self
            .loader
            .parse(&text, &self.hermes.root.join("-"), environment())
            .map_err(|mistakes| anyhow!("{}", first_without_place(&mistakes)))?;
        only_plugin(&config).cloned()
    }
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

/// Returns a sidecar with every power that Hermes gives a plugin. The plugin is not loaded.
pub(in crate::hermes) fn deciding_plugin_definition(name: &str) -> Definition {
    let lines = vec![
        format!("hermes_plugin: {}", quote(name)),
        "role: decide".to_owned(),
    ];
    Definition { lines }
}

/// Returns the roles that a shell hook has on `hook`, as YAML. Returns `None` for the hooks on
/// which Hermes ignores what a shell hook prints.
pub(super) fn shell_hook_roles(hook: &str) -> Option<&'static str> {
    match hook {
        "pre_tool_call" => Some("[transform, veto]"),
        "pre_llm_call" => Some("transform"),
        "pre_verify" => Some("veto"),
        _ => None,
    }
}

/// Returns a plugin's `role`. Nobody can tell whether a callback on a deciding hook ever acts, so
/// any such callback makes the plugin decide.
fn role_line(description: &Description) -> String {
    let mut deciding_hooks = description.hooks.clone();
    deciding_hooks.retain(|hook| Catalogue::bundled().can_be_decided(hook));
    if deciding_hooks.is_empty() {
        return "role: observe".to_owned();
    }
    format!(
        "role: decide    # It could act on {}. If it only watches, write observe.",
        deciding_hooks.join(", ")
    )
}

fn has_same_terms(wanted: &Subscription, actual: &Subscription) -> bool {
    wanted.hook == actual.hook
        && wanted.roles == actual.roles
        && wanted.interest == actual.interest
        && discriminant(&wanted.capture) == discriminant(&actual.capture)
        && wanted.is_shadow == actual.is_shadow
}

fn only_plugin(config: &Config) -> Result<&Plugin> {
    let plugin = config.routing.plugins().next();
    Ok(plugin.context("the generated configuration has no plugin")?)
}

/// Returns the first mistake without its `FILE:LINE: `, which names a file that does not exist.
fn first_without_place(mistakes: &Mistakes) -> &str {
    let first = mistakes.0.first();
    match first.and_then(|mistake| mistake.split_once(": ")) {
        Some((_place, message)) => message,
        None => "",
    }
}

/// Returns globs that mean the same as the regular expression `matcher`, if there are any. That is
/// the case when the expression has only plain names, `|` and `.*`.
fn equivalent_globs(matcher: &str) -> Option<Vec<String>> {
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
