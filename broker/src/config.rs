//! Reads `hookwire.yaml` with this build's bundled plugins and hosts.
//!
//! The configuration crate knows neither of those. They are put together here, once, so that every
//! command accepts the same files as the broker.

use std::path::Path;

use hookwire_config::{Builtin, BuiltinMistake, BuiltinNeeds, Loader, Mistakes};
use hookwire_core::template::Environment;
use hookwire_home::Home;
use hookwire_plugins::{BUILTINS, ConfigMistake};
use serde_json::Value;

use crate::hosts;

/// A configuration that has been read and has no mistakes.
///
/// With this type another program can check a `hookwire.yaml`. The configured values themselves are
/// not part of the public interface.
#[non_exhaustive]
pub struct Config {
    /// What is allowed but probably not meant, each with its file and line.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the file at `path`, with this process's environment.
    pub fn load(path: &Path) -> Result<Self, Mistakes> {
        let warnings = loader().load(path)?.warnings;
        Ok(Self { warnings })
    }

    /// Reads `source` as if it were the file at `path`.
    pub fn parse(source: &str, path: &Path, environment: Environment) -> Result<Self, Mistakes> {
        let warnings = loader().parse(source, path, environment)?.warnings;
        Ok(Self { warnings })
    }
}

/// Reads the `hookwire.yaml` of `home`.
pub(crate) fn load(home: &Home) -> Result<hookwire_config::Config, Mistakes> {
    loader().load(&home.config_file())
}

/// Returns a loader that knows every bundled plugin and the hosts' keys.
pub(crate) fn loader() -> Loader {
    let mut builtins = Vec::new();
    for &builtin in BUILTINS {
        builtins.push(Builtin {
            name: builtin.name,
            defaults: builtin.defaults,
            decides: builtin.decides,
            check: Box::new(|config| check(builtin, config)),
        });
    }
    Loader::new(builtins, hosts::configuration())
}

/// Runs a bundled plugin's check, and gives its result the types that the loader takes.
fn check(
    builtin: &hookwire_plugins::Builtin,
    config: &Value,
) -> Result<BuiltinNeeds, Vec<BuiltinMistake>> {
    let convert = |ConfigMistake { pointer, message }| BuiltinMistake { pointer, message };
    let convert_all = |mistakes: Vec<_>| mistakes.into_iter().map(convert).collect::<Vec<_>>();
    let review = builtin.review(config).map_err(convert_all)?;
    let expected = review.expected_hooks.into_iter();
    Ok(BuiltinNeeds {
        warnings: convert_all(review.warnings),
        hooks: review.hooks,
        fields: review.fields,
        enforces_no_rule: review.enforces_no_rule,
        expected_hooks: expected
            .map(|(hooks, warning)| (hooks, convert(warning)))
            .collect(),
    })
}
