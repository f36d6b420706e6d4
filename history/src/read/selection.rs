//! Turns the names and times of a selection into the ids and positions that the tables have.

use std::{collections::BTreeMap, ops::Range};

use hookwire_proto::v1::Selection;
use rusqlite::{Connection, params};

use super::query::Conditions;
use crate::{
    columns::{self, position_at},
    error::Result,
};

pub(crate) struct Resolved {
    /// The selected profiles of which anything is stored, by id.
    pub(super) profiles: BTreeMap<i64, Profile>,
    /// Whether no stored profile is left out.
    has_all_profiles: bool,
    /// `None` unless a session was named.
    pub(crate) sessions: Option<Vec<i64>>,
    pub(super) positions: Range<i64>,
}

pub(super) struct Profile {
    pub(super) name: String,
    pub(super) pruned_before: i64,
}

impl Resolved {
    pub(crate) fn of(connection: &Connection, selection: &Selection) -> Result<Self> {
        let mut resolved = Self {
            profiles: BTreeMap::new(),
            has_all_profiles: true,
            sessions: None,
            positions: selection.since_unix_nano.map_or(0, position_at)
                ..selection.until_unix_nano.map_or(i64::MAX, position_at),
        };
        let select = "SELECT id, name, pruned_before FROM profiles";
        Conditions::default().visit(connection, select, "", |row| {
            let (name, pruned_before) = (row.get(1)?, row.get(2)?);
            if selection.profiles.is_empty() || selection.profiles.contains(&name) {
                let profile = Profile {
                    name,
                    pruned_before,
                };
                resolved.profiles.insert(row.get(0)?, profile);
            } else {
                resolved.has_all_profiles = false;
            }
            Ok(true)
        })?;
        if !selection.session_id.is_empty() {
            let name = columns::name(&selection.session_id);
            let is_selected = |profile| resolved.profiles.contains_key(&profile);
            let sessions = find_sessions(connection, &name, selection.with_related, is_selected)?;
            resolved.sessions = Some(sessions);
        }
        Ok(resolved)
    }

    /// Returns the condition on the column `profile` of `table`.
    pub(super) fn profile_conditions(&self, table: &str) -> Conditions {
        let ids: Vec<i64> = self.profiles.keys().copied().collect();
        let mut conditions = Conditions::default();
        let ids = (!self.has_all_profiles).then_some(&ids[..]);
        conditions.add_ids(&format!("{table}.profile"), ids);
        conditions
    }

    /// Returns the conditions on the profile and the session in `table`, and that the column
    /// `position` is in `range`.
    pub(super) fn conditions(&self, table: &str, position: &str, range: &Range<i64>) -> Conditions {
        let mut conditions = self.profile_conditions(table);
        conditions.add_ids(&format!("{table}.session"), self.sessions.as_deref());
        let Range { start, end } = range;
        conditions.add(format!("{position} >= {start} AND {position} < {end}"));
        conditions
    }

    pub(super) fn profile_name(&self, id: i64) -> String {
        let profile = self.profiles.get(&id);
        profile.map(|it| it.name.clone()).unwrap_or_default()
    }
}

/// Returns the ids of the sessions called `name`, of which each profile may have one. Subagents
/// are found even if nothing is left of their parent.
pub(super) fn find_sessions(
    connection: &Connection,
    name: &str,
    with_subagents: bool,
    is_selected: impl Fn(i64) -> bool,
) -> Result<Vec<i64>> {
    let mut finding = connection.prepare_cached(
        "WITH RECURSIVE family AS (
             SELECT id, profile, name FROM sessions WHERE name = ?1
             UNION
             SELECT id, profile, name FROM sessions WHERE ?2 AND parent = ?1 AND parent != ''
             UNION
             SELECT s.id, s.profile, s.name FROM sessions s JOIN family f
             ON ?2 AND s.parent = f.name AND s.parent != '' AND s.profile = f.profile)
         SELECT id, profile FROM family",
    )?;
    let mut family = finding.query(params![name, with_subagents])?;
    let mut ids = Vec::new();
    while let Some(session) = family.next()? {
        if is_selected(session.get(1)?) {
            ids.push(session.get(0)?);
        }
    }
    Ok(ids)
}
