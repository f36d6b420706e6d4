//! The `redact` builtin, which masks secrets in what tools return, before the model sees them. By
//! default it fails closed, so a result that cannot be masked is withheld.

use hookwire_redaction::Redactor;
use hookwire_sdk::{Answer, Event, Plugin, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    by_profile::ByProfile,
    config::{ConfigMistake, parse},
};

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

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    compile(config)?;
    Ok(())
}

fn compile(config: &Value) -> Result<Redactor, Vec<ConfigMistake>> {
    let config: Config = parse(config)?;
    let mut redactor = Redactor::default();
    for key in &config.keys {
        redactor.add_key(key);
    }

    let mut mistakes = Vec::new();
    for (index, pattern) in config.patterns.iter().enumerate() {
        if let Err(why) = redactor.add_pattern(pattern) {
            mistakes.push(ConfigMistake::new(format!("/patterns/{index}"), why));
        }
    }
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    Ok(redactor)
}

pub(crate) fn plugin() -> Plugin {
    let redactors = ByProfile::new(compile);
    redactors.plugin().decide("*", move |event| {
        let redactor = redactors.get(event.settings());
        // Calls share one thread, and one long result must not hold up the others.
        async move { redactor?.run(move |redactor| mask(&event, redactor)).await }
    })
}

/// Masks the field that the call may transform.
fn mask(event: &Event, redactor: &Redactor) -> Answer {
    if let Some(call) = event.call()
        && let Some(text) = event.payload.get(&call.field)
        && let Some(masked) = redactor.field(&call.field, text)
    {
        return Answer::allow().with_json(masked);
    }
    Answer::allow()
}
