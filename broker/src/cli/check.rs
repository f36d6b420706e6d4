//! `hookwire check`: reports every mistake in a configuration, and shows who would get which hook.
//!
//! The command needs no broker. It reads the file with the broker's own loader, and compiles each
//! profile's routes as the broker does, so what it shows is what `hookwire serve` would do.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use hookwire_config::Config;
use hookwire_core::{
    plugin::Plugin,
    program::Program,
    routing::{ProfileRoutes, SidecarKey},
    subscription::Subscription,
    text::printable,
};
use hookwire_home::{Home, check_socket_paths};
use hookwire_hosts::{Description, MAX_CONCURRENT_LOADS};

use super::{
    output::{say, say_aside},
    table::{self, Row, row},
};
use crate::{config, wording};

const HEADINGS: [&str; 7] = [
    "PROFILE",
    "PLUGIN",
    "HOOK",
    "ROLE",
    "DEADLINE",
    "ON FAILURE",
    "TOOLS",
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire check ./staging/hookwire.yaml")]
pub(super) struct Args {
    /// The file, if it is not the home's hookwire.yaml
    file: Option<PathBuf>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let path = std::path::absolute(args.file.unwrap_or_else(|| home.config_file()))?;
    let config = config::loader().load(&path)?;
    check_socket_paths(home)?;
    for warning in &config.warnings {
        say_aside!("warning: {warning}");
    }
    // This is no mistake, since the broker may be started under another limit than this command.
    if let Some(shortage) = hookwire_server::descriptor_shortage(&config) {
        say_aside!("warning: {shortage}");
    }

    let mut report = Report {
        rows: vec![HEADINGS.map(str::to_owned).to_vec()],
        notes: Vec::new(),
        failures: Vec::new(),
    };
    let mut profiles = stream::iter(listed_profiles(&config))
        .map(|profile| load_profile(&config, profile))
        .buffered(MAX_CONCURRENT_LOADS);
    while let Some(profile) = profiles.next().await {
        report.add_profile(&config, &profile);
    }

    table::print(&report.rows)?;
    for note in &report.notes {
        say!("\n{note}")?;
    }
    ensure!(report.failures.is_empty(), "{}", report.failures.join("\n"));
    say!("\n{} is valid.", path.display())?;
    Ok(())
}

/// Returns the names under `profiles`, with `*` first.
fn listed_profiles(config: &Config) -> Vec<&str> {
    let mut names = Vec::new();
    if config.routing.every_profile.is_some() {
        names.push("*");
    }
    names.extend(config.routing.profiles.keys().map(String::as_str));
    names
}

/// One profile's routes, as they would be once all its sidecars had connected.
struct LoadedProfile {
    routes: ProfileRoutes,
    /// What each hosted plugin registers, or why the plugin cannot be loaded.
    descriptions: HashMap<SidecarKey, Result<Description>>,
}

/// Loads the hosted plugins of one profile, one after another, and compiles the profile's routes.
async fn load_profile(config: &Config, name: &str) -> LoadedProfile {
    // A plugin is loaded with some profile's settings, and `*` has none of its own.
    let loaded_as = if name == "*" { "default" } else { name };
    let mut descriptions = HashMap::new();
    for plugin in config.routing.plugins_of(name) {
        if matches!(plugin.program, Program::Hosted(_)) {
            let description = Description::load(config, plugin, loaded_as).await;
            descriptions.insert(SidecarKey::of(plugin, name), description);
        }
    }

    let registration_of = |sidecar: &SidecarKey| match descriptions.get(sidecar) {
        Some(Ok(description)) => Some(description.registration()),
        Some(Err(_)) | None => None,
    };
    let routes = ProfileRoutes::compile(&config.routing, name, &registration_of);
    LoadedProfile {
        routes,
        descriptions,
    }
}

/// What is printed once every profile has been loaded.
struct Report {
    /// A row for each subscription.
    rows: Vec<Row>,
    /// A line for each hosted plugin that loaded.
    notes: Vec<String>,
    /// A line for each hosted plugin that did not.
    failures: Vec<String>,
}

impl Report {
    fn add_profile(&mut self, config: &Config, loaded: &LoadedProfile) {
        let profile = &loaded.routes.name;
        if loaded.routes.members.is_empty() {
            self.rows.push(row![profile, "(none)"]);
        }
        for member in &loaded.routes.members {
            let plugin = &member.plugin;
            for subscription in &plugin.subscriptions {
                let row = subscription_row(profile, &plugin.name, subscription);
                self.rows.push(row);
            }

            let sidecar = format!("{profile}/{}", plugin.name);
            match loaded.descriptions.get(&member.sidecar) {
                Some(Ok(description)) => {
                    warn_of_unmatched_hooks(config, &sidecar, plugin, description);
                    warn_of_missing_variables(&sidecar, plugin, description);
                    self.notes.push(format!(
                        "{sidecar} registered: {}; ignored: {}",
                        printable_list(&description.hooks),
                        printable_list(&description.ignored)
                    ));
                }
                Some(Err(error)) => {
                    let failure = format!("{sidecar} cannot be loaded: {error:#}");
                    self.failures.push(failure);
                }
                None => {}
            }
        }
    }
}

fn subscription_row(profile: &str, plugin: &str, subscription: &Subscription) -> Row {
    // Nobody waits for an observer, so it has neither a deadline nor a failure policy.
    let mut deadline = "-".to_owned();
    let mut on_failure = "-";
    if subscription.roles.decides() {
        deadline = format!("{:?}", subscription.deadline);
        on_failure = if subscription.interest.fail_closed {
            "block"
        } else {
            "skip"
        };
    }
    row![
        profile,
        plugin,
        subscription.hook,
        table::roles(&subscription.roles.names(), subscription.is_shadow),
        deadline,
        on_failure,
        subscription.interest.tools.join(",")
    ]
}

/// Warns of the hooks that only the plugin's code has, or only its configuration.
fn warn_of_unmatched_hooks(
    config: &Config,
    sidecar: &str,
    plugin: &Plugin,
    description: &Description,
) {
    let catalogue = &config.routing.catalogue;
    for hook in &description.hooks {
        if plugin.subscription(hook, catalogue).is_none() {
            say_aside!(
                "warning: {sidecar} registers `{}`, but is not subscribed to it, so that callback \
                 never runs",
                printable(hook)
            );
        }
    }

    for subscription in &plugin.subscriptions {
        let hook = &subscription.hook;
        if subscription.roles.has_powers() && !description.hooks.contains(hook) {
            say_aside!(
                "warning: {sidecar} does not register `{hook}`, so each call of it will fail; \
                 remove it from `hooks`"
            );
        }
    }
}

fn warn_of_missing_variables(sidecar: &str, plugin: &Plugin, description: &Description) {
    if description.missing_env.is_empty() {
        return;
    }
    let keys = printable_list(&description.missing_env);
    let remedy = if plugin.env_from.is_some() {
        "see that the file in its `env_from` has them, and that its `keys` match".to_owned()
    } else {
        format!("add\n    env_from: {{file: \"{{profile_home}}/.env\", keys: [{keys}]}}")
    };
    say_aside!("warning: {sidecar} asks for {keys}, which it lacks; {remedy}");
}

/// Lists names that came from a plugin, and so may hold control characters.
fn printable_list(names: &[String]) -> String {
    printable(&wording::list(names))
}
