//! Reads past events with their ids, sources and decisions, from a file or from the history.

use std::{path::PathBuf, vec};

use anyhow::Result;
use hookwire_home::Home;
use hookwire_proto::v1::{
    Coverage, Event, EventFilter, LogEntry, LogOrder, LogRequest, Plan, Selection,
};

use super::file;
use crate::cli::{
    past::{HistoryClient, Pages, caveats, period::date_and_time},
    recording::Lines,
};

pub(super) enum Origin {
    File(PathBuf),
    History(Selection),
}

pub(super) enum Events {
    File(Lines<'static>),
    History(Box<Stored>),
}

pub(super) struct Stored {
    selection: Selection,
    pages: Pages,
    page: vec::IntoIter<LogEntry>,
    coverage: Coverage,
}

pub(super) struct PastEvent {
    /// Where the event is, for the reader: its line, or its time.
    pub(super) place: String,
    pub(super) event: Event,
}

impl Events {
    /// With a `plan`, a file may have only its hooks, and the history gives only those of them that
    /// plugins can decide.
    pub(super) async fn open(home: &Home, origin: Origin, plan: Option<&Plan>) -> Result<Self> {
        let selection = match origin {
            Origin::History(selection) => selection,
            Origin::File(path) => {
                let checked = file::check(file::open(&path)?, &path, plan)?;
                return Ok(Self::File(Lines::new(checked)?.keeping_the_past()));
            }
        };
        let request = LogRequest {
            selection: Some(selection.clone()),
            filter: plan.map(|plan| EventFilter {
                hooks: decidable_hooks(plan),
                ..EventFilter::default()
            }),
            order: LogOrder::OldestFirst.into(),
            ..LogRequest::default()
        };
        Ok(Self::History(Box::new(Stored {
            selection,
            pages: Pages::new(&HistoryClient::connect(home).await?, request),
            page: vec::IntoIter::default(),
            coverage: Coverage::default(),
        })))
    }

    pub(super) async fn next(&mut self) -> Result<Option<PastEvent>> {
        match self {
            Self::File(lines) => {
                let Some(line) = lines.next().transpose()? else {
                    return Ok(None);
                };
                Ok(Some(PastEvent {
                    place: format!("line {}", line.number),
                    event: line.checked_event()?,
                }))
            }
            Self::History(stored) => stored.next().await,
        }
    }

    /// Says what the history lacks of the period.
    pub(super) fn print_caveats(&self) {
        if let Self::History(stored) = self {
            caveats::print(&stored.coverage, &stored.selection);
        }
    }
}

impl Stored {
    async fn next(&mut self) -> Result<Option<PastEvent>> {
        loop {
            if let Some(entry) = self.page.next() {
                let event = entry.event.unwrap_or_default();
                let place = date_and_time(event.time_unix_nano);
                return Ok(Some(PastEvent { place, event }));
            }
            let Some(page) = self.pages.next().await? else {
                return Ok(None);
            };
            self.page = page.entries.into_iter();
            self.coverage = page.coverage.unwrap_or_default();
        }
    }
}

/// Returns the hooks that have a value to judge, and any other that `plan` has a plugin decide.
fn decidable_hooks(plan: &Plan) -> Vec<String> {
    let is_decided = |hook: &String| {
        let profiles = plan.profiles.values().chain(&plan.unlisted_profile);
        let mut wanted = profiles.filter_map(|profile| profile.hooks.get(hook));
        wanted.any(|wanted| !wanted.deciders.is_empty())
    };
    let hooks = plan.hooks.iter();
    hooks
        .filter(|(hook, traits)| !traits.field.is_empty() || is_decided(hook))
        .map(|(hook, _)| hook.clone())
        .collect()
}
