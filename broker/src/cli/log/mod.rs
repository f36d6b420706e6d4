//! `hookwire log`: prints past events, with the oldest first.

mod printer;

use std::{
    num::NonZeroU64,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use hookwire_history::{OUTCOMES, unix_nanos_at};
use hookwire_home::Home;
use hookwire_proto::{
    catalogue::Catalogue,
    names,
    text::printable,
    unix_nanos,
    v1::{Coverage, EventFilter, LogOrder, LogRequest, Selection, SessionsRequest},
};
use tokio::time::sleep;

use self::printer::{Printer, Style};
use super::{
    output::say_aside,
    past::{
        HistoryClient, Pages, caveats,
        period::{SelectionArgs, TIMES},
    },
};

const DEFAULT_LIMIT: u64 = 100;
const FOLLOW_EVERY: Duration = Duration::from_millis(200);
/// An event has the time at which its call began, and is stored only once that call is decided.
const FOLLOW_GRACE: Duration = Duration::from_secs(6);

#[derive(clap::Args)]
#[command(after_help = format!(
    "{TIMES}\n\nExample:\n  hookwire log --verdict block --since yesterday --until today"
))]
pub(super) struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Only this hook; may be repeated, as may the next four
    #[arg(long)]
    hook: Vec<String>,
    /// Only this tool, or the tools that match this glob
    #[arg(long)]
    tool: Vec<String>,
    /// Only decisions in which this plugin took part
    #[arg(long)]
    plugin: Vec<String>,
    /// Only decisions to which this rule objected, even as a shadow
    #[arg(long)]
    rule: Vec<String>,
    /// Only decisions with this verdict, or with a step of this kind
    #[arg(long, value_parser = PossibleValuesParser::new(OUTCOMES))]
    verdict: Vec<String>,
    /// Only events that hold this text, in upper or lower case; it is no pattern
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only the newest N events [default: 100, or all with --json or --session]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<NonZeroU64>,
    /// Go on to print each new event
    #[arg(long, short)]
    follow: bool,
    /// Print the lines of an event file
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let mut selection = args.selection.selection()?;
    let filter = EventFilter {
        hooks: args.hook,
        tools: args.tool,
        plugins: args.plugin,
        rules: args.rule,
        outcomes: args.verdict,
        text: args.grep.unwrap_or_default(),
    };
    let is_filtered = filter != EventFilter::default();
    let has_session = !selection.session_id.is_empty();
    let style = match args.json {
        true => Style::Json,
        false if has_session && !is_filtered => Style::Story,
        false => Style::Lines,
    };
    // A script can rely on the `session_id` of each line.
    selection.with_related = style != Style::Json;
    let default_limit = (!args.json && !has_session).then_some(DEFAULT_LIMIT);

    let mut listing = Listing {
        client: HistoryClient::connect(home).await?,
        // Among a few chosen events, gaps would crowd out what was asked for.
        printer: Printer::new(style, &selection.session_id, !is_filtered),
        limit: args.limit.map(NonZeroU64::get).or(default_limit),
        arrivals: None,
        shown_since: 0,
    };
    let request = LogRequest {
        selection: Some(selection.clone()),
        filter: Some(filter),
        ..LogRequest::default()
    };
    let mut is_cut = false;
    for request in listing.split_by_profile(style, &request).await? {
        is_cut |= listing.print(request).await?;
    }

    if is_cut && args.limit.is_none() {
        say_aside!("note: These are the newest {DEFAULT_LIMIT} events. For more, use --limit.");
    } else if listing.printer.is_empty() && !args.follow {
        say_aside!("No events match.");
        note_misspellings(&request.filter.clone().unwrap_or_default());
    }
    if args.json && has_session {
        listing.note_subagents(selection).await?;
    }
    if args.follow {
        listing.follow(home, request).await?;
    }
    Ok(())
}

/// A misspelt name would look like a period in which nothing has happened.
fn note_misspellings(filter: &EventFilter) {
    let hooks = &Catalogue::bundled().hooks;
    for hook in filter.hooks.iter().filter(|it| !hooks.contains_key(*it)) {
        say_aside!(
            "note: {}",
            names::unknown("hook", hook, hooks.keys().map(String::as_str))
        );
    }
    if [&filter.tools, &filter.plugins, &filter.rules]
        .iter()
        .any(|it| !it.is_empty())
    {
        say_aside!("note: The name of a tool, a plugin or a rule must be exact, also in its case.");
    }
}

struct Listing {
    client: HistoryClient,
    printer: Printer,
    limit: Option<u64>,
    /// How far the history had got when it was first asked.
    arrivals: Option<i64>,
    /// The limit has left out what came before this time.
    shown_since: i64,
}

