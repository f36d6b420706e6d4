//! Opens the database, which several processes use at once: the plugin, the plugin that replaces
//! it at a reload, and the broker.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use crate::error::{Error, Result};

/// The version of `schema.sql`, which is kept in SQLite's `user_version`. A new file has 0.
const FORMAT: i64 = 1;
const SCHEMA: &str = include_str!("schema.sql");
/// How long to wait for another process that is writing.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens the file, and makes it if it is missing.
pub(crate) fn open_or_create(path: &Path) -> Result<Connection> {
    let mut connection = connect(path, OpenFlags::default())?;
    if !has_schema(&connection)? {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
        let transaction = begin_writing(&mut connection)?;
        // Another process may have been quicker.
        if !has_schema(&transaction)? {
            add_schema(&transaction)?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}

/// Opens the file. If nothing has been stored yet, an empty history in memory stands in for it.
pub(crate) fn open_or_empty(path: &Path) -> Result<Connection> {
    let exists = path.try_exists();
    if exists.map_err(|error| Error::Storage(error.to_string()))? {
        let connection = connect(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
        if has_schema(&connection)? {
            return Ok(connection);
        }
    }
    let connection = Connection::open_in_memory()?;
    add_schema(&connection)?;
    Ok(connection)
}

/// Takes the write lock at once. SQLite does not wait for a lock that is taken in mid-transaction.
pub(crate) fn begin_writing(connection: &mut Connection) -> Result<Transaction<'_>> {
    Ok(connection.transaction_with_behavior(TransactionBehavior::Immediate)?)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    // The broker drops an event that has been acknowledged, so each commit must reach the disk.
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    Ok(connection)
}

fn has_schema(connection: &Connection) -> Result<bool> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => Ok(false),
        FORMAT => Ok(true),
        later => Err(Error::LaterFormat(later)),
    }
}

fn add_schema(connection: &Connection) -> Result<()> {
    connection.execute_batch(SCHEMA)?;
    Ok(connection.pragma_update(None, "user_version", FORMAT)?)
}
