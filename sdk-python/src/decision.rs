//! Python's `Decision`. A decision is immutable, and keeps the event that it is about, so that the
//! event can be settled afterwards.

use hookwire_sdk::proto::{context, v1};
use pyo3::prelude::*;

/// The answer of all a hook's plugins together.
#[pyclass(frozen, module = "hookwire")]
pub(crate) struct Decision {
    pub(crate) event: v1::Event,
    pub(crate) decision: v1::Decision,
}

impl Decision {
    /// Another decision on the same event.
    fn with(&self, decision: v1::Decision) -> Self {
        Self {
            event: self.event.clone(),
            decision,
        }
    }
}

#[pymethods]
impl Decision {
    #[getter]
    fn verdict(&self) -> Option<&str> {
        self.decision.verdict().name()
    }

    #[getter]
    fn message(&self) -> Option<&str> {
        unless_empty(&self.decision.message)
    }

    #[getter]
    fn cause(&self) -> Option<&str> {
        unless_empty(&self.decision.cause)
    }

    #[getter]
    fn decided_by(&self) -> Option<&str> {
        unless_empty(&self.decision.decided_by)
    }

    #[getter]
    fn rule(&self) -> Option<&str> {
        unless_empty(&self.decision.rule)
    }

    #[getter]
    fn context(&self) -> Option<&str> {
        self.decision.context.as_deref()
    }

    #[getter]
    fn context_pieces(&self) -> Vec<&str> {
        context::split(self.decision.context(), &self.decision.context_pieces)
    }

    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(text) = self.decision.value.as_deref() else {
            return Ok(None);
        };
        let value = py.import("json")?.call_method1("loads", (text,))?;
        Ok(Some(value))
    }

    /// Each plugin that had a part, with the reason code of its failure if it failed.
    #[getter]
    fn steps(&self) -> Vec<(&str, Option<&str>)> {
        let steps = self.decision.steps.iter();
        steps
            .map(|step| (step.plugin.as_str(), unless_empty(&step.failure)))
            .collect()
    }

    /// Returns this decision turned into a block by the host. `reason` completes "Blocked by
    /// hookwire because".
    fn refused(&self, reason: &str) -> Self {
        let mut decision = self.decision.clone();
        decision.value = None;
        decision.refuse(reason, false);
        // An ask that no human could answer is still its rule's doing.
        decision.rule.clone_from(&self.decision.rule);
        self.with(decision)
    }

    /// Returns a decision with the same steps, of which the host applied nothing.
    fn waived(&self) -> Self {
        self.with(v1::Decision {
            steps: self.decision.steps.clone(),
            ..v1::Decision::allow()
        })
    }

    fn __repr__(&self) -> String {
        let verdict = self.verdict().unwrap_or_default();
        format!("<Decision {verdict} {:?}>", self.decision.message)
    }
}

/// The wire has the empty string where Python has `None`.
fn unless_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}
