//! The disk: one SQLite database.
//!
//! SQLite takes a damaged end of its log for a commit that never finished, and drops it in silence. So a small file beside
//! it counts the commits and names the queues: a database that has fewer commits than that file has lost some.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::SystemTime,
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_sdk::Home;
use rusqlite::{Connection, ErrorCode, params};

use super::disk::{Change, Content, Contents, Disk, Record, Totals};
use crate::durable::QueueName;

const FORMAT: u32 = 1;
const DATABASE: &str = "queues.sqlite";
const WITNESS: &str = "commits";
/// A record's key is its queue's id and then its number, so that the table needs no index.
const NUMBER_BITS: u32 = 44;

const SCHEMA: &str = "
    CREATE TABLE queues (id INTEGER PRIMARY KEY, plugin TEXT NOT NULL, profile TEXT NOT NULL);
    CREATE TABLE records (
        key INTEGER PRIMARY KEY, stored_at INTEGER NOT NULL, checksum INTEGER NOT NULL,
        gap_reason TEXT, gap_count INTEGER, event BLOB NOT NULL);
    CREATE TABLE commits (count INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);";

pub(super) struct Sqlite {
    folder: PathBuf,
    open: Option<Open>,
    is_corrupt: bool,
}

struct Open {
    database: Connection,
    witness: File,
    commits: i64,
    ids: HashMap<QueueName, i64>,
}

impl Sqlite {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            open: None,
            is_corrupt: false,
        }
    }

    fn connect(&self) -> Result<(Open, Vec<(QueueName, Totals)>)> {
        let database = Connection::open(self.folder.join(DATABASE))?;
        let format: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            format <= FORMAT,
            "it is in format {format}, and this hookwire reads format {FORMAT}; upgrade hookwire"
        );
        // The broker's claim on its home is lock enough, and without shared memory a full disk cannot raise SIGBUS.
        database.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;",
        )?;
        if format == 0 {
            database.execute_batch(&format!(
                "BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
            ))?;
        }
        let (mut ids, mut queues) = (HashMap::new(), Vec::new());
        let mut listed = database.prepare("SELECT id, plugin, profile FROM queues")?;
        for row in listed.query_map([], |row| {
            Ok((
                row.get(0)?,
                QueueName {
                    plugin: row.get(1)?,
                    profile: row.get(2)?,
                },
            ))
        })? {
            let (id, name) = row?;
            let sums = "SELECT count(*), total(length(event)), max(key) FROM records WHERE key > ?1 AND key < ?2";
            let totals = database.query_row(sums, [key(id, 0), key(id + 1, 0)], |row| {
                let (records, bytes, last): (i64, f64, Option<i64>) =
                    (row.get(0)?, row.get(1)?, row.get(2)?);
                Ok(Totals {
                    records: records.cast_unsigned(),
                    bytes: bytes as u64,
                    last_number: last.map_or(0, number),
                })
            })?;
            queues.push((name.clone(), totals));
            ids.insert(name, id);
        }
        drop(listed);
        let commits = database.query_row("SELECT count FROM commits", [], |row| row.get(0))?;
        let witness = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.folder.join(WITNESS))?;
        Ok((
            Open {
                database,
                witness,
                commits,
                ids,
            },
            queues,
        ))
    }

    /// Keeps a database that cannot be read, in case somebody can rescue it.
    fn set_aside(&self) -> Result<String> {
        let name = format!(
            "damaged-{}.sqlite",
            SystemTime::UNIX_EPOCH.elapsed()?.as_secs()
        );
        for suffix in ["-wal", ""] {
            let path = self.folder.join(format!("{DATABASE}{suffix}"));
            path.exists()
                .then(|| fs::rename(path, self.folder.join(format!("{name}{suffix}"))))
                .transpose()?;
        }
        Ok(format!(
            "the durable queue was damaged, so it was moved to {name} and begun afresh"
        ))
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        let Some(open) = &mut self.open else {
            bail!("the store is not open")
        };
        let result = act(open);
        if result.as_ref().is_err_and(is_corruption) {
            (self.open, self.is_corrupt) = (None, true);
        }
        result.with_context(|| self.folder.display().to_string())
    }
}

fn key(queue_id: i64, number: u64) -> i64 {
    (queue_id << NUMBER_BITS) + number.cast_signed()
}

fn number(key: i64) -> u64 {
    key.cast_unsigned() % (1 << NUMBER_BITS)
}

fn is_corruption(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<rusqlite::Error>() {
        Some(rusqlite::Error::SqliteFailure(failure, _)) => {
            matches!(
                failure.code,
                ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase
            )
        }
        // A column of the wrong type, or a row that is missing.
        other => other.is_some(),
    }
}

