//! What one profile's tracer keeps on disk: the marks of the spans that it has dealt with, and the
//! spans that wait for one of several backends.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use hookwire_sdk::Result;
use parking_lot::Mutex;
use prost::Message;
use rusqlite::{Connection, Transaction, TransactionBehavior, params};
use tokio::runtime::{self, Runtime};

use super::record::{Record, take_batch};
use crate::{
    database,
    tracer::{backend::Dialect, span::Mark},
};

const FILE_NAME: &str = "spans.sqlite";
const VERSION: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE marks (number INTEGER PRIMARY KEY, mark BLOB NOT NULL UNIQUE);
    CREATE TABLE waiting (number INTEGER PRIMARY KEY, backend TEXT NOT NULL, record BLOB NOT NULL);
    CREATE INDEX waiting_by_backend ON waiting (backend, number);
";
/// The broker repeats only what is unacknowledged, which is far less than this.
const KEPT_MARKS: i64 = 100_000;
/// 1 GiB, in SQLite's pages of 4 KiB.
const MAX_PAGES: i64 = 1 << 18;
/// Counting stops here, since more than a batch makes no difference.
const MAX_COUNTED: i64 = 4096;
/// A profile's handler and its two backends take three threads at most, so a profile whose file is
/// locked leaves one for the others.
const MAX_THREADS: usize = 4;

/// The threads that all stores share. The plugin's own runtime would start a thread for each use of
/// a store that waits for the disk, and so several for each profile.
static THREAD_POOL: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    runtime::Builder::new_current_thread()
        .max_blocking_threads(MAX_THREADS)
        .thread_name("span-store")
        .build()
});

/// The file is opened when it is first needed, and again after an error.
pub(in crate::tracer) struct Store {
    /// Empty if the broker has not launched the tracer.
    folder: PathBuf,
    connection: Mutex<Option<Connection>>,
}

/// The right to send a backend's stored spans, which only one process has at a time.
pub(super) struct SendingLock {
    _file: File,
}

impl Store {
    pub(in crate::tracer) fn new(folder: &Path) -> Arc<Self> {
        Arc::new(Self {
            folder: folder.to_owned(),
            connection: Mutex::default(),
        })
    }

    pub(in crate::tracer) fn has_folder(&self) -> bool {
        !self.folder.as_os_str().is_empty()
    }

    /// Whether the profile has ever had a span.
    pub(in crate::tracer) fn exists(&self) -> bool {
        self.has_folder() && self.path().exists()
    }

    pub(in crate::tracer) fn path(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    /// Runs `work` on a thread that may block.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(self);
        let pool = THREAD_POOL.as_ref()?;
        pool.spawn_blocking(move || work(&store)).await?
    }

    /// Says for each span whether any of its marks is known.
    pub(super) fn are_known(&self, spans: &[Vec<Mark>]) -> Result<Vec<bool>> {
        self.transact(|transaction| {
            let mut find = transaction.prepare_cached("SELECT 1 FROM marks WHERE mark = ?")?;
            let mut are_known = vec![false; spans.len()];
            for (marks, is_known) in spans.iter().zip(&mut are_known) {
                for mark in marks {
                    *is_known |= find.exists([mark])?;
                }
            }
            Ok(are_known)
        })
    }

    /// Remembers `marks`, and queues `records`, all or nothing.
    pub(super) fn add(&self, marks: &[Mark], backend: Dialect, records: &[Vec<u8>]) -> Result<()> {
        self.transact(|transaction| {
            for mark in marks {
                transaction.execute("INSERT OR IGNORE INTO marks (mark) VALUES (?)", [mark])?;
            }
            let forget = "DELETE FROM marks WHERE number <= (SELECT max(number) FROM marks) - ?";
            transaction.execute(forget, [KEPT_MARKS])?;
            for record in records {
                let queue = "INSERT INTO waiting (backend, record) VALUES (?, ?)";
                transaction.execute(queue, params![backend.key(), record])?;
            }
            Ok(())
        })
    }

    /// Counts the records that wait for a backend. This makes no file.
    pub(in crate::tracer) fn count(&self, backend: Dialect) -> Result<usize> {
        if !self.exists() {
            return Ok(0);
        }
        self.transact(|transaction| {
            let sql = "SELECT count(*) FROM (SELECT 1 FROM waiting WHERE backend = ? LIMIT ?)";
            let values = params![backend.key(), MAX_COUNTED];
            Ok(transaction.query_row(sql, values, |row| row.get::<_, u32>(0))? as usize)
        })
    }

    /// Returns `None` while the tracer's other process is sending, as it may during a reload.
    pub(super) fn try_lock(&self, backend: Dialect) -> Result<Option<SendingLock>> {
        let file = File::create(self.folder.join(format!("{}.lock", backend.key())))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(SendingLock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Returns a backend's first batch.
    pub(super) fn first(
        &self,
        backend: Dialect,
        limit: usize,
        _: &SendingLock,
    ) -> Result<Vec<Record>> {
        self.transact(|transaction| {
            let sql = "SELECT record FROM waiting WHERE backend = ? ORDER BY number";
            let mut select = transaction.prepare_cached(sql)?;
            let rows = select.query_map([backend.key()], |row| row.get::<_, Vec<u8>>(0))?;
            take_batch(rows.map(|row| Ok(Record::decode(row?.as_slice())?)), limit)
        })
    }

    /// Removes a backend's first `count` records, and gives their room back to the disk.
    pub(super) fn remove(&self, backend: Dialect, count: usize, _: &SendingLock) -> Result<()> {
        self.transact(|transaction| {
            let sql = "DELETE FROM waiting WHERE number IN
                (SELECT number FROM waiting WHERE backend = ? ORDER BY number LIMIT ?)";
            transaction.execute(sql, params![backend.key(), i64::try_from(count)?])?;
            Ok(transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
        })
    }

    fn transact<T>(&self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let mut kept = self.connection.lock();
        let mut connection = match kept.take() {
            // Deleting the file is how an operator gets rid of a damaged one.
            Some(connection) if self.path().exists() => connection,
            outdated => {
                drop(outdated);
                self.open()?
            }
        };
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        *kept = Some(connection);
        Ok(result)
    }

    fn open(&self) -> Result<Connection> {
        let connection = database::open(&self.path(), SCHEMA, VERSION)?;
        // A stored span's events are acknowledged, so the span has to survive a power cut.
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "max_page_count", MAX_PAGES)?;
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, thread, time::Duration};

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn many_profiles_on_a_slow_disk_share_a_few_threads() {
        let slow_work = |_: &Store| {
            thread::sleep(Duration::from_millis(2));
            Ok(thread::current().id())
        };
        let profiles: JoinSet<_> = (0..50)
            .map(|_| async move { Store::new(Path::new("")).run(slow_work).await.unwrap() })
            .collect();

        let threads: HashSet<_> = profiles.join_all().await.into_iter().collect();
        assert!(threads.len() <= MAX_THREADS, "{threads:?}");
    }
}
