//! A plugin's manifest: the file beside its code that says how to install and run the plugin, and
//! what the plugin asks for.
//!
//! A manifest grants nothing. `hookwire add` copies what it asks for into `hookwire.yaml`, and the
//! broker goes by that file alone. From then on a manifest only checks the plugin's entry, and
//! gives the default of `overlap`.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_home::limited_file::read_limited;
use hookwire_proto::names;
use indexmap::IndexMap;
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::Value;

use crate::{builtin::BuiltinMistake, yaml};

const FORMAT: u32 = 1;
const MAX_FILE_MIB: u64 = 1;

/// What a `hookwire-plugin.yaml` says.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(rename = "version")]
    _version: u32,
    /// The name that the plugin has unless the operator chooses another.
    pub name: String,
    /// What the plugin does, for the operator.
    #[serde(default)]
    pub description: String,
    /// The shell command that builds the plugin in its folder.
    pub install: Option<String>,
    /// The program and its arguments, which run in the plugin's folder.
    pub command: Vec<String>,
    /// The subscriptions that the plugin asks for, as `hookwire.yaml` has them.
    #[serde(default)]
    pub hooks: IndexMap<String, Value>,
    /// The kinds of provisions that the plugin asks to offer.
    #[serde(default)]
    pub provides: Vec<String>,
    /// The callbacks that the plugin asks to make.
    #[serde(default)]
    pub callbacks: Vec<String>,
    /// Whether a new process of the plugin may start while the old one runs, if the plugin says.
    pub overlap: Option<bool>,
    /// The environment variables that the plugin needs, each with its purpose.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// The JSON Schema of the plugin's `config`.
    #[serde(default, deserialize_with = "compile_schema")]
    settings: Option<Validator>,
}

/// The one key that every format of the file has.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Manifest {
    /// The name of the file.
    pub const FILE: &str = "hookwire-plugin.yaml";

    /// Reads the manifest at `path`. An error begins with that path.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = read_limited(path, MAX_FILE_MIB)?;
            let text = String::from_utf8(bytes);
            Self::parse(&text.map_err(|_| anyhow!("it is not UTF-8; save it as UTF-8"))?)
        };
        read().with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        // The file may be a stranger's, and this parser limits its nesting and its aliases.
        yaml::parse(text)?;
        // A later format has keys that this one lacks, and its number is the better message.
        let Versioned { version } = serde_yaml::from_str(text)?;
        ensure!(
            version == FORMAT,
            "this hookwire reads `version: {FORMAT}` only; upgrade hookwire"
        );

        let manifest: Self = serde_yaml::from_str(text)?;
        ensure!(
            names::is_valid(&manifest.name),
            "`{}` cannot name a plugin; {}",
            manifest.name.escape_debug(),
            names::RULE
        );
        // A key such as `<<` would have a meaning of its own in `hookwire.yaml`.
        if let Some(hook) = manifest
            .hooks
            .keys()
            .find(|it| *it != "*" && !names::is_valid(it))
        {
            bail!("`{}` is no hook; write each hook out", hook.escape_debug());
        }
        ensure!(
            !manifest.command.is_empty(),
            "`command` is empty; name a program, as in `[node, plugin.js]`"
        );
        Ok(manifest)
    }

    /// Returns what is wrong with a `config`. No message quotes a value, which may be a secret.
    pub fn check_settings(&self, config: &Value) -> Vec<BuiltinMistake> {
        let mut mistakes = Vec::new();
        let Some(schema) = &self.settings else {
            return mistakes;
        };
        for violation in schema.iter_errors(config) {
            let pointer = violation.instance_path().to_string();
            let subject = format!("`config{}`", pointer.replace('/', "."));
            let message = violation.masked_with(&subject).to_string();
            mistakes.push(BuiltinMistake { pointer, message });
        }
        mistakes
    }
}

fn compile_schema<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Validator>, D::Error> {
    match jsonschema::validator_for(&Value::deserialize(deserializer)?) {
        Ok(schema) => Ok(Some(schema)),
        Err(why) => Err(serde::de::Error::custom(format!(
            "`settings` is no JSON Schema: {why}"
        ))),
    }
}
