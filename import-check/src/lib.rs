//! Checks that the top-level modules of a crate do not import each other in a circle.
//!
//! `cargo test --package hookwire-import-check` checks every crate of the workspace. The check
//! only parses the source, so it also works on code that does not compile.
//!
//! A crate is divided into *units*: each top-level module with all its submodules, and each item
//! that the crate's root file defines. One unit imports another if its code holds a path that leads
//! there. A `use` in the root file is not a unit, but leads on to the unit that it names. Code
//! under `#[cfg(test)]` is left out.
//!
//! The check does not expand macros or infer types. A method call is therefore not an import, and
//! the code of an `include!` is not read.
//!
//! Start reading at [`find_circles`]. `source` reads a crate's files, `paths` finds the paths in
//! one item, `graph` finds the circles, and `workspace` lists the crates.

mod graph;
mod paths;
mod source;
mod workspace;

use std::path::Path;

pub use graph::{Circle, Import};
pub use workspace::crate_roots;

/// Finds the circles in the crate whose root file, such as `src/lib.rs`, is `root`.
///
/// Each group of units that all reach one another is reported once, by a shortest circle in it.
pub fn find_circles(root: &Path) -> anyhow::Result<Vec<Circle>> {
    let source = source::Crate::read(root)?;
    Ok(graph::circles(&source))
}
