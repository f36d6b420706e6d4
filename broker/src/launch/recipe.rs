//! How one plugin's process is started for one profile.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::config::{Config, Environment, Filling, Plugin, Program};

/// All that a plugin inherits. Anything else in the broker's environment may be another profile's secret.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

#[derive(Clone, PartialEq)]
pub(crate) struct Recipe {
    words: Vec<String>,
    /// Or why its `env_from` could not be read.
    pub(crate) environment: Result<Environment, String>,
    folder: PathBuf,
}

/// What is to be run.
pub(crate) enum Purpose<'a> {
    /// The sidecar. A builtin is run by the `hookwire` command at this path.
    Serve(&'a Path),
    /// A Hermes plugin's `register` alone.
    Describe,
}

impl Recipe {
    /// Reads its `env_from`.
    pub(crate) fn new(config: &Config, plugin: &Plugin, profile: &str, purpose: Purpose) -> Self {
        let filling = Filling {
            profile,
            profile_home: &config.hermes.profile_home(profile),
        };
        let words = match (&plugin.program, purpose) {
            (Program::Hosted(hosted), Purpose::Serve(hookwire)) => {
                hosted.words(&filling, hookwire, false)
            }
            (Program::Hosted(hosted), Purpose::Describe) => hosted.words(
                &filling,
                &std::env::current_exe().unwrap_or_else(|_| "hookwire".into()),
                true,
            ),
            (Program::Command(words), Purpose::Serve(_)) => {
                words.iter().map(|word| filling.text(word)).collect()
            }
            (Program::Builtin(builtin), Purpose::Serve(hookwire)) => {
                vec![
                    hookwire.display().to_string(),
                    "plugin".to_owned(),
                    builtin.name.to_owned(),
                ]
            }
            _ => Vec::new(),
        };
        let words = plugin
            .wrapper
            .iter()
            .map(|word| filling.text(word))
            .chain(words)
            .collect();
        let inherited = config
            .environment
            .clone()
            .into_iter()
            .filter(|(name, _)| INHERITED.contains(&name.as_str()));
        let from_file = plugin
            .env_from
            .as_ref()
            .map(|from| from.read(&config.folder.join(filling.text(&from.path))));
        let own = plugin
            .env
            .iter()
            .map(|(name, value)| (name.clone(), filling.text(value)));
        let own = own
            .chain((!plugin.shared).then(|| ("HOOKWIRE_PROFILE".to_owned(), profile.to_owned())));
        let environment = from_file
            .transpose()
            .map(|it| inherited.chain(it.unwrap_or_default()).chain(own).collect());
        Self {
            words,
            environment: environment.map_err(|error| error.to_string()),
            folder: config.folder.clone(),
        }
    }

    pub(crate) fn command(&self) -> io::Result<Command> {
        let environment = self.environment.clone().map_err(io::Error::other)?;
        let (program, arguments) = self
            .words
            .split_first()
            .ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(if program.contains('/') {
            self.folder.join(program)
        } else {
            program.into()
        });
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(environment);
        Ok(command)
    }
}
