//! The tables of the database, and the SQL that reads and changes them.
//!
//! The schema is a stored format: a later release must read it. `row.rs` describes the rows.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rusqlite::{Connection, ErrorCode, params};

use super::row::{END_NUMBER, MAX_QUEUE_ID, QueueId, Row, key_of};
use crate::store::{
    QueueName,
    embedded::disk::{Change, Record, Size},
};

/// The order of the tables decides their root pages, on which `salvage/` depends.
pub(super) const SCHEMA: &str = "
    CREATE TABLE queues (id INTEGER PRIMARY KEY, plugin TEXT NOT NULL, profile TEXT NOT NULL);
    CREATE TABLE records (
        key INTEGER PRIMARY KEY, stored_at INTEGER NOT NULL, checksum INTEGER NOT NULL,
        gap_reason TEXT, gap_count INTEGER, event BLOB NOT NULL);
    CREATE TABLE commits (count INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);";

/// The error for a database that holds what the store cannot have written.
#[derive(Debug, thiserror::Error)]
#[error("the database is damaged: {0}")]
pub(super) struct Damaged(pub(super) &'static str);

/// Whether `error` calls for a salvage, as opposed to another try.
pub(super) fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<rusqlite::Error>() {
        // A damaged schema gives SQLite's general error. A damaged header can make the database
        // read-only, whereas a file that cannot be written has been refused before SQLite saw it.
        Some(rusqlite::Error::SqliteFailure(failure, _)) => matches!(
            failure.code,
            ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::Unknown
                | ErrorCode::ReadOnly
                | ErrorCode::ConstraintViolation
        ),
        // A column has the wrong name or type, or a row is missing.
        Some(_) => true,
        None => error.is::<Damaged>(),
    }
}

/// Checks the structure of the whole database, and returns the id of each queue.
pub(super) fn verify(connection: &Connection) -> Result<HashMap<QueueName, QueueId>> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", Damaged("its pages do not fit together"));

    let mut queue_ids = HashMap::new();
    let mut select = connection.prepare("SELECT id, plugin, profile FROM queues")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let id = row.get(0)?;
        let name = QueueName {
            plugin: row.get(1)?,
            profile: row.get(2)?,
        };
        let is_valid = (1..=MAX_QUEUE_ID).contains(&id) && !queue_ids.contains_key(&name);
        ensure!(is_valid, Damaged("the list of queues is wrong"));
        queue_ids.insert(name, id);
    }

    // A damaged key that is still in order is at one end of its queue, or in no queue at all.
    let mut records = 0;
    for (name, &id) in &queue_ids {
        records += size_after(connection, id, 0)?.records;
        let last_number = last_number(connection, id)?;
        for after in [0, last_number.saturating_sub(1)] {
            let one = Size {
                records: 1,
                bytes: 1,
            };
            read(connection, name, id, after, one)?;
        }
    }
    let count_all = "SELECT count(*) FROM records WHERE key != 0";
    let all: i64 = connection.query_row(count_all, [], |row| row.get(0))?;
    let is_complete = all.cast_unsigned() == records;
    ensure!(is_complete, Damaged("a record is in no queue"));
    Ok(queue_ids)
}

/// Returns the number of the queue's newest record, or 0.
pub(super) fn last_number(connection: &Connection, id: QueueId) -> Result<u64> {
    let select = "SELECT max(key) FROM records WHERE key > ?1 AND key < ?2";
    let key: Option<i64> = connection.query_row(select, keys_after(id, 0), |row| row.get(0))?;
    Ok(key.map_or(0, |key| key.cast_unsigned() % END_NUMBER))
}

/// Returns the numbers of all the queue's records, in order.
pub(super) fn numbers(connection: &Connection, id: QueueId) -> Result<Vec<u64>> {
    let select = "SELECT key FROM records WHERE key > ?1 AND key < ?2 ORDER BY key";
    let mut select = connection.prepare_cached(select)?;
    let mut numbers = Vec::new();
    for key in select.query_map(keys_after(id, 0), |row| row.get::<_, i64>(0))? {
        numbers.push(key?.cast_unsigned() % END_NUMBER);
    }
    Ok(numbers)
}

