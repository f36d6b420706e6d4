//! `redact`: masks secrets in what tools return, before the model sees it.

use hookwire_sdk::{Answer, Event, Plugin, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::{Complaint, Redactor, by_profile::ByProfile};

pub(crate) const DEFAULTS: &str = "
fields: []
hooks:
  transform_tool_result: {role: transform, on_failure: block}
  transform_terminal_output: {role: transform, on_failure: block}";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    patterns: Vec<String>,
    keys: Vec<String>,
}

pub(crate) fn compile(config: &Value) -> Result<Redactor, Vec<Complaint>> {
    let config = Config::deserialize(config).map_err(|error| vec![Complaint::new("", error)])?;
    let mut redactor = Redactor::default();
    config.keys.iter().for_each(|key| redactor.add_key(key));
    let add = |(index, pattern): (usize, &String)| {
        redactor
            .add_pattern(pattern)
            .err()
            .map(|why| Complaint::new(format!("/patterns/{index}"), why))
    };
    let complaints: Vec<_> = config.patterns.iter().enumerate().filter_map(add).collect();
    if complaints.is_empty() {
        Ok(redactor)
    } else {
        Err(complaints)
    }
}

pub(crate) fn plugin() -> Plugin {
    let redactors = ByProfile::new(compile);
    Plugin::new().decide("*", move |event| {
        let redactor = redactors.get(event.settings());
        // One long result must not hold up the others.
        async { tokio::task::spawn_blocking(move || mask(&event, &*redactor?)).await? }
    })
}

fn mask(event: &Event, redactor: &Redactor) -> Result<Answer> {
    let field = event.call().map_or("", |call| &call.field);
    let masked = event
        .payload
        .get(field)
        .and_then(|text| redactor.field(field, text));
    Ok(masked.into_iter().fold(Answer::allow(), Answer::with_json))
}
