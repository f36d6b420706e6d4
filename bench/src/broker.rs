//! Runs the real broker in a home of its own, and reads its status through the admin API.
//!
//! In the broker's configuration, `${BENCH}` stands for the path of this program, and `${PRELOAD}`
//! for any library that this program has preloaded.

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::{
    Gateway, Home,
    proto::v1::{
        PluginStatus, StatusRequest, StatusResponse, admin_service_client::AdminServiceClient,
    },
};

use crate::process::{Process, until};

const LOG_FILE: &str = "broker.log";

/// A running broker. Dropping this value stops it.
pub(crate) struct Broker {
    pub(crate) home: Home,
    pub(crate) process: Process,
}

impl Broker {
    /// Starts a broker whose home is `folder`, and waits until it is ready.
    pub(crate) async fn start(folder: &Path, config: &str) -> Result<Self> {
        let mut broker = Self::launch(folder, config)?;
        broker.until_ready().await?;
        Ok(broker)
    }

    /// Starts a broker, and does not wait for it.
    pub(crate) fn launch(folder: &Path, config: &str) -> Result<Self> {
        let home = Home::at(folder)?;
        configure(&home, config)?;

        let log_path = folder.join(LOG_FILE);
        let log = File::options().append(true).create(true).open(log_path)?;
        let process = Process::start(command(&home)?.arg("serve").stderr(log))?;
        Ok(Self { home, process })
    }

    pub(crate) async fn until_ready(&mut self) -> Result<()> {
        let is_running = until("the broker is ready", async || {
            if self.process.has_ended() {
                return Some(false);
            }
            let status = self.status().await.ok()?;
            status.ready.then_some(true)
        });
        ensure!(
            is_running.await?,
            "the broker has ended:\n{}",
            fs::read_to_string(self.home.path().join(LOG_FILE))?
        );
        Ok(())
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub(crate) async fn gateway(&self) -> Gateway {
        Gateway::builder(self.home.clone()).connect().await
    }

    pub(crate) async fn status(&self) -> Result<StatusResponse> {
        let mut admin = AdminServiceClient::new(self.home.connection("admin").dial().await?);
        Ok(admin.status(StatusRequest {}).await?.into_inner())
    }

    /// The status of each plugin in each profile.
    pub(crate) async fn plugins(&self) -> Result<Vec<PluginStatus>> {
        let profiles = self.status().await?.profiles;
        Ok(profiles
            .into_iter()
            .flat_map(|profile| profile.plugins)
            .collect())
    }

    /// The status of the plugin `name` in the first profile that has it.
    pub(crate) async fn plugin(&self, name: &str) -> Result<PluginStatus> {
        let plugins = self.plugins().await?;
        let found = plugins.into_iter().find(|plugin| plugin.name == name);
        found.context("a plugin is missing")
    }

    /// Waits until every observer has acknowledged all its events. A tracer is left out, because it
    /// holds the events of open turns.
    pub(crate) async fn until_delivered(&self) -> Result<()> {
        let is_done = |plugin: &PluginStatus| plugin.queued == 0 || plugin.name == "tracer";
        until("the queues are empty", async || {
            let plugins = self.plugins().await.ok()?;
            plugins.iter().all(is_done).then_some(())
        })
        .await
    }
}

/// Writes the configuration file. The HTTP listener, which serves the metrics, is always on.
pub(crate) fn configure(home: &Home, config: &str) -> Result<()> {
    let text = format!("version: 1\nlisten: {{http: '127.0.0.1:0'}}\n{config}");
    fs::write(home.config_file(), text)?;
    Ok(())
}

/// The `hookwire` command that was built beside this program.
pub(crate) fn command(home: &Home) -> Result<Command> {
    let this_program = env::current_exe()?;
    let mut command = Command::new(this_program.with_file_name("hookwire"));
    command
        .env("HOOKWIRE_HOME", home.path())
        .env("BENCH", this_program)
        .env("PRELOAD", env::var_os("LD_PRELOAD").unwrap_or_default())
        .current_dir(home.path());
    Ok(command)
}
