//! The format of the SQLite database, and all the SQL.
//!
//! The schema, the keys and the checksums are a stored format: a later release must read them. A
//! database of a later format is refused, and left as it is.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, ensure};
use rusqlite::{Connection, Row, Transaction, params};

use crate::store::{
    QueueName,
    embedded::disk::{Change, Content, Record, Totals},
};

/// The version of the format, which is kept in SQLite's `user_version`. A new database has 0.
const FORMAT: u32 = 1;

const SCHEMA: &str = "
    CREATE TABLE queues (id INTEGER PRIMARY KEY, plugin TEXT NOT NULL, profile TEXT NOT NULL);
    CREATE TABLE records (
        key INTEGER PRIMARY KEY, stored_at INTEGER NOT NULL, checksum INTEGER NOT NULL,
        gap_reason TEXT, gap_count INTEGER, event BLOB NOT NULL);
    CREATE TABLE commits (count INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);";

/// Only one broker runs in a home, so the exclusive lock costs nothing. With it SQLite maps no
/// shared memory, through which a full disk could raise SIGBUS.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;";

/// A record's key has its queue's id in the high bits, and its number in this many low bits. Each
/// queue is then one range of keys, and the table needs no index.
const NUMBER_BITS: u32 = 44;

/// Up to this many free pages are kept for the next events. More are given back to the system.
const MAX_FREE_PAGES: i64 = 8192;

type QueueId = i64;

pub(super) struct Database {
    connection: Connection,
    /// A copy of the table `queues`.
    queue_ids: HashMap<QueueName, QueueId>,
    /// A copy of the count in the table `commits`.
    commits: i64,
}

impl Database {
    /// Opens or creates the database, and returns it with the totals of each queue.
    pub(super) fn open(path: &Path) -> Result<(Self, Vec<(QueueName, Totals)>)> {
        let connection = Connection::open(path)?;
        // The format is checked first, because the settings may write to the file.
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            format <= FORMAT,
            "the database is in format {format}, and this hookwire reads format {FORMAT}; \
             upgrade hookwire"
        );
        connection.execute_batch(SETTINGS)?;
        if format == 0 {
            let create = format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;");
            connection.execute_batch(&create)?;
        }

        let mut queue_ids = HashMap::new();
        let mut queues = Vec::new();
        for (id, name) in select_queues(&connection)? {
            queues.push((name.clone(), select_totals(&connection, id)?));
            queue_ids.insert(name, id);
        }
        let commits = connection.query_row("SELECT count FROM commits", [], |row| row.get(0))?;

        let database = Self {
            connection,
            queue_ids,
            commits,
        };
        Ok((database, queues))
    }

    /// How many commits the database has had since it was created.
    pub(super) fn commits(&self) -> i64 {
        self.commits
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &QueueName> {
        self.queue_ids.keys()
    }

    pub(super) fn has_queue(&self, name: &QueueName) -> bool {
        self.queue_ids.contains_key(name)
    }

    /// Makes all of the changes, or none.
    pub(super) fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let mut new_queues = Vec::new();
        for &(name, queue_changes) in changes {
            let id = match self.queue_ids.get(name) {
                Some(&id) => id,
                None => {
                    let id = insert_queue(&transaction, name)?;
                    new_queues.push((name.clone(), id));
                    id
                }
            };
            apply_changes(&transaction, id, queue_changes)?;
        }
        transaction
            .prepare_cached("UPDATE commits SET count = count + 1")?
            .execute([])?;
        release_free_pages(&transaction)?;
        transaction.commit()?;

        // The copies change only now, so that a failed commit leaves them true.
        self.commits += 1;
        self.queue_ids.extend(new_queues);
        Ok(())
    }

    /// Empties the write-ahead log after a failed commit. On a full disk that may win room back.
    pub(super) fn try_to_free_log(&self) {
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        // If this fails too, the commit's own error has already said why.
        drop(self.connection.execute_batch(checkpoint));
    }

    /// Returns the records after number `after`, up to either limit.
    pub(super) fn read(
        &self,
        name: &QueueName,
        after: u64,
        max_records: usize,
        max_bytes: u64,
    ) -> Result<Vec<Record>> {
        let Some(&id) = self.queue_ids.get(name) else {
            return Ok(Vec::new());
        };
        let mut select = self.connection.prepare_cached(
            "SELECT key, stored_at, checksum, gap_reason, gap_count, event FROM records
             WHERE key > ?1 AND key < ?2 ORDER BY key",
        )?;
        let mut rows = select.query([key_of(id, after), key_of(id + 1, 0)])?;

        let mut records = Vec::new();
        let mut bytes = 0;
        while records.len() < max_records && bytes < max_bytes {
            let Some(row) = rows.next()? else { break };
            let record = record_of(row)?;
            bytes += record.bytes;
            records.push(record);
        }
        Ok(records)
    }
}

