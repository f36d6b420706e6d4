//! Finds what is wrong in a broker's status, for `doctor` and for the web interface.

use hookwire_hosts::{Finding, Findings};
use hookwire_proto::v1::{PluginStatus, StatusResponse};

use crate::wording;

/// Reports that the broker has given no status.
pub(in crate::cli) fn examine_failure(error: &anyhow::Error, findings: &mut Findings) {
    // Messages have the form "cause; remedy", also when they come from the broker.
    let message = error.to_string();
    let (what, fix) = message
        .rsplit_once("; ")
        .unwrap_or((&message, "restart it"));
    findings.problem(Finding::EVERY_PROFILE, what, fix);
}

pub(in crate::cli) fn examine(status: &StatusResponse, findings: &mut Findings) {
    for problem in &status.problems {
        findings.problem("broker", wording::problem(problem), "read the broker's log");
    }
    for profile in &status.profiles {
        if !profile.listed {
            findings.warn(
                &profile.name,
                "it has sent events, and is not listed",
                "add it under `profiles` in hookwire.yaml",
            );
        }
        for plugin in &profile.plugins {
            examine_plugin(&profile.name, plugin, findings);
        }
    }

    if !status.ready && findings.problems.is_empty() {
        let what = format!("it is not ready: {}", wording::why_not_ready(status));
        findings.problem("broker", what, "read `hookwire status`");
    }
    if status.unknown_hook_events > 0 {
        let what = "it has had events of hooks that it does not know, which reached no plugin";
        findings.warn(
            "broker",
            what,
            "read the broker's log, and upgrade hookwire",
        );
    }
    if status.on_last_good {
        let (what, fix) = wording::ON_LAST_GOOD;
        let what = format!("{what}: {}", status.reload_error);
        findings.problem("broker", what.trim_end_matches(": "), fix);
    } else if !status.reload_error.is_empty() {
        let what = format!("its last reload failed: {}", status.reload_error);
        findings.warn("broker", what, "fix that, and reload");
    }
}

fn examine_plugin(profile: &str, plugin: &PluginStatus, findings: &mut Findings) {
    let name = &plugin.name;
    let read_status = format!("read `hookwire status --profile {profile}` and the broker's log");
    if plugin.state != "ready" {
        let what = format!("plugin `{name}` is {}: {}", plugin.state, plugin.detail);
        // The detail may be empty.
        findings.problem(profile, what.trim_end_matches(": "), read_status);
    } else if let Some(hook) = plugin.hooks.iter().find(|hook| hook.breaker_open) {
        let what = format!("plugin `{name}` has stopped answering {}", hook.hook);
        findings.problem(profile, what, read_status);
    }

    for warning in &plugin.warnings {
        // A warning has the form "cause; remedy".
        let (what, fix) = warning
            .rsplit_once("; ")
            .unwrap_or((warning, "read its manual"));
        findings.warn(profile, format!("plugin `{name}`: {what}"), fix);
    }
    if let Some(bypass) = &plugin.bypass {
        let what = format!("plugin `{name}` is bypassed: {}", bypass.reason);
        let fix = format!("run `hookwire bypass {name} --profile {profile} --end`");
        findings.warn(profile, what, fix);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_is_not_ready_never_gets_a_clean_report() {
        let mut status = StatusResponse::default();
        let mut findings = Findings::default();
        examine(&status, &mut findings);
        assert!(findings.problems[0].what.contains("stopping"));

        status.problems.push(hookwire_proto::v1::Problem {
            part: "ledger".to_owned(),
            detail: "the disk is full".to_owned(),
        });
        examine(&status, &mut findings);
        assert!(findings.problems[1].what.contains("the disk is full"));
    }
}
