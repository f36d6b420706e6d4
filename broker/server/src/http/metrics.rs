//! The broker's status as Prometheus metrics.
//!
//! Each scrape converts the same status that `hookwire status` shows, so the two always agree, and
//! a plugin that a reload removes leaves no series behind. Every label is a fixed word or a checked
//! name, and the configuration limits how many names there can be.

use hookwire_core::access::Scope;
use hookwire_proto::v1::{HookStatus, PluginStatus, StatusResponse};
use indexmap::IndexMap;
use prometheus::{
    TextEncoder,
    proto::{
        self, Bucket, LabelPair, MetricFamily,
        MetricType::{self, COUNTER, GAUGE, HISTOGRAM},
    },
};

use crate::{
    control::Control,
    counts::{LATENCY_BOUNDS, Latency},
    deployment::Deployment,
};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric's name without its prefix, its type, and its help.
#[derive(Clone, Copy)]
struct Metric(&'static str, MetricType, &'static str);

const BUILD_INFO: Metric = Metric("build_info", GAUGE, "The broker's version.");
const READY: Metric = Metric(
    "ready",
    GAUGE,
    "Whether every launched plugin is connected, and the broker has no problem of its own.",
);
const PROBLEMS: Metric = Metric(
    "problems",
    GAUGE,
    "Parts of the broker that have a problem.",
);
const PROBLEM: Metric = Metric(
    "problem",
    GAUGE,
    "1 for each part of the broker that has a problem.",
);
const UNKNOWN_HOOKS: Metric = Metric(
    "unknown_hook_events_total",
    COUNTER,
    "Events of hooks that the broker does not know, which reach no plugin.",
);
const GATEWAYS: Metric = Metric("gateways", GAUGE, "Gateways that follow the plan.");
const LAST_RELOAD: Metric = Metric(
    "last_reload_successful",
    GAUGE,
    "Whether the last reload, if any, was put in force.",
);
const ON_LAST_GOOD: Metric = Metric(
    "on_last_good_config",
    GAUGE,
    "Whether an earlier configuration is standing in for a file that could not be used.",
);
const UNROUTABLE: Metric = Metric(
    "unroutable_events_total",
    COUNTER,
    "Events whose profile was missing, invalid or one too many.",
);
const DROPPED_LOG_LINES: Metric = Metric(
    "dropped_log_lines_total",
    COUNTER,
    "Lines that the log lacks, because it was read too slowly.",
);
const LAST_EVENT: Metric = Metric(
    "profile_last_event_timestamp_seconds",
    GAUGE,
    "When a host last sent an event of the profile.",
);
const UP: Metric = Metric("plugin_up", GAUGE, "Whether the plugin is connected.");
const DEGRADED: Metric = Metric(
    "plugin_degraded",
    GAUGE,
    "Whether the plugin or its durable queue reports a problem, or the plugin asks for retries.",
);
const REPLICAS: Metric = Metric("plugin_replicas", GAUGE, "The plugin's connected replicas.");
const RESTARTS: Metric = Metric(
    "plugin_restarts_total",
    COUNTER,
    "Restarts of the plugin's process.",
);
const BYPASSED: Metric = Metric(
    "plugin_bypassed",
    GAUGE,
    "Whether an operator has bypassed the plugin.",
);
const QUEUED: Metric = Metric(
    "queued_events",
    GAUGE,
    "Observed events that the plugin has yet to acknowledge.",
);
const RETRYING: Metric = Metric(
    "retrying_events",
    GAUGE,
    "Observed events that the plugin wants again later. Each holds up the rest of its session.",
);
const RETRIES: Metric = Metric(
    "retries_total",
    COUNTER,
    "Requests of the plugin to be sent an observed event again later.",
);
const WARNINGS: Metric = Metric(
    "plugin_warnings",
    GAUGE,
    "The plugin's warnings in `hookwire status`.",
);
const DROPPED: Metric = Metric(
    "dropped_events_total",
    COUNTER,
    "Observed events that became gaps.",
);
const UNCOUNTED_GAPS: Metric = Metric("uncounted_gaps_total", COUNTER, "Gaps of unknown size.");
const CALLS: Metric = Metric(
    "calls_total",
    COUNTER,
    "Calls that the plugin answered or failed.",
);
const VERDICTS: Metric = Metric(
    "verdicts_total",
    COUNTER,
    "The plugin's blocks, asks and rewrites.",
);
const BYPASSED_CALLS: Metric = Metric(
    "bypassed_calls_total",
    COUNTER,
    "Calls that were not made, because of a bypass.",
);
const OBSERVED: Metric = Metric(
    "observed_events_total",
    COUNTER,
    "Events that were queued for the plugin.",
);
const FAILURES: Metric = Metric(
    "failures_total",
    COUNTER,
    "Failed calls, and observed events that the plugin answered with an error.",
);
const FAIL_OPEN: Metric = Metric(
    "fail_open_total",
    COUNTER,
    "Failed calls after which the host went on without the plugin's verdict or transform.",
);
const RULE_VERDICTS: Metric = Metric(
    "rule_verdicts_total",
    COUNTER,
    "Blocks and asks, by the name of the plugin's rule that gave them.",
);
const BREAKER_OPEN: Metric = Metric(
    "breaker_open",
    GAUGE,
    "Whether the circuit breaker is open.",
);
const LAST_DELIVERY: Metric = Metric(
    "last_delivery_timestamp_seconds",
    GAUGE,
    "When the plugin last answered a call or acknowledged an event.",
);
const CALL_DURATION: Metric = Metric(
    "call_duration_seconds",
    HISTOGRAM,
    "How long the plugin's calls took.",
);

