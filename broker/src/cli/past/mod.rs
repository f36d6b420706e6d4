//! What the commands about the history share.
//!
//! | File | Job |
//! |---|---|
//! | `client.rs` | asks the broker, or the file if no broker runs |
//! | `period.rs` | `--since` and `--until`, and how times are written |
//! | `caveats.rs` | says what an answer lacks |
//! | `story.rs` | says what one event means in its session |

pub(super) mod caveats;
mod client;
pub(super) mod period;
pub(super) mod story;

pub(super) use client::{HistoryClient, Pages};