impl Listing {
    /// Profiles may use the same id for a session, and each of those has a story of its own.
    async fn split_by_profile(
        &mut self,
        style: Style,
        all: &LogRequest,
    ) -> Result<Vec<LogRequest>> {
        let mut requests = Vec::new();
        if style == Style::Story {
            let mut selection = all.selection.clone().unwrap_or_default();
            selection.with_related = false;
            let request = SessionsRequest {
                selection: Some(selection),
                ..SessionsRequest::default()
            };
            for session in self.client.sessions(request).await?.sessions.iter().rev() {
                let mut request = all.clone();
                request.selection.get_or_insert_default().profiles = vec![session.profile.clone()];
                requests.push(request);
            }
        }
        if requests.is_empty() {
            requests.push(all.clone());
        }
        Ok(requests)
    }

    async fn note_subagents(&mut self, mut selection: Selection) -> Result<()> {
        selection.with_related = true;
        let own = selection.session_id.clone();
        let request = SessionsRequest {
            selection: Some(selection),
            ..SessionsRequest::default()
        };
        for session in self.client.sessions(request).await?.sessions {
            if session.session_id != own {
                let id = printable(&session.session_id);
                say_aside!("note: Its subagent {id} is a session of its own, and is left out.");
            }
        }
        Ok(())
    }

    /// Prints the events of `request`, and returns whether the limit has left any out.
    async fn print(&mut self, mut request: LogRequest) -> Result<bool> {
        let selection = request.selection.clone().unwrap_or_default();
        let start = match self.limit {
            Some(limit) => self.start_of_newest(&request, limit).await?,
            None => None,
        };
        if let Some(position) = start {
            // With a cursor, the broker does not wait for its queue again. The time leaves out the
            // gaps and the pruning that lie before it.
            request.cursor = Some(position - 1);
            self.shown_since = unix_nanos_at(position);
            request.selection.get_or_insert_default().since_unix_nano = Some(self.shown_since);
        }
        request.set_order(LogOrder::OldestFirst);
        request.arrivals = self.arrivals;

        let mut coverage = Coverage::default();
        let mut pages = Pages::new(&self.client, request);
        while let Some(page) = pages.next().await? {
            self.arrivals.get_or_insert(page.arrivals);
            coverage = page.coverage.unwrap_or_default();
            self.printer.print(page.entries, &coverage.gaps)?;
        }
        let unshown = self.printer.take_remaining_gaps()?;
        if unshown.is_empty() && coverage.gaps.len() as u64 == coverage.gap_count {
            coverage.gap_count = 0;
        }
        caveats::print(&coverage, &selection);
        Ok(start.is_some())
    }

    /// Returns the position of the event that is `limit` from the end, unless that is the first. No
    /// event is kept on the way, so a large limit takes no memory.
    async fn start_of_newest(&mut self, request: &LogRequest, limit: u64) -> Result<Option<i64>> {
        let mut request = request.clone();
        let mut wanted = limit;
        loop {
            request.limit = wanted.try_into().unwrap_or(u32::MAX);
            request.arrivals = self.arrivals;
            let page = self.client.log(request.clone()).await?;
            self.arrivals.get_or_insert(page.arrivals);
            request.cursor = page.next;
            wanted = wanted.saturating_sub(page.entries.len() as u64);
            match page.entries.last() {
                _ if page.next.is_none() => return Ok(None),
                Some(oldest) if wanted == 0 => return Ok(Some(oldest.position)),
                _ => {}
            }
        }
    }

    /// Prints each event as it is stored. That ends soon after the time of `--until`, if there is one.
    async fn follow(&mut self, home: &Home, mut request: LogRequest) -> Result<()> {
        request.set_order(LogOrder::Arrival);
        let mut cursor = self.arrivals.unwrap_or_default();
        let mut problem = None;
        let until = request.selection.as_ref().and_then(|it| it.until_unix_nano);
        loop {
            let settled = unix_nanos(SystemTime::now() - FOLLOW_GRACE);
            let is_over = until.is_some_and(|until| until <= settled);
            request.cursor = Some(cursor);
            let page = match self.client.log(request.clone()).await {
                Ok(page) => page,
                // The broker may be restarting, and meanwhile the file answers.
                Err(_) => {
                    self.client = HistoryClient::connect(home).await?;
                    self.client.log(request.clone()).await?
                }
            };
            let mut coverage = page.coverage.unwrap_or_default();
            coverage
                .gaps
                .retain(|gap| gap.time_unix_nano >= self.shown_since);
            self.printer.print(page.entries, &coverage.gaps)?;
            for gap in self.printer.take_remaining_gaps()? {
                say_aside!(
                    "note: In profile {}, {}.",
                    gap.profile,
                    caveats::describe_gap(&gap)
                );
            }
            let before = problem.replace(coverage.problem.clone());
            if before.is_some_and(|it| it != coverage.problem)
                && let Some(caveat) = caveats::describe_problem(&coverage)
            {
                say_aside!("note: {caveat}");
            }
            cursor = page.next.unwrap_or(page.arrivals);
            if page.next.is_none() {
                if is_over {
                    for caveat in caveats::of_backlog(&coverage) {
                        say_aside!("note: {caveat}");
                    }
                    return Ok(());
                }
                sleep(FOLLOW_EVERY).await;
                if matches!(self.client, HistoryClient::File(_)) {
                    self.client = HistoryClient::connect(home).await?;
                }
            }
        }
    }
}
