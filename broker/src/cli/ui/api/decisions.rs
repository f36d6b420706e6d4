//! The list of decisions, and all that is known of one.

use std::collections::BTreeMap;

use anyhow::Context;
use axum::{
    Json,
    extract::{Query, State},
};
use hookwire_history::{field, subject};
use hookwire_home::Home;
use hookwire_plugins::Rehearsal;
use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Decision, Event, EventFilter, LogEntry, LogOrder, LogRequest, Policy, Step, Verdict},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{Chosen, Reply, line, millis, policies::policies, rewrite};
use crate::cli::past::{HistoryClient, caveats};

const PAGE_ROWS: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    /// Outcomes, with commas between.
    verdict: Option<String>,
    hook: Option<String>,
    tool: Option<String>,
    plugin: Option<String>,
    rule: Option<String>,
    text: String,
    /// For an older page: the `next` of the page before.
    cursor: Option<i64>,
    /// For what is new: the `arrivals` of the last answer.
    after: Option<i64>,
}

#[derive(Serialize)]
pub(super) struct Page {
    rows: Vec<Row>,
    next: Option<i64>,
    arrivals: i64,
    caveats: Vec<String>,
}

/// A decision in a list.
#[derive(Serialize)]
pub(super) struct Row {
    position: i64,
    time: i64,
    profile: String,
    session: String,
    hook: String,
    tool: String,
    subject: String,
    outcome: &'static str,
    plugin: String,
    rule: String,
}

impl Row {
    pub(super) fn of(entry: &LogEntry, event: &Event) -> Self {
        let decision = event.decision.as_deref();
        let actor = decision.and_then(|decision| {
            let step = decision
                .steps
                .iter()
                .find(|it| outcome_of_step(it) == outcome(decision));
            let named = Some(&decision.decided_by).filter(|it| !it.is_empty());
            named.or(step.map(|step| &step.plugin))
        });
        Self {
            position: entry.position,
            time: millis(event.time_unix_nano),
            profile: event.profile.clone(),
            session: entry.session_id.clone(),
            hook: event.hook.clone(),
            tool: line(event.tool.clone()),
            subject: line(subject(event)),
            outcome: decision.map_or("allow", outcome),
            plugin: actor.cloned().unwrap_or_default(),
            rule: decision.map(|it| it.rule.clone()).unwrap_or_default(),
        }
    }
}

/// Names what matters most about a decision, in the words of the history's filter.
pub(super) fn outcome(decision: &Decision) -> &'static str {
    if decision.verdict() != Verdict::Allow {
        return decision.verdict().name().unwrap_or("failed");
    }
    let has = |outcome: &&str| {
        decision
            .steps
            .iter()
            .any(|it| outcome_of_step(it) == *outcome)
    };
    let notable = ["failed", "bypassed", "rewrite", "shadow"];
    notable.into_iter().find(has).unwrap_or("allow")
}

fn outcome_of_step(step: &Step) -> &'static str {
    match step.verdict().name() {
        _ if step.bypassed => "bypassed",
        Some("allow") if step.changed => "rewrite",
        Some("allow") if !step.shadow_rules.is_empty() => "shadow",
        verdict => verdict.unwrap_or("failed"),
    }
}

pub(super) async fn list(
    State(home): State<Home>,
    Query(chosen): Query<Chosen>,
    Query(filters): Query<Filters>,
) -> Reply<Page> {
    let outcomes = filters.verdict.as_deref().unwrap_or("allow,ask,block");
    let order = match filters.after {
        Some(_) => LogOrder::Arrival,
        None => LogOrder::Unspecified,
    };
    let request = LogRequest {
        selection: Some(chosen.selection()),
        filter: Some(EventFilter {
            hooks: Vec::from_iter(filters.hook),
            tools: Vec::from_iter(filters.tool),
            plugins: Vec::from_iter(filters.plugin),
            rules: Vec::from_iter(filters.rule),
            outcomes: outcomes.split(',').map(str::to_owned).collect(),
            text: filters.text,
        }),
        order: order.into(),
        cursor: filters.after.or(filters.cursor),
        limit: PAGE_ROWS,
        arrivals: None,
    };
    let page = HistoryClient::connect(&home).await?.log(request).await?;
    let rows = page.entries.iter();
    let mut coverage = page.coverage.unwrap_or_default();
    if page.next.is_some() {
        caveats::omit_pruning(&mut coverage);
    }
    Ok(Json(Page {
        rows: rows
            .filter_map(|entry| Some(Row::of(entry, entry.event.as_ref()?)))
            .collect(),
        next: page.next,
        arrivals: page.arrivals,
        caveats: caveats::of(&coverage, &chosen.selection()),
    }))
}

