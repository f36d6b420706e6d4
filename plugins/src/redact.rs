//! The `redact` builtin, which masks secrets in what tools return, before the model sees them. By
//! default it fails closed, so a result that cannot be masked is withheld.

use std::{path::PathBuf, sync::Arc};

use hookwire_home::env_file::SecretsFile;
use hookwire_redaction::Redactor;
use hookwire_sdk::{Answer, Event, Plugin, Profile, Result};
use parking_lot::Mutex;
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
    /// The `.env` file whose secrets are masked by their exact values.
    secrets_file: Option<PathBuf>,
}

/// One profile's redactor, which follows the profile's file of secrets.
struct Masker {
    common: Redactor,
    file: Option<Mutex<SecretsFile>>,
    current: Mutex<Arc<Redactor>>,
}

impl Masker {
    /// Returns the redactor for the secrets as they are now. The file is looked at for each call,
    /// because the very call may have put a secret there.
    fn redactor(&self, profile: &Profile) -> Arc<Redactor> {
        if let Some(mut file) = self.file.as_ref().map(Mutex::lock)
            && let Some(variables) = file.read_if_changed()
        {
            profile.report_warning(variables.as_ref().err().map(String::as_str));
            if let Ok(variables) = variables {
                *self.current.lock() = Arc::new(self.common.with_variables(&variables));
            }
        }
        Arc::clone(&self.current.lock())
    }
}

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    compile(config)?;
    Ok(())
}

fn compile(config: &Value) -> Result<Masker, Vec<ConfigMistake>> {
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
    Ok(Masker {
        current: Mutex::new(Arc::new(redactor.clone())),
        common: redactor,
        file: config.secrets_file.map(SecretsFile::new).map(Mutex::new),
    })
}

pub(crate) fn plugin() -> Plugin {
    let maskers = ByProfile::new(compile);
    maskers.plugin().decide("*", move |event| {
        let masker = maskers.get(event.settings());
        // Calls share one thread, and one long result must not hold up the others.
        async move {
            masker?
                .run(move |masker| mask(&event, &masker.redactor(event.settings())))
                .await
        }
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
