//! The page: each profile's plugins, and the last decisions. The template escapes all that it is given.

use std::collections::BTreeSet;

use hookwire_proto::v1::{Event, HookStatus, PluginStatus, StatusResponse};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{config::Scope, control::Control, wording};

pub(super) fn render(control: &Control) -> String {
    let (status, recent) = (
        control.status(&Scope::All),
        control.table().journal.recent(),
    );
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
                h1 { "hookwire is " @if status.ready { span.ready { "ready" } } @else { span.down { "not ready" } } }
                .faint { "Version " (status.version) ". Gateways connected: " (status.gateways) "." }
                @if !status.reload_error.is_empty() { p.failing { "The last reload failed. Run hookwire status to see why." } }
                h2 { "Plugins by profile" }
                section { (grid(&status)) }
                h2 { "Recent decisions" }
                p.faint { "The last 50 that were not a plain allow." }
                section {
                    table #decisions {
                        tr { @for name in ["When", "Profile", "Hook", "Tool", "Verdict", "Plugins"] { th scope="col" { (name) } } }
                        @for event in &recent { (decision(event)) }
                        @if recent.is_empty() { tr { td.faint colspan="6" { "None yet." } } }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn grid(status: &StatusResponse) -> Markup {
    let names: BTreeSet<_> = status
        .profiles
        .iter()
        .flat_map(|it| &it.plugins)
        .map(|plugin| &plugin.name)
        .collect();
    html! {
        table #grid {
            tr { th scope="col" { "Profile" } @for name in &names { th scope="col" { (name) } } }
            @for profile in &status.profiles {
                tr {
                    th scope="row" { (profile.name) small { (wording::profile(profile)) } }
                    @for name in &names {
                        td { @if let Some(plugin) = profile.plugins.iter().find(|it| it.name == **name) { (cell(plugin)) } }
                    }
                }
            }
        }
    }
}

fn cell(plugin: &PluginStatus) -> Markup {
    let total = |count: fn(&HookStatus) -> u64| plugin.hooks.iter().map(count).sum::<u64>();
    let counts = wording::counts(&[
        (total(|it| it.calls), "calls"),
        (total(|it| it.blocks), "blocked"),
        (total(|it| it.observed), "observed"),
        (plugin.queued, "queued"),
    ]);
    let trouble = wording::counts(&[
        (total(|it| it.failures), "failed"),
        (plugin.dropped, "dropped"),
    ]);
    let state = if plugin.bypass.is_some() {
        "bypassed"
    } else {
        &plugin.state
    };
    html! {
        span class=(state) { (state) }
        @if plugin.hooks.iter().any(|hook| hook.shadow) { span.faint { " (shadow)" } }
        small { (counts.join(", ")) }
        small.failing { (trouble.join(", ")) }
    }
}

fn decision(event: &Event) -> Markup {
    let decision = event.decision.as_deref().cloned().unwrap_or_default();
    let verdict = decision.verdict().name().unwrap_or_default();
    html! {
        tr {
            td { (wording::age(event.time_unix_nano)) " ago" }
            td { (event.profile) }
            td { (event.hook) }
            td { (event.tool) }
            td { @if decision.shadow { span.faint { "would " (verdict) } } @else { span class=(verdict) { (verdict) } } }
            td { (wording::steps(&decision)) }
        }
    }
}
