//! What the runtime prints for the operator.

/// Prints a line to standard error. Unlike `eprintln!`, this does not panic if nobody reads that,
/// as happens to a plugin whose broker has been killed.
macro_rules! log {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let line = format!($($format)*);
        drop(writeln!(std::io::stderr(), "{line}"));
    }};
}

pub(super) use log;
