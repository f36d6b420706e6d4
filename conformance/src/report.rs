//! The result of each case, as text and as JUnit XML.
//!
//! Whatever the program under test has said passes through [`line`], so that it cannot garble a
//! terminal or the XML.

use std::{fmt, time::Duration};

use hookwire_proto::wire;

const MAX_LINE_BYTES: usize = 600;

/// How one case went.
#[derive(Debug)]
#[non_exhaustive]
pub struct CaseResult {
    /// The case's name, such as `replies/a-call-is-answered-once`.
    pub name: String,
    /// Whether the case passed.
    pub outcome: Outcome,
    /// The frames that were sent and received, in order.
    pub trace: Vec<String>,
    /// The last lines that the program printed.
    pub output: Vec<String>,
    /// How long the case took.
    pub took: Duration,
}

/// Whether a case passed.
#[derive(Debug)]
pub enum Outcome {
    /// The program did all that the case asks.
    Passed,
    /// The program did something else than the case asks.
    Failed(Mismatch),
    /// The case was not run, for this reason.
    Skipped(String),
}

/// Why a case failed.
#[derive(Debug)]
pub struct Mismatch {
    /// What the protocol asks for.
    pub wanted: String,
    /// What happened.
    pub actual: String,
}

impl Mismatch {
    pub(crate) fn new(wanted: impl fmt::Display, actual: impl fmt::Display) -> Self {
        Self {
            wanted: line(wanted),
            actual: line(actual),
        }
    }

    /// Fails unless `actual` equals `wanted`. `what` names the thing that is compared.
    pub(crate) fn check<T: PartialEq + fmt::Debug>(
        what: &str,
        wanted: T,
        actual: T,
    ) -> Result<(), Self> {
        if wanted == actual {
            return Ok(());
        }
        Err(Self::new(
            format!("{what} {wanted:?}"),
            format!("{actual:?}"),
        ))
    }

    /// Works like [`Self::check`], but passes if the case does not say what it wants.
    pub(crate) fn check_if_given<T: PartialEq + fmt::Debug>(
        what: &str,
        wanted: Option<T>,
        actual: T,
    ) -> Result<(), Self> {
        match wanted {
            Some(wanted) => Self::check(what, wanted, actual),
            None => Ok(()),
        }
    }
}

impl CaseResult {
    pub(crate) fn skipped(name: &str, reason: &str) -> Self {
        Self {
            name: name.to_owned(),
            outcome: Outcome::Skipped(reason.to_owned()),
            trace: Vec::new(),
            output: Vec::new(),
            took: Duration::ZERO,
        }
    }

    /// Whether the case failed.
    pub fn is_failure(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }
}

impl fmt::Display for CaseResult {
    /// The alternate form, `{:#}`, has the trace too.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.outcome {
            Outcome::Passed => write!(formatter, "ok    {}", self.name)?,
            Outcome::Skipped(why) => write!(formatter, "skip  {} ({why})", self.name)?,
            Outcome::Failed(Mismatch { wanted, actual }) => {
                write!(
                    formatter,
                    "FAIL  {}\n      wanted: {wanted}\n      actual: {actual}",
                    self.name
                )?;
                for line in &self.output {
                    write!(formatter, "\n      | {line}")?;
                }
            }
        }

        if formatter.alternate() {
            for line in &self.trace {
                write!(formatter, "\n      {line}")?;
            }
        }
        Ok(())
    }
}

/// Returns the start of `text` as one line that is safe on a terminal and in XML.
pub(crate) fn line(text: impl fmt::Display) -> String {
    let mut line = String::new();
    for character in wire::cut(text.to_string(), MAX_LINE_BYTES).chars() {
        // XML allows neither U+FFFE nor U+FFFF.
        if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Formats the results as JUnit XML.
pub fn junit(results: &[CaseResult]) -> String {
    let tests = results.len();
    let failures = results.iter().filter(|result| result.is_failure()).count();
    let skipped = results
        .iter()
        .filter(|result| matches!(result.outcome, Outcome::Skipped(_)))
        .count();
    let cases: String = results.iter().map(junit_case).collect();

    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuite name=\"hookwire\" tests=\"{tests}\" failures=\"{failures}\" \
         skipped=\"{skipped}\">\n{cases}</testsuite>\n"
    )
}

fn junit_case(result: &CaseResult) -> String {
    let body = match &result.outcome {
        Outcome::Passed => String::new(),
        Outcome::Skipped(why) => format!(r#"<skipped message="{}"/>"#, escape_xml(why)),
        Outcome::Failed(Mismatch { wanted, actual }) => {
            let message = escape_xml(&format!("wanted: {wanted}; actual: {actual}"));
            let details = escape_xml(&format!("{result:#}"));
            format!(r#"<failure message="{message}">{details}</failure>"#)
        }
    };

    let name = &result.name;
    let group = name.split('/').next().unwrap_or_default();
    let seconds = result.took.as_secs_f64();
    format!(
        "  <testcase classname=\"{group}\" name=\"{name}\" \
         time=\"{seconds:.3}\">{body}</testcase>\n"
    )
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
