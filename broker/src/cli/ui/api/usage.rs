//! Tokens and cost over time, for the charts and their table.

use std::collections::{BTreeMap, HashMap};

use axum::{
    Json,
    extract::{Query, State},
};
use hookwire_home::Home;
use hookwire_proto::v1::{UsageRequest, UsageRow, UsageTotals};
use serde::{Deserialize, Serialize};

use super::{Chosen, Reply};
use crate::cli::{
    past::{HistoryClient, caveats},
    usage::sum,
};

/// A chart has a colour for this many groups, and one for all the others.
const CHARTED_GROUPS: usize = 5;
const LISTED_GROUPS: usize = 100;

#[derive(Deserialize)]
pub(super) struct Grouping {
    by: String,
    period_seconds: u32,
    utc_offset_seconds: i32,
}

#[derive(Serialize)]
pub(super) struct Usage {
    total: UsageTotals,
    /// The largest groups, with the most costly first.
    groups: Vec<Group>,
    group_count: usize,
    bars: Vec<Bar>,
    caveats: Vec<String>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    /// For a session.
    profile: String,
    totals: UsageTotals,
}

/// One group's part of one period.
#[derive(Serialize)]
struct Bar {
    period_seconds: i64,
    /// An index into the groups, or else [`CHARTED_GROUPS`] for all the others.
    series: usize,
    totals: UsageTotals,
}

pub(super) async fn show(
    State(home): State<Home>,
    Query(chosen): Query<Chosen>,
    Query(grouping): Query<Grouping>,
) -> Reply<Usage> {
    let request = UsageRequest {
        selection: Some(chosen.selection()),
        keys: vec![grouping.by.clone()],
        period_seconds: grouping.period_seconds,
        utc_offset_seconds: grouping.utc_offset_seconds,
    };
    let response = HistoryClient::connect(&home).await?.usage(request).await?;

    let mut by_key: HashMap<_, Vec<&UsageRow>> = HashMap::new();
    for row in &response.rows {
        let key = (name_of(row, &grouping.by), &row.profile);
        by_key.entry(key).or_default().push(row);
    }
    let mut groups: Vec<(Group, Vec<&UsageRow>)> = by_key
        .into_iter()
        .map(|((name, profile), rows)| (group(name, profile, &rows), rows))
        .collect();
    groups.sort_by(|(one, _), (other, _)| {
        let by_cost = other.totals.cost.total_cmp(&one.totals.cost);
        let by_tokens = other.totals.input_tokens.cmp(&one.totals.input_tokens);
        by_cost.then(by_tokens).then(one.name.cmp(&other.name))
    });

    let mut bars: BTreeMap<_, Vec<&UsageRow>> = BTreeMap::new();
    for (index, (_, rows)) in groups.iter().enumerate() {
        for &row in rows {
            let key = (row.period_unix_seconds, index.min(CHARTED_GROUPS));
            bars.entry(key).or_default().push(row);
        }
    }
    let bars = bars
        .into_iter()
        .map(|((period_seconds, series), rows)| Bar {
            period_seconds,
            series,
            totals: sum(rows),
        });
    let coverage = response.coverage.clone().unwrap_or_default();
    Ok(Json(Usage {
        total: sum(&response.rows),
        bars: bars.collect(),
        group_count: groups.len(),
        groups: groups
            .into_iter()
            .take(LISTED_GROUPS)
            .map(|it| it.0)
            .collect(),
        caveats: caveats::of(&coverage, &chosen.selection()),
    }))
}

fn name_of<'a>(row: &'a UsageRow, by: &str) -> &'a str {
    match by {
        "model" => &row.model,
        "session" => &row.session_id,
        "sender" => &row.sender,
        _ => &row.profile,
    }
}

fn group(name: &str, profile: &str, rows: &[&UsageRow]) -> Group {
    Group {
        name: name.to_owned(),
        profile: profile.to_owned(),
        totals: sum(rows.iter().copied()),
    }
}
