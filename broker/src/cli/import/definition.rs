//! One of Hermes's plugins or shell hooks, written as an entry under `plugins:` in `hookwire.yaml`.

use std::{mem::discriminant, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use crate::{
    Config,
    config::{Plugin, Subscription, WRAPPERS, is_glob},
    hermes::{Hermes, Settings, ShellHook},
    launch::{Description, printable},
};

/// The hooks on which Hermes heeds what a shell hook prints, and the roles that this takes.
pub(super) const SHELL_ROLES: [(&str, &str); 3] = [
    ("pre_tool_call", "[transform, veto]"),
    ("pre_llm_call", "transform"),
    ("pre_verify", "veto"),
];
const WHOLE_ENV_FILE: &str = r#"env_from: {file: "{profile_home}/.env", keys: "*"}"#;

/// Lines of YAML.
#[derive(PartialEq)]
pub(in crate::cli) struct Definition(pub(super) Vec<String>);

/// Who will use what is imported.
#[derive(Clone, Copy)]
pub(in crate::cli) enum Purpose<'a> {
    /// A person, who reads and adapts the result. `python` loads the plugins in place of Hermes's own.
    Review { python: Option<&'a Path> },
    /// `setup`, which puts the result in force unread. So each sidecar gets its profile's whole `.env`, as it had in
    /// Hermes, and a plugin that would lose anything stays where it is.
    Setup {
        /// Whether Hermes's gateway runs the root profile's plugins and hooks for the other profiles too.
        root_serves_all: bool,
    },
}

impl Purpose<'_> {
    pub(super) fn is_setup(self) -> bool {
        matches!(self, Self::Setup { .. })
    }

    fn check_profile(self, profile: &str) -> Result<()> {
        let is_shared = profile == "default"
            && matches!(
                self,
                Self::Setup {
                    root_serves_all: true
                }
            );
        ensure!(
            !is_shared,
            "this Hermes's multiplexed gateway runs it for the other profiles too"
        );
        Ok(())
    }
}

impl Definition {
    pub(in crate::cli) async fn of_plugin(
        hermes: &Hermes,
        profile: &str,
        settings: &Settings,
        name: &str,
        purpose: Purpose<'_>,
    ) -> Result<Self> {
        purpose.check_profile(profile)?;
        let python = match purpose {
            Purpose::Review { python } => python,
            Purpose::Setup { .. } => None,
        };
        let target = settings.target(name);
        let described = Description::of_enabled(hermes, profile, &target, python)
            .await
            .context("it cannot be loaded")?;
        if let Some(wrapper) = WRAPPERS
            .iter()
            .find(|wrapper| described.ignored.iter().any(|it| it.contains(**wrapper)))
        {
            bail!("it wraps {wrapper}, which a sidecar cannot do, and may be a gate");
        }
        ensure!(!described.hooks.is_empty(), "it registers no hooks");
        ensure!(
            !purpose.is_setup() || described.ignored.is_empty(),
            "it would lose: {}",
            described.ignored.join(", ")
        );

        let decided = described.deciding_hooks();
        let mut lines = vec![format!("hermes_plugin: {}", quote(&target))];
        lines.extend(python.map(|python| format!("python: {}", quote(&python.to_string_lossy()))));
        lines.push(match decided.is_empty() {
            true => "role: observe".to_owned(),
            false => {
                format!(
                    "role: decide    # It could act on {}. If it only watches, write observe.",
                    decided.join(", ")
                )
            }
        });
        if purpose.is_setup() {
            lines.push(WHOLE_ENV_FILE.to_owned());
        } else if !described.requires_env.is_empty() {
            lines.push(format!(
                "env_from: {{file: \"{{profile_home}}/.env\", keys: {}}}",
                quote_all(&described.requires_env)
            ));
        }
        lines.extend(
            (!described.ignored.is_empty())
                .then(|| format!("# Lost: {}", printable(&described.ignored.join(", ")))),
        );
        Ok(Self(lines))
    }

