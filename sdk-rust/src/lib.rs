//! Write a hookwire plugin, or be a hookwire gateway.
//!
//! A [`Plugin`] is a few async closures and one call to [`Plugin::run`]:
//!
//! ```no_run
#![doc = include_str!("../examples/guard.rs")]
//! ```
//!
//! # Where to start
//!
//! - To write a plugin, read [`Plugin`], then [`Event`] (what a handler gets) and [`Answer`] (what
//!   it returns). [`hooks`] has a type for the fields of each hook, and a [`Harness`] tests a
//!   plugin without a broker. A plugin may also offer a [tool](Plugin::tool), and call back into
//!   its [`Host`].
//! - To connect a host, read the [`gateway`] module. A host hands its hooks to the broker through a
//!   [`Gateway`].
//! - To read or write recorded events, see [`event_file`].
//!
//! To change the SDK itself, start with the module comments of `plugin/mod.rs` and
//! `gateway/mod.rs`. The two halves do not use each other.

mod allocator;
mod error;
pub mod event_file;
pub mod gateway;
pub mod hooks;
mod object;
mod plugin;

pub use allocator::tune_allocator;
pub use channel::Connection;
pub use error::{Error, Result};
pub use gateway::Gateway;
pub use hookwire_home::Home;
pub use hookwire_proto as proto;
pub use object::Object;
pub use plugin::{Answer, Event, Gap, Harness, Hold, Host, Plugin, Profile, Retry, ServeError};

/// Connections between the parts of hookwire, and how soon a lost one is tried again.
pub mod channel {
    pub use hookwire_home::channel::{Bearer, Channel, Connection, Tls, backoff, root_cause};
}
