//! `hookwire check`.

use std::{io::Write, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use hookwire_sdk::Home;

use super::table::{self, row};
use crate::{
    Config,
    config::{Plugin, Program},
    launch::{Description, printable},
};

/// How many Hermes plugins are loaded at once. Each takes an interpreter.
pub(super) const LOADED_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire check ./staging/hookwire.yaml")]
pub(super) struct Args {
    /// The file, if it is not the home's hookwire.yaml
    file: Option<PathBuf>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let path = std::path::absolute(args.file.unwrap_or_else(|| home.config_file()))?;
    let config = Config::load(&path)?;
    crate::ingress::check_paths(home)?;
    config
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {warning}"));

    let mut rows = vec![row![
        "PROFILE",
        "PLUGIN",
        "HOOK",
        "ROLE",
        "DEADLINE",
        "ON FAILURE",
        "TOOLS"
    ]];
    let (mut notes, mut failures) = (String::new(), Vec::new());
    let every_profile = config.every_profile.iter().map(|plugins| ("*", plugins));
    let listings = every_profile.chain(
        config
            .profiles
            .iter()
            .map(|(name, plugins)| (name.as_str(), plugins)),
    );
    let listings = listings.map(|(profile, plugins)| {
        let config = &config;
        async move {
            (
                profile,
                stream::iter(plugins)
                    .then(|it| load(config, it, profile))
                    .collect::<Vec<_>>()
                    .await,
            )
        }
    });
    let mut listings = stream::iter(listings).buffered(LOADED_AT_ONCE);
    while let Some((profile, plugins)) = listings.next().await {
        rows.extend(plugins.is_empty().then(|| row![profile, "(none)"]));
        for (plugin, description) in plugins {
            let whose = format!("{profile}/{}", plugin.name);
            let description = description.transpose().unwrap_or_else(|why| {
                failures.push(format!("{whose} cannot be loaded: {why:#}"));
                None
            });
            let plugin =
                plugin.as_registered(description.as_ref().map(Description::registration).as_ref());
            rows.extend(subscriptions(profile, &plugin));
            if let Some(description) = description {
                notes += &report(&whose, &description, &plugin, &config);
            }
        }
    }
    table::print(&rows)?;
    write!(std::io::stdout(), "{notes}")?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(writeln!(
        std::io::stdout(),
        "\n{} is valid.",
        path.display()
    )?)
}

/// The plugin, and what it registers if it is a Hermes plugin.
async fn load<'a>(
    config: &Config,
    plugin: &'a Arc<Plugin>,
    profile: &str,
) -> (&'a Arc<Plugin>, Option<Result<Description>>) {
    match plugin.program {
        Program::Hosted(_) => (
            plugin,
            Some(Description::of(config, plugin, profile.replace('*', "default").as_str()).await),
        ),
        _ => (plugin, None),
    }
}

fn subscriptions(profile: &str, plugin: &Plugin) -> impl Iterator<Item = Vec<String>> {
    plugin.subscriptions.iter().map(move |it| {
        let (deadline, on_failure) = match it.roles.decides() {
            true => (
                format!("{:?}", it.deadline),
                if it.interest.fail_closed {
                    "block"
                } else {
                    "skip"
                },
            ),
            false => ("-".to_owned(), "-"),
        };
        row![
            profile,
            plugin.name,
            it.hook,
            table::roles(&it.roles.names(), it.is_shadow),
            deadline,
            on_failure,
            it.interest.tools.join(",")
        ]
    })
}

/// Warns of what the plugin will lack, and returns the line that says what it registered.
fn report(whose: &str, description: &Description, plugin: &Plugin, config: &Config) -> String {
    let list = |names: &[String]| {
        if names.is_empty() {
            "none".to_owned()
        } else {
            printable(&names.join(", "))
        }
    };
    for hook in description
        .hooks
        .iter()
        .filter(|hook| plugin.subscription(hook, &config.catalogue).is_none())
    {
        eprintln!(
            "warning: {whose} registers `{}`, but is not subscribed to it, so that callback never runs",
            printable(hook)
        );
    }
    for it in plugin
        .subscriptions
        .iter()
        .filter(|it| it.roles.has_powers() && !description.hooks.contains(&it.hook))
    {
        eprintln!(
            "warning: {whose} does not register `{}`, so each call of it will fail; remove it from `hooks`",
            it.hook
        );
    }
    if !description.missing_env.is_empty() {
        let keys = list(&description.missing_env);
        let remedy = match plugin.env_from {
            Some(_) => {
                "see that the file in its `env_from` has them, and that its `keys` match".to_owned()
            }
            None => {
                format!("add\n    env_from: {{file: \"{{profile_home}}/.env\", keys: [{keys}]}}")
            }
        };
        eprintln!("warning: {whose} asks for {keys}, which it lacks; {remedy}");
    }
    format!(
        "\n{whose} registered: {}; ignored: {}\n",
        list(&description.hooks),
        list(&description.ignored)
    )
}
