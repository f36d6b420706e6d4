//! A connection to the database, which a full disk cannot bring to a halt.
//!
//! In SQLite even a removal needs room, in the write-ahead log, and the log can be used again only
//! once the database has had room for all that is in it. So two rules hold here:
//!
//! 1. The log's file keeps a reserved length, also while the broker is stopped.
//! 2. A transaction is committed only after the database's file has room for its pages.
//!
//! A database of a later format is refused, and left as it is.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, ensure};
use rusqlite::{Connection, config::DbConfig};

use super::{
    files::{Files, HeldFile, PAGE_BYTES, Space, log_path},
    row::QueueId,
    tables::{self, Damaged, SCHEMA, is_damage},
};
use crate::store::{
    QueueName,
    embedded::disk::{Change, Record, Room, Size},
};

/// The version of the format, which is kept in SQLite's `user_version`. A new database has 0.
const FORMAT: i64 = 1;
/// A version above this one comes from damage, and not from a later release.
const MAX_FORMAT: i64 = 65_535;

/// Up to this many free pages are kept for the next events. More are given back to the system.
const MAX_FREE_PAGES: u64 = 8192;
/// The store takes no events during a scrub, which for this much lasts about a second.
const MAX_SCRUBBED_BYTES: u64 = 64 << 20;
/// Room for all that one source may have unacknowledged, so that a commit writes no page twice, and
/// its records are fed without being read from the disk.
const CACHED_PAGES: u64 = 2048;

pub(super) struct Database {
    /// The connection is declared first, so that it is closed before `files`.
    connection: Connection,
    pub(super) files: Files,
    /// A copy of the table `queues`.
    queue_ids: HashMap<QueueName, QueueId>,
    /// A copy of the count in the table `commits`.
    commits: i64,
    /// How many pages the database had after the last commit.
    pages: u64,
    /// The state of the file system when the database was opened.
    space: Space,
}

impl Database {
    /// Opens and verifies the database, without writing to one that exists. A new one is made only
    /// if `may_create`, because that overwrites what is left in the log.
    pub(super) fn open(path: &Path, may_create: bool) -> Result<Self> {
        let file = HeldFile::open(path)?;
        // SQLite deletes the log of an empty database as soon as it looks.
        ensure!(may_create || file.length()? > 0, Damaged("it is empty"));
        let space = file.space()?;
        let connection = connect(path, may_create, space)?;

        let queue_ids = tables::verify(&connection)?;
        let commits = connection.query_row("SELECT count FROM commits", [], |row| row.get(0))?;
        let is_count = (0..i64::MAX / 2).contains(&commits);
        ensure!(is_count, Damaged("the count of commits is wrong"));
        Ok(Self {
            pages: pragma(&connection, "page_count")?,
            connection,
            files: Files {
                database: file,
                log: HeldFile::open(&log_path(path))?,
            },
            queue_ids,
            commits,
            space,
        })
    }

    /// Closes the connection as a crash would, and returns the files as they are.
    pub(super) fn abandon(self) -> Files {
        drop(self.connection);
        self.files
    }

    /// Moves the log into the database, and leaves an empty log of the reserved length.
    pub(super) fn close(self, path: &Path) -> Result<()> {
        self.connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        let space = self.space;
        // SQLite deletes the log, whose room is free once the store's descriptor is closed too.
        drop(self.abandon());
        HeldFile::open(&log_path(path))?.try_to_reserve(0, space.log_reserve());
        Ok(())
    }

    /// How many commits the database has had since it was created.
    pub(super) fn commits(&self) -> i64 {
        self.commits
    }

    pub(super) fn queues(&self) -> impl ExactSizeIterator<Item = &QueueName> {
        self.queue_ids.keys()
    }

    pub(super) fn has_queue(&self, name: &QueueName) -> bool {
        self.queue_ids.contains_key(name)
    }

    /// Returns the number of the newest record of each queue that has any, in the order of names.
    pub(super) fn last_numbers(&self) -> Result<Vec<(QueueName, u64)>> {
        let mut last_numbers = Vec::new();
        for (name, &id) in &self.queue_ids {
            let number = tables::last_number(&self.connection, id)?;
            if number > 0 {
                last_numbers.push((name.clone(), number));
            }
        }
        last_numbers.sort();
        Ok(last_numbers)
    }

    pub(super) fn numbers(&self, name: &QueueName) -> Result<Vec<u64>> {
        match self.queue_ids.get(name) {
            Some(&id) => tables::numbers(&self.connection, id),
            None => Ok(Vec::new()),
        }
    }

    pub(super) fn size_after(&self, name: &QueueName, after: u64) -> Result<Size> {
        match self.queue_ids.get(name) {
            Some(&id) => tables::size_after(&self.connection, id, after),
            None => Ok(Size::default()),
        }
    }

    pub(super) fn read(&self, name: &QueueName, after: u64, limit: Size) -> Result<Vec<Record>> {
        match self.queue_ids.get(name) {
            Some(&id) => tables::read(&self.connection, name, id, after, limit),
            None => Ok(Vec::new()),
        }
    }