#[derive(Deserialize)]
pub(super) struct Position {
    position: i64,
}

#[derive(Serialize)]
pub(super) struct Detail {
    #[serde(flatten)]
    row: Row,
    message: String,
    context: String,
    /// The name of the field that was judged.
    field: String,
    /// Each field of the payload, as text.
    payload: BTreeMap<String, String>,
    omitted: Vec<String>,
    parts: Vec<Part>,
    /// Absent if nothing was rewritten, or if the original was not recorded.
    diff: Option<Vec<rewrite::Line>>,
    is_rewritten: bool,
    /// The rule as the configuration has it now, if it still does.
    rule_yaml: Option<String>,
    /// What a policy works out about the call now. The history does not keep facts.
    facts: BTreeMap<&'static str, Value>,
}

/// One plugin's part in a decision.
#[derive(Serialize)]
struct Part {
    plugin: String,
    outcome: &'static str,
    detail: String,
    micros: u64,
}

pub(super) async fn show(
    State(home): State<Home>,
    Query(Position { position }): Query<Position>,
) -> Reply<Detail> {
    let request = LogRequest {
        order: LogOrder::OldestFirst.into(),
        cursor: Some(position.saturating_sub(1)),
        limit: 1,
        ..LogRequest::default()
    };
    let mut page = HistoryClient::connect(&home).await?.log(request).await?;
    let entry = page.entries.pop().filter(|it| it.position == position);
    let mut entry = entry.context(
        "the history has no such event; it may have been pruned or forgotten, or be another profile's",
    )?;
    let event = entry.event.take().unwrap_or_default();
    // Without a broker the page lacks the rule's text, and says so.
    let policies = policies(&home, &event.profile).await.unwrap_or_default();
    Ok(Json(
        spawn_blocking(move || detail(&entry, &event, &policies)).await?,
    ))
}

fn detail(entry: &LogEntry, event: &Event, policies: &[Policy]) -> Detail {
    let decision = event.decision.as_deref().cloned().unwrap_or_default();
    let hook = Catalogue::bundled().hooks.get(&event.hook);
    let judged = hook.map(|hook| hook.field.clone()).unwrap_or_default();

    let deciding = policies.iter().find(|it| it.plugin == decision.decided_by);
    let mut rules = deciding.into_iter().flat_map(Rehearsal::rules_of);
    let rule = rules.find(|(name, _)| *name == decision.rule && !name.is_empty());
    let like = deciding.or(policies.first()).cloned().unwrap_or_default();
    let names = event.payload.keys();
    Detail {
        row: Row::of(entry, event),
        payload: names
            .map(|name| (name.clone(), rewrite::readable(&field(event, name))))
            .collect(),
        omitted: event.omitted_fields.clone(),
        parts: decision.steps.iter().map(part).collect(),
        diff: decision
            .original
            .as_ref()
            .map(|it| rewrite::diff(it, &field(event, &judged))),
        is_rewritten: decision.steps.iter().any(|step| step.changed),
        rule_yaml: rule.map(|(_, yaml)| yaml),
        facts: Rehearsal::facts(event, &like),
        field: judged,
        context: decision.context.unwrap_or_default(),
        message: decision.message,
    }
}

fn part(step: &Step) -> Part {
    let shadows = step.shadow_rules.iter();
    let shadows = shadows.map(|it| format!("shadow rule {}: {}", it.rule, it.outcome()));
    let mut details = vec![step.rule.clone(), step.failure.clone()];
    details.extend(shadows);
    details.retain(|detail| !detail.is_empty());
    Part {
        plugin: step.plugin.clone(),
        outcome: outcome_of_step(step),
        detail: details.join(", "),
        micros: step.duration_micros,
    }
}
