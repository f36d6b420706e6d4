//! The status page, which shows each profile's plugins and the latest decisions.
//!
//! Names come from hosts and plugins, and cannot be trusted. The template escapes all of them. The
//! page shows no payload and no message, because those may hold secrets.

use std::{collections::BTreeSet, sync::Arc};

use hookwire_proto::text::printable;
use hookwire_proto::v1::{Event, PluginStatus, ProfileStatus, StatusResponse};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::wording::{self, total};

const DECISION_COLUMNS: [&str; 6] = ["When", "Profile", "Hook", "Tool", "Verdict", "Plugins"];

/// Returns the page's HTML. `recent` holds the decided events that are to be listed.
pub(crate) fn render(status: &StatusResponse, recent: &[Arc<Event>]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="refresh" content="10";
                title { "hookwire" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (summary(status))
                h2 { "Plugins by profile" }
                section { (plugin_grid(status)) }
                h2 { "Recent decisions" }
                p.faint { "The last 50 that were not a plain allow." }
                section { (decision_table(recent)) }
            }
        }
    };
    page.into_string()
}

fn summary(status: &StatusResponse) -> Markup {
    html! {
        h1 {
            "hookwire is "
            @if status.ready && status.on_last_good {
                span.degraded { "degraded" }
            } @else if status.ready {
                span.ready { "ready" }
            } @else {
                span.down { "not ready" }
            }
        }
        .faint { "Version " (status.version) ". Gateways connected: " (status.gateways) "." }
        @if !status.ready {
            p.failing {
                "Not ready because " (wording::why_not_ready(status))
                ". Run hookwire status for the details."
            }
        }
        @if status.on_last_good {
            p.failing { (wording::ON_LAST_GOOD.0) ". Run hookwire status to see why." }
        } @else if !status.reload_error.is_empty() {
            p.failing { "The last reload failed. Run hookwire status to see why." }
        }
    }
}

/// Returns a table with a row for each profile and a column for each plugin.
fn plugin_grid(status: &StatusResponse) -> Markup {
    let mut names = BTreeSet::new();
    for profile in &status.profiles {
        for plugin in &profile.plugins {
            names.insert(plugin.name.as_str());
        }
    }
    html! {
        table #grid {
            tr {
                th scope="col" { "Profile" }
                @for name in &names {
                    th scope="col" { (name) }
                }
            }
            @for profile in &status.profiles {
                (profile_row(profile, &names))
            }
        }
    }
}

fn profile_row(profile: &ProfileStatus, plugin_names: &BTreeSet<&str>) -> Markup {
    let find = |name: &str| profile.plugins.iter().find(|plugin| plugin.name == name);
    html! {
        tr {
            th scope="row" { (profile.name) small { (wording::profile(profile)) } }
            @for name in plugin_names {
                td {
                    @if let Some(plugin) = find(name) {
                        (plugin_cell(plugin))
                    }
                }
            }
        }
    }
}

fn plugin_cell(plugin: &PluginStatus) -> Markup {
    let activity = wording::counts(&[
        (total(plugin, |hook| hook.calls), "calls"),
        (total(plugin, |hook| hook.blocks), "blocked"),
        (total(plugin, |hook| hook.observed), "observed"),
        (plugin.queued, "queued"),
    ]);
    let trouble = wording::counts(&[
        (total(plugin, |hook| hook.failures), "failed"),
        (plugin.retrying, "to be retried"),
        (plugin.dropped, "dropped"),
    ]);
    let state = if plugin.bypass.is_some() {
        "bypassed"
    } else {
        &plugin.state
    };
    html! {
        span class=(state) { (state) }
        @if plugin.hooks.iter().any(|hook| hook.shadow) {
            span.faint { " (shadow)" }
        }
        small { (activity.join(", ")) }
        small.failing { (trouble.join(", ")) }
    }
}

fn decision_table(recent: &[Arc<Event>]) -> Markup {
    html! {
        table #decisions {
            tr {
                @for name in DECISION_COLUMNS {
                    th scope="col" { (name) }
                }
            }
            @for event in recent {
                (decision_row(event))
            }
            @if recent.is_empty() {
                tr { td.faint colspan=(DECISION_COLUMNS.len()) { "None yet." } }
            }
        }
    }
}

fn decision_row(event: &Event) -> Markup {
    let decision = event.decision.as_deref().cloned().unwrap_or_default();
    let verdict = decision.verdict().name().unwrap_or_default();
    html! {
        tr {
            td { (wording::age(event.time_unix_nano)) " ago" }
            td { (event.profile) }
            td { (event.hook) }
            td { (printable(&event.tool)) }
            td {
                @if decision.shadow {
                    span.faint { "would " (verdict) }
                } @else {
                    span class=(verdict) { (verdict) }
                }
            }
            td { (wording::steps(&decision)) }
        }
    }
}
