//! `hookwire usage`: sums the requests, tokens and cost of the models.

use std::io::{self, Write};

use anyhow::Result;
use hookwire_home::Home;
use hookwire_proto::{
    text::printable,
    v1::{UsageRequest, UsageRow, UsageTotals},
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    output::{print_json, say, say_aside},
    past::{
        HistoryClient, caveats,
        period::{self, SelectionArgs, TIMES},
    },
    table::{self, Row, row},
};
use crate::wording;

const SECONDS_PER_DAY: u32 = 24 * 3600;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The fields of [`UsageTotals`], as the columns of a CSV file.
const TOTALS: [&str; 7] = [
    "requests",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cost",
    "unpriced_requests",
];

#[derive(clap::Args)]
#[command(after_help = format!("{TIMES}\n\nExample:\n  hookwire usage --by model --since 7d"))]
pub(super) struct Args {
    /// What each row stands for; several keys may be given, as in day,model
    #[arg(long, value_enum, value_delimiter = ',', default_value = "profile")]
    by: Vec<Key>,
    #[command(flatten)]
    selection: SelectionArgs,
    /// Print a JSON list of objects
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Key {
    Profile,
    Model,
    Day,
    Session,
    Sender,
}

impl Key {
    fn name(self) -> &'static str {
        match self {
            Self::Profile => "profile",
            Self::Model => "model",
            Self::Day => "day",
            Self::Session => "session",
            Self::Sender => "sender",
        }
    }

    fn of(self, row: &UsageRow) -> String {
        match self {
            Self::Profile => row.profile.clone(),
            Self::Model => row.model.clone(),
            Self::Day => period::format(row.period_unix_seconds * NANOS_PER_SECOND, "%F"),
            Self::Session => row.session_id.clone(),
            Self::Sender => row.sender.clone(),
        }
    }
}

/// One item of `--json`. Scripts depend on the names of the fields.
#[derive(Serialize)]
struct Item {
    #[serde(flatten)]
    keys: Map<String, Value>,
    #[serde(flatten)]
    totals: UsageTotals,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    // Profiles may use the same id for a session, so the id alone names none.
    let profile = args.by.contains(&Key::Session).then_some(Key::Profile);
    let mut keys = Vec::new();
    for key in args.by.iter().copied().chain(profile) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    let selection = args.selection.selection()?;
    let names = keys.iter().filter(|&&key| key != Key::Day);
    let request = UsageRequest {
        selection: Some(selection.clone()),
        keys: names.map(|key| key.name().to_owned()).collect(),
        period_seconds: if keys.contains(&Key::Day) {
            SECONDS_PER_DAY
        } else {
            0
        },
        utc_offset_seconds: 0,
    };
    let response = HistoryClient::connect(home).await?.usage(request).await?;

    let rows = &response.rows;
    if args.json {
        print_json(&Vec::from_iter(rows.iter().map(|row| item(row, &keys))))?;
    } else if args.csv {
        print_csv(rows, &keys)?;
    } else {
        print_table(rows, &keys)?;
    }
    let unpriced = sum(rows).unpriced_requests;
    if let Some(requests) = wording::counted(unpriced, "request", "requests") {
        say_aside!(
            "note: The cost leaves out {requests} to models without a price; see `--by model`, and \
             set `history.prices`."
        );
    }
    caveats::print(&response.coverage.unwrap_or_default(), &selection);
    Ok(())
}

fn item(row: &UsageRow, keys: &[Key]) -> Item {
    let keys = keys
        .iter()
        .map(|key| (key.name().into(), key.of(row).into()));
    Item {
        keys: keys.collect(),
        totals: row.totals.unwrap_or_default(),
    }
}

pub(super) fn sum<'a>(rows: impl IntoIterator<Item = &'a UsageRow>) -> UsageTotals {
    let mut sum = UsageTotals::default();
    for totals in rows.into_iter().filter_map(|row| row.totals) {
        sum.requests += totals.requests;
        sum.input_tokens += totals.input_tokens;
        sum.output_tokens += totals.output_tokens;
        sum.cache_read_tokens += totals.cache_read_tokens;
        sum.cache_write_tokens += totals.cache_write_tokens;
        sum.cost += totals.cost;
        sum.unpriced_requests += totals.unpriced_requests;
    }
    sum
}

fn print_table(rows: &[UsageRow], keys: &[Key]) -> io::Result<()> {
    if rows.is_empty() {
        return say!("No model requests match.");
    }
    let mut heading: Row = keys.iter().map(|key| key.name().to_uppercase()).collect();
    heading.extend(row!["REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"]);
    let mut lines = vec![heading];
    for row in rows {
        let names = keys.iter().map(|key| printable(&key.of(row)));
        let names = names.map(|name| table::or_dash(Some(name).filter(|it| !it.is_empty())));
        lines.push(
            names
                .chain(figures(row.totals.unwrap_or_default()))
                .collect(),
        );
    }
    if rows.len() > 1 {
        let mut total = row!["total"];
        total.resize(keys.len(), String::new());
        lines.push([total, figures(sum(rows))].concat());
    }
    table::align_right(&mut lines, keys.len());
    table::print(&lines)
}

fn figures(totals: UsageTotals) -> Row {
    let cost = match totals.unpriced_requests {
        0 => format!("${:.4}", totals.cost),
        unpriced if unpriced == totals.requests => "no price".to_owned(),
        _ => format!(">${:.4}", totals.cost),
    };
    let cached = totals.cache_read_tokens + totals.cache_write_tokens;
    row![
        totals.requests,
        totals.input_tokens,
        cached,
        totals.output_tokens,
        cost
    ]
}

fn print_csv(rows: &[UsageRow], keys: &[Key]) -> Result<()> {
    let mut csv = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    csv.write_record(keys.iter().map(|key| key.name()).chain(TOTALS))?;
    for row in rows {
        for key in keys {
            csv.write_field(as_text(&key.of(row)).as_bytes())?;
        }
        let totals = serde_json::to_value(row.totals)?;
        csv.write_record(TOTALS.map(|name| totals[name].to_string()))?;
    }
    Ok(io::stdout().write_all(&csv.into_inner()?)?)
}

/// A spreadsheet runs a cell that begins like a formula, and rounds a long number such as a chat's
/// id. After an apostrophe, either stays text.
fn as_text(name: &str) -> String {
    let name = printable(name);
    let start = name.trim_start();
    let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_long_number = start.len() > 15 && start.bytes().all(|it| it.is_ascii_digit());
    if is_formula || is_long_number {
        format!("'{name}")
    } else {
        name
    }
}
