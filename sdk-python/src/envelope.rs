//! Describes the protocol's messages as the keyword arguments of Python's classes.

use std::collections::BTreeMap;

use hookwire_sdk::proto::v1::{Call, Event, ServeCallbacksResponse};
use pyo3::{prelude::*, types::PyDict};

pub(crate) fn describe_event<'py>(py: Python<'py>, event: &Event) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    let source = event.source.clone().unwrap_or_default();
    for (name, text) in [
        ("id", &event.id),
        ("hook", &event.hook),
        ("profile", &event.profile),
        ("session_id", &event.session_id),
        ("turn_id", &event.turn_id),
        ("call_id", &event.call_id),
        ("parent_session_id", &event.parent_session_id),
        ("tool", &event.tool),
        ("close_reason", &event.close_reason),
        ("cwd", &source.cwd),
    ] {
        keywords.set_item(name, text)?;
    }
    keywords.set_item("labels", source.labels)?;
    keywords.set_item("time", event.time_unix_nano as f64 / 1e9)?;
    keywords.set_item("synthetic", event.synthetic)?;
    keywords.set_item("late", event.late)?;
    keywords.set_item("callback_depth", event.callback_depth)?;
    keywords.set_item("omitted_fields", &event.omitted_fields)?;

    let verdict = event
        .decision
        .as_ref()
        .and_then(|decision| decision.verdict().name());
    keywords.set_item("verdict", verdict)?;

    // The fields go over as JSON text, which Python parses.
    let mut raw: BTreeMap<&str, &[u8]> = BTreeMap::new();
    for (name, text) in &event.payload {
        raw.insert(name, text);
    }
    keywords.set_item("raw", raw)?;
    Ok(keywords)
}

pub(crate) fn describe_call<'py>(py: Python<'py>, call: &Call) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    for (name, is_set) in [
        ("may_block", call.may_block),
        ("may_ask", call.may_ask),
        ("may_transform", call.may_transform),
        ("may_add_context", call.may_add_context),
        ("dry_run", call.dry_run),
        ("explain", call.explain),
    ] {
        keywords.set_item(name, is_set)?;
    }
    keywords.set_item("time_left", f64::from(call.time_left_ms) / 1000.0)?;
    Ok(keywords)
}

pub(crate) fn describe_callback<'py>(
    py: Python<'py>,
    message: &ServeCallbacksResponse,
) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    let callback = message.callback.clone().unwrap_or_default();
    let event = callback.event.unwrap_or_default();
    for (name, text) in [
        ("kind", &callback.kind),
        ("plugin", &message.plugin),
        ("host_id", &message.host_id),
        ("profile", &event.profile),
        ("session_id", &event.session_id),
        ("turn_id", &event.turn_id),
        ("call_id", &event.call_id),
    ] {
        keywords.set_item(name, text)?;
    }
    keywords.set_item("depth", event.callback_depth)?;
    keywords.set_item("arguments", &*callback.arguments)?;
    Ok(keywords)
}
