//! The status, in Prometheus's text format.
//!
//! Every label is a checked name or a fixed word, so none needs escaping and their number is bounded by the configuration.

use std::fmt::Display;

use hookwire_proto::v1::{HookStatus, PluginStatus};
use indexmap::IndexMap;

use crate::{config::Scope, control::Control, routing::LATENCY_BOUNDS};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each metric's name and help. One whose name ends in `_total` is a counter, and any other but the histogram a gauge.
const METRICS: [(&str, &str); 24] = [
    ("build_info", "The broker's version."),
    ("ready", "Whether every launched plugin is connected."),
    ("gateways", "Gateways that follow the plan."),
    (
        "last_reload_successful",
        "Whether the last reload, if any, was put in force.",
    ),
    (
        "unroutable_events_total",
        "Events whose profile was missing, invalid or one too many.",
    ),
    (
        "dropped_log_lines_total",
        "Lines that the log lacks, because it was read too slowly.",
    ),
    (
        "profile_last_event_timestamp_seconds",
        "When a host last sent an event of the profile.",
    ),
    ("plugin_up", "Whether the plugin is connected."),
    (
        "plugin_degraded",
        "Whether it, or its durable queue, reports a problem.",
    ),
    ("plugin_replicas", "Its connected instances."),
    ("plugin_restarts_total", "Restarts of its process."),
    ("plugin_bypassed", "Whether an operator has bypassed it."),
    (
        "queued_events",
        "Observed events that it has yet to acknowledge.",
    ),
    ("dropped_events_total", "Observed events that became gaps."),
    ("uncounted_gaps_total", "Gaps of unknown size."),
    ("calls_total", "Calls that it answered or failed."),
    ("verdicts_total", "Its blocks, asks and rewrites."),
    (
        "bypassed_calls_total",
        "Calls that were not made, because of a bypass.",
    ),
    ("observed_events_total", "Events that were queued for it."),
    (
        "failures_total",
        "Failed calls, and observed events that it answered with an error.",
    ),
    (
        "fail_open_total",
        "Failed calls after which the host went on without its verdict or transform.",
    ),
    ("breaker_open", "Whether its breaker is open."),
    (
        "last_delivery_timestamp_seconds",
        "When it last answered a call or acknowledged an event.",
    ),
    (HISTOGRAM, "How long its calls took."),
];
const HISTOGRAM: &str = "call_duration_seconds";

