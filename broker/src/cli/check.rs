//! `hookwire check`: reports every mistake in a configuration, and shows who would get which hook.
//!
//! The command needs no broker. It reads the file with the broker's own loader, and compiles each
//! profile's routes as the broker does, so what it shows is what `hookwire serve` would do.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use hookwire_config::{Config, LaunchRecipe, is_history};
use hookwire_core::{
    plugin::Plugin,
    program::Program,
    routing::{Declared, Member, ProfileRoutes, SidecarKey},
    subscription::Subscription,
};
use hookwire_home::{Home, check_socket_paths};
use hookwire_hosts::{Description, Finding, Host, MAX_CONCURRENT_LOADS};
use hookwire_proto::text::printable;

use super::{
    output::{say, say_aside},
    table::{self, Row, row},
};
use crate::{config, hosts, wording};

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

    warn_of_shortfalls(home, &config);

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

/// Names what a coding agent cannot do for the plugins of its profile. A profile counts as an
/// agent's if it is enabled there, or has the agent's name.
fn warn_of_shortfalls(home: &Home, config: &Config) {
    let enabled = hosts::enabled_agents(home).unwrap_or_else(|error| {
        say_aside!("warning: {error:#}");
        Vec::new()
    });
    let mut named = Vec::from(hosts::agents(home));
    named.retain(|host| {
        config
            .routing
            .profiles
            .contains_key(host.names().subcommand)
    });
    let of_enabled = enabled.iter().map(|host| (host, host.current_profile()));
    let of_named = named
        .iter()
        .map(|host| (host, host.names().subcommand.to_owned()));

    let mut warnings = BTreeSet::new();
    for (host, profile) in of_enabled.chain(of_named) {
        for Finding { what, fix, .. } in host.shortfalls(config, &profile) {
            warnings.insert(format!("profile `{profile}`: {what}; {fix}"));
        }
    }
    for warning in warnings {
        say_aside!("warning: {warning}");
    }
}

/// Returns the names under `profiles`, with `*` first.
fn listed_profiles(config: &Config) -> Vec<&str> {
    let mut names = Vec::new();
    if config.routing.lists_every_profile {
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
    let mut descriptions = HashMap::new();
    for plugin in config.routing.plugins_of(name) {
        if matches!(plugin.program, Program::Hosted(_)) {
            let description = Description::load(config, plugin, loaded_as(name)).await;
            descriptions.insert(SidecarKey::of(plugin, name), description);
        }
    }

    let declared_by = |sidecar: &SidecarKey| match descriptions.get(sidecar) {
        Some(Ok(description)) => description.declared(),
        Some(Err(_)) | None => Declared::default(),
    };
    let routes = ProfileRoutes::compile(&config.routing, name, &declared_by);
    LoadedProfile {
        routes,
        descriptions,
    }
}

/// A plugin is loaded with some profile's settings, and `*` has none of its own.
fn loaded_as(profile: &str) -> &str {
    if profile == "*" { "default" } else { profile }
}

/// What is printed once every profile has been loaded.
struct Report {
    /// A row for each subscription.
    rows: Vec<Row>,
    /// A line for each hosted plugin that loaded, and for each plugin's grants.
    notes: Vec<String>,
    /// A line for each hosted plugin that did not load, and for each name that is not offered.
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
            // The history's many subscriptions are none of the operator's, and would bury the guards.
            let subscriptions = plugin.subscriptions.iter();
            for subscription in subscriptions.filter(|it| !is_history(plugin) || it.hook == "*") {
                let row = subscription_row(profile, &plugin.name, subscription);
                self.rows.push(row);
            }

            let sidecar = format!("{profile}/{}", plugin.name);
            warn_of_unfilled_variables(config, &sidecar, plugin, loaded_as(profile));
            for problem in &member.provided.problems {
                self.failures.push(format!("{sidecar}: {problem}"));
            }
            self.add_grants(&sidecar, member);
            match loaded.descriptions.get(&member.sidecar) {
                Some(Ok(description)) => {
                    warn_of_unmatched_hooks(config, &sidecar, plugin, description);
                    warn_of_missing_variables(&sidecar, plugin, description);
                    self.notes.push(format!(
                        "{sidecar} registered: {}; ignored: {}",
                        printable_list(&description.hooks),
                        printable_list(&member.ignored())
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

    fn add_grants(&mut self, sidecar: &str, member: &Member) {
        let grants = &member.plugin.grants;
        if member.declared.provisions.is_some() && !grants.provides.is_empty() {
            let provided = printable_list(&member.provided.labels());
            self.notes.push(format!("{sidecar} provides: {provided}"));
        } else if !grants.provides.is_empty() {
            let kinds = grants.provides.join(", ");
            self.notes.push(format!("{sidecar} may provide: {kinds}"));
        }
        if !grants.callbacks.is_empty() {
            let kinds = grants.callbacks.join(", ");
            self.notes.push(format!("{sidecar} may call back: {kinds}"));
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

fn warn_of_unfilled_variables(config: &Config, sidecar: &str, plugin: &Plugin, profile: &str) {
    let names = LaunchRecipe::unfilled_variables(config, plugin, profile);
    if !names.is_empty() {
        say_aside!(
            "warning: {sidecar} gets {} with `${{…}}` left as text; to fill that in, add \
             `format: dotenv` to its `env_from`",
            printable_list(&names)
        );
    }
}

/// Lists names that came from a plugin, and so may hold control characters.
fn printable_list(names: &[String]) -> String {
    printable(&wording::list(names))
}
