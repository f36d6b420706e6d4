//! Finds a way in which a sidecar guards less than the hook or plugin whose place it took.
//!
//! Only what the host waits for counts. A sidecar may observe other hooks, have other deadlines, or guard more.

use anyhow::Result;

use crate::{
    Config,
    cli::{
        import::{Definition, Purpose},
        original::Original,
        twins,
    },
    config::{Capture, Plugin, Subscription},
    launch::Description,
};

/// The settings of `exec` that choose which calls a script judges, and in which folder.
const SCRIPT_SETTINGS: [&str; 2] = ["matcher", "in_gateway_cwd"];

/// Returns the first weakening, in words that follow the sidecar's name.
pub(super) async fn find(
    config: &Config,
    profile: &str,
    original: &Original,
    sidecar: &Plugin,
) -> Result<Option<String>> {
    let (definition, hooks, settings) = match original {
        Original::Plugin(name) if twins::is_langfuse(name) => return Ok(None),
        Original::Plugin(name) => {
            // The plugin is loaded as its sidecar is, so that it stays within that sidecar's `wrapper` and variables.
            let registered = Description::of(config, sidecar, profile).await?.hooks;
            (
                Definition::of_deciding_plugin(name),
                registered,
                [].as_slice(),
            )
        }
        Original::ShellHook(hook) => {
            let purpose = Purpose::Setup {
                root_serves_all: false,
            };
            let definition = Definition::of_shell_hook(&config.hermes, profile, hook, purpose)?;
            (
                definition,
                vec![hook.hook.clone()],
                SCRIPT_SETTINGS.as_slice(),
            )
        }
    };
    let whole = definition.parse(&config.hermes, &sidecar.name)?;
    for wanted in whole
        .subscriptions
        .iter()
        .filter(|it| it.roles.has_powers() && hooks.contains(&it.hook))
    {
        let actual = sidecar
            .subscription(&wanted.hook, &config.catalogue)
            .map(|index| &sidecar.subscriptions[index]);
        if let Some(loss) = actual.map_or(Some("is not asked"), |actual| loss(wanted, actual)) {
            return Ok(Some(format!("{loss} on {}", wanted.hook)));
        }
        if let Some(key) = settings
            .iter()
            .find(|key| whole.config[key] != sidecar.config[key])
        {
            return Ok(Some(format!("has another `config.{key}`")));
        }
    }
    Ok(None)
}

fn loss(wanted: &Subscription, actual: &Subscription) -> Option<&'static str> {
    // An empty list means every tool.
    let (wanted_tools, tools) = (&wanted.interest.tools, &actual.interest.tools);
    let has_all_tools = tools.is_empty()
        || (!wanted_tools.is_empty() && wanted_tools.iter().all(|it| tools.contains(it)));
    if wanted.roles.veto && !actual.roles.veto {
        Some("lacks the role `veto`")
    } else if wanted.roles.transform && !actual.roles.transform {
        Some("lacks the role `transform`")
    } else if actual.is_shadow {
        Some("has `mode: shadow`")
    } else if !has_all_tools {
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
