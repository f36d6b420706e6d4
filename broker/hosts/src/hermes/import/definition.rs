//! What the sidecars of Hermes's plugins and shell hooks have in common, and how a definition is
//! compared with a sidecar that exists.

use std::{mem::discriminant, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_config::{Config, Loader, Mistakes, environment};
use hookwire_core::{
    plugin::Plugin,
    program::Program,
    subscription::{Capture, Subscription},
    template::{Placeholders, Template},
};
use serde_json::{Value, json};

use crate::{
    hermes::{
        configuration::EVENT_FOLDER_OPTION, installation::Hermes, manifest::can_be_same_plugin,
        survey::Survey,
    },
    imported::{Definition, quote},
};

/// The settings of `exec` without which a script's reply is only read more strictly.
const LENIENCY_SETTINGS: [&str; 2] = ["dialect", "fail_closed"];

/// Writes the definitions of sidecars for one installation.
pub(in crate::hermes) struct Importer<'a> {
    pub(in crate::hermes) hermes: &'a Hermes,
    pub(in crate::hermes) loader: &'a Loader,
    /// The interpreter that loads the plugins in place of Hermes's own.
    pub(in crate::hermes) python: Option<&'a Path>,
}

impl Importer<'_> {
    /// Whether `sidecar` has the code, powers, events and settings that `definition` would give it
    /// in the profile of `placeholders`. The deadlines may differ, and so may the `dialect`.
    pub(in crate::hermes) fn is_equivalent(
        &self,
        definition: &Definition,
        sidecar: &Plugin,
        placeholders: &Placeholders,
    ) -> Result<bool> {
        let defined = self.parse(definition, &sidecar.name)?;
        let is_met = |wanted: &Subscription| {
            let mut actual = sidecar.subscriptions.iter();
            let actual = actual.find(|actual| actual.hook == wanted.hook);
            match actual {
                Some(actual) if wanted.is_implied && wanted.is_observer() => sees_all(actual),
                Some(actual) => has_same_terms(wanted, actual),
                // The wildcard only holds events until the plugin has loaded.
                None => wanted.is_implied && wanted.hook == "*",
            }
        };
        let (wanted, actual) = (&defined.grants, &sidecar.grants);
        Ok(defined.subscriptions.iter().all(is_met)
            && strict_config(&defined) == strict_config(sidecar)
            && defined.env_from == sidecar.env_from
            && is_hosted_alike(&defined.program, &sidecar.program, placeholders)
            && wanted
                .provides
                .iter()
                .all(|kind| actual.provides.contains(kind))
            && wanted
                .callbacks
                .iter()
                .all(|kind| actual.callbacks.contains(kind)))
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

/// Returns the keys that give a sidecar the variables, the folder and the reading of its replies
/// that it had in Hermes. Fails if nothing may leave the surveyed profile.
pub(super) fn surroundings(survey: &Survey) -> Result<[String; 3]> {
    ensure!(
        !survey.serves_all_profiles,
        "this Hermes's multiplexed gateway runs it for the other profiles too"
    );
    if let Some(file) = &survey.managed_env {
        bail!("Hermes would also give it the variables of the administrator's {file}");
    }
    Ok([
        r#"env_from: {file: "{profile_home}/.env", keys: "*", format: dotenv}"#.to_owned(),
        "cwd: event".to_owned(),
        format!("dialect: {}", survey.dialect()),
    ])
}

/// Returns a sidecar with every power that Hermes gives a plugin. The plugin is not loaded.
pub(in crate::hermes) fn deciding_plugin_definition(name: &str) -> Definition {
    let lines = vec![
        format!("hermes_plugin: {}", quote(name)),
        "role: decide".to_owned(),
    ];
    Definition {
        lines,
        ..Definition::default()
    }
}

/// Whether two programs host the same plugin in the same folder, or neither hosts one.
fn is_hosted_alike(one: &Program, other: &Program, placeholders: &Placeholders) -> bool {
    let (Program::Hosted(one), Program::Hosted(other)) = (one, other) else {
        return discriminant(one) == discriminant(other);
    };
    let option = Template::plain(EVENT_FOLDER_OPTION);
    let targets = [one, other].map(|hosted| placeholders.text(&hosted.target));
    can_be_same_plugin(&targets[0], &targets[1])
        && one.runner.contains(&option) == other.runner.contains(&option)
}

fn sees_all(subscription: &Subscription) -> bool {
    let interest = &subscription.interest;
    interest.tools.is_empty()
        && interest.fields.is_none()
        && matches!(subscription.capture, Capture::Full)
}

fn strict_config(plugin: &Plugin) -> Value {
    let mut config = plugin.config.clone();
    if let Some(settings) = config.as_object_mut() {
        settings.retain(|key, _| !LENIENCY_SETTINGS.contains(&key.as_str()));
    }
    config
}

fn has_same_terms(wanted: &Subscription, actual: &Subscription) -> bool {
    wanted.hook == actual.hook
        && wanted.roles == actual.roles
        && wanted.interest == actual.interest
        && discriminant(&wanted.capture) == discriminant(&actual.capture)
        && wanted.is_shadow == actual.is_shadow
}

pub(super) fn only_plugin(config: &Config) -> Result<&Plugin> {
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