impl Disk for Sqlite {
    fn open(&mut self) -> Result<Contents> {
        let opened = (|| {
            Home::create_private(&self.folder)?;
            let witnessed = fs::read_to_string(self.folder.join(WITNESS)).unwrap_or_default();
            let mut damage = None;
            let (open, mut queues) = match self.connect() {
                connected if self.is_corrupt || connected.as_ref().is_err_and(is_corruption) => {
                    drop(connected);
                    damage = Some(self.set_aside()?);
                    self.connect()?
                }
                connected => connected?,
            };
            let mut lines = witnessed.lines();
            if lines.next().and_then(|count| count.parse().ok()) > Some(open.commits) {
                damage.get_or_insert(
                    "the end of the durable queue was damaged, and its last events are lost"
                        .to_owned(),
                );
            }
            for (plugin, profile) in lines.filter_map(|line| line.split_once(' ')) {
                let name = QueueName {
                    plugin: plugin.to_owned(),
                    profile: profile.to_owned(),
                };
                queues.extend((!open.ids.contains_key(&name)).then(|| (name, Totals::default())));
            }
            (self.open, self.is_corrupt) = (Some(open), false);
            anyhow::Ok(Contents { queues, damage })
        })();
        opened.with_context(|| self.folder.join(DATABASE).display().to_string())
    }

    fn is_open(&self) -> bool {
        self.open.is_some()
    }

    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        self.with(|open| {
            let committed = open.commit(changes);
            if committed.is_err() {
                // On a full disk this may win back the log's room. If it cannot, the error above says all there is.
                drop(
                    open.database
                        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"),
                );
            }
            committed
        })
    }

    fn read(
        &mut self,
        queue: &QueueName,
        after: u64,
        count: usize,
        bytes: u64,
    ) -> Result<Vec<Record>> {
        self.with(|open| {
            let Some(&id) = open.ids.get(queue) else { return Ok(Vec::new()) };
            let columns = "SELECT key, stored_at, checksum, gap_reason, gap_count, event FROM records WHERE key > ?1 AND key < ?2";
            let mut select = open.database.prepare_cached(&format!("{columns} ORDER BY key"))?;
            let mut rows = select.query([key(id, after), key(id + 1, 0)])?;
            let (mut records, mut read) = (Vec::new(), 0);
            while let Some(row) = if records.len() < count && read < bytes { rows.next()? } else { None } {
                let content = match row.get(3)? {
                    Some(reason) => Content::Gap { reason, count: row.get::<_, Option<i64>>(4)?.map(i64::cast_unsigned) },
                    None => Content::Event(row.get::<_, Vec<u8>>(5)?.into()),
                };
                let is_intact = row.get::<_, u32>(2)? == checksum(&content);
                let mut record = Record::new(number(row.get(0)?), row.get(1)?, content);
                record.content.take_if(|_| !is_intact);
                read += record.bytes;
                records.push(record);
            }
            Ok(records)
        })
    }
}

impl Open {
    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        let (transaction, mut new_ids) = (self.database.transaction()?, Vec::new());
        for &(queue, changes) in changes {
            let id = match self.ids.get(queue) {
                Some(&id) => id,
                None => {
                    transaction.execute(
                        "INSERT INTO queues VALUES (NULL, ?1, ?2)",
                        [&queue.plugin, &queue.profile],
                    )?;
                    new_ids.push((queue.clone(), transaction.last_insert_rowid()));
                    transaction.last_insert_rowid()
                }
            };
            let mut put = transaction
                .prepare_cached("REPLACE INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
            let mut remove = transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?;
            for change in changes {
                match change {
                    Change::Remove(number)
                    | Change::Put(Record {
                        number,
                        content: None,
                        ..
                    }) => remove.execute([key(id, *number)])?,
                    Change::Put(Record {
                        number,
                        stored_at,
                        content: Some(content),
                        ..
                    }) => {
                        let (reason, count, event) = match content {
                            Content::Event(event) => (None, None, &event[..]),
                            Content::Gap { reason, count } => {
                                (Some(reason), count.map(u64::cast_signed), &[][..])
                            }
                        };
                        put.execute(params![
                            key(id, *number),
                            stored_at,
                            checksum(content),
                            reason,
                            count,
                            event
                        ])?
                    }
                };
            }
        }
        transaction
            .prepare_cached("UPDATE commits SET count = count + 1")?
            .execute([])?;
        // A few free pages are kept for the next events, and the rest go back to the system.
        if transaction.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))?
            > 8192
        {
            transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        }
        transaction.commit()?;

        self.commits += 1;
        let mut witnessed = format!("{:020}\n", self.commits);
        if !new_ids.is_empty() {
            self.ids.extend(new_ids);
            witnessed.extend(
                self.ids
                    .keys()
                    .map(|name| format!("{} {}\n", name.plugin, name.profile)),
            );
            witnessed.push('\n');
        }
        // Not synced: after a power cut it may lag, which hides nothing, as the commits themselves were synced.
        if let Err(error) = self.witness.write_all_at(witnessed.as_bytes(), 0) {
            tracing::warn!(%error, "cannot count the durable queue's commits, so damage to its end may go unnoticed");
        }
        Ok(())
    }
}

fn checksum(content: &Content) -> u32 {
    match content {
        Content::Event(event) => crc32fast::hash(event),
        Content::Gap { reason, count } => {
            crc32fast::hash(format!("{reason} {}", count.map_or(-1, i128::from)).as_bytes())
        }
    }
}
