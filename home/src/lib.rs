//! hookwire's home folder: its paths, the files that gateways and the broker both use, and
//! connections to its sockets.
//!
//! Start with [`Home`], which says where everything is. [`channel`] dials the broker's services,
//! and [`framing`] carries their messages. [`saved_plan`] and the [`ledger`] are the files that
//! keep the promises while the broker or a gateway is away. [`env_file`] reads a profile's
//! variables, for the broker and for the bundled plugins. [`accepted`] keeps the configurations
//! that a broker has run.

pub mod accepted;
pub mod channel;
pub mod env_file;
mod file_id;
pub mod framing;
pub mod ledger;
pub mod limited_file;
pub mod loss_note;
mod paths;
pub mod saved_plan;

pub use file_id::FileId;
pub use paths::{HISTORY_FILE, Home, check_socket_paths};