pub(super) fn size_after(connection: &Connection, id: QueueId, after: u64) -> Result<Size> {
    let select = "SELECT count(*), total(iif(gap_reason IS NULL, length(event), 0)) FROM records
                  WHERE key > ?1 AND key < ?2";
    let size = connection.query_row(select, keys_after(id, after), |row| {
        Ok(Size {
            records: row.get::<_, i64>(0)?.cast_unsigned(),
            bytes: row.get::<_, f64>(1)? as u64,
        })
    })?;
    Ok(size)
}

/// Returns the records after number `after`, up to either part of `limit`.
pub(super) fn read(
    connection: &Connection,
    name: &QueueName,
    id: QueueId,
    after: u64,
    limit: Size,
) -> Result<Vec<Record>> {
    let mut select = connection.prepare_cached(
        "SELECT key, stored_at, checksum, gap_reason, gap_count, event FROM records
         WHERE key > ?1 AND key < ?2 ORDER BY key",
    )?;
    let mut rows = select.query(keys_after(id, after))?;

    let mut records = Vec::new();
    let mut size = Size::default();
    while size.records < limit.records && size.bytes < limit.bytes {
        let Some(columns) = rows.next()? else { break };
        let row = Row {
            key: columns.get(0)?,
            stored_at: columns.get(1)?,
            checksum: columns.get(2)?,
            gap_reason: columns.get(3)?,
            gap_count: columns.get(4)?,
            event: columns.get::<_, Vec<u8>>(5)?.into(),
        };
        let previous = records.last().map_or(after, |last: &Record| last.number);
        let is_in_place = row.number() > previous && row.belongs_to(name);
        ensure!(is_in_place, Damaged("a record is out of its place"));

        let record = row.into_record();
        size.add_record(record.bytes);
        records.push(record);
    }
    Ok(records)
}

pub(super) fn insert_queue(connection: &Connection, name: &QueueName) -> Result<QueueId> {
    let insert = "INSERT INTO queues VALUES (NULL, ?1, ?2)";
    connection.execute(insert, [&name.plugin, &name.profile])?;
    let id = connection.last_insert_rowid();
    ensure!(id <= MAX_QUEUE_ID, Damaged("it has too many queues"));
    Ok(id)
}

pub(super) fn apply_changes(
    connection: &Connection,
    name: &QueueName,
    id: QueueId,
    changes: &[Change],
) -> Result<()> {
    let mut put =
        connection.prepare_cached("REPLACE INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    let mut remove =
        connection.prepare_cached("DELETE FROM records WHERE key BETWEEN ?1 AND ?2")?;

    // Records are mostly removed in runs, and one statement for a run searches the table only once.
    let continues = |earlier: &Change, later: &Change| match (earlier, later) {
        (Change::Remove(earlier), Change::Remove(later)) => earlier + 1 == *later,
        _ => false,
    };
    for run in changes.chunk_by(continues) {
        let (number, row) = match &run[0] {
            Change::Put(record) => (record.number, Row::of(name, id, record)),
            Change::Remove(number) => (*number, None),
        };
        let last = number + run.len() as u64 - 1;
        match row {
            Some(row) => put.execute(params![
                row.key,
                row.stored_at,
                row.checksum,
                row.gap_reason,
                row.gap_count,
                &row.event[..]
            ])?,
            None => remove.execute([key_of(id, number), key_of(id, last)])?,
        };
    }
    Ok(())
}

/// Writes a row of this size under the key 0, which is in no queue.
pub(super) fn put_probe(connection: &Connection, bytes: u64) -> Result<()> {
    let put = "REPLACE INTO records VALUES (0, 0, 0, NULL, NULL, zeroblob(?1))";
    connection.execute(put, [bytes.cast_signed()])?;
    Ok(())
}

pub(super) fn remove_probe(connection: &Connection) -> Result<()> {
    connection.execute("DELETE FROM records WHERE key = 0", [])?;
    Ok(())
}

/// Returns the two keys between which the queue's records after number `after` are.
fn keys_after(id: QueueId, after: u64) -> [i64; 2] {
    [key_of(id, after), key_of(id + 1, 0)]
}
