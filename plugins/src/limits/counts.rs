//! One profile's counts, in SQLite.
//!
//! Checking a count and adding to it is one transaction. So counts are exact under parallel calls,
//! even while a reload has the plugin's old and new processes running side by side. A commit is
//! not synced: it survives the end of any process, but the last few may not survive a power cut.

use std::{path::Path, time::Duration};

use hookwire_sdk::Result;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};

use crate::database;

pub(super) const FILE_NAME: &str = "counts.sqlite";
/// The version of the stored format, which is kept in SQLite's `user_version`.
const VERSION: i64 = 1;

/// `totals` has what is in use now. A count with a window also has a row in `amounts` for each
/// addition, which is taken off the total again when it expires. Times are Unix milliseconds.
const SCHEMA: &str = "
    CREATE TABLE totals (
        counter TEXT, subject BLOB, used INTEGER NOT NULL, expires INTEGER NOT NULL,
        PRIMARY KEY (counter, subject)
    ) WITHOUT ROWID;
    CREATE INDEX totals_by_expiry ON totals (expires);
    CREATE TABLE amounts (
        counter TEXT NOT NULL, subject BLOB NOT NULL,
        amount INTEGER NOT NULL, expires INTEGER NOT NULL
    );
    CREATE INDEX amounts_by_expiry ON amounts (expires);
";

/// One count: what is counted, and for whom.
#[derive(PartialEq, Eq)]
pub(super) struct Key {
    pub(super) counter: String,
    /// A hash, so that no id or argument is stored, and no row is large.
    pub(super) subject: [u8; 32],
    pub(super) lifetime: Lifetime,
}

/// How long something that was counted goes on counting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// Each amount expires by itself after this long.
    Window(Duration),
    /// The whole total expires once nothing has been added for this long.
    Idle(Duration),
}

pub(super) struct Counts(Connection);

/// The counts at one moment, which nobody else can change until this is committed or dropped.
pub(super) struct Update<'a> {
    transaction: Transaction<'a>,
    now: i64,
}

impl Counts {
    pub(super) fn open(path: &Path) -> Result<Self> {
        database::open(path, SCHEMA, VERSION).map(Self)
    }

    /// Begins an update at `now`, in Unix milliseconds, with all that has expired taken off.
    pub(super) fn update(&mut self, now: i64) -> rusqlite::Result<Update<'_>> {
        let transaction = self
            .0
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for statement in [
            "UPDATE totals SET used = max(used - expired.amount, 0)
             FROM (SELECT counter, subject, sum(amount) AS amount
                   FROM amounts INDEXED BY amounts_by_expiry
                   WHERE expires <= ?1 GROUP BY counter, subject) AS expired
             WHERE totals.counter = expired.counter AND totals.subject = expired.subject",
            "DELETE FROM amounts WHERE expires <= ?1",
            "DELETE FROM totals WHERE expires <= ?1",
        ] {
            transaction.prepare_cached(statement)?.execute([now])?;
        }
        Ok(Update { transaction, now })
    }
}

impl Update<'_> {
    pub(super) fn used(&self, key: &Key) -> rusqlite::Result<i64> {
        let query = "SELECT used FROM totals WHERE counter = ?1 AND subject = ?2";
        let mut query = self.transaction.prepare_cached(query)?;
        let used = query.query_row(params![key.counter, key.subject], |row| row.get(0));
        Ok(used.optional()?.unwrap_or(0))
    }

    pub(super) fn add(&self, key: &Key, amount: i64) -> rusqlite::Result<()> {
        let (Lifetime::Window(lifetime) | Lifetime::Idle(lifetime)) = key.lifetime;
        let millis = i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX);
        let row = params![
            key.counter,
            key.subject,
            amount,
            self.now.saturating_add(millis)
        ];

        let upsert = "INSERT INTO totals VALUES (?1, ?2, ?3, ?4)
                      ON CONFLICT DO UPDATE SET used = used + ?3, expires = max(expires, ?4)";
        self.transaction.prepare_cached(upsert)?.execute(row)?;
        if let Lifetime::Window(_) = key.lifetime {
            let insert = "INSERT INTO amounts VALUES (?1, ?2, ?3, ?4)";
            self.transaction.prepare_cached(insert)?.execute(row)?;
        }
        Ok(())
    }

    pub(super) fn commit(self) -> rusqlite::Result<()> {
        self.transaction.commit()
    }
}
