//! Write a hookwire plugin, or be a hookwire gateway.
//!
//! A [`Plugin`] is a few async closures and one call to [`Plugin::run`]:
//!
//! ```no_run
#![doc = include_str!("../examples/guard.rs")]
//! ```
//!
//! A [`Harness`] tests one with no broker. A host hands its hooks to the broker through a [`Gateway`].

mod allocator;
pub mod channel;
pub mod event_file;
pub mod gateway;
mod home;
pub mod hooks;
mod object;
mod plugin;

pub use allocator::tune_allocator;
pub use channel::Connection;
pub use gateway::Gateway;
pub use home::Home;
pub use hookwire_proto as proto;
pub use object::Object;
pub use plugin::{Answer, Event, Gap, Harness, Hold, Plugin, Profile, ServeError};

/// Any error. A handler that returns one has failed, and the operator's failure policy applies.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;
