//! Says what a selection lacks: its gaps, and what has been pruned (promise P7).

use std::ops::Range;

use hookwire_proto::v1::{Coverage, ProfileCoverage, StoredGap};
use rusqlite::Connection;

use super::{Resolved, query::Conditions};
use crate::{columns::unix_nanos_at, error::Result};

const MAX_LISTED_GAPS: usize = 100;
/// A source counts as lost after ten silent seconds, so its gap comes after its last event.
const GAP_DELAY_POSITIONS: i64 = 15_000_000;

pub(super) fn coverage(connection: &Connection, resolved: &Resolved) -> Result<Coverage> {
    let mut conditions = resolved.profile_conditions("gaps");
    let mut period = resolved.positions.clone();
    // A gap names no session, so it concerns each that its profile had open.
    if let Some(sessions) = &resolved.sessions {
        let (profiles, active) = activity(connection, sessions)?;
        conditions.add_ids("gaps.profile", Some(&profiles));
        period = period.start.max(active.start)..period.end.min(active.end + GAP_DELAY_POSITIONS);
    }
    conditions.add(format!(
        "position >= {} AND position < {}",
        period.start, period.end
    ));

    let mut coverage = Coverage::default();
    let select = "SELECT position, profile, id, reason, count FROM gaps";
    conditions.visit(connection, select, "ORDER BY position DESC", |row| {
        coverage.gap_count += 1;
        if coverage.gaps.len() < MAX_LISTED_GAPS {
            coverage.gaps.push(StoredGap {
                time_unix_nano: unix_nanos_at(row.get(0)?),
                profile: resolved.profile_name(row.get(1)?),
                id: row.get(2)?,
                reason: row.get(3)?,
                count: row.get::<_, Option<i64>>(4)?.map(i64::cast_unsigned),
            });
        }
        Ok(true)
    })?;
    coverage.gaps.reverse();

    for profile in resolved.profiles.values() {
        // A session whose beginning was pruned has the moment of the cut as its first.
        let is_cut = profile.pruned_before > 0 && profile.pruned_before >= period.start;
        coverage.profiles.push(ProfileCoverage {
            name: profile.name.clone(),
            pruned_before_unix_nano: is_cut.then(|| unix_nanos_at(profile.pruned_before)),
        });
    }
    Ok(coverage)
}

/// Returns the profiles of `sessions`, and the positions from their first event to their last.
fn activity(connection: &Connection, sessions: &[i64]) -> Result<(Vec<i64>, Range<i64>)> {
    let mut conditions = Conditions::default();
    conditions.add_ids("id", Some(sessions));
    let mut profiles = Vec::new();
    let mut active: Option<Range<i64>> = None;
    let select = "SELECT profile, first, last FROM sessions";
    conditions.visit(connection, select, "", |row| {
        profiles.push(row.get(0)?);
        let (first, last): (i64, i64) = (row.get(1)?, row.get(2)?);
        let earlier = active.take().unwrap_or(first..last);
        active = Some(earlier.start.min(first)..earlier.end.max(last));
        Ok(true)
    })?;
    Ok((profiles, active.unwrap_or_default()))
}
