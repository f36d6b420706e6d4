//! The command line and environment with which one plugin is started for one profile.
//!
//! A plugin gets only the variables that are listed here or configured for it, so one profile's
//! secrets never reach another profile's plugin. Nothing here starts a process.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use hookwire_core::{
    id,
    plugin::Plugin,
    program::{EnvFormat, INHERITED, Program},
    template::{Environment, Template},
};
use hookwire_home::env_file::{self, SecretsFile};
use wildmatch::WildMatch;

use crate::{config::Config, dotenv, host::ENV_FILE};

/// How to start one plugin's process for one profile.
///
/// Two commands are equal if they would start the same process. A command has the variables of the
/// plugin's `env_from` file, so a changed secret gives a different command.
#[derive(Clone, PartialEq)]
pub struct LaunchCommand {
    /// The program and its arguments.
    words: Vec<String>,
    /// The process's whole environment, or else why the `env_from` file could not be read.
    pub environment: Result<Environment, String>,
    /// A digest of the variables that came from files, by which `doctor` tells an outdated process.
    pub files_digest: String,
    /// The process's working folder.
    folder: PathBuf,
}

/// All that a [`LaunchCommand`] is made from, before any file is read.
#[derive(Clone, PartialEq)]
pub struct LaunchRecipe {
    words: Vec<String>,
    /// The variables that come from the broker. Those of the file override them.
    inherited: Environment,
    /// The profile's `.env`, and the variables that `inherit` takes from there.
    inherited_from_profile: Option<(PathBuf, Vec<String>)>,
    env_file: Option<PathBuf>,
    /// Patterns for the names of the variables that the file gives.
    env_file_keys: Vec<WildMatch>,
    env_file_format: EnvFormat,
    /// The variables that the configuration sets, which override all others.
    configured: Environment,
    folder: PathBuf,
}

impl LaunchRecipe {
    /// Returns the recipe that runs the plugin as a sidecar. `hookwire` is the path of our own
    /// command, which runs the bundled plugins.
    pub fn sidecar(config: &Config, plugin: &Plugin, profile: &str, hookwire: &Path) -> Self {
        let mut words = Vec::new();
        match &plugin.program {
            Program::Builtin(name) => {
                words.push(Template::plain(&hookwire.to_string_lossy()));
                words.push(Template::plain("plugin"));
                words.push(Template::plain(name));
            }
            Program::Command(command) => words.extend_from_slice(command),
            Program::Hosted(hosted) => {
                words.extend_from_slice(&hosted.runner);
                words.push(Template::plain("--"));
                words.push(hosted.target.clone());
            }
            Program::DialsIn(_) | Program::Dialled(_) => {}
        }
        Self::new(config, plugin, profile, &words)
    }

    /// A file that [`Self::read`] reads, if there is any.
    pub fn env_file(&self) -> Option<&Path> {
        let of_profile = self.inherited_from_profile.as_ref();
        self.env_file
            .as_deref()
            .or(of_profile.map(|(path, _)| path.as_path()))
    }

    /// Reads the `env_from` file, and returns the command. This may block.
    pub fn read(&self) -> LaunchCommand {
        let from_files = self
            .variables_from_files()
            .map_err(|error| error.to_string());
        let parts = from_files
            .iter()
            .flatten()
            .flat_map(|(name, value)| [name, value]);
        LaunchCommand {
            words: self.words.clone(),
            files_digest: id::derived(&Vec::from_iter(parts)),
            environment: from_files.map(|from_files| self.environment(from_files)),
            folder: self.folder.clone(),
        }
    }

    /// Lists the variables in whose values the format `plain` has left a `${NAME}` as text.
    pub fn unfilled_variables(config: &Config, plugin: &Plugin, profile: &str) -> Vec<String> {
        let recipe = Self::new(config, plugin, profile, &[]);
        let mut variables = match recipe.env_file_format {
            // The broker reports a file that cannot be read when it starts the plugin.
            EnvFormat::Plain => recipe.variables_from_file().unwrap_or_default(),
            EnvFormat::Dotenv => Environment::new(),
        };
        variables
            .retain(|name, value| value.contains("${") && !recipe.configured.contains_key(name));
        variables.into_keys().collect()
    }

