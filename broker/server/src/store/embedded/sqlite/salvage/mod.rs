//! Moves the intact records of a damaged database into a new one, with gaps for the rest.
//!
//! SQLite refuses a whole file whose header or end is damaged, so the pages are read here. Each
//! record keeps its queue and its number, which makes it safe to repeat a salvage after a crash.
//! The gaps are committed before the damaged file is given up.
//!
//! If the disk has no room for a second copy, the salvage *consumes* the damaged file: it frees
//! each page as soon as that page's records are safe in the new database.
//!
//! | File | Job |
//! |---|---|
//! | `page.rs`, `log.rs` | parse SQLite's files |
//! | `image.rs` | finds a table's rows, and the keys that may be missing |
//! | `owners.rs` | finds each row's queue |
//! | `holes.rs` | places the gaps |

mod holes;
mod image;
mod log;
mod owners;
mod page;

use std::{collections::BTreeMap, fs::File, io, ops::Range, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use bytes::Bytes;
use hookwire_core::item::{Gap, GapReason};

use self::{
    image::{ALL_KEYS, Image, Keys, Leaf, RECORDS_ROOT, offset_of},
    log::{Log, Offsets},
    owners::Owners,
    page::{PAGE_SIZE, PageNumber, Value},
};
use super::{
    database::Database,
    files::{Files, HeldFile, log_path},
    manifest::Manifest,
    row::Row,
};
use crate::{
    clock,
    store::{
        QueueName,
        embedded::disk::{Change, Content, Expected, Record},
    },
};

/// How many bytes of records are moved in one commit, at most.
const MAX_STEP_BYTES: u64 = 4 << 20;

pub(super) struct Salvage<'a> {
    image: Image<'a>,
    leaves: Vec<Leaf>,
    /// The keys of the rows that may be missing.
    broken: Vec<Keys>,
    owners: Owners,
    expected: &'a Expected,
    pub(super) has_lost_commits: bool,
    pub(super) is_consuming: bool,
}

/// The records of one commit, and the pages that they come from.
#[derive(Default)]
struct Step {
    changes: BTreeMap<QueueName, Vec<Change>>,
    pages: Vec<PageNumber>,
}

impl<'a> Salvage<'a> {
    /// Surveys `files`, which are at `path` unless they were deleted or moved. On a full disk this
    /// also frees their reserves, so that a new database can be made.
    pub(super) fn prepare(
        files: &'a Files,
        path: &Path,
        manifest: &Manifest,
        expected: &'a Expected,
    ) -> Result<Self> {
        let log = Log::read(&files.log.file)?;
        let log_end = log.end;
        let (image, has_lost_commits) = image_of(files, log, manifest, expected)?;

        let mut tree = image.walk(RECORDS_ROOT)?;
        if has_lost_commits {
            tree.broken = vec![ALL_KEYS];
        }
        // The orphans go first, so that a row in the tree replaces an older copy of itself.
        let mut leaves = image.orphans(&mut tree)?;
        leaves.append(&mut tree.leaves);

        let space = files.database.space()?;
        let copy_bytes = files.database.length()? + log_end;
        let is_short = space.available < copy_bytes + 2 * space.log_reserve();
        let is_consuming = is_short && is_ours(&files.database, path)?;
        if is_consuming {
            trim_database(&image)?;
        }
        if is_short && is_ours(&files.log, &log_path(path))? {
            files.log.file.set_len(log_end.min(files.log.length()?))?;
        }

        let known = [&expected.configured[..], &expected.earlier].concat();
        Ok(Self {
            owners: Owners::read(&image, &manifest.queues, &known)?,
            image,
            leaves,
            broken: tree.broken,
            expected,
            has_lost_commits,
            is_consuming,
        })
    }

    /// Fills `database`, and returns the queues that have been given a gap.
    pub(super) fn move_records(&mut self, database: &mut Database) -> Result<Vec<QueueName>> {
        let mut leaves = std::mem::take(&mut self.leaves).into_iter().peekable();
        while leaves.peek().is_some() {
            // A step needs room twice: in the log, and in the database.
            let step_bytes = MAX_STEP_BYTES.min(database.room()?.free / 8);
            let mut step = Step::default();
            for leaf in leaves.by_ref() {
                self.read_leaf(&leaf, &mut step)?;
                if (step.pages.len() * PAGE_SIZE) as u64 >= step_bytes {
                    break;
                }
            }
            commit(database, &step.changes)?;
            database.checkpoint()?;
            if self.is_consuming {
                free_pages(self.image.database, &step.pages);
            }
        }

        let gaps = self.gaps(database)?;
        commit(database, &gaps)?;
        Ok(gaps.into_keys().collect())
    }

