//! Answers questions about the history. Each answer comes from one snapshot of the database.

mod coverage;
mod log;
mod query;
mod selection;
mod sessions;
mod usage;

use std::path::Path;

use rusqlite::Connection;

pub(crate) use self::selection::Resolved;
use crate::{database::open_or_empty, error::Result};

/// The most events or sessions on one page.
const MAX_PAGE_ROWS: usize = 1000;

/// The history, open for an operator's questions.
pub struct History {
    pub(crate) connection: Connection,
}

impl History {
    /// Opens the database at `path`. If there is none, the history is empty.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            connection: open_or_empty(path)?,
        })
    }
}

/// Returns the size of a page for which a request has given `limit`.
fn page_rows(limit: u32) -> usize {
    match limit as usize {
        0 => MAX_PAGE_ROWS,
        limit => limit.min(MAX_PAGE_ROWS),
    }
}
