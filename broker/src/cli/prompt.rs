//! Asks the user before a command changes anything.
//!
//! Only an explicit yes counts as consent. Input that ends without an answer is an error.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use hookwire_proto::text::printable;

use crate::cli::output::say;

/// How questions are answered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// The user answers each question.
    Ask,
    /// Every question is answered with yes.
    AssumeYes,
    /// Every offer is accepted, so that its step is shown, but no step is taken.
    DryRun,
}

impl Mode {
    /// Shows `steps`, and returns whether to take them. The call fails if the user declines.
    pub(super) fn confirm(self, steps: &[String]) -> Result<bool> {
        say!("\nThe steps:")?;
        for step in steps {
            say!("  - {}", printable(step))?;
        }

        match self {
            Self::DryRun => {
                say!("\nThis was a dry run, and nothing was changed.")?;
                return Ok(false);
            }
            Self::Ask => ensure!(self.ask("Go ahead?")?, "nothing was changed"),
            Self::AssumeYes => {}
        }
        say!()?;
        Ok(true)
    }

    /// Prints `question` after a blank line, and returns whether the answer is yes.
    pub(super) fn ask(self, question: &str) -> Result<bool> {
        if self != Self::Ask {
            say!("\n{question} yes")?;
            return Ok(true);
        }
        write!(io::stdout(), "\n{question} [y/N] ")?;
        io::stdout().flush()?;

        let mut line = String::new();
        io::stdin()
            .read_line(&mut line)
            .context("cannot read the answer")?;
        let answer = line.trim();
        // A terminal has echoed the answer and its line break. In any other case we do that.
        if line.is_empty() || !io::stdin().is_terminal() {
            say!("{answer}")?;
        }
        ensure!(
            !line.is_empty(),
            "there was no answer, and nothing was changed; pass --yes to go ahead without asking"
        );
        Ok(matches!(answer.to_lowercase().as_str(), "y" | "yes"))
    }
}