/// Returns the metrics in Prometheus's text format.
pub(super) fn render(control: &Control) -> prometheus::Result<String> {
    let mut scrape = Scrape::default();
    scrape.add_broker(&control.status(&Scope::All));
    scrape.add_latencies(&control.deployment());
    let families: Vec<MetricFamily> = scrape.families.into_values().collect();
    TextEncoder::new().encode_to_string(&families)
}

/// The labels of one series.
#[derive(Clone, Default)]
struct Labels(Vec<LabelPair>);

impl Labels {
    fn with(&self, name: &str, value: &str) -> Self {
        let mut label = LabelPair::default();
        label.set_name(name.to_owned());
        label.set_value(value.to_owned());
        let mut labels = self.clone();
        labels.0.push(label);
        labels
    }

    fn with_hook(&self, hook: &str, is_shadow: bool) -> Self {
        let mode = if is_shadow { "shadow" } else { "enforce" };
        self.with("hook", hook).with("mode", mode)
    }
}

/// The samples of one scrape.
#[derive(Default)]
struct Scrape {
    families: IndexMap<&'static str, MetricFamily>,
}

impl Scrape {
    fn add_broker(&mut self, status: &StatusResponse) {
        let none = Labels::default();
        self.add(BUILD_INFO, &none.with("version", &status.version), 1_u64);
        self.add(READY, &none, status.ready);
        self.add(PROBLEMS, &none, status.problems.len() as u64);
        for problem in &status.problems {
            self.add(PROBLEM, &none.with("part", &problem.part), 1_u64);
        }
        self.add(UNKNOWN_HOOKS, &none, status.unknown_hook_events);
        self.add(GATEWAYS, &none, status.gateways);
        self.add(LAST_RELOAD, &none, status.reload_error.is_empty());
        self.add(ON_LAST_GOOD, &none, status.on_last_good);
        self.add(UNROUTABLE, &none, status.unroutable_events);
        self.add(DROPPED_LOG_LINES, &none, status.dropped_log_lines);
        for profile in &status.profiles {
            let labels = none.with("profile", &profile.name);
            self.add_time(LAST_EVENT, &labels, profile.last_event_unix_nano);
            for plugin in &profile.plugins {
                self.add_plugin(&labels.with("plugin", &plugin.name), plugin);
            }
        }
    }

    fn add_plugin(&mut self, labels: &Labels, plugin: &PluginStatus) {
        let is_degraded = plugin.state == "degraded";
        self.add(UP, labels, plugin.state == "ready" || is_degraded);
        self.add(DEGRADED, labels, is_degraded);
        self.add(REPLICAS, labels, plugin.replicas);
        self.add(RESTARTS, labels, plugin.restarts);
        self.add(BYPASSED, labels, plugin.bypass.is_some());
        self.add(QUEUED, labels, plugin.queued);
        self.add(RETRYING, labels, plugin.retrying);
        self.add(WARNINGS, labels, plugin.warnings.len() as u64);
        self.add(DROPPED, labels, plugin.dropped);
        self.add(UNCOUNTED_GAPS, labels, plugin.uncounted_gaps);
        for hook in &plugin.hooks {
            self.add_hook(&labels.with_hook(&hook.hook, hook.shadow), hook);
            for counted in &hook.rules {
                let labels = labels.with_hook(&hook.hook, hook.shadow || counted.shadow);
                let labels = labels.with("rule", &counted.rule);
                self.add(
                    RULE_VERDICTS,
                    &labels.with("verdict", &counted.verdict),
                    counted.count,
                );
            }
        }
    }

