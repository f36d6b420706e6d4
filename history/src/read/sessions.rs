//! Lists sessions.

use hookwire_proto::v1::{Session, SessionsRequest, SessionsResponse};
use rusqlite::{Connection, Row};

use super::{
    History, Resolved, coverage::coverage, page_rows, selection::find_sessions,
    usage::totals_of_sessions,
};
use crate::{columns::unix_nanos_at, error::Result};

impl History {
    /// Returns one page of sessions, with the most recently active first.
    pub fn sessions(&mut self, request: &SessionsRequest) -> Result<SessionsResponse> {
        let snapshot = self.connection.transaction()?;
        let resolved = Resolved::of(&snapshot, &request.selection.clone().unwrap_or_default())?;
        let mut conditions = resolved.profile_conditions("s");
        match &resolved.sessions {
            Some(sessions) => conditions.add_ids("id", Some(sessions)),
            // A subagent whose parent was never stored could not be reached otherwise.
            None => conditions.add(
                "NOT EXISTS (SELECT 1 FROM sessions WHERE name = s.parent AND profile = s.profile)",
            ),
        }
        conditions.add_any("last >= ?", [resolved.positions.start]);
        conditions.add_any("first < ?", [resolved.positions.end]);
        conditions.add_any("last < ?", request.cursor);
        let text = Some(request.text.to_ascii_lowercase()).filter(|text| !text.is_empty());
        conditions.add_any(
            "instr(lower(name || ' ' || sender || ' ' || title), ?)",
            text,
        );

        let mut page = SessionsResponse::default();
        let mut last = None;
        let order = "ORDER BY last DESC";
        conditions.visit(&snapshot, "SELECT * FROM sessions s", order, |row| {
            if page.sessions.len() == page_rows(request.limit) {
                page.next = last;
                return Ok(false);
            }
            last = Some(row.get("last")?);
            page.sessions.push(session(&snapshot, &resolved, row)?);
            Ok(true)
        })?;
        page.coverage = Some(coverage(&snapshot, &resolved)?);
        Ok(page)
    }
}

fn session(connection: &Connection, resolved: &Resolved, row: &Row) -> Result<Session> {
    let (profile, name): (i64, String) = (row.get("profile")?, row.get("name")?);
    // A list of all sessions has no rows for subagents, so those count for their parent.
    let with_subagents = resolved.sessions.is_none();
    let counted = find_sessions(connection, &name, with_subagents, |it| it == profile)?;
    let mut counting =
        connection.prepare_cached("SELECT tool_calls, blocks FROM sessions WHERE id = ?")?;
    let (mut tool_calls, mut blocks) = (0, 0);
    for id in &counted {
        let counts: (i64, i64) = counting.query_row([id], |row| row.try_into())?;
        tool_calls += counts.0.cast_unsigned();
        blocks += counts.1.cast_unsigned();
    }
    Ok(Session {
        profile: resolved.profile_name(profile),
        session_id: name,
        parent_session_id: row.get("parent")?,
        title: row.get("title")?,
        platform: row.get("platform")?,
        sender: row.get("sender")?,
        first_unix_nano: unix_nanos_at(row.get("first")?),
        last_unix_nano: unix_nanos_at(row.get("last")?),
        turns: row.get::<_, i64>("turns")?.cast_unsigned(),
        tool_calls,
        blocks,
        usage: Some(totals_of_sessions(connection, &counted)?),
    })
}
