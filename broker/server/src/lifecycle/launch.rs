//! Starts one process of a launched sidecar.
//!
//! Every step may hang on a file, so all of them run on the blocking pool, for the sidecar's own
//! task. A step that hangs shows in `status`, and holds up no other sidecar (promise P8).

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use hookwire_config::{Config, LaunchCommand, LaunchRecipe};
use hookwire_core::{plugin::Plugin, program::Transport};

use super::{
    Lifecycle,
    blocking::HUNG_AFTER,
    folders,
    process::{Output, Process, Signal},
    task::SidecarTask,
};
use crate::sidecar::Phase;

/// How a sidecar's process is started.
pub(super) struct Launch {
    recipe: LaunchRecipe,
    transport: Transport,
    /// The folder in which the process may keep its own data.
    data_dir: PathBuf,
    /// The command, once the `env_from` file has been read. Every restart uses the same one.
    command: OnceLock<LaunchCommand>,
    /// Whether the `env_from` file gave other variables when a reload last read it.
    has_outdated_variables: AtomicBool,
}

/// A plugin's process, which the reaper knows of for as long as this value lasts.
pub(super) struct Launched {
    lifecycle: Arc<Lifecycle>,
    pub(super) process: Process,
}

impl Drop for Launched {
    /// Kills what is left of the group: the children of a process that has ended, or a process
    /// whose start has hung until nobody was waiting for it any more.
    fn drop(&mut self) {
        self.process.group().signal(Signal::SIGKILL);
        self.process.kill();
        self.lifecycle.reaper.forget(self.process.group());
    }
}

impl PartialEq for Launch {
    fn eq(&self, other: &Self) -> bool {
        let is_current = |launch: &Self| !launch.has_outdated_variables.load(Ordering::Relaxed);
        self.recipe == other.recipe
            && self.transport == other.transport
            && self.data_dir == other.data_dir
            && is_current(self)
            && is_current(other)
    }
}

impl Launch {
    pub(super) fn of(
        lifecycle: &Lifecycle,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> Self {
        let mut data_dir = lifecycle.home.data_dir().join(&plugin.name);
        if !plugin.shared {
            data_dir.push(profile);
        }
        Self {
            recipe: LaunchRecipe::sidecar(config, plugin, profile, &lifecycle.launcher.hookwire),
            transport: plugin.transport,
            data_dir,
            command: OnceLock::new(),
            has_outdated_variables: AtomicBool::new(false),
        }
    }

    /// Reads the `env_from` file again, so that a changed secret counts as a change. A file that
    /// could not be read before, and still cannot, is no change.
    pub(super) async fn check_env_file(&self, lifecycle: &Lifecycle) {
        if self.recipe.env_file().is_none() {
            return;
        }
        let recipe = self.recipe.clone();
        let read = lifecycle.env_files.try_run(move || recipe.read()).await;
        let current = read.ok().filter(|command| command.environment.is_ok());
        let is_outdated = current.as_ref() != self.command.get();
        self.has_outdated_variables
            .store(is_outdated, Ordering::Relaxed);
    }

    /// Starts a process that is to connect with `token`.
    pub(super) async fn start(
        &self,
        task: &SidecarTask,
        token: &str,
    ) -> io::Result<(Launched, Output)> {
        let launch = self.read_command(task).await?;
        let mut command = launch.command()?;
        task.sidecar().process.lock().files_digest = launch.files_digest;
        command
            .env("HOOKWIRE_ADDRESS", self.address(&task.lifecycle))
            .env("HOOKWIRE_DATA_DIR", &self.data_dir)
            .env("HOOKWIRE_TOKEN", token);
        folders::admit_profiles(task).await;

        let lifecycle = Arc::clone(&task.lifecycle);
        let sidecar = Arc::clone(&task.managed);
        let data_dir = self.data_dir.clone();
        // A builtin that resumes has had its folder, and must not wait for a disk that hangs.
        let needs_folder = task.sidecar().startup.phase() != Phase::Resuming;
        let starting = move || {
            if needs_folder {
                folders::create(&lifecycle.home, &sidecar, &data_dir)?;
            }
            let (process, output) = lifecycle.launcher.start_plugin(&command)?;
            lifecycle.reaper.watch(process.group());
            Ok((Launched { lifecycle, process }, output))
        };
        let report = || report_hang(task, "its program or its data folder");
        task.lifecycle.files.run(starting, report).await?
    }

    async fn read_command(&self, task: &SidecarTask) -> io::Result<LaunchCommand> {
        if let Some(command) = self.command.get() {
            return Ok(command.clone());
        }
        let Some(path) = self.recipe.env_file() else {
            return Ok(self.recipe.read());
        };
        let recipe = self.recipe.clone();
        let report = || report_hang(task, &path.display().to_string());
        let env_files = &task.lifecycle.env_files;
        let command = env_files.run(move || recipe.read(), report).await?;
        if command.environment.is_ok() {
            self.command.get_or_init(|| command.clone());
        }
        Ok(command)
    }

    /// Returns where the process finds the plugin service.
    fn address(&self, lifecycle: &Lifecycle) -> String {
        match (self.transport, &*lifecycle.loopback.lock()) {
            (Transport::Tcp, Some(loopback)) => loopback.address.to_string(),
            _ => lifecycle.home.target("plugin"),
        }
    }
}

fn report_hang(task: &SidecarTask, what: &str) {
    let why = format!(
        "cannot be started, because reading {what} has hung for {HUNG_AFTER:?}; \
         repair the file or its mount, and reload"
    );
    tracing::warn!("the plugin {why}");
    task.sidecar().process.lock().last_end = why;
    task.sidecar().startup.set_phase(Phase::Settled);
}
