//! The list of sessions, and the timeline of one.

use anyhow::anyhow;
use axum::{
    Json,
    extract::{Query, State},
};
use hookwire_history::text_field;
use hookwire_home::Home;
use hookwire_proto::{
    text::abridged,
    v1::{LogEntry, LogOrder, LogRequest, Session, SessionsRequest},
};
use serde::{Deserialize, Serialize};

use super::{Chosen, Reply, decisions::outcome, millis};
use crate::cli::past::{
    HistoryClient, caveats,
    story::{Step, intervention},
};

const PAGE_ROWS: u32 = 50;
const MAX_TEXT_BYTES: usize = 4000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Paging {
    text: String,
    cursor: Option<i64>,
}

#[derive(Serialize)]
pub(super) struct Page {
    sessions: Vec<Session>,
    next: Option<i64>,
    caveats: Vec<String>,
}

pub(super) async fn list(
    State(home): State<Home>,
    Query(chosen): Query<Chosen>,
    Query(paging): Query<Paging>,
) -> Reply<Page> {
    let request = SessionsRequest {
        selection: Some(chosen.selection()),
        text: paging.text,
        cursor: paging.cursor,
        limit: PAGE_ROWS,
    };
    let page = HistoryClient::connect(&home)
        .await?
        .sessions(request)
        .await?;
    let mut coverage = page.coverage.unwrap_or_default();
    if page.next.is_some() {
        caveats::omit_pruning(&mut coverage);
    }
    Ok(Json(Page {
        sessions: page.sessions,
        next: page.next,
        caveats: caveats::of(&coverage, &chosen.selection()),
    }))
}

#[derive(Serialize)]
pub(super) struct Timeline {
    /// The session and those of its subagents.
    sessions: Vec<Session>,
    moments: Vec<Moment>,
    next: Option<i64>,
    caveats: Vec<String>,
}

/// A step of the story, with what the page needs to place it.
#[derive(Serialize)]
struct Moment {
    #[serde(flatten)]
    step: Step,
    position: i64,
    time: i64,
    session: String,
    /// Joins a result to its call.
    call: String,
    /// For the start of a subagent: its session.
    child: String,
    /// These two are present if a plugin has done more than allow the event.
    outcome: Option<&'static str>,
    intervention: Option<String>,
}

pub(super) async fn show(
    State(home): State<Home>,
    Query(chosen): Query<Chosen>,
    Query(paging): Query<Paging>,
) -> Reply<Timeline> {
    let mut client = HistoryClient::connect(&home).await?;
    let request = SessionsRequest {
        selection: Some(chosen.selection()),
        ..SessionsRequest::default()
    };
    let sessions = client.sessions(request).await?.sessions;
    if chosen.session.is_empty() || sessions.is_empty() {
        let missing = "the history has no such session; it may have been pruned or forgotten";
        return Err(anyhow!(missing).into());
    }
    let request = LogRequest {
        selection: Some(chosen.selection()),
        order: LogOrder::OldestFirst.into(),
        // The broker has just waited for its queue, and with a cursor does not do so again.
        cursor: paging.cursor.or(Some(0)),
        ..LogRequest::default()
    };
    let page = client.log(request).await?;
    Ok(Json(Timeline {
        sessions,
        moments: page.entries.into_iter().filter_map(moment).collect(),
        next: page.next,
        caveats: caveats::of(&page.coverage.unwrap_or_default(), &chosen.selection()),
    }))
}

fn moment(entry: LogEntry) -> Option<Moment> {
    let event = entry.event?;
    let mut step = Step::of(&event)?;
    step.text = abridged(&step.text, MAX_TEXT_BYTES);
    let intervention = event.decision.as_deref().and_then(intervention);
    let decision = event.decision.as_deref().filter(|_| intervention.is_some());
    Some(Moment {
        step,
        position: entry.position,
        time: millis(event.time_unix_nano),
        session: entry.session_id,
        child: text_field(&event, "child_session_id"),
        outcome: decision.map(outcome),
        intervention,
        call: event.call_id,
    })
}
