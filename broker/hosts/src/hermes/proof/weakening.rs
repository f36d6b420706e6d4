//! Finds a way in which a sidecar guards less than the hook or plugin whose place it took.
//!
//! Only what the host waits for counts. A sidecar may observe other hooks, have other deadlines, or
//! guard more than before.

use anyhow::Result;
use hookwire_config::{Config, Loader};
use hookwire_core::{
    plugin::Plugin,
    subscription::{Capture, Subscription},
};

use crate::{
    hermes::{
        import::{Importer, OwnHook, deciding_plugin_definition},
        installation::Hermes,
        settings::Settings,
        survey::Survey,
    },
    hosted::Description,
};

/// The settings of `exec` that choose which calls a script judges, and in which folder.
const SCRIPT_SETTINGS: [&str; 2] = ["matcher", "in_gateway_cwd"];

/// Returns the first weakening, in words that can follow the sidecar's name.
pub(super) async fn find(
    hermes: &Hermes,
    loader: &Loader,
    config: &Config,
    profile: &str,
    hook: &OwnHook,
    sidecar: &Plugin,
) -> Result<Option<String>> {
    let importer = Importer {
        hermes,
        loader,
        python: None,
    };
    let original = match hook {
        // The tracer only observes, as Hermes's own plugin did.
        OwnHook::Plugin(_) if hook.is_langfuse() => return Ok(None),
        OwnHook::Plugin(name) => {
            // The plugin is loaded the way its sidecar is, so that the code stays within that
            // sidecar's `wrapper` and variables.
            let description = Description::load(config, sidecar, profile).await?;
            let mut needed = description.provided_kinds().into_iter();
            if let Some(kind) = needed.find(|kind| !sidecar.grants.provides.contains(kind)) {
                return Ok(Some(format!("lacks `{kind}` in its `provides`")));
            }
            let registered = description.hooks;
            let mut plugin = importer.parse(&deciding_plugin_definition(name), &sidecar.name)?;
            plugin
                .subscriptions
                .retain(|subscription| registered.contains(&subscription.hook));
            Original {
                plugin,
                settings: &[],
            }
        }
        OwnHook::Shell(shell_hook) => {
            let settings = Settings::read(hermes.profile_home(profile))?;
            let definition =
                importer.define_shell_hook(&settings, &Survey::assumed(None), shell_hook)?;
            Original {
                plugin: importer.parse(&definition, &sidecar.name)?,
                settings: &SCRIPT_SETTINGS,
            }
        }
    };
    Ok(original.weakening_in(sidecar, config))
}

/// What a hook could do while Hermes ran it.
struct Original {
    /// A sidecar with all the powers that the hook had.
    plugin: Plugin,
    /// The keys of `config` that affect what the hook guards.
    settings: &'static [&'static str],
}

impl Original {
    fn weakening_in(&self, sidecar: &Plugin, config: &Config) -> Option<String> {
        for wanted in &self.plugin.subscriptions {
            if !wanted.roles.has_powers() {
                continue;
            }
            let hook = &wanted.hook;
            let Some(index) = sidecar.subscription(hook, &config.routing.catalogue) else {
                return Some(format!("is not asked on {hook}"));
            };
            if let Some(loss) = loss(wanted, &sidecar.subscriptions[index]) {
                return Some(format!("{loss} on {hook}"));
            }
            if sidecar.env_from.is_none() {
                return Some("has no `env_from`, and so lacks the profile's .env".to_owned());
            }
            for key in self.settings {
                if self.plugin.config[key] != sidecar.config[key] {
                    return Some(format!("has another `config.{key}`"));
                }
            }
        }
        None
    }
}

/// Returns the first way in which `actual` guards less than `wanted`.
fn loss(wanted: &Subscription, actual: &Subscription) -> Option<&'static str> {
    if wanted.roles.veto && !actual.roles.veto {
        Some("lacks the role `veto`")
    } else if wanted.roles.transform && !actual.roles.transform {
        Some("lacks the role `transform`")
    } else if actual.is_shadow {
        Some("has `mode: shadow`")
    } else if !covers_tools(&actual.interest.tools, &wanted.interest.tools) {
        Some("leaves out some `tools`")
    } else if actual.interest.fields.is_some() {
        Some("sees only some `fields`")
    } else if !matches!(actual.capture, Capture::Full) {
        Some("has a `capture` that hides text")
    } else if wanted.interest.fail_closed && !actual.interest.fail_closed {
        Some("has `on_failure: skip`")
    } else {
        None
    }
}

/// Whether the patterns in `actual` include all of `wanted`. An empty list means every tool.
fn covers_tools(actual: &[String], wanted: &[String]) -> bool {
    if actual.is_empty() {
        return true;
    }
    !wanted.is_empty() && wanted.iter().all(|pattern| actual.contains(pattern))
}
