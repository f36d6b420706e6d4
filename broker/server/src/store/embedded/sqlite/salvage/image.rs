//! A damaged database together with its log, as pages that are read without SQLite.
//!
//! A walk down a table's tree finds the leaves, and the ranges of keys for which the tree is
//! broken. Whatever is missing from the table is in one of those ranges.

use std::{collections::HashSet, fs::File, io, ops::RangeInclusive};

use super::{
    log::Offsets,
    page::{self, Cell, OVERFLOW_BYTES, PAGE_SIZE, Page, PageNumber, Value, read_padded, u32_at},
};
use crate::store::embedded::sqlite::{files::PAGE_BYTES, row::key_of};

/// The root pages of the three tables.
pub(super) const QUEUES_ROOT: PageNumber = 3;
pub(super) const RECORDS_ROOT: PageNumber = 4;
const COMMITS_ROOT: PageNumber = 5;

/// Page 2 is a map of what the following pages are used for, and so is each page this far after it.
const MAP_INTERVAL: PageNumber = PAGE_BYTES as PageNumber / 5 + 1;
/// What a map says of a page that is free.
const FREE_PAGE: u8 = 2;
/// What a map says of a page that is in a tree, below the root.
const TREE_PAGE: u8 = 5;
/// Where the first page says how many pages are in use.
const PAGE_COUNT_OFFSET: usize = 28;

pub(super) type Keys = RangeInclusive<i64>;
pub(super) const ALL_KEYS: Keys = 0..=i64::MAX;

pub(super) struct Image<'a> {
    pub(super) database: &'a File,
    pub(super) log: &'a File,
    /// The pages that are read from the log.
    pub(super) logged: Offsets,
}

/// A leaf, with the keys that its place in the tree allows.
pub(super) struct Leaf {
    pub(super) page: PageNumber,
    pub(super) keys: Keys,
}

#[derive(Default)]
pub(super) struct Tree {
    pub(super) leaves: Vec<Leaf>,
    /// The keys for which the tree is broken.
    pub(super) broken: Vec<Keys>,
}

