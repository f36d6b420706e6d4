//! Loads the cases in `cases/`, and selects those that a run asks for.
//!
//! A prefix that selects nothing is an error, so that a typing mistake cannot pass as a clean run.

use std::io;

use hookwire_proto::names;
use serde::{Deserialize, de::DeserializeOwned};

/// One case, whose steps are those for plugins or those for gateways.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case<Step> {
    /// The case's group, a slash, and what the case shows.
    pub(crate) name: String,
    /// The case is skipped unless the plugin has declared each of these features.
    #[serde(default)]
    pub(crate) needs: Vec<String>,
    pub(crate) steps: Vec<Step>,
}

/// Returns the cases in these YAML texts whose names start with one of `prefixes`, or all of them
/// if there are no prefixes.
pub(crate) fn select<Step: DeserializeOwned>(
    files: &[&str],
    prefixes: &[String],
) -> io::Result<Vec<Case<Step>>> {
    let mut cases: Vec<Case<Step>> = Vec::new();
    for file in files {
        // By way of JSON, a step can be a map with one key, and needs no YAML tag.
        let document = serde_yaml::from_str(file).map_err(io::Error::other)?;
        cases.extend(serde_json::from_value::<Vec<_>>(document)?);
    }
    if prefixes.is_empty() {
        return Ok(cases);
    }

    for prefix in prefixes {
        if !cases.iter().any(|case| case.name.starts_with(prefix)) {
            let known = cases.iter().map(|case| case.name.as_str());
            return Err(io::Error::other(names::unknown("case", prefix, known)));
        }
    }
    cases.retain(|case| prefixes.iter().any(|prefix| case.name.starts_with(prefix)));
    Ok(cases)
}
