//! What `hookwire.testing` needs in order to behave as a broker does: its envelopes, and its rules
//! for answers.

use std::collections::HashMap;

use hookwire_sdk::{
    event_file,
    proto::{
        catalogue::{Catalogue, Hook},
        names,
        v1::{Call, Event, Outcome, Reply},
    },
};
use pyo3::{exceptions::PyValueError, prelude::*, types::PyDict};

use crate::envelope::{describe_call, describe_event};

const TIME_LEFT_MS: u32 = 1000;

/// Returns the keyword arguments of an `Event` with this payload, and under "call" those of its
/// `Call`. An invocation has no `hook`.
#[pyfunction]
pub(crate) fn describe_sample<'py>(
    py: Python<'py>,
    hook: Option<&str>,
    profile: &str,
    payload: &[u8],
    is_call: bool,
) -> PyResult<Bound<'py, PyDict>> {
    let definition = hook.map(definition_of).transpose()?;
    let mut event = Event::new(hook.unwrap_or_default(), profile);
    event.payload = event_file::read_payload(payload)
        .map_err(|why| PyValueError::new_err(format!("the payload {why}")))?;
    event.take_own_ids();

    let keywords = describe_event(py, &event)?;
    if is_call {
        let call = Call {
            time_left_ms: TIME_LEFT_MS,
            ..definition.map(all_powers).unwrap_or_default()
        };
        keywords.set_item("call", describe_call(py, &call)?)?;
    }
    Ok(keywords)
}

/// Says why the broker would refuse this answer to a call with every power of `hook`, if it would.
#[pyfunction]
pub(crate) fn judge(
    hook: &str,
    payload: HashMap<String, Vec<u8>>,
    verdict: &str,
    value: Option<Vec<u8>>,
    context: Vec<String>,
) -> PyResult<Option<String>> {
    let definition = definition_of(hook)?;
    let outcome = match verdict {
        "ask" => Outcome::Ask,
        "block" => Outcome::Block,
        _ => Outcome::Allow,
    };
    let reply = Reply {
        outcome: outcome.into(),
        value: value.map(Into::into),
        context: Some(context.concat()),
        ..Reply::default()
    };
    let current = payload.get(&definition.field).map(Vec::as_slice);
    let judged = reply.judge(definition, &all_powers(definition), current);
    Ok(judged.err().map(|failure| failure.detail))
}

fn all_powers(hook: &Hook) -> Call {
    hook.powers(true, true)
}

fn definition_of(hook: &str) -> PyResult<&'static Hook> {
    let hooks = &Catalogue::bundled().hooks;
    hooks.get(hook).ok_or_else(|| {
        PyValueError::new_err(names::unknown(
            "hook",
            hook,
            hooks.keys().map(String::as_str),
        ))
    })
}
