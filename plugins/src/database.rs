//! Opens a builtin's SQLite file, which its old and new processes share during a reload.

use std::{fs::File, path::Path, time::Duration};

use hookwire_sdk::Result;
use rusqlite::{Connection, TransactionBehavior};

/// How long to wait for the plugin's other process. A call's own deadline may end sooner.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens the file, and gives a new one its `schema`. The format's `version` is kept in SQLite's
/// `user_version`. Commits are not synced.
pub(crate) fn open(path: &Path, schema: &str, version: i64) -> Result<Connection> {
    // SQLite fails without waiting if two processes switch a new file to WAL at once.
    let folder = File::open(path.parent().unwrap_or(path))?;
    folder.lock()?;
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;",
    )?;

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    match transaction.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0_i64 => {
            transaction.execute_batch(schema)?;
            transaction.pragma_update(None, "user_version", version)?;
        }
        found if found == version => {}
        _ => return Err("a later version of hookwire wrote it".into()),
    }
    transaction.commit()?;
    Ok(connection)
}
