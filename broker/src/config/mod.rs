//! `hookwire.yaml`, read and checked. Nothing that comes out of here needs checking again.

mod canary;
mod document;
mod env_file;
mod listen;
mod plugin;
mod program;
mod reader;
mod remote;
mod secrets;
mod store;
mod subscription;
mod template;
pub(crate) mod yaml;

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hookwire_proto::catalogue::Catalogue;
use indexmap::IndexMap;

use crate::{closing::Timeouts, hermes::Hermes, link::Lanes};
pub(crate) use canary::Canary;
pub(crate) use env_file::EnvFile;
pub(crate) use listen::{Door, Listen, SERVICES, Scope};
pub(crate) use plugin::{Delivery, Plugin, Transport};
pub(crate) use program::{Program, WRAPPERS};
use reader::{Findings, Reader};
pub(crate) use remote::{Place, Server};
pub(crate) use secrets::TokenDigest;
pub(crate) use store::NatsSettings;
#[cfg(test)]
pub(crate) use subscription::Roles;
pub(crate) use subscription::{Capture, Subscription, is_glob};
pub(crate) use template::{Filling, Template};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_REPORTED: usize = 50;

/// The broker's environment variables.
pub type Environment = BTreeMap<String, String>;

/// This process's variables, less any that are not UTF-8.
pub(crate) fn environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

/// A configuration without mistakes.
pub struct Config {
    /// Where the file is, and so where plugins are launched.
    pub(crate) folder: PathBuf,
    /// Of its text.
    pub(crate) digest: String,
    pub(crate) environment: Environment,
    pub(crate) hermes: Hermes,
    /// With the configured hooks and budgets.
    pub(crate) catalogue: Catalogue,
    /// Each listed profile's plugins in order, those of `"*"` first.
    pub(crate) profiles: IndexMap<String, Vec<Arc<Plugin>>>,
    /// The plugins of `"*"`, if it is listed.
    pub(crate) every_profile: Option<Vec<Arc<Plugin>>>,
    /// `unlisted_profiles`, if it is written out.
    pub(crate) unlisted_profiles: Option<Unlisted>,
    pub(crate) limits: Limits,
    pub(crate) closing: Timeouts,
    pub(crate) listen: Listen,
    pub(crate) nats: Option<NatsSettings>,
    pub(crate) canaries: Vec<Canary>,
    /// What is allowed but probably not meant, each with its file and line.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unlisted {
    Allow,
    Block,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// How many unlisted profiles are served. Each may cost processes.
    pub(crate) unlisted_profiles: usize,
    /// How long a launched process may go without connecting, or without answering.
    pub(crate) unresponsive: Duration,
    /// How long a stopping broker waits for its plugins.
    pub(crate) drain: Duration,
}

/// Everything that is wrong with a configuration, each with its file and line.
#[derive(Debug, thiserror::Error)]
pub struct Mistakes(pub Vec<String>);

impl fmt::Display for Mistakes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0.as_slice() {
            [only] => formatter.write_str(only),
            all => write!(
                formatter,
                "the configuration has mistakes:\n{}",
                all.join("\n")
            ),
        }
    }
}