    pub(in crate::cli) fn of_shell_hook(
        hermes: &Hermes,
        profile: &str,
        hook: &ShellHook,
        purpose: Purpose,
    ) -> Result<Self> {
        purpose.check_profile(profile)?;
        ensure!(hook.is_approved, "it has not been approved in Hermes");
        let words = shlex::split(&hook.command)
            .filter(|words| !words.is_empty())
            .context("its quotes are not closed")?;
        let mut settings = Vec::new();
        if purpose.is_setup() {
            let is_relative = words[0].contains('/') && !words[0].starts_with(['/', '~']);
            ensure!(
                !is_relative,
                "its program's path depends on where Hermes is started"
            );
            settings.push("in_gateway_cwd: true".to_owned());
        }
        let mut subscription = match SHELL_ROLES.iter().find(|(name, _)| *name == hook.hook) {
            Some((_, role)) => format!("role: {role}, deadline: {}s", hook.timeout_seconds),
            None => {
                settings.push(format!("timeout: {}s", hook.timeout_seconds));
                "role: observe".to_owned()
            }
        };
        match hook
            .matcher
            .as_deref()
            .map(|matcher| globs(matcher).ok_or(matcher))
        {
            Some(Ok(globs)) => subscription += &format!(", tools: {}", quote_all(&globs)),
            Some(Err(matcher)) => settings.push(format!("matcher: {}", quote(matcher))),
            None => {}
        }
        let mut lines = vec![format!("exec: {}", quote_all(&words))];
        lines
            .extend((!settings.is_empty()).then(|| format!("config: {{{}}}", settings.join(", "))));
        lines.push(format!(
            "hooks: {{{}: {{{subscription}}}}}",
            Value::from(hook.hook.as_str())
        ));

        lines.extend(purpose.is_setup().then(|| WHOLE_ENV_FILE.to_owned()));

        // What is printed must pass `check`, so try it.
        let definition = Self(lines);
        definition.parse(hermes, "it")?;
        Ok(definition)
    }

    /// With every power that Hermes gives a plugin. The plugin is not loaded.
    pub(in crate::cli) fn of_deciding_plugin(name: &str) -> Self {
        Self(vec![
            format!("hermes_plugin: {}", quote(name)),
            "role: decide".to_owned(),
        ])
    }

    /// With the Langfuse keys in its profile's `.env`.
    pub(in crate::cli) fn of_tracer() -> Self {
        let lines = [
            "builtin: tracer",
            "delivery: durable",
            r#"env_from: {file: "{profile_home}/.env", keys: ["HERMES_LANGFUSE_*", "LANGFUSE_*"]}"#,
        ];
        Self(lines.map(str::to_owned).to_vec())
    }

    /// Whether a sidecar has the powers, events and settings that this definition would give it. Deadlines may differ.
    pub(in crate::cli) fn describes(&self, hermes: &Hermes, sidecar: &Plugin) -> Result<bool> {
        let defined = self.parse(hermes, &sidecar.name)?;
        let terms = |it: &Subscription| {
            (
                it.hook.clone(),
                it.roles,
                it.interest.clone(),
                discriminant(&it.capture),
                it.is_shadow,
            )
        };
        Ok(defined
            .subscriptions
            .iter()
            .map(terms)
            .eq(sidecar.subscriptions.iter().map(terms))
            && (&defined.config, &defined.env_from) == (&sidecar.config, &sidecar.env_from))
    }

    pub(in crate::cli) fn parse(&self, hermes: &Hermes, name: &str) -> Result<Plugin> {
        let (root, profiles) = (
            quote(&hermes.root.to_string_lossy()),
            json!({"*": {"plugins": name}}),
        );
        let lines = self.0.join("\n  ");
        let text = format!(
            "version: 1\nhermes_home: {root}\nprofiles: {profiles}\nplugins:\n {name}:\n  {lines}"
        );
        let config = Config::parse(&text, &hermes.root.join("-"), crate::config::environment())
            .map_err(|mistakes| {
                let first = mistakes
                    .0
                    .first()
                    .and_then(|line| line.split_once(": "))
                    .map_or("", |(_, words)| words);
                anyhow!("{first}")
            })?;
        config
            .plugins()
            .next()
            .map(|plugin| Plugin::clone(plugin))
            .context("it has one plugin")
    }
}

/// The globs that mean the same as a regular expression, if any do. The broker can then spare other tools the call.
fn globs(matcher: &str) -> Option<Vec<String>> {
    let glob = |choice: &str| {
        let is_plain = |part: &str| {
            part.chars()
                .all(|it| it.is_ascii_alphanumeric() || "_-".contains(it))
        };
        Some(choice.replace(".*", "*"))
            .filter(|glob| choice.split(".*").all(is_plain) && is_glob(glob))
    };
    matcher.split('|').map(glob).collect()
}

/// Any text as a YAML scalar that the configuration reads back as it is.
pub(in crate::cli) fn quote(text: &str) -> String {
    Value::from(text.replace('$', "$$")).to_string()
}

fn quote_all<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    format!(
        "[{}]",
        texts
            .into_iter()
            .map(|text| quote(text))
            .collect::<Vec<_>>()
            .join(", ")
    )
}