impl Image<'_> {
    pub(super) fn walk(&self, root: PageNumber) -> io::Result<Tree> {
        let mut tree = Tree::default();
        let mut visited = HashSet::new();
        let mut pending = vec![(root, ALL_KEYS)];
        while let Some((number, keys)) = pending.pop() {
            let is_new = visited.insert(number);
            let Some(page) = self.page(number)?.filter(|_| is_new) else {
                tree.broken.push(keys);
                continue;
            };
            let is_empty = page.cells.is_empty() && page.children.is_empty();
            let is_trusted = page.is_sound && fits(&page, &keys) && (number == root || !is_empty);
            if !is_trusted {
                tree.broken.push(keys.clone());
            }

            let mut first_key = *keys.start();
            let mut children = Vec::new();
            for child in page.children.iter().filter(|_| is_trusted) {
                children.push((child.page, first_key..=child.last_key.min(*keys.end())));
                first_key = child.last_key.saturating_add(1);
            }
            pending.extend(children.into_iter().rev());
            if !page.cells.is_empty() {
                tree.leaves.push(Leaf { page: number, keys });
            }
        }
        Ok(tree)
    }

    /// Returns the leaves with records that the walk did not reach, and that `tree` lacks.
    pub(super) fn orphans(&self, tree: &mut Tree) -> io::Result<Vec<Leaf>> {
        let reached: HashSet<_> = tree.leaves.iter().map(|leaf| leaf.page).collect();
        let in_database = self.page_count()?;
        let only_logged = self.logged.keys().filter(|number| **number > in_database);
        let last_in_use = u32_at(&self.bytes(1)?, PAGE_COUNT_OFFSET).unwrap_or(0);

        let mut orphans = Vec::new();
        let mut is_broken_unseen = false;
        for number in (COMMITS_ROOT + 1..=in_database).chain(only_logged.copied()) {
            if reached.contains(&number) {
                continue;
            }
            let cells = self.cells(number)?;
            let (Some(first), Some(last)) = (cells.first(), cells.last()) else {
                continue;
            };
            // A free page keeps its old rows, which have long been delivered.
            let usage = self.usage(number)?;
            if usage == FREE_PAGE || last.key < key_of(1, 0) {
                continue;
            }
            let is_missed = |keys: &Keys| keys.contains(&first.key) || keys.contains(&last.key);
            if !tree.broken.iter().any(is_missed) {
                if usage != TREE_PAGE || number > last_in_use {
                    continue;
                }
                // The page above this one has been replaced by another that looks sound.
                is_broken_unseen = true;
            }
            let keys = first.key..=last.key;
            orphans.push(Leaf { page: number, keys });
        }
        if is_broken_unseen {
            tree.broken = vec![ALL_KEYS];
        }
        orphans.sort_by_key(|leaf| (*leaf.keys.start(), leaf.page));
        Ok(orphans)
    }

    pub(super) fn cells(&self, number: PageNumber) -> io::Result<Vec<Cell>> {
        Ok(self
            .page(number)?
            .map(|page| page.cells)
            .unwrap_or_default())
    }

    /// Returns the whole row that begins in `cell`, with zeros for any part that is missing. The
    /// row's overflow pages are added to `pages`.
    pub(super) fn row(&self, cell: Cell, pages: &mut Vec<PageNumber>) -> io::Result<Vec<u8>> {
        let mut row = cell.local;
        let mut next = cell.overflow;
        while row.len() < cell.row_bytes && next != 0 {
            let bytes = self.bytes(next)?;
            pages.push(next);
            row.extend_from_slice(&bytes[PAGE_SIZE - OVERFLOW_BYTES..]);
            next = u32_at(&bytes, 0).unwrap_or(0);
        }
        row.resize(cell.row_bytes, 0);
        Ok(row)
    }

    /// Returns the count in the table `commits`, if that can be read.
    pub(super) fn commits(&self) -> io::Result<Option<i64>> {
        let cells = self.cells(COMMITS_ROOT)?;
        let columns = cells.first().and_then(|cell| page::columns(&cell.local));
        match columns.as_deref() {
            Some([Value::Integer(count)]) => Ok(Some(*count)),
            _ => Ok(None),
        }
    }

    /// How many pages the database's own file has.
    pub(super) fn page_count(&self) -> io::Result<PageNumber> {
        let count = self.database.metadata()?.len().div_ceil(PAGE_BYTES);
        Ok(count.try_into().unwrap_or(PageNumber::MAX))
    }

    pub(super) fn bytes(&self, number: PageNumber) -> io::Result<[u8; PAGE_SIZE]> {
        let mut bytes = [0; PAGE_SIZE];
        match self.logged.get(&number) {
            Some(&offset) => read_padded(self.log, &mut bytes, offset)?,
            None if number > 0 => read_padded(self.database, &mut bytes, offset_of(number))?,
            None => {}
        }
        Ok(bytes)
    }

    fn page(&self, number: PageNumber) -> io::Result<Option<Page>> {
        Ok(Page::parse(&self.bytes(number)?))
    }

    /// Returns what the map says that the page is used for.
    fn usage(&self, number: PageNumber) -> io::Result<u8> {
        let after_map = number.saturating_sub(2) % MAP_INTERVAL;
        if after_map == 0 {
            return Ok(0);
        }
        let map = self.bytes(number - after_map)?;
        Ok(map[5 * (after_map as usize - 1)])
    }
}

/// Returns where a page begins in the database's file.
pub(super) fn offset_of(number: PageNumber) -> u64 {
    u64::from(number.saturating_sub(1)) * PAGE_BYTES
}

fn fits(page: &Page, keys: &Keys) -> bool {
    // The last child has no key of its own.
    let dividers = page.children.iter().rev().skip(1);
    let mut own_keys = dividers
        .map(|child| child.last_key)
        .chain(page.cells.iter().map(|cell| cell.key));
    own_keys.all(|key| keys.contains(&key))
}
