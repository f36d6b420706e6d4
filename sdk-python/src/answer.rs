//! Turns what Python's handlers say into the SDK's answers, retries and acknowledgements.

use std::time::Duration;

use hookwire_sdk::{Answer, Hold, Retry, proto::v1::Verdict};
use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyString};
use serde::Deserialize;
use serde_json::{Map, Value};

/// The rules and facts behind an answer.
#[derive(Deserialize)]
struct Grounds {
    rule: String,
    /// Each rule's name, and its verdict if it could be evaluated.
    shadow_rules: Vec<(String, Option<String>)>,
    facts: Map<String, Value>,
}

/// Adds the rules and facts in the JSON text `grounds` to an answer.
pub(crate) fn with_grounds(answer: Answer, grounds: &[u8]) -> serde_json::Result<Answer> {
    let grounds: Grounds = serde_json::from_slice(grounds)?;
    let mut answer = answer.with_rule(grounds.rule);
    for (name, verdict) in grounds.shadow_rules {
        let verdict = verdict.and_then(|name| Verdict::named(&name));
        answer = answer.with_shadow_rule(name, verdict.unwrap_or_default());
    }
    for (name, value) in grounds.facts {
        answer = answer.with_fact(name, &value);
    }
    Ok(answer)
}

/// Returns the request to get an event again, at the earliest after `seconds`.
pub(crate) fn retry(message: &Bound<'_, PyString>, seconds: Option<f64>) -> Retry {
    let retry = Retry::new(message.to_string_lossy());
    match seconds.map(|seconds| Duration::try_from_secs_f64(seconds.max(0.0))) {
        Some(delay) => retry.after(delay.unwrap_or(Duration::MAX)),
        None => retry,
    }
}

/// An explicit hold on an observed event, until its first answer.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Acknowledgement(Mutex<Option<Hold>>);

impl Acknowledgement {
    pub(crate) fn new(hold: Hold) -> Self {
        Self(Mutex::new(Some(hold.explicit())))
    }

    fn take(&self) -> Hold {
        // The default hold belongs to no event, so a second answer has no effect.
        self.0.lock().take().unwrap_or_default()
    }
}

#[pymethods]
impl Acknowledgement {
    fn acknowledge(&self) {
        self.take().acknowledge();
    }

    fn retry(&self, message: &Bound<'_, PyString>, seconds: Option<f64>) {
        self.take().retry(retry(message, seconds));
    }

    fn fail(&self) {
        self.take().fail();
    }
}
