//! The history: one SQLite database of past events, with their sessions and model requests.
//!
//! The builtin `history` fills the database through a [`Writer`]. The broker answers an operator's
//! questions through a [`History`], whose methods take and give the messages of `history.proto`.
//! This crate holds all the SQL, and knows neither of those two callers.
//!
//! | Files | Job |
//! |---|---|
//! | `schema.sql`, `database.rs` | the stored format, and opening the file. **Start here.** |
//! | `columns.rs`, `text.rs` | what is taken from an event, so that a search can find it |
//! | `write/` | storing events, following sessions, and pruning |
//! | `read/` | the log, the sessions, usage, and what a selection lacks |
//! | `forget.rs`, `removal.rs` | deleting on request; the removal of events for any reason |

mod columns;
mod database;
mod error;
mod forget;
mod read;
mod removal;
mod text;
mod write;

pub use columns::{OUTCOMES, unix_nanos_at};
pub use error::{Error, Result};
pub use read::History;
pub use text::{field, parse, subject, text_field};
pub use write::{Item, Pricing, Retention, Tokens, Writer};

#[cfg(test)]
mod tests;