    /// Makes all of the changes, or none.
    pub(super) fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        let new_queues = self.write(|database| {
            let connection = &database.connection;
            let mut new_queues = HashMap::new();
            for &(name, queue_changes) in changes {
                let id = match database.queue_ids.get(name).or(new_queues.get(name)) {
                    Some(&id) => id,
                    None => {
                        let id = tables::insert_queue(connection, name)?;
                        new_queues.insert(name.clone(), id);
                        id
                    }
                };
                tables::apply_changes(connection, name, id, queue_changes)?;
            }
            Ok(new_queues)
        })?;
        // The copy changes only now, so that a failed commit leaves it true.
        self.queue_ids.extend(new_queues);
        Ok(())
    }

    pub(super) fn probe(&mut self, bytes: u64) -> Result<()> {
        self.write(|database| tables::put_probe(&database.connection, bytes))?;
        self.write(|database| tables::remove_probe(&database.connection))
    }

    pub(super) fn room(&self) -> Result<Room> {
        let space = self.files.database.space()?;
        ensure!(!space.is_read_only, "the file system is read-only");
        let used_pages = self.pages.saturating_sub(self.free_pages()?);
        let length = self.files.database.length()?;
        Ok(Room {
            free: space.available + length.saturating_sub(used_pages * PAGE_BYTES),
            capacity: space.capacity,
            is_short: space.is_short(),
        })
    }

    /// Gives some free pages back to the system, and returns whether there may be more to give.
    pub(super) fn tidy(&mut self) -> Result<bool> {
        let available = self.files.database.space()?.available;
        let kept_pages = MAX_FREE_PAGES.min(available / 16 / PAGE_BYTES);
        let pages_before = self.pages;
        let has_spare_pages = self.free_pages()? > kept_pages;
        if has_spare_pages {
            // Moving a page also changes those that point to it, and all must fit into the log.
            let step = self.space.log_reserve() / 8 / PAGE_BYTES;
            self.write(|database| {
                let connection = &database.connection;
                Ok(
                    connection.pragma(
                        None,
                        "incremental_vacuum",
                        step.cast_signed(),
                        |_| Ok(()),
                    )?,
                )
            })?;
        }
        if has_spare_pages || self.files.log.length()? > self.space.log_reserve() {
            self.checkpoint()?;
        }
        self.reserve();
        Ok(self.pages < pages_before)
    }

    /// Writes the database anew, and empties the log. The tables keep their root pages.
    pub(super) fn scrub(&mut self) -> Result<()> {
        let used_bytes = self.pages.saturating_sub(self.free_pages()?) * PAGE_BYTES;
        ensure!(
            used_bytes <= MAX_SCRUBBED_BYTES,
            "its backlog is too large to rewrite while events are arriving"
        );
        self.connection.execute_batch("VACUUM")?;
        self.pages = pragma(&self.connection, "page_count")?;
        Ok(self
            .connection
            .pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?)
    }

    /// Takes whatever is missing of the reserved room, as far as the disk has it.
    pub(super) fn reserve(&self) {
        let Files { database, log } = &self.files;
        log.try_to_reserve(0, self.space.log_reserve());
        database.try_to_reserve(self.pages * PAGE_BYTES, self.space.database_reserve());
    }

    /// Moves the log into the database, so that the next commit starts at the log's beginning.
    pub(super) fn checkpoint(&self) -> Result<()> {
        let is_oversized = self.files.log.length()? > self.space.log_reserve();
        let mode = if is_oversized { "TRUNCATE" } else { "RESTART" };
        Ok(self
            .connection
            .pragma(None, "wal_checkpoint", mode, |_| Ok(()))?)
    }

    /// Runs `change` in a transaction. If that fails, it is tried again with an empty log.
    fn write<T>(&mut self, change: impl Fn(&Self) -> Result<T>) -> Result<T> {
        match self.try_to_write(&change) {
            // If the checkpoint fails too, the transaction's own error says why.
            Err(error) if !is_damage(&error) && self.checkpoint().is_ok() => {
                self.try_to_write(&change)
            }
            outcome => outcome,
        }
    }

    fn try_to_write<T>(&mut self, change: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let transaction = self.connection.unchecked_transaction()?;
        let value = change(self)?;
        transaction
            .prepare_cached("UPDATE commits SET count = ?1")?
            .execute([self.commits + 1])?;

        let pages = pragma(&transaction, "page_count")?;
        if pages > self.pages {
            self.files.database.reserve(pages * PAGE_BYTES)?;
        }
        transaction.commit()?;
        self.commits += 1;
        self.pages = pages;
        Ok(value)
    }

    fn free_pages(&self) -> Result<u64> {
        pragma(&self.connection, "freelist_count")
    }
}

fn connect(path: &Path, may_create: bool, space: Space) -> Result<Connection> {
    let connection = Connection::open(path)?;
    // A damaged database must stay as it is when its connection is dropped.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // Only one broker runs in a home, so the exclusive lock costs nothing. If it is set before the
    // first read, SQLite needs no file of shared memory, for which a full disk has no room.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;

    let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let is_plausible = (1..=MAX_FORMAT).contains(&format) || (format == 0 && may_create);
    ensure!(is_plausible, Damaged("it has no format"));
    ensure!(
        format <= FORMAT,
        "the database is in format {format}, and this hookwire reads format {FORMAT}; \
         upgrade hookwire"
    );

    let log_bytes = space.log_reserve();
    let checkpoint_pages = log_bytes / 2 / PAGE_BYTES;
    connection.execute_batch(&format!(
        "PRAGMA synchronous = FULL;
         PRAGMA cell_size_check = ON;
         PRAGMA cache_size = {CACHED_PAGES};
         PRAGMA journal_size_limit = {log_bytes};
         PRAGMA wal_autocheckpoint = {checkpoint_pages};"
    ))?;
    if format == 0 {
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES};
             PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA journal_mode = WAL;
             BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;
             PRAGMA wal_checkpoint(RESTART);"
        ))?;
    }
    let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    ensure!(mode == "wal", Damaged("it has no write-ahead log"));
    Ok(connection)
}

fn pragma(connection: &Connection, name: &str) -> Result<u64> {
    let value: i64 = connection.pragma_query_value(None, name, |row| row.get(0))?;
    Ok(value.cast_unsigned())
}