    fn read_leaf(&mut self, leaf: &Leaf, step: &mut Step) -> io::Result<()> {
        step.pages.push(leaf.page);
        // The key 0 is that of a probe.
        let cells = self.image.cells(leaf.page)?;
        for cell in cells.into_iter().filter(|cell| cell.key != 0) {
            let key = cell.key;
            let mut overflow_pages = Vec::new();
            let row = row_of(key, &self.image.row(cell, &mut overflow_pages)?);
            let Some((name, row)) = row.and_then(|row| Some((self.owners.find(&row)?, row))) else {
                // The key itself may be wrong.
                self.broken.push(leaf.keys.clone());
                continue;
            };

            let record = row.into_record();
            if record.content.is_none() {
                self.broken.push(key..=key);
                continue;
            }
            // Only an intact row proves that these pages are its own.
            step.pages.append(&mut overflow_pages);
            let needed = self.held(&name).unwrap_or(holes::ALL_NUMBERS);
            if needed.contains(&record.number) {
                let changes = step.changes.entry(name).or_default();
                changes.push(Change::Put(record));
            }
        }
        Ok(())
    }

    fn gaps(&self, database: &Database) -> Result<BTreeMap<QueueName, Vec<Change>>> {
        let now = clock::unix_seconds();
        let mut gaps: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, ids) in &self.owners.queues {
            let suspect = holes::suspect_numbers(ids, &self.broken);
            let saved = database.numbers(name)?;
            let held = self.held(name);
            let mut numbers = holes::gap_numbers(&saved, &suspect, held.as_ref());
            // A queue's numbers begin again once it is empty. So after lost commits, older records
            // may stand in the places of the missing ones, and leave no hole.
            if let Some(held) = held.filter(|held| self.has_lost_commits && !held.is_empty())
                && numbers.last() < Some(&held.end)
            {
                numbers.push(held.end);
            }
            for number in numbers {
                let gap = Content::of_gap(&Gap::new(GapReason::StoreDamaged, None));
                let changes = gaps.entry(name.clone()).or_default();
                changes.push(Change::Put(Record::new(number, now, gap)));
            }
        }
        Ok(gaps)
    }

    /// Returns the numbers that the queue had, if the store knows them.
    fn held(&self, name: &QueueName) -> Option<Range<u64>> {
        let held = self.expected.held.as_ref()?;
        Some(held.get(name).cloned().unwrap_or_default())
    }
}

/// Returns the newest state that `files` still show, and whether commits are missing from that.
fn image_of<'a>(
    files: &'a Files,
    log: Log,
    manifest: &Manifest,
    expected: &Expected,
) -> io::Result<(Image<'a>, bool)> {
    let mut image = Image {
        database: &files.database.file,
        log: &files.log.file,
        logged: Offsets::new(),
    };
    let without_log = image.commits()?;
    image.logged = log.committed;
    let commits = image.commits()?;
    // A log that has lost its end after a checkpoint would hide the database's newer pages.
    if without_log > commits && without_log == manifest.commits {
        image.logged.clear();
        return Ok((image, false));
    }

    let has_lost_commits = match (commits, manifest.commits) {
        _ if log.is_damaged => true,
        // While the store runs, a database with more commits is somebody else's.
        (Some(found), Some(wanted)) if expected.held.is_some() => found != wanted,
        (Some(found), Some(wanted)) => found < wanted,
        _ => false,
    };
    if has_lost_commits {
        image.logged.extend(log.unfinished);
    }
    Ok((image, has_lost_commits))
}

fn row_of(key: i64, bytes: &[u8]) -> Option<Row> {
    let columns = page::columns(bytes)?;
    let [
        Value::Null,
        Value::Integer(stored_at),
        Value::Integer(checksum),
        gap_reason,
        gap_count,
        Value::Blob(event),
    ] = &columns[..]
    else {
        return None;
    };
    Some(Row {
        key,
        stored_at: *stored_at,
        checksum: *checksum,
        gap_reason: match gap_reason {
            Value::Text(reason) => Some((*reason).to_owned()),
            _ => None,
        },
        gap_count: match gap_count {
            Value::Integer(count) => Some(*count),
            _ => None,
        },
        event: Bytes::copy_from_slice(event),
    })
}

fn commit(database: &mut Database, changes: &BTreeMap<QueueName, Vec<Change>>) -> Result<()> {
    let changes: Vec<_> = changes.iter().map(|(name, all)| (name, &all[..])).collect();
    database.commit(&changes)
}

/// Whether the salvage may destroy the file. One that was moved or linked elsewhere is the user's.
fn is_ours(held: &HeldFile, path: &Path) -> io::Result<bool> {
    Ok(held.file.metadata()?.nlink() == u64::from(held.is_at(path)))
}

/// Cuts off the zeros that are reserved after the end of the database.
fn trim_database(image: &Image) -> io::Result<()> {
    let mut last = image.page_count()?;
    while last > 0 && (image.logged.contains_key(&last) || image.bytes(last)? == [0; PAGE_SIZE]) {
        last -= 1;
    }
    let length = offset_of(last.saturating_add(1));
    image
        .database
        .set_len(length.min(image.database.metadata()?.len()))
}

/// Gives the pages' room back. Where that fails, the salvage runs out of room, and says so.
#[cfg(target_os = "linux")]
fn free_pages(file: &File, pages: &[PageNumber]) {
    use rustix::fs::{FallocateFlags, fallocate};

    let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    for &page in pages {
        if fallocate(file, mode, offset_of(page), PAGE_SIZE as u64).is_err() {
            return;
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn free_pages(_: &File, _: &[PageNumber]) {}