    fn new(config: &Config, plugin: &Plugin, profile: &str, program: &[Template]) -> Self {
        let placeholders = config.placeholders(profile);
        let words = plugin.wrapper.iter().chain(program);
        let mut inherited = config.environment.clone();
        inherited.retain(|name, _| INHERITED.contains(&name.as_str()));
        inherited.extend(config.inherited_by(plugin));
        let profile_file = config.profile_home(profile).join(ENV_FILE);
        let reads_profile_file = !plugin.shared && !plugin.inherit.is_empty();

        let mut configured = Environment::new();
        for (name, value) in &plugin.env {
            configured.insert(name.clone(), placeholders.text(value));
        }
        if !plugin.shared {
            let profile = placeholders.profile().to_owned();
            configured.insert("HOOKWIRE_PROFILE".to_owned(), profile);
        }

        let file = plugin.env_from.as_ref();
        Self {
            words: words.map(|word| placeholders.text(word)).collect(),
            inherited,
            inherited_from_profile: reads_profile_file
                .then(|| (profile_file, plugin.inherit.clone())),
            env_file: file.map(|file| config.folder.join(placeholders.text(&file.path))),
            env_file_keys: file.map(|file| file.keys.clone()).unwrap_or_default(),
            env_file_format: file.map_or(EnvFormat::Plain, |file| file.format),
            configured,
            folder: plugin.folder.as_ref().unwrap_or(&config.folder).clone(),
        }
    }

    fn environment(&self, from_files: Environment) -> Environment {
        let mut environment = self.inherited.clone();
        environment.extend(from_files);
        environment.extend(self.configured.clone());
        environment
    }

    fn variables_from_files(&self) -> io::Result<Environment> {
        let mut variables = self.variables_from_profile();
        variables.extend(self.variables_from_file()?);
        Ok(variables)
    }

    fn variables_from_profile(&self) -> Environment {
        let Some((path, names)) = &self.inherited_from_profile else {
            return Environment::new();
        };
        // The operator has not named this file, so a plugin still starts if it cannot be read.
        let Some(Ok(mut variables)) = SecretsFile::new(path.clone()).read_if_changed() else {
            return Environment::new();
        };
        variables.retain(|name, _| names.contains(name));
        variables
    }

    fn variables_from_file(&self) -> io::Result<Environment> {
        let mut variables = match (&self.env_file, self.env_file_format) {
            (None, _) => Environment::new(),
            (Some(path), EnvFormat::Plain) => env_file::read_all(path)?,
            (Some(path), EnvFormat::Dotenv) => {
                // The broker's other variables may be another profile's secrets.
                let mut known = self.inherited.clone();
                known.extend(self.configured.clone());
                dotenv::read(path, &known)?
            }
        };
        variables.retain(|name, _| self.env_file_keys.iter().any(|key| key.matches(name)));
        Ok(variables)
    }
}

impl LaunchCommand {
    /// Returns the command that loads a [hosted](Program::Hosted) plugin and prints what it
    /// registers. For any other plugin, only the result's `environment` is of use.
    pub fn describe(config: &Config, plugin: &Plugin, profile: &str) -> Self {
        let mut words = Vec::new();
        if let Program::Hosted(hosted) = &plugin.program {
            words.extend_from_slice(&hosted.runner);
            words.push(Template::plain("--describe"));
            words.push(Template::plain("--"));
            words.push(hosted.target.clone());
        }
        LaunchRecipe::new(config, plugin, profile, &words).read()
    }

    /// Returns a [`Command`] that is ready to be spawned. Fails if the `env_from` file could not be
    /// read, or if the plugin has no program to launch.
    pub fn command(&self) -> io::Result<Command> {
        let environment = self.environment.clone().map_err(io::Error::other)?;
        let Some((program, arguments)) = self.words.split_first() else {
            return Err(io::ErrorKind::InvalidInput.into());
        };

        // As in a shell, a word with a slash is a path, and any other is looked up on PATH.
        let mut command = if program.contains('/') {
            Command::new(self.folder.join(program))
        } else {
            Command::new(program)
        };
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(environment);
        Ok(command)
    }
}
