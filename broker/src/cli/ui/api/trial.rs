//! Trying a command against the guards in force, and a rule against the history.
//!
//! An edited rule is compiled and run in this process, so nothing that is typed reaches the broker's
//! configuration, or takes its time.

use std::time::Duration;

use anyhow::anyhow;
use axum::{
    Json,
    extract::{Query, State},
};
use hookwire_home::Home;
use hookwire_plugins::Rehearsal;
use hookwire_proto::{
    json,
    v1::{Consideration, Event, EventFilter, ExplainRequest, LogEntry, LogRequest, Verdict},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{
    Chosen, Reply,
    decisions::{Row, outcome},
    line,
    policies::{policies, service},
    rewrite,
};
use crate::cli::{
    client,
    past::{HistoryClient, caveats},
    trial_broker,
};

/// A hook's budget is usually 5 s.
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize)]
pub(super) struct Rule {
    plugin: String,
    name: String,
    yaml: String,
}

/// Lists the rules that a profile has in force.
pub(super) async fn rules(
    State(home): State<Home>,
    Query(chosen): Query<Chosen>,
) -> Reply<Vec<Rule>> {
    let mut rules = Vec::new();
    for policy in policies(&home, &chosen.profile.unwrap_or_default()).await? {
        for (name, yaml) in Rehearsal::rules_of(&policy) {
            let plugin = policy.plugin.clone();
            rules.push(Rule { plugin, name, yaml });
        }
    }
    Ok(Json(rules))
}

#[derive(Deserialize)]
pub(super) struct Call {
    profile: String,
    command: String,
    cwd: String,
}

#[derive(Serialize)]
pub(super) struct Explained {
    outcome: &'static str,
    plugin: String,
    rule: String,
    message: String,
    diff: Option<Vec<rewrite::Line>>,
    explanation: Vec<Consideration>,
}

/// Has the guards in force judge a command, which nobody runs.
pub(super) async fn try_call(State(home): State<Home>, Json(call): Json<Call>) -> Reply<Explained> {
    let args = json!({"command": call.command}).to_string();
    let mut source = trial_broker::event_source("ui")?;
    match call.cwd.trim() {
        "" => {}
        cwd if cwd.starts_with('/') => cwd.clone_into(&mut source.cwd),
        _ => return Err(anyhow!("the folder must be an absolute path").into()),
    }
    let event = Event {
        payload: [
            ("tool_name".to_owned(), json::string("terminal")),
            ("args".to_owned(), args.clone().into()),
        ]
        .into(),
        source: Some(source),
        ..Event::new("pre_tool_call", call.profile)
    };
    let mut service = service(&home).await?;
    let explaining = service.explain(ExplainRequest { event: Some(event) });
    let response = client::answer(EXPLAIN_TIMEOUT, explaining).await?;

    let decision = response.decision.unwrap_or_default();
    let rewritten = decision.value.as_deref().map(hookwire_history::parse);
    let mut explanation = response.explanation;
    // No observer hears of a dry run.
    explanation.retain(|it| it.outcome != "queued");
    Ok(Json(Explained {
        outcome: outcome(&decision),
        diff: rewritten.map(|value| rewrite::diff(args.as_bytes(), &value)),
        plugin: decision.decided_by,
        rule: decision.rule,
        message: decision.message,
        explanation,
    }))
}

#[derive(Deserialize)]
pub(super) struct Draft {
    rule: String,
    cursor: Option<i64>,
}

/// What a rule does to one page of the history.
#[derive(Default, Serialize)]
pub(super) struct Rehearsed {
    mistakes: Vec<String>,
    warnings: Vec<String>,
    tried: u64,
    /// The calls whose arguments were not recorded.
    incomplete: u64,
    hits: Vec<Hit>,
    next: Option<i64>,
    caveats: Vec<String>,
}

/// A call that the rule would stop, or that it stopped and no longer would.
#[derive(Serialize)]
struct Hit {
    #[serde(flatten)]
    row: Row,
    would: &'static str,
    /// Why the rule cannot be evaluated, if it cannot.
    failure: String,
}

pub(super) async fn try_rule(
    State(home): State<Home>,
    Query(chosen): Query<Chosen>,
    Json(draft): Json<Draft>,
) -> Reply<Rehearsed> {
    // A policy supplies only the folders that `hookwire_home` and `host_home` stand for.
    let like = policies(&home, chosen.profile.as_deref().unwrap_or_default()).await;
    let like = like.unwrap_or_default().pop().unwrap_or_default();
    let rehearsal = match spawn_blocking(move || Rehearsal::new(&draft.rule, &like)).await? {
        Ok(rehearsal) => rehearsal,
        Err(mistakes) => {
            return Ok(Json(Rehearsed {
                mistakes,
                ..Rehearsed::default()
            }));
        }
    };
    let request = LogRequest {
        selection: Some(chosen.selection()),
        filter: Some(EventFilter {
            hooks: rehearsal.hooks(),
            ..EventFilter::default()
        }),
        cursor: draft.cursor,
        ..LogRequest::default()
    };
    let page = HistoryClient::connect(&home).await?.log(request).await?;
    Ok(Json(Rehearsed {
        next: page.next,
        caveats: caveats::of(&page.coverage.unwrap_or_default(), &chosen.selection()),
        ..spawn_blocking(move || rehearse(&rehearsal, &page.entries)).await?
    }))
}

fn rehearse(rehearsal: &Rehearsal, entries: &[LogEntry]) -> Rehearsed {
    let mut rehearsed = Rehearsed {
        warnings: rehearsal.warnings(),
        ..Rehearsed::default()
    };
    for (entry, event) in entries
        .iter()
        .filter_map(|it| Some((it, it.event.as_ref()?)))
    {
        if event.hook == "pre_tool_call" && !event.payload.contains_key("args") {
            rehearsed.incomplete += 1;
            continue;
        }
        rehearsed.tried += 1;
        let (verdict, failure) = match rehearsal.judge(event) {
            Ok(answer) => (answer.verdict(), String::new()),
            Err(why) => (Verdict::Unspecified, line(why)),
        };
        let recorded_rule = event.decision.as_ref().map_or("", |it| &it.rule);
        if verdict != Verdict::Allow || rehearsal.names().any(|name| name == recorded_rule) {
            rehearsed.hits.push(Hit {
                row: Row::of(entry, event),
                would: verdict.name().unwrap_or("failed"),
                failure,
            });
        }
    }
    rehearsed
}
