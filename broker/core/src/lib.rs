//! The broker's logic, with no I/O: its values, its routing table and its state machines.
//!
//! Nothing here opens a file or a socket, starts a task or reads the clock. `clippy.toml` beside
//! this crate's manifest enforces that. The server crate drives this one, so every rule here can
//! be tested with nothing running.
//!
//! # Where to start
//!
//! 1. [`plugin::Plugin`] and [`subscription::Subscription`] are what a configuration consists of.
//! 2. [`routing::Table`] says which plugins get an event.
//! 3. [`pipeline::Pipeline`] turns the answers of those plugins into one decision.
//! 4. [`exchange::Exchange`] holds everything that passes between the broker and one sidecar.
//! 5. [`closing::Tracker`] closes the turns and sessions that a host leaves open.
//!
//! # How the state machines are driven
//!
//! A method named `handle_*` feeds an input in, and one named `poll_*` or `take_*` takes an output
//! out. A method that needs the time is given it as `now`.

// Plain values.
pub mod access;
pub mod grants;
pub mod handlers;
pub mod id;
pub mod item;
pub mod lanes;
pub mod limits;
pub mod plugin;
pub mod program;
pub mod redactors;
pub mod score;
pub mod subscription;
pub mod template;

// The routing table.
pub mod routing;

// State machines.
pub mod breaker;
pub mod budget;
pub mod closing;
pub mod exchange;
pub mod families;
pub mod newcomers;
pub mod pipeline;
pub mod sources;

// Parts of the exchange.
mod affinity;
mod fair;
mod queue;
mod sequence;

#[cfg(test)]
mod testing;
