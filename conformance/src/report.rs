//! What became of each case.

use std::{fmt, time::Duration};

use hookwire_proto::wire;

const MAX_LINE_BYTES: usize = 600;

/// How one case went.
#[derive(Debug)]
#[non_exhaustive]
pub struct CaseResult {
    /// Such as `replies/a-call-is-answered-once`.
    pub name: String,
    /// Whether it passed.
    pub outcome: Outcome,
    /// The frames that passed, in order.
    pub trace: Vec<String>,
    /// The last lines that the program printed.
    pub output: Vec<String>,
    /// How long it took.
    pub took: Duration,
}

/// Whether a case passed.
#[derive(Debug)]
pub enum Outcome {
    /// It did.
    Passed,
    /// It did not.
    Failed(Mismatch),
    /// It was not run, for this reason.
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

    /// Passes unless something is `wanted`, and `actual` differs.
    pub(crate) fn check<T: PartialEq + fmt::Debug>(
        what: &str,
        wanted: Option<T>,
        actual: T,
    ) -> Result<(), Self> {
        match wanted.filter(|wanted| *wanted != actual) {
            Some(wanted) => Err(Self::new(
                format!("{what} {wanted:?}"),
                format!("{actual:?}"),
            )),
            None => Ok(()),
        }
    }
}

impl CaseResult {
    pub(crate) fn new(name: &str, outcome: Outcome) -> Self {
        Self {
            name: name.to_owned(),
            outcome,
            trace: Vec::new(),
            output: Vec::new(),
            took: Duration::ZERO,
        }
    }

    /// Whether it failed.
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
                self.output
                    .iter()
                    .try_for_each(|line| write!(formatter, "\n      | {line}"))?;
            }
        }
        let shown = if formatter.alternate() {
            &self.trace[..]
        } else {
            &[]
        };
        shown
            .iter()
            .try_for_each(|line| write!(formatter, "\n      {line}"))
    }
}

/// The start of `text`, as one line that is safe on a terminal and in XML.
pub(crate) fn line(text: impl fmt::Display) -> String {
    let spell = |it: char| match it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}') {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    };
    wire::cut(text.to_string(), MAX_LINE_BYTES)
        .chars()
        .map(spell)
        .collect()
}

/// The results as JUnit XML.
pub fn junit(results: &[CaseResult]) -> String {
    let escape = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
    };
    let case = |result: &CaseResult| {
        let body = match &result.outcome {
            Outcome::Passed => String::new(),
            Outcome::Skipped(why) => format!(r#"<skipped message="{}"/>"#, escape(why)),
            Outcome::Failed(Mismatch { wanted, actual }) => {
                let message = escape(&format!("wanted: {wanted}; actual: {actual}"));
                format!(
                    r#"<failure message="{message}">{}</failure>"#,
                    escape(&format!("{result:#}"))
                )
            }
        };
        let (name, seconds) = (&result.name, result.took.as_secs_f64());
        let group = name.split('/').next().unwrap_or_default();
        format!(
            "  <testcase classname=\"{group}\" name=\"{name}\" time=\"{seconds:.3}\">{body}</testcase>\n"
        )
    };
    let (tests, failures) = (
        results.len(),
        results.iter().filter(|it| it.is_failure()).count(),
    );
    let skipped = results
        .iter()
        .filter(|it| matches!(it.outcome, Outcome::Skipped(_)))
        .count();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuite name=\"hookwire\" tests=\"{tests}\" failures=\"{failures}\" skipped=\"{skipped}\">\n{}</testsuite>\n",
        results.iter().map(case).collect::<String>()
    )
}
