//! Prints events as lines, as a session's story or as JSON, with each gap in its place.

use std::{
    collections::{HashSet, VecDeque},
    io::{self, BufWriter, Stdout, Write},
};

use hookwire_history::{subject, unix_nanos_at};
use hookwire_proto::{
    text::{abridged, printable},
    v1::{Event, Gap, LogEntry, StoredGap},
};
use hookwire_sdk::event_file;

use crate::{
    cli::past::{
        caveats::describe_gap,
        period::{self, date_and_time},
        story::{Kind, Step, intervention},
    },
    wording,
};

const MAX_TEXT_BYTES: usize = 300;
const MAX_RESULT_BYTES: usize = 120;
const LABEL_WIDTH: usize = 14;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Lines,
    Story,
    Json,
}

pub(super) struct Printer {
    style: Style,
    /// The session that was asked for. In its story, any other is a subagent's.
    session: String,
    shows_gaps: bool,
    output: BufWriter<Stdout>,
    is_empty: bool,
    heading: String,
    /// The subagents in the order of their first appearance, which gives each its number.
    subagents: Vec<String>,
    /// The ids of the gaps that the last page came with. Each page lists them again.
    known_gaps: HashSet<String>,
    waiting_gaps: VecDeque<StoredGap>,
}

impl Printer {
    pub(super) fn new(style: Style, session: &str, shows_gaps: bool) -> Self {
        Self {
            style,
            session: session.to_owned(),
            shows_gaps,
            output: BufWriter::new(io::stdout()),
            is_empty: true,
            heading: String::new(),
            subagents: Vec::new(),
            known_gaps: HashSet::new(),
            waiting_gaps: VecDeque::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Prints a page, with those of `gaps` that are new and come before its last event.
    pub(super) fn print(&mut self, entries: Vec<LogEntry>, gaps: &[StoredGap]) -> io::Result<()> {
        let new_gaps = gaps.iter().filter(|gap| !self.known_gaps.contains(&gap.id));
        self.waiting_gaps.extend(new_gaps.cloned());
        self.known_gaps = gaps.iter().map(|gap| gap.id.clone()).collect();

        for entry in entries {
            self.print_gaps_until(unix_nanos_at(entry.position))?;
            let event = entry.event.unwrap_or_default();
            match self.style {
                Style::Json => write!(self.output, "{}", event_file::event_line(&event))?,
                Style::Lines => self.line(&describe(&event, &entry.session_id))?,
                Style::Story => self.tell(&event, &entry.session_id)?,
            }
            self.is_empty = false;
        }
        self.output.flush()
    }

    /// Prints the gaps after the last event. If gaps are not shown, returns them all instead.
    pub(super) fn take_remaining_gaps(&mut self) -> io::Result<Vec<StoredGap>> {
        self.print_gaps_until(i64::MAX)?;
        self.output.flush()?;
        Ok(self.waiting_gaps.drain(..).collect())
    }

    fn print_gaps_until(&mut self, unix_nano: i64) -> io::Result<()> {
        let is_due = |gap: &StoredGap| gap.time_unix_nano <= unix_nano;
        while self.shows_gaps
            && self.waiting_gaps.front().is_some_and(is_due)
            && let Some(gap) = self.waiting_gaps.pop_front()
        {
            let (time, text) = (gap.time_unix_nano, describe_gap(&gap));
            match self.style {
                Style::Json => write!(self.output, "{}", event_file::gap_line(&as_delivered(gap)))?,
                Style::Lines => {
                    self.line(&format!(
                        "{}  {}  gap: {text}",
                        date_and_time(time),
                        gap.profile
                    ))?;
                }
                Style::Story => self.story_line(Some(time), "", "gap", &text)?,
            }
        }
        Ok(())
    }

    fn tell(&mut self, event: &Event, session: &str) -> io::Result<()> {
        let Some(mut step) = Step::of(event) else {
            return Ok(());
        };
        let time = event.time_unix_nano;
        let day = period::format(time, "%F");
        let heading = format!(
            "Session {} of profile {}, {day} UTC",
            self.session, event.profile
        );
        let is_turn = step.kind == Kind::Message && session == self.session;
        if !self.heading.is_empty() && (is_turn || heading != self.heading) {
            self.line("")?;
        }
        if heading != self.heading {
            self.line(&heading)?;
            self.heading = heading;
        }

        let mut indent = String::new();
        if session != self.session {
            indent = format!("  [{}] ", self.number_of(session));
        }
        if step.kind == Kind::Subagent {
            let child = hookwire_history::text_field(event, "child_session_id");
            step.text = format!(
                "[{}] is session {child}: {}",
                self.number_of(&child),
                step.text
            );
        }
        let room = match step.kind {
            Kind::Result => MAX_RESULT_BYTES,
            _ => MAX_TEXT_BYTES,
        };
        let mut text = abridged(step.text.trim(), room);
        if let Some(micros) = step.micros {
            text += &format!(" ({})", wording::micros(micros));
        }
        self.story_line(Some(time), &indent, &step.label, &text)?;
        match event.decision.as_deref().and_then(intervention) {
            Some(done) => self.story_line(None, &indent, "", &abridged(&done, MAX_TEXT_BYTES)),
            None => Ok(()),
        }
    }

    fn number_of(&mut self, subagent: &str) -> usize {
        let known = self.subagents.iter().position(|it| it == subagent);
        1 + known.unwrap_or_else(|| {
            self.subagents.push(subagent.to_owned());
            self.subagents.len() - 1
        })
    }

    fn story_line(
        &mut self,
        unix_nano: Option<i64>,
        indent: &str,
        label: &str,
        text: &str,
    ) -> io::Result<()> {
        let time = unix_nano.map(|it| period::format(it, "%T"));
        let (time, label) = (time.unwrap_or_default(), abridged(label, MAX_RESULT_BYTES));
        self.line(format!("{time:8}  {indent}{label:LABEL_WIDTH$}  {text}").trim_end())
    }

    fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.output, "{}", printable(text))
    }
}

fn as_delivered(gap: StoredGap) -> Gap {
    Gap {
        id: gap.id,
        profile: gap.profile,
        reason: gap.reason,
        count: gap.count,
        ..Gap::default()
    }
}

/// Describes an event in one line.
fn describe(event: &Event, session: &str) -> String {
    let about = match Step::of(event) {
        Some(step) => step.text,
        None => subject(event),
    };
    let decision = event.decision.as_deref();
    let outcome = decision.map(|it| intervention(it).unwrap_or_else(|| "allowed".to_owned()));
    let parts = [
        date_and_time(event.time_unix_nano),
        event.profile.clone(),
        abridged(session, MAX_RESULT_BYTES),
        event.hook.clone(),
        abridged(&event.tool, MAX_RESULT_BYTES),
        abridged(about.trim(), MAX_RESULT_BYTES),
        outcome.map_or(String::new(), |it| {
            format!("-> {}", abridged(&it, MAX_TEXT_BYTES))
        }),
    ];
    let parts: Vec<String> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("  ")
}
