//! The way into the crate: from a file or a text to a [`Config`].
//!
//! A file that cannot be read, or is not YAML, gives one mistake. Any other file is read to its
//! end, so that all of its mistakes are reported together.

use std::{io, path::Path, sync::Arc};

use hookwire_core::{id, template::Environment};
use hookwire_home::limited_file::read_limited;

use crate::{
    builtin::Builtin,
    config::Config,
    document,
    host::{HostConfig, NoHost},
    mistakes::Mistakes,
    reader::Reader,
    yaml,
};

const MAX_FILE_MIB: u64 = 4;

/// Returns this process's environment variables, without any that are not UTF-8.
pub fn environment() -> Environment {
    let mut environment = Environment::new();
    for (name, value) in std::env::vars_os() {
        if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
            environment.insert(name, value);
        }
    }
    environment
}

/// Reads configurations for one set of bundled plugins and one host.
#[derive(Clone)]
pub struct Loader {
    builtins: Arc<[Builtin]>,
    host: Arc<dyn HostConfig>,
}

impl Loader {
    /// Returns a loader that accepts these bundled plugins, and the keys of this host.
    pub fn new(builtins: Vec<Builtin>, host: Arc<dyn HostConfig>) -> Self {
        Self {
            builtins: builtins.into(),
            host,
        }
    }

    /// Returns a loader with no bundled plugins and [`NoHost`], for tests.
    pub fn bare() -> Self {
        Self::new(Vec::new(), Arc::new(NoHost))
    }

    /// Reads the file at `path`, with this process's environment.
    pub fn load(&self, path: &Path) -> Result<Config, Mistakes> {
        self.load_text(&Self::read_text(path)?, path)
    }

    /// Does the first half of [`Self::load`], which only reads the file at `path`.
    pub fn read_text(path: &Path) -> Result<String, Mistakes> {
        read_file(path).map_err(|error| Mistakes(vec![format!("{}: {error}", path.display())]))
    }

    /// Does the second half of [`Self::load`], which also reads the files that `source` names.
    pub fn load_text(&self, source: &str, path: &Path) -> Result<Config, Mistakes> {
        self.parse(source, path, environment())
    }

    /// Reads `source` as if it were the file at `path`.
    pub fn parse(
        &self,
        source: &str,
        path: &Path,
        environment: Environment,
    ) -> Result<Config, Mistakes> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let root = yaml::parse(source).map_err(|error| syntax_mistake(source, path, &error))?;

        let folder = path.parent().unwrap_or(Path::new("."));
        let reader = Reader::new(&environment, folder);
        let mut config = document::read(&reader, &root, &self.builtins, &self.host);

        // Wrong values were replaced by defaults, so `config` must not escape if there were any.
        let mistakes = reader.mistakes.messages(path, source);
        if !mistakes.is_empty() {
            return Err(Mistakes(mistakes));
        }
        source.clone_into(&mut config.source);
        config.digest = id::derived(&[source]);
        config.warnings = reader.warnings.messages(path, source);
        Ok(config)
    }

    /// Returns the names that `source` may have where it has `unknown`, as a key or as a choice.
    /// With this a test compares the file's schema with what is really read.
    pub fn names_in_place_of(&self, unknown: &str, source: &str) -> Vec<String> {
        let environment = Environment::new();
        let mut reader = Reader::new(&environment, Path::new("/"));
        reader.unknown_name = Some(unknown);
        if let Ok(root) = yaml::parse(source) {
            document::read(&reader, &root, &self.builtins, &self.host);
        }
        reader.names_in_its_place.take()
    }
}

/// Why the file's text could not be read.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(
        "no such file; write one with `hookwire setup` or `hookwire init`, or set HOOKWIRE_HOME"
    )]
    Missing,
    #[error("it is not UTF-8; save it as UTF-8")]
    NotUtf8,
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn read_file(path: &Path) -> Result<String, FileError> {
    let bytes = match read_limited(path, MAX_FILE_MIB) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(FileError::Missing),
        Err(error) => return Err(error.into()),
    };
    String::from_utf8(bytes).map_err(|_| FileError::NotUtf8)
}

/// Words the parser's error, and adds a hint if the line shows one of the usual slips.
pub(crate) fn syntax_mistake(source: &str, path: &Path, error: &yaml::Error) -> Mistakes {
    let line = error.location().map_or(1, |location| location.line());
    let index = line.saturating_sub(1);
    let text = source.lines().nth(index).unwrap_or_default();

    let hint = if text.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if text.contains("*:") {
        "; write the name `*` in quotes"
    } else if text.contains("${") || text.contains("{profile") {
        "; quote a value that holds braces"
    } else {
        ""
    };
    Mistakes(vec![format!(
        "{}:{line}: cannot be read as YAML: {error}{hint}",
        path.display()
    )])
}
