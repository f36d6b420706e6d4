//! Whether each profile is guarded right now, and if not, what to do.

use axum::{Json, extract::State};
use hookwire_home::Home;
use hookwire_hosts::Findings;
use hookwire_proto::v1::{HookStatus, PluginStatus, ProfileStatus, StatusResponse};
use serde::Serialize;

use super::Reply;
use crate::{
    cli::{client, doctor::status},
    wording,
};

const TOOL_CALL: &str = "pre_tool_call";

#[derive(Serialize)]
pub(super) struct Overview {
    /// Absent if the broker gives no answer. The findings then say why.
    status: Option<StatusResponse>,
    /// One for each profile of the status.
    protections: Vec<Protection>,
    #[serde(flatten)]
    findings: Findings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Guarded,
    /// The guards work, but nothing shows that the host asks them (promise P10).
    Unconfirmed,
    /// A guard does not work, and so every call that it covers is blocked.
    Blocking,
    /// Some calls run without the verdict of a guard that should have judged them.
    Unguarded,
}

#[derive(Serialize)]
struct Protection {
    level: Level,
    what: String,
    fix: String,
}

pub(super) async fn show(State(home): State<Home>) -> Reply<Overview> {
    let mut findings = Findings::default();
    let status = client::status(&home).await;
    match &status {
        Ok(status) => status::examine(status, &mut findings),
        Err(error) => status::examine_failure(error, &mut findings),
    }
    let profiles = status.iter().flat_map(|status| &status.profiles);
    Ok(Json(Overview {
        protections: profiles.map(protection).collect(),
        status: status.ok(),
        findings,
    }))
}

/// A plugin, with its subscription as a guard of tool calls.
type Guard<'a> = (&'a PluginStatus, &'a HookStatus);

fn protection(profile: &ProfileStatus) -> Protection {
    let is_veto = |hook: &&HookStatus| {
        hook.hook == TOOL_CALL && !hook.shadow && hook.roles.iter().any(|it| it == "veto")
    };
    let plugins = profile.plugins.iter();
    let mut guards: Vec<Guard> = plugins
        .filter_map(|plugin| Some((plugin, plugin.hooks.iter().find(is_veto)?)))
        .collect();
    let new = |level, what: &str, fix: &str| Protection {
        level,
        what: what.to_owned(),
        fix: fix.to_owned(),
    };

    if profile.refused_hooks.iter().any(|hook| hook == TOOL_CALL) {
        let what = "It is not listed in hookwire.yaml, so its calls are blocked.";
        let fix = "Add it under `profiles`, and run `hookwire reload`.";
        return new(Level::Blocking, what, fix);
    }
    let faults = guards
        .iter()
        .filter_map(|&guard| fault(&profile.name, guard));
    if let Some(worst) = faults.max_by_key(|it| it.level == Level::Unguarded) {
        return worst;
    }
    if guards.is_empty() {
        let fix = "Give it a guard in hookwire.yaml, such as `builtin: policy`, and run `hookwire reload`.";
        return new(Level::Unguarded, "No plugin guards its tool calls.", fix);
    }
    guards.retain(|(plugin, _)| !plugin.enforces_no_rule);
    if guards.is_empty() {
        let fix = "Take `mode: shadow` off a rule, or add a preset, and run `hookwire reload`.";
        return new(Level::Unguarded, "Its policy enforces no rule.", fix);
    }
    if profile.last_event_unix_nano.is_none() {
        let what = "Its guards are ready, but no host has sent an event since the broker started.";
        let fix = "Run `hookwire doctor`, which proves that the host asks.";
        return new(Level::Unconfirmed, what, fix);
    }
    let names = guards.iter().map(|(plugin, hook)| match &hook.tools[..] {
        [] => format!("`{}`", plugin.name),
        tools => format!("`{}` (only {})", plugin.name, tools.join(", ")),
    });
    let what = format!(
        "Tool calls are judged by {}.",
        wording::list(&Vec::from_iter(names))
    );
    new(Level::Guarded, &what, "")
}

fn fault(profile: &str, (plugin, hook): Guard) -> Option<Protection> {
    let name = &plugin.name;
    if let Some(bypass) = &plugin.bypass {
        return Some(Protection {
            level: Level::Unguarded,
            what: format!("Its guard `{name}` is bypassed: {}", bypass.reason),
            fix: format!("Run `hookwire bypass {name} --profile {profile} --end`."),
        });
    }
    let state = match plugin.state.as_str() {
        "ready" | "degraded" if hook.breaker_open => "not answering",
        "ready" | "degraded" => return None,
        other => other,
    };
    let (level, effect) = match hook.fail_closed {
        true => (Level::Blocking, "its calls are blocked"),
        false => (Level::Unguarded, "its calls run unchecked"),
    };
    Some(Protection {
        level,
        what: format!("Its guard `{name}` is {state}, so {effect}."),
        fix: format!(
            "Read `hookwire status --profile {profile}`, fix the cause, and run `hookwire reload`."
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_guarded_only_with_working_guards_and_a_host_that_asks() {
        let hook = HookStatus {
            hook: "pre_tool_call".to_owned(),
            roles: vec!["veto".to_owned()],
            fail_closed: true,
            ..HookStatus::default()
        };
        let guard = PluginStatus {
            state: "ready".to_owned(),
            hooks: vec![hook],
            ..PluginStatus::default()
        };
        let level = |change: fn(&mut PluginStatus), last_event_unix_nano| {
            let mut plugins = vec![guard.clone()];
            change(&mut plugins[0]);
            let profile = ProfileStatus {
                plugins,
                last_event_unix_nano,
                ..ProfileStatus::default()
            };
            protection(&profile).level
        };
        let failing_open = |it: &mut PluginStatus| {
            it.hooks[0].breaker_open = true;
            it.hooks[0].fail_closed = false;
        };
        assert_eq!(level(|_| {}, Some(1)), Level::Guarded);
        assert_eq!(level(|_| {}, None), Level::Unconfirmed);
        assert_eq!(
            level(|it| it.state = "down".into(), Some(1)),
            Level::Blocking
        );
        assert_eq!(level(failing_open, Some(1)), Level::Unguarded);
        assert_eq!(
            level(|it| it.hooks[0].shadow = true, Some(1)),
            Level::Unguarded
        );
        assert_eq!(
            level(|it| it.bypass = Some(Default::default()), Some(1)),
            Level::Unguarded
        );
    }
}
