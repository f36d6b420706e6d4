//! Cases, as the files in `cases/` have them.

use std::io;

use hookwire_proto::names;
use serde::{Deserialize, de::DeserializeOwned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case<Step> {
    /// Its group, a slash, and what it shows.
    pub(crate) name: String,
    /// It is skipped unless the plugin has declared each of these.
    #[serde(default)]
    pub(crate) needs: Vec<String>,
    pub(crate) steps: Vec<Step>,
}

/// The cases of these files whose names start with one of `only`, or all if that is empty.
pub(crate) fn select<Step: DeserializeOwned>(
    files: &[&str],
    only: &[String],
) -> io::Result<Vec<Case<Step>>> {
    let mut cases = Vec::<Case<Step>>::new();
    for file in files {
        // By way of JSON, where a step is a map with one key and needs no YAML tag.
        let document = serde_yaml::from_str(file).map_err(io::Error::other)?;
        cases.extend(serde_json::from_value::<Vec<_>>(document)?);
    }
    if let Some(unknown) = only
        .iter()
        .find(|start| !cases.iter().any(|case| case.name.starts_with(*start)))
    {
        return Err(io::Error::other(names::unknown(
            "case",
            unknown,
            cases.iter().map(|case| case.name.as_str()),
        )));
    }
    cases.retain(|case| only.is_empty() || only.iter().any(|start| case.name.starts_with(start)));
    Ok(cases)
}
