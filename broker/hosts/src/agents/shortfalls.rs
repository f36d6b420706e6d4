//! Says beforehand which of a profile's plugins will not work in a coding agent as they are
//! configured, for `check`, `enable` and `doctor`.

use hookwire_config::Config;
use hookwire_core::subscription::Subscription;

use super::agent::Agent;
use crate::findings::Finding;

/// The hooks on which every coding agent waits for a verdict or a transform.
const DECIDED_HOOKS: [&str; 7] = [
    "llm_request",
    "pre_llm_call",
    "pre_tool_call",
    "pre_verify",
    "tool_request",
    "transform_terminal_output",
    "transform_tool_result",
];

pub(super) fn find(agent: &dyn Agent, config: &Config, profile: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    for plugin in config.routing.plugins_of(profile) {
        // A hosted plugin's implied subscriptions hold only for the hooks that its code registers.
        for subscription in plugin.subscriptions.iter().filter(|it| !it.is_implied) {
            for (what, fix) in of_subscription(agent, subscription) {
                let what = format!("plugin `{}`: {what}", plugin.name);
                findings.push(Finding::new(profile, what, fix));
            }
        }
    }
    findings
}

/// Returns each shortfall with its fix.
fn of_subscription(agent: &dyn Agent, subscription: &Subscription) -> Vec<(String, String)> {
    let (product, hook) = (agent.names().product, subscription.hook.as_str());
    let read_page = format!("if that matters, see docs/{}.md", agent.names().subcommand);
    let mut found = Vec::new();

    if subscription.roles.has_powers() && hook != "*" && !DECIDED_HOOKS.contains(&hook) {
        let what = format!("{product} has no `{hook}`, so the plugin is never asked there");
        found.push((what, read_page.clone()));
    }
    let roles = subscription.roles.names();
    for limit in agent.limits() {
        if limit.hook == hook && roles.iter().any(|role| role == limit.role) {
            let what = format!("on `{hook}`, {product} {}", limit.consequence);
            found.push((what, read_page.clone()));
        }
    }

    let filter = &subscription.interest.tools;
    let renamed = agent.tools().iter().filter(|tool| tool.name != tool.hermes);
    for tool in renamed {
        if filter.iter().any(|it| it == tool.name) && !subscription.interest.covers(tool.hermes) {
            let (name, hermes) = (tool.name, tool.hermes);
            let what = format!("its `tools` name `{name}`, which reaches plugins as `{hermes}`");
            found.push((what, format!("write `{hermes}`")));
        }
    }
    found
}
