//! How one plugin's process is started for one profile.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::config::{Config, EnvFile, Environment, Filling, Plugin, Program};

/// All that a plugin inherits. Anything else in the broker's environment may be another profile's secret.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

#[derive(PartialEq)]
pub(crate) struct Recipe {
    words: Vec<String>,
    /// Its variables come from these three, of which the later win.
    inherited: Environment,
    env_from: Option<(PathBuf, EnvFile)>,
    env: Environment,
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
    pub(crate) fn new(config: &Config, plugin: &Plugin, profile: &str, purpose: Purpose) -> Self {
        let filling = Filling { profile, profile_home: &config.hermes.profile_home(profile) };
        let words = match (&plugin.program, purpose) {
            (Program::Hosted(hosted), purpose) => hosted.words(&filling, matches!(purpose, Purpose::Describe)),
            (Program::Command(words), Purpose::Serve(_)) => words.iter().map(|word| filling.text(word)).collect(),
            (Program::Builtin(builtin), Purpose::Serve(hookwire)) => {
                vec![hookwire.display().to_string(), "plugin".to_owned(), builtin.name.to_owned()]
            }
            _ => Vec::new(),
        };
        let mut inherited = config.environment.clone();
        inherited.retain(|name, _| INHERITED.contains(&name.as_str()));
        let env_from = plugin.env_from.clone().map(|from| (config.folder.join(filling.text(&from.path)), from));
        let mut env: Environment = plugin.env.iter().map(|(name, value)| (name.clone(), filling.text(value))).collect();
        env.extend((!plugin.shared).then(|| ("HOOKWIRE_PROFILE".to_owned(), profile.to_owned())));
        Self { words, inherited, env_from, env, folder: config.folder.clone() }
    }

    /// Its variables, with `env_from` as it is now.
    pub(crate) fn environment(&self) -> io::Result<Environment> {
        let from_file = self.env_from.as_ref().map(|(path, from)| from.read(path)).transpose()?;
        Ok(self.inherited.clone().into_iter().chain(from_file.unwrap_or_default()).chain(self.env.clone()).collect())
    }

    pub(crate) fn command(&self, environment: &Environment) -> io::Result<Command> {
        let (program, arguments) = self.words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(if program.contains('/') { self.folder.join(program) } else { program.into() });
        command.args(arguments).current_dir(&self.folder).env_clear().envs(environment);
        Ok(command)
    }
}