/// The lines of each metric, which must stand together.
struct Samples(IndexMap<&'static str, String>);

pub(super) fn render(control: &Control) -> String {
    let (status, mut samples) = (
        control.status(&Scope::All),
        Samples(METRICS.map(|(name, _)| (name, String::new())).into()),
    );
    samples.add("build_info", &format!(r#"version="{}""#, status.version), 1);
    samples.add("ready", "", u8::from(status.ready));
    samples.add("gateways", "", status.gateways);
    samples.add(
        "last_reload_successful",
        "",
        u8::from(status.reload_error.is_empty()),
    );
    samples.add("unroutable_events_total", "", status.unroutable_events);
    samples.add("dropped_log_lines_total", "", status.dropped_log_lines);
    for profile in &status.profiles {
        let labels = format!(r#"profile="{}""#, profile.name);
        samples.add_time(
            "profile_last_event_timestamp_seconds",
            &labels,
            profile.last_event_unix_nano,
        );
        profile
            .plugins
            .iter()
            .for_each(|it| samples.add_plugin(&format!(r#"{labels},plugin="{}""#, it.name), it));
    }
    samples.add_latencies(control);

    let family = |((name, help), lines): (&(&str, &str), &String)| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else if *name == HISTOGRAM {
            "histogram"
        } else {
            "gauge"
        };
        format!("# HELP hookwire_{name} {help}\n# TYPE hookwire_{name} {kind}\n{lines}")
    };
    METRICS.iter().zip(samples.0.values()).map(family).collect()
}

fn hook_labels(hook: &str, is_shadow: bool) -> String {
    format!(
        r#"hook="{hook}",mode="{}""#,
        if is_shadow { "shadow" } else { "enforce" }
    )
}

impl Samples {
    fn add(&mut self, name: &'static str, labels: &str, value: impl Display) {
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{labels}}}")
        };
        self.0[name] += &format!("hookwire_{name}{labels} {value}\n");
    }

    fn add_time(&mut self, name: &'static str, labels: &str, unix_nano: Option<i64>) {
        unix_nano
            .into_iter()
            .for_each(|time| self.add(name, labels, time / 1_000_000_000));
    }

    fn add_plugin(&mut self, labels: &str, plugin: &PluginStatus) {
        self.add(
            "plugin_up",
            labels,
            u8::from(matches!(&*plugin.state, "ready" | "degraded")),
        );
        self.add(
            "plugin_degraded",
            labels,
            u8::from(plugin.state == "degraded"),
        );
        self.add("plugin_replicas", labels, plugin.replicas);
        self.add("plugin_restarts_total", labels, plugin.restarts);
        self.add("plugin_bypassed", labels, u8::from(plugin.bypass.is_some()));
        self.add("queued_events", labels, plugin.queued);
        self.add("dropped_events_total", labels, plugin.dropped);
        self.add("uncounted_gaps_total", labels, plugin.uncounted_gaps);
        plugin.hooks.iter().for_each(|it| {
            self.add_hook(
                &format!("{labels},{}", hook_labels(&it.hook, it.shadow)),
                it,
            )
        });
    }

    fn add_hook(&mut self, labels: &str, hook: &HookStatus) {
        if hook.roles.iter().any(|role| role != "observe") {
            self.add("calls_total", labels, hook.calls);
            self.add("bypassed_calls_total", labels, hook.bypassed);
            self.add("breaker_open", labels, u8::from(hook.breaker_open));
            for (verdict, count) in [
                ("block", hook.blocks),
                ("ask", hook.asks),
                ("rewrite", hook.rewrites),
            ] {
                self.add(
                    "verdicts_total",
                    &format!(r#"{labels},verdict="{verdict}""#),
                    count,
                );
            }
        }
        if hook.observed > 0 || hook.roles.iter().any(|role| role == "observe") {
            self.add("observed_events_total", labels, hook.observed);
        }
        let role = ["veto", "transform", "track", "observe"]
            .into_iter()
            .find(|role| hook.roles.iter().any(|it| it == role));
        for (name, counts) in [
            ("failures_total", &hook.failures_by_cause),
            ("fail_open_total", &hook.failed_open_by_cause),
        ] {
            for (cause, count) in counts {
                self.add(
                    name,
                    &format!(
                        r#"{labels},role="{}",cause="{cause}""#,
                        role.unwrap_or_default()
                    ),
                    count,
                );
            }
        }
        self.add_time(
            "last_delivery_timestamp_seconds",
            labels,
            hook.last_delivery_unix_nano,
        );
    }

    fn add_latencies(&mut self, control: &Control) {
        for profile in control.table().profiles() {
            for subscriber in profile
                .members
                .iter()
                .flat_map(|member| &member.subscribers)
            {
                let (subscription, latency, mut count) =
                    (subscriber.subscription(), subscriber.counts.latency(), 0);
                if latency.total.is_zero() {
                    continue;
                }
                let (profile, plugin) = (&profile.name, &subscription.interest.plugin);
                let labels = format!(
                    r#"profile="{profile}",plugin="{plugin}",{}"#,
                    hook_labels(&subscription.hook, subscription.is_shadow)
                );
                let bounds = LATENCY_BOUNDS
                    .iter()
                    .map(|&micros| (micros as f64 / 1e6).to_string())
                    .chain(["+Inf".to_owned()]);
                let lines = &mut self.0[HISTOGRAM];
                for (bound, in_bucket) in bounds.zip(latency.buckets) {
                    count += in_bucket;
                    *lines += &format!(
                        "hookwire_{HISTOGRAM}_bucket{{{labels},le=\"{bound}\"}} {count}\n"
                    );
                }
                *lines += &format!(
                    "hookwire_{HISTOGRAM}_sum{{{labels}}} {}\n",
                    latency.total.as_secs_f64()
                );
                *lines += &format!("hookwire_{HISTOGRAM}_count{{{labels}}} {count}\n");
            }
        }
    }
}