    fn add_hook(&mut self, labels: &Labels, hook: &HookStatus) {
        let has_role = |name: &str| hook.roles.iter().any(|role| role == name);
        if hook.roles.iter().any(|role| role != "observe") {
            self.add(CALLS, labels, hook.calls);
            self.add(BYPASSED_CALLS, labels, hook.bypassed);
            self.add(BREAKER_OPEN, labels, hook.breaker_open);
            self.add(VERDICTS, &labels.with("verdict", "block"), hook.blocks);
            self.add(VERDICTS, &labels.with("verdict", "ask"), hook.asks);
            self.add(VERDICTS, &labels.with("verdict", "rewrite"), hook.rewrites);
        }
        // A tracker is also sent events, namely the closes that the broker makes.
        if has_role("observe") || hook.observed > 0 {
            self.add(OBSERVED, labels, hook.observed);
            self.add(RETRIES, labels, hook.retries);
        }
        self.add_time(LAST_DELIVERY, labels, hook.last_delivery_unix_nano);

        // A failure is labelled with the plugin's strongest role, which is what an alert asks for.
        let mut by_strength = ["veto", "transform", "track", "observe"].into_iter();
        let role = by_strength.find(|role| has_role(role));
        let labels = labels.with("role", role.unwrap_or_default());
        for (cause, &count) in &hook.failures_by_cause {
            self.add(FAILURES, &labels.with("cause", cause), count);
        }
        for (cause, &count) in &hook.failed_open_by_cause {
            self.add(FAIL_OPEN, &labels.with("cause", cause), count);
        }
    }

    /// The status has only percentiles, so the histograms come from the deployment itself.
    fn add_latencies(&mut self, deployment: &Deployment) {
        for profile in deployment.profiles() {
            let members = profile.members.iter();
            for subscriber in members.flat_map(|member| &member.subscribers) {
                let latency = subscriber.counts.latency();
                if latency.calls() == 0 {
                    continue;
                }
                let subscription = &subscriber.subscription;
                let labels = Labels::default()
                    .with("profile", profile.name())
                    .with("plugin", subscription.plugin())
                    .with_hook(&subscription.hook, subscription.is_shadow);
                let mut sample = proto::Metric::from_label(labels.0);
                sample.set_histogram(histogram(&latency));
                self.push(CALL_DURATION, sample);
            }
        }
    }

    /// Adds a sample of a counter or a gauge.
    fn add(&mut self, metric: Metric, labels: &Labels, value: impl Into<u64>) {
        let Metric(_, kind, _) = metric;
        let value = value.into() as f64;
        let mut sample = proto::Metric::from_label(labels.0.clone());
        if kind == COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            sample.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            sample.set_gauge(gauge);
        }
        self.push(metric, sample);
    }

    /// Adds a time in whole seconds, if there is one.
    fn add_time(&mut self, metric: Metric, labels: &Labels, unix_nano: Option<i64>) {
        if let Some(unix_nano) = unix_nano {
            self.add(metric, labels, unix_nano.unsigned_abs() / 1_000_000_000);
        }
    }

    fn push(&mut self, Metric(name, kind, help): Metric, sample: proto::Metric) {
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("hookwire_{name}"));
            family.set_field_type(kind);
            family.set_help(help.to_owned());
            family
        });
        family.mut_metric().push(sample);
    }
}

/// The encoder adds the last bucket, `+Inf`, from the count.
fn histogram(latency: &Latency) -> proto::Histogram {
    let mut buckets = Vec::new();
    let mut cumulative = 0;
    for (bound_micros, calls) in LATENCY_BOUNDS.into_iter().zip(latency.buckets) {
        cumulative += calls;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound_micros as f64 / 1e6);
        bucket.set_cumulative_count(cumulative);
        buckets.push(bucket);
    }
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(latency.calls());
    histogram.set_sample_sum(latency.total.as_secs_f64());
    histogram
}
