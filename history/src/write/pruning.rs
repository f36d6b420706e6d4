//! Keeps the history within its age and its size.
//!
//! Each profile loses its oldest events first, so what is left of it has no holes. When the file is
//! too large, the profile that holds the most gives way (promise P8).

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use super::Writer;
use crate::{columns::position_at, database::begin_writing, error::Result, removal::remove_events};

/// One transaction removes about this much at most, which bounds the write-ahead log.
const MAX_STEP_BYTES: i64 = 8 << 20;
const MAX_LOG_BYTES: u64 = 32 << 20;
const PAGE_BYTES: u64 = 4096;
/// No durable queue keeps an event for longer, so nothing that was forgotten can come later.
const FORGOTTEN_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// How much of the past is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// Older events are pruned.
    pub age: Duration,
    /// The size of the database and its write-ahead log together.
    pub bytes: u64,
}

impl Retention {
    fn log_bytes(self) -> u64 {
        (self.bytes / 8).min(MAX_LOG_BYTES)
    }

    fn database_bytes(self) -> u64 {
        self.bytes - self.log_bytes()
    }
}

impl Writer {
    /// Removes what is too old. `now` is in nanoseconds since the Unix epoch.
    pub fn prune_by_age(&mut self, retention: Retention, now: i64) -> Result<()> {
        let ago = |age: Duration| {
            let micros = i64::try_from(age.as_micros()).unwrap_or(i64::MAX);
            position_at(now).saturating_sub(micros)
        };
        let limit = ago(retention.age);
        let oldest = "SELECT profile FROM events WHERE position < ? ORDER BY position LIMIT 1";
        while let Some(profile) = first_value(&self.connection, oldest, [limit])? {
            self.remove_oldest(profile, limit, MAX_STEP_BYTES)?;
        }
        let connection = &self.connection;
        connection.execute("DELETE FROM gaps WHERE position < ?", [limit])?;
        connection.execute(
            "DELETE FROM forgotten WHERE before < ?",
            [ago(FORGOTTEN_FOR)],
        )?;
        self.limit_log(retention)?;
        self.merge_index()
    }

    /// Removes about a tenth of the history if that has outgrown its size. Otherwise this is quick.
    pub fn prune_by_size(&mut self, retention: Retention) -> Result<()> {
        let (used, allowed) = (self.used_bytes()?, retention.database_bytes());
        if used <= allowed {
            return self.shrink_file(retention);
        }
        // The events' own sizes are estimates, so they only say which share of them must go.
        let share = 1.0 - 0.9 * allowed as f64 / used as f64;
        let total = "SELECT coalesce(sum(bytes), 0) FROM profiles";
        let total = first_value(&self.connection, total, [])?.unwrap_or_default();
        let mut excess = (total as f64 * share) as i64;
        while excess > 0 {
            let (profile, held): (i64, i64) = self.connection.query_row(
                "SELECT id, bytes FROM profiles ORDER BY bytes DESC LIMIT 1",
                [],
                |row| Ok((row.get(0)?, row.get(1)?)),
            )?;
            let step = excess.min(held / 10).min(MAX_STEP_BYTES);
            match self.remove_oldest(profile, i64::MAX, step)? {
                0 => break,
                removed => excess -= removed,
            }
        }
        self.merge_index()?;
        self.shrink_file(retention)
    }

    /// Removes a profile's oldest events before `limit`: one, and further ones until they add up to
    /// `bytes`. Returns the size of what was removed.
    fn remove_oldest(&mut self, profile: i64, limit: i64, bytes: i64) -> Result<i64> {
        let transaction = begin_writing(&mut self.connection)?;
        let (mut cut, mut removed) = (0, 0);
        let mut reading = transaction.prepare(
            "SELECT position, bytes FROM events WHERE profile = ? AND position < ? ORDER BY position",
        )?;
        let sizes = reading.query_map([profile, limit], |row| Ok((row.get(0)?, row.get(1)?)))?;
        for size in sizes {
            let (position, event_bytes): (i64, i64) = size?;
            cut = position + 1;
            removed += event_bytes;
            if removed >= bytes {
                break;
            }
        }
        drop(reading);

        remove_events(&transaction, "profile = ? AND position < ?", [profile, cut])?;
        for sql in [
            "DELETE FROM gaps WHERE profile = ? AND position < ?",
            "DELETE FROM sessions WHERE profile = ? AND last < ?",
            // A title is content, and must not outlast its event.
            "UPDATE sessions SET title = '', first = ?2 WHERE profile = ?1 AND first < ?2",
            "UPDATE profiles SET pruned_before = max(pruned_before, ?2) WHERE id = ?1",
        ] {
            transaction.execute(sql, [profile, cut])?;
        }
        transaction.commit()?;
        Ok(removed)
    }

    fn used_bytes(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let bytes = first_value(&self.connection, sql, [])?;
        Ok(bytes.unwrap_or_default().cast_unsigned())
    }

    fn limit_log(&self, retention: Retention) -> Result<()> {
        let bytes = retention.log_bytes();
        Ok(self.connection.execute_batch(&format!(
            "PRAGMA journal_size_limit = {bytes}; PRAGMA wal_autocheckpoint = {};",
            bytes / 2 / PAGE_BYTES
        ))?)
    }

    /// The index only marks a row as deleted, and frees its room in a merge.
    fn merge_index(&self) -> Result<()> {
        let merge = "INSERT INTO trigrams (trigrams, rank) VALUES ('merge', 1000)";
        loop {
            let before = self.connection.total_changes();
            self.connection.execute(merge, [])?;
            // SQLite says that a merge has found any work by counting two changes or more.
            if self.connection.total_changes() - before < 2 {
                return Ok(());
            }
        }
    }

    /// New events will use the free pages, so only those beyond the size are given back.
    fn shrink_file(&self, retention: Retention) -> Result<()> {
        let connection = &self.connection;
        let allowed_pages = (retention.database_bytes() / PAGE_BYTES).cast_signed();
        let pages = first_value(connection, "PRAGMA page_count", [])?.unwrap_or_default();
        if pages > allowed_pages {
            let excess = pages - allowed_pages;
            connection.pragma(None, "incremental_vacuum", excess, |_| Ok(()))?;
            connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?;
        }
        Ok(())
    }
}

fn first_value(
    connection: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
) -> Result<Option<i64>> {
    let mut statement = connection.prepare_cached(sql)?;
    Ok(statement
        .query_row(parameters, |row| row.get(0))
        .optional()?)
}
