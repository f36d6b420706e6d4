//! Prints to standard output without panicking.
//!
//! `println!` panics when the reader has closed the pipe, as `head` does. These functions return
//! the error instead, and `cli::main` then ends the process quietly.

use std::io;

use hookwire_core::text::printable;
use hookwire_hosts::{Finding, Findings};

/// Prints a line as `println!` does, but returns an [`io::Result`].
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($arguments)*)
    }};
}
pub(super) use say;

/// Prints the problems and then the warnings, each with its fix.
pub(super) fn print_findings(findings: &Findings) -> io::Result<()> {
    for problem in &findings.problems {
        print_finding("problem", problem)?;
    }
    for warning in &findings.warnings {
        print_finding("warning", warning)?;
    }
    Ok(())
}

fn print_finding(kind: &str, finding: &Finding) -> io::Result<()> {
    say!("{kind}: {}: {}", finding.subject, printable(&finding.what))?;
    say!("    fix: {}", printable(&finding.fix))
}