fn select_queues(connection: &Connection) -> Result<Vec<(QueueId, QueueName)>> {
    let mut select = connection.prepare("SELECT id, plugin, profile FROM queues")?;
    let mut rows = select.query([])?;
    let mut queues = Vec::new();
    while let Some(row) = rows.next()? {
        let name = QueueName {
            plugin: row.get(1)?,
            profile: row.get(2)?,
        };
        queues.push((row.get(0)?, name));
    }
    Ok(queues)
}

fn select_totals(connection: &Connection, id: QueueId) -> rusqlite::Result<Totals> {
    let select = "SELECT count(*), total(length(event)), max(key) FROM records
                  WHERE key > ?1 AND key < ?2";
    connection.query_row(select, [key_of(id, 0), key_of(id + 1, 0)], |row| {
        let records: i64 = row.get(0)?;
        let bytes: f64 = row.get(1)?;
        let last_key: Option<i64> = row.get(2)?;
        Ok(Totals {
            records: records.cast_unsigned(),
            bytes: bytes as u64,
            last_number: last_key.map_or(0, number_of),
        })
    })
}

fn insert_queue(transaction: &Transaction, name: &QueueName) -> Result<QueueId> {
    let insert = "INSERT INTO queues VALUES (NULL, ?1, ?2)";
    transaction.execute(insert, [&name.plugin, &name.profile])?;
    Ok(transaction.last_insert_rowid())
}

fn apply_changes(transaction: &Transaction, id: QueueId, changes: &[Change]) -> Result<()> {
    let mut put =
        transaction.prepare_cached("REPLACE INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    let mut remove = transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?;

    for change in changes {
        let record = match change {
            Change::Put(record) => record,
            Change::Remove(number) => {
                remove.execute([key_of(id, *number)])?;
                continue;
            }
        };
        let key = key_of(id, record.number);
        // A damaged record has no content that could be written.
        let Some(content) = &record.content else {
            remove.execute([key])?;
            continue;
        };

        let (gap_reason, gap_count, event): (_, _, &[u8]) = match content {
            Content::Event(event) => (None, None, event),
            Content::Gap { reason, count } => (Some(reason), count.map(u64::cast_signed), &[]),
        };
        put.execute(params![
            key,
            record.stored_at,
            checksum(content),
            gap_reason,
            gap_count,
            event
        ])?;
    }
    Ok(())
}

fn release_free_pages(transaction: &Transaction) -> Result<()> {
    let free_pages: i64 =
        transaction.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
    if free_pages > MAX_FREE_PAGES {
        transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
    }
    Ok(())
}

/// Makes a record of a row that has the columns of `records`, in their order.
fn record_of(row: &Row) -> Result<Record> {
    let key = row.get(0)?;
    let stored_at = row.get(1)?;
    let stored_checksum: u32 = row.get(2)?;
    let content = match row.get(3)? {
        Some(reason) => {
            let count: Option<i64> = row.get(4)?;
            let count = count.map(i64::cast_unsigned);
            Content::Gap { reason, count }
        }
        None => {
            let event: Vec<u8> = row.get(5)?;
            Content::Event(event.into())
        }
    };

    let is_intact = checksum(&content) == stored_checksum;
    let mut record = Record::new(number_of(key), stored_at, content);
    if !is_intact {
        record.content = None;
    }
    Ok(record)
}

fn key_of(id: QueueId, number: u64) -> i64 {
    (id << NUMBER_BITS) + number.cast_signed()
}

fn number_of(key: i64) -> u64 {
    key.cast_unsigned() % (1 << NUMBER_BITS)
}

/// SQLite checks the structure of its pages, but not the values in them.
fn checksum(content: &Content) -> u32 {
    match content {
        Content::Event(event) => crc32fast::hash(event),
        Content::Gap { reason, count } => {
            let count = count.map_or(-1, i128::from);
            crc32fast::hash(format!("{reason} {count}").as_bytes())
        }
    }
}
