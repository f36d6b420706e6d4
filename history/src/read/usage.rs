//! Sums the model requests.
//!
//! The sums are made here in one pass. SQLite would first sort all the rows by their keys.

use std::collections::HashMap;

use hookwire_proto::{
    names,
    v1::{UsageRequest, UsageResponse, UsageRow, UsageTotals},
};
use rusqlite::{Connection, OptionalExtension, Row};

use super::{History, Resolved, coverage::coverage};
use crate::{
    columns::COST_UNITS_PER_DOLLAR,
    error::{Error, Result},
};

const KEYS: [&str; 4] = ["profile", "model", "session", "sender"];
const COUNTS: &str = "input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost";
/// The index of the first column after [`COUNTS`].
const FIRST_KEY_COLUMN: usize = 5;
/// More rows would not fit in one response.
const MAX_ROWS: usize = 200_000;
const POSITIONS_PER_SECOND: i64 = 1_000_000;

/// A name that was not asked for is `None`. On some processors, comparing two empty strings takes
/// longer than all the rest of a row.
#[derive(Default, PartialEq, Eq, Hash)]
struct Key {
    period: i64,
    profile: i64,
    session: Option<i64>,
    model: Option<String>,
    sender: Option<String>,
}

/// The totals, with the cost still in its exact form.
#[derive(Default)]
struct Sums {
    totals: UsageTotals,
    cost: i64,
}

impl Sums {
    /// Adds a row that begins with [`COUNTS`].
    fn add(&mut self, request: &Row) -> Result<()> {
        let tokens = |index| request.get::<_, u32>(index).map(u64::from);
        self.totals.requests += 1;
        self.totals.input_tokens += tokens(0)?;
        self.totals.output_tokens += tokens(1)?;
        self.totals.cache_read_tokens += tokens(2)?;
        self.totals.cache_write_tokens += tokens(3)?;
        match request.get(4)? {
            Some(cost) => self.cost = self.cost.saturating_add(cost),
            None => self.totals.unpriced_requests += 1,
        }
        Ok(())
    }

    fn finish(self) -> UsageTotals {
        UsageTotals {
            cost: self.cost as f64 / COST_UNITS_PER_DOLLAR,
            ..self.totals
        }
    }
}

impl History {
    /// Sums the selected requests for each combination of the request's keys.
    pub fn usage(&mut self, request: &UsageRequest) -> Result<UsageResponse> {
        let snapshot = self.connection.transaction()?;
        let resolved = Resolved::of(&snapshot, &request.selection.clone().unwrap_or_default())?;
        if let Some(unknown) = request.keys.iter().find(|it| !KEYS.contains(&it.as_str())) {
            return Err(Error::Invalid(names::unknown("key", unknown, KEYS)));
        }
        let mut columns: Vec<&str> = request.keys.iter().map(String::as_str).collect();
        if columns.contains(&"session") {
            columns.push("profile");
        }
        if request.period_seconds > 0 {
            columns.push("position");
        }

        let mut sums: HashMap<Key, Sums> = HashMap::new();
        let keys: String = columns.iter().map(|it| format!(", {it}")).collect();
        let select = format!("SELECT {COUNTS}{keys} FROM requests r");
        let conditions = resolved.conditions("r", "position", &resolved.positions);
        conditions.visit(&snapshot, &select, "", |row| {
            let key = key_of(row, &columns, request)?;
            sums.entry(key).or_default().add(row)?;
            Ok(sums.len() <= MAX_ROWS)
        })?;
        if sums.len() > MAX_ROWS {
            let message = format!("there are over {MAX_ROWS} rows; choose a shorter period");
            return Err(Error::Invalid(message));
        }

        Ok(UsageResponse {
            rows: named_rows(&snapshot, &resolved, sums)?,
            coverage: Some(coverage(&snapshot, &resolved)?),
        })
    }
}

fn key_of(row: &Row, columns: &[&str], request: &UsageRequest) -> Result<Key> {
    let mut key = Key::default();
    for (index, &column) in (FIRST_KEY_COLUMN..).zip(columns) {
        match column {
            "profile" => key.profile = row.get(index)?,
            "session" => key.session = row.get(index)?,
            "model" => key.model = row.get(index)?,
            "sender" => key.sender = row.get(index)?,
            _ => {
                let seconds = row.get::<_, i64>(index)? / POSITIONS_PER_SECOND;
                let local = seconds + i64::from(request.utc_offset_seconds);
                key.period = seconds - local.rem_euclid(request.period_seconds.into());
            }
        }
    }
    Ok(key)
}

fn named_rows(
    connection: &Connection,
    resolved: &Resolved,
    sums: HashMap<Key, Sums>,
) -> Result<Vec<UsageRow>> {
    // In this order, the lookups below read each page of the sessions once.
    let mut sums = Vec::from_iter(sums);
    sums.sort_unstable_by_key(|(key, _)| key.session);
    let mut naming = connection.prepare("SELECT name FROM sessions WHERE id = ?")?;
    let mut rows = Vec::new();
    for (key, sums) in sums {
        let session_id = naming.query_row([key.session], |row| row.get(0));
        rows.push(UsageRow {
            period_unix_seconds: key.period,
            profile: resolved.profile_name(key.profile),
            session_id: session_id.optional()?.unwrap_or_default(),
            model: key.model.unwrap_or_default(),
            sender: key.sender.unwrap_or_default(),
            totals: Some(sums.finish()),
        });
    }
    rows.sort_by(|one, other| sort_key(one).cmp(&sort_key(other)));
    Ok(rows)
}

/// Empty names are `None`, as in [`Key`].
fn sort_key(row: &UsageRow) -> (i64, [Option<&String>; 4]) {
    let names = [&row.profile, &row.model, &row.session_id, &row.sender];
    let names = names.map(|name| (!name.is_empty()).then_some(name));
    (row.period_unix_seconds, names)
}

pub(super) fn totals_of_sessions(connection: &Connection, sessions: &[i64]) -> Result<UsageTotals> {
    let select = format!("SELECT {COUNTS} FROM requests WHERE session = ?");
    let mut reading = connection.prepare_cached(&select)?;
    let mut sums = Sums::default();
    for session in sessions {
        let mut requests = reading.query([session])?;
        while let Some(request) = requests.next()? {
            sums.add(request)?;
        }
    }
    Ok(sums.finish())
}
