//! Finds one page of events.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use hookwire_proto::v1::{Event, EventFilter, LogEntry, LogOrder, LogRequest, LogResponse};
use prost::Message;
use rusqlite::Connection;

use super::{History, Resolved, coverage::coverage, page_rows, query::Conditions};
use crate::{
    columns::{self, ALLOW, outcome_bit},
    error::Result,
    text::Needle,
};

const MAX_PAGE_BYTES: usize = 4 << 20;
/// A search that the index does not narrow ends its page after this long, and goes on with the next.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(1);

/// The table that a query goes through, with `events` as `e`.
struct Scan {
    from: &'static str,
    /// The column that has the event's position, and by which SQLite can skip to a time.
    position: &'static str,
    /// The column that gives the order and the cursors.
    key: &'static str,
}

const BY_TIME: Scan = Scan {
    from: "events e",
    position: "e.position",
    key: "e.position",
};
const BY_TEXT: Scan = Scan {
    from: "trigrams t CROSS JOIN events e ON e.position = t.rowid",
    position: "t.rowid",
    key: "t.rowid",
};
const BY_ARRIVAL: Scan = Scan {
    from: "bodies b CROSS JOIN events e ON e.position = b.position",
    position: "e.position",
    key: "b.arrival",
};

impl History {
    /// Returns one page of the events that match.
    pub fn log(&mut self, request: &LogRequest) -> Result<LogResponse> {
        let snapshot = self.connection.transaction()?;
        let selection = request.selection.clone().unwrap_or_default();
        let filter = request.filter.clone().unwrap_or_default();
        let resolved = Resolved::of(&snapshot, &selection)?;
        let needle = Needle::new(&filter.text);

        // A session has few events, and those have an index of their own.
        let text_query = needle.query().filter(|_| resolved.sessions.is_none());
        let (scan, text_query) = match (request.order(), text_query) {
            (LogOrder::Arrival, _) => (BY_ARRIVAL, None),
            (_, Some(query)) => (BY_TEXT, Some(query)),
            (_, None) => (BY_TIME, None),
        };
        let positions = beyond_cursor(&resolved.positions, request);
        let mut conditions = resolved.conditions("e", scan.position, &positions);
        conditions.add_any("trigrams MATCH ?", text_query);
        conditions.add_any("e.arrival <= ?", request.arrivals);
        if resolved.sessions.is_some() && !selection.with_related {
            conditions.add("NOT e.is_inferred");
        }
        add_filter(&mut conditions, &filter)?;

        let mut response = read_page(&snapshot, request, &scan, conditions, &needle)?;
        response.arrivals = snapshot.query_row(
            "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'bodies'",
            [],
            |row| row.get(0),
        )?;
        response.coverage = Some(coverage(&snapshot, &resolved)?);
        Ok(response)
    }
}

/// Of two bounds on one side, SQLite skips to only one. A late page would thus go through all the
/// earlier ones, unless the cursor narrows the period itself.
fn beyond_cursor(&Range { start, end }: &Range<i64>, request: &LogRequest) -> Range<i64> {
    match (request.order(), request.cursor) {
        (LogOrder::Unspecified, Some(cursor)) => start..end.min(cursor),
        (LogOrder::OldestFirst, Some(cursor)) => start.max(cursor)..end,
        _ => start..end,
    }
}

fn add_filter(conditions: &mut Conditions, filter: &EventFilter) -> Result<()> {
    let mut outcomes = 0;
    for outcome in &filter.outcomes {
        outcomes |= outcome_bit(outcome)?;
    }
    if outcomes != 0 {
        conditions.add(format!("e.outcomes & {outcomes}"));
    }
    // SQLite uses the index of notable events only if the query repeats the index's condition.
    if outcomes != 0 && outcomes & ALLOW == 0 {
        conditions.add("e.outcomes > 1");
    }

    let in_list = |name: &String| columns::list_item(name);
    let as_glob = |tool: &String| columns::name(tool).replace('[', "[[]");
    conditions.add_any("e.hook = ?", filter.hooks.iter().cloned());
    conditions.add_any("e.tool GLOB ?", filter.tools.iter().map(as_glob));
    conditions.add_any("instr(e.plugins, ?)", filter.plugins.iter().map(in_list));
    conditions.add_any("instr(e.rules, ?)", filter.rules.iter().map(in_list));
    Ok(())
}

fn read_page(
    connection: &Connection,
    request: &LogRequest,
    scan: &Scan,
    mut conditions: Conditions,
    needle: &Needle,
) -> Result<LogResponse> {
    let Scan { from, key, .. } = scan;
    let (beyond, direction) = match request.order() {
        LogOrder::Unspecified => ("<", "DESC"),
        LogOrder::OldestFirst | LogOrder::Arrival => (">", "ASC"),
    };
    conditions.add_any(&format!("{key} {beyond} ?"), request.cursor);
    let select = format!("SELECT {key}, e.position, e.arrival, e.session FROM {from}");
    let order = format!("ORDER BY {key} {direction}");
    let mut reading = connection.prepare(
        "SELECT event, coalesce((SELECT name FROM sessions WHERE id = ?2), '')
         FROM bodies WHERE arrival = ?1",
    )?;

    let started = Instant::now();
    let mut page = LogResponse::default();
    let mut bytes = 0;
    let mut last_key = None;
    conditions.visit(connection, &select, &order, |row| {
        let keys: (i64, Option<i64>) = (row.get(2)?, row.get(3)?);
        let (body, session_id): (Vec<u8>, String) =
            reading.query_row(keys, |row| Ok((row.get(0)?, row.get(1)?)))?;
        let event = Event::decode(body.as_slice())?;
        let is_match = needle.is_in(&event);

        // The page ends only at a further match, so that the last page has no cursor.
        let is_full = page.entries.len() == page_rows(request.limit) || bytes >= MAX_PAGE_BYTES;
        let is_late = last_key.is_some() && started.elapsed() >= MAX_SEARCH_TIME;
        if (is_match && is_full) || is_late {
            page.next = last_key;
            return Ok(false);
        }
        last_key = Some(row.get(0)?);
        if is_match {
            bytes += body.len();
            page.entries.push(LogEntry {
                position: row.get(1)?,
                event: Some(event),
                session_id,
            });
        }
        Ok(true)
    })?;
    Ok(page)
}