impl Config {
    /// Reads the file at `path`, with this process's environment.
    pub fn load(path: &Path) -> Result<Self, Mistakes> {
        let whole_file =
            |why: &dyn fmt::Display| Mistakes(vec![format!("{}: {why}", path.display())]);
        let mut bytes = Vec::new();
        match fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(whole_file(
                    &"no such file; write one with `hookwire setup` or `hookwire init`, or set HOOKWIRE_HOME",
                ));
            }
            Err(error) => return Err(whole_file(&error)),
            Ok(length) if length as u64 > MAX_FILE_BYTES => {
                return Err(whole_file(&"it is over the limit of 4 MiB"));
            }
            Ok(_) => {}
        }
        let source = String::from_utf8(bytes)
            .map_err(|_| whole_file(&"it is not UTF-8; save it as UTF-8"))?;
        Self::parse(&source, path, environment())
    }

    /// Reads `source` as if it were the file at `path`.
    pub fn parse(source: &str, path: &Path, environment: Environment) -> Result<Self, Mistakes> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let place = |line: Option<usize>| format!("{}:{}", path.display(), line.unwrap_or(1));
        let root = yaml::parse(source).map_err(|error| {
            let line = error.location().map(|at| at.line());
            let hint = match source
                .lines()
                .nth(line.unwrap_or(1).saturating_sub(1))
                .unwrap_or_default()
            {
                text if text.trim_start_matches(' ').starts_with('\t') => {
                    "; indent with spaces, not tabs"
                }
                text if text.contains("*:") => "; write the name `*` in quotes",
                text if text.contains("${") || text.contains("{profile") => {
                    "; quote a value that holds braces"
                }
                _ => "",
            };
            Mistakes(vec![format!(
                "{}: cannot be read as YAML: {error}{hint}",
                place(line)
            )])
        })?;
        let reader = Reader {
            environment: &environment,
            mistakes: Findings::default(),
            warnings: Findings::default(),
        };
        let config = document::read(&reader, &root, path.parent().unwrap_or(Path::new(".")));

        let report = |findings: Findings| {
            let findings = findings.into_inner();
            let more = findings
                .len()
                .checked_sub(MAX_REPORTED + 1)
                .map(|more| format!("and {} more", more + 1));
            let located = |(number, message)| {
                format!(
                    "{}: {message}",
                    place(yaml::locate(source, number).map(|at| at.line()))
                )
            };
            let mut lines: Vec<_> = findings
                .into_iter()
                .take(MAX_REPORTED)
                .map(located)
                .chain(more)
                .collect();
            // An anchor's mistake recurs with each alias.
            let mut seen = std::collections::HashSet::new();
            lines.retain(|line| seen.insert(line.clone()));
            lines
        };
        match report(reader.mistakes) {
            mistakes if mistakes.is_empty() => Ok(Self {
                digest: crate::digest_id(&[source]),
                warnings: report(reader.warnings),
                ..config
            }),
            mistakes => Err(Mistakes(mistakes)),
        }
    }

    /// The plugins that a profile has, whether it is listed or not.
    pub(crate) fn plugins_of(&self, profile: &str) -> &[Arc<Plugin>] {
        self.profiles
            .get(profile)
            .or(self.every_profile.as_ref())
            .map_or(&[], Vec::as_slice)
    }

    /// A configuration with just this Hermes plugin, so that it can be loaded to see what it registers.
    pub(crate) fn hosting(
        hermes: &Hermes,
        target: &str,
        python: Option<&Path>,
    ) -> Result<Self, Mistakes> {
        let text = |text: &str| text.replace('$', "$$");
        let mut plugin = serde_json::json!({
            "hermes_plugin": text(target), "role": "observe", "ignore": WRAPPERS,
            "env_from": {"file": "{profile_home}/.env", "keys": "*"},
        });
        if let Some(python) = python {
            plugin["python"] = text(&python.to_string_lossy()).into();
        }
        let source = serde_json::json!({
            "version": 1, "hermes_home": text(&hermes.root.to_string_lossy()),
            "plugins": {"it": plugin}, "profiles": {"*": {"plugins": "it"}},
        });
        Self::parse(
            &source.to_string(),
            &std::env::current_dir().unwrap_or_default().join("-"),
            environment(),
        )
    }

    /// The lanes that a plugin of this name uses in any profile.
    pub(crate) fn lanes_of(&self, plugin: &str) -> Lanes {
        self.plugins()
            .filter(|it| it.name == plugin)
            .map(|it| it.lanes())
            .fold(Lanes::default(), Lanes::union)
    }

    /// Whether this broker only publishes the plugin's events, and other brokers run it.
    pub(crate) fn only_publishes(&self, plugin: &Plugin) -> bool {
        let is_published = self.nats.as_ref().is_some_and(|it| it.share.is_none())
            && matches!(plugin.delivery, Delivery::Durable(_));
        let is_one_sidecar =
            plugin.shared || matches!(plugin.program, Program::DialsIn(_) | Program::Dialled(_));
        is_published
            && !if is_one_sidecar {
                self.lanes_of(&plugin.name)
            } else {
                plugin.lanes()
            }
            .decisions
    }

    /// Every plugin as each profile has it, `"*"` included.
    pub(crate) fn plugins(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        self.every_profile
            .iter()
            .chain(self.profiles.values())
            .flatten()
    }
}

#[cfg(test)]
mod tests;
