//! The real broker, in a home of its own. In its configuration `${BENCH}` is this program.

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use hookwire_sdk::{
    Gateway, Home,
    proto::v1::{
        PluginStatus, StatusRequest, StatusResponse, admin_service_client::AdminServiceClient,
    },
};

use crate::party::{Party, until};

pub(crate) struct Broker {
    pub(crate) home: Home,
    pub(crate) party: Party,
}

impl Broker {
    /// Waits until it is ready.
    pub(crate) async fn start(folder: &Path, config: &str) -> Result<Self> {
        let home = Home::at(folder)?;
        configure(&home, config)?;
        let log = File::options()
            .append(true)
            .create(true)
            .open(folder.join("broker.log"))?;
        let mut broker = Self {
            party: Party::start(command(&home)?.arg("serve").stderr(log))?,
            home,
        };
        let is_ready = until("the broker is ready", async || {
            match broker.party.has_ended() {
                true => Some(false),
                false => broker.status().await.ok()?.ready.then_some(true),
            }
        });
        anyhow::ensure!(
            is_ready.await?,
            "the broker did not start:\n{}",
            fs::read_to_string(folder.join("broker.log"))?
        );
        Ok(broker)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.party.0.id()
    }

    pub(crate) async fn gateway(&self) -> Gateway {
        Gateway::builder(self.home.clone()).connect().await
    }

    pub(crate) async fn status(&self) -> Result<StatusResponse> {
        let mut admin = AdminServiceClient::new(self.home.connection("admin").dial().await?);
        Ok(admin.status(StatusRequest {}).await?.into_inner())
    }

    /// Those of all profiles.
    pub(crate) async fn plugins(&self) -> Result<Vec<PluginStatus>> {
        Ok(self
            .status()
            .await?
            .profiles
            .into_iter()
            .flat_map(|profile| profile.plugins)
            .collect())
    }

    pub(crate) async fn plugin(&self, name: &str) -> Result<PluginStatus> {
        self.plugins()
            .await?
            .into_iter()
            .find(|plugin| plugin.name == name)
            .context("a plugin is missing")
    }

    /// Waits until every observer has acknowledged everything, but for a tracer, which holds the events of open turns.
    pub(crate) async fn until_delivered(&self) -> Result<()> {
        until("the queues are empty", async || {
            self.plugins()
                .await
                .ok()?
                .iter()
                .all(|it| it.queued == 0 || it.name == "tracer")
                .then_some(())
        })
        .await
    }
}

pub(crate) fn configure(home: &Home, config: &str) -> Result<()> {
    Ok(fs::write(
        home.config_file(),
        format!("version: 1\nlisten: {{http: '127.0.0.1:0'}}\n{config}"),
    )?)
}

/// The `hookwire` command beside this program.
pub(crate) fn command(home: &Home) -> Result<Command> {
    let me = env::current_exe()?;
    let mut command = Command::new(me.with_file_name("hookwire"));
    command
        .env("HOOKWIRE_HOME", home.path())
        .env("BENCH", me)
        .current_dir(home.path());
    Ok(command)
}
