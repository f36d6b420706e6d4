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
    plugin::Plugin,
    program::Program,
    template::{Environment, Placeholders, Template},
};

use crate::{config::Config, env_file};

/// The variables that a plugin inherits from the broker. Any other may be a profile's secret.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// How to start one plugin's process for one profile.
///
/// Two commands are equal if they would start the same process. Making one reads the plugin's
/// `env_from` file, so a changed secret gives a different command.
#[derive(Clone, PartialEq)]
pub struct LaunchCommand {
    /// The program and its arguments.
    words: Vec<String>,
    /// The process's whole environment, or else why the `env_from` file could not be read.
    pub environment: Result<Environment, String>,
    /// The process's working folder.
    folder: PathBuf,
}

impl LaunchCommand {
    /// Returns the command that runs the plugin as a sidecar. `hookwire` is the path of our own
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
        Self::new(config, plugin, profile, &words)
    }

    fn new(config: &Config, plugin: &Plugin, profile: &str, program: &[Template]) -> Self {
        let placeholders = config.placeholders(profile);
        let words = plugin.wrapper.iter().chain(program);
        Self {
            words: words.map(|word| placeholders.text(word)).collect(),
            environment: environment(config, plugin, &placeholders)
                .map_err(|error| error.to_string()),
            folder: config.folder.clone(),
        }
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

/// Builds a plugin's environment. Each step overrides the ones before it.
fn environment(
    config: &Config,
    plugin: &Plugin,
    placeholders: &Placeholders,
) -> io::Result<Environment> {
    let mut environment = config.environment.clone();
    environment.retain(|name, _| INHERITED.contains(&name.as_str()));

    if let Some(file) = &plugin.env_from {
        let path = config.folder.join(placeholders.text(&file.path));
        environment.extend(env_file::read_matching(&path, &file.keys)?);
    }
    for (name, value) in &plugin.env {
        environment.insert(name.clone(), placeholders.text(value));
    }
    if !plugin.shared {
        let profile = placeholders.profile().to_owned();
        environment.insert("HOOKWIRE_PROFILE".to_owned(), profile);
    }
    Ok(environment)
}
