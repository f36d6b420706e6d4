//! The conformance kit. The kit plays the broker on the wire, and checks a plugin, an SDK or a
//! gateway client against the cases in `cases/`.
//!
//! Start reading at [`Kit::run`]. A case is a list of steps in a YAML file, which `case` loads.
//! `plugin` runs the cases for plugins and SDKs, and `gateway` those for gateway clients; each has
//! a `steps` module that defines what a case may say. `process` launches the program under test,
//! and `report` formats the results.

mod case;
mod gateway;
mod kit;
mod plugin;
mod process;
mod report;
mod run;

pub use kit::{Kit, Subject, Suite};
pub use report::{CaseResult, Mismatch, Outcome, junit};
