//! Prints text for a person to read, whoever wrote it.
//!
//! The text may come from a user, a host or a plugin, so all that could mislead a reader is
//! escaped here. Only the line breaks are kept.
//!
//! `println!` panics when the reader has closed the pipe, as `head` does. These functions return
//! the error instead, and `cli::main` then ends the process quietly.

use std::io::{self, Write};

use hookwire_hosts::{Finding, Findings};
use hookwire_proto::text::{printable, printable_lines};
use serde::Serialize;

/// Prints a line as `println!` does, but returns an [`io::Result`].
macro_rules! say {
    () => { $crate::cli::output::print_line("") };
    ($($arguments:tt)+) => { $crate::cli::output::print_line(&format!($($arguments)+)) };
}
pub(super) use say;

/// Prints a line to standard error, as `eprintln!` does.
macro_rules! say_aside {
    ($($arguments:tt)+) => {
        eprintln!("{}", hookwire_proto::text::printable_lines(&format!($($arguments)+)))
    };
}
pub(super) use say_aside;

pub(super) fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_lines(text))
}

/// Prints one line of JSON. A program reads that, and must get each string as it is.
pub(super) fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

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
    // The indent keeps a further line from passing for a finding of its own.
    let what = finding.what.replace('\n', "\n    ");
    say!("{kind}: {}: {what}", printable(&finding.subject))?;
    say!("    fix: {}", printable(&finding.fix))
}
