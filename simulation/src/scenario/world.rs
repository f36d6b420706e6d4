//! The processes and files of one run, and what an operator can do with them.

use std::{
    cell::{Cell, RefCell},
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use fastrand::Rng;
use hookwire_sdk::{
    Home,
    channel::Channel,
    proto::v1::{
        ReloadRequest, ReloadResponse, StatusRequest, StatusResponse,
        admin_service_client::AdminServiceClient,
    },
};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::config::{Config, DRAIN_MILLIS, TOKENS};
use crate::{
    history::{self, Fact, Time, record},
    os,
    roles::{AUDIT, CALM},
};

/// How long after SIGTERM the broker must have ended.
const STOPS_WITHIN: Duration = Duration::from_millis(DRAIN_MILLIS + 1000);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Replicas whose token is withdrawn keep trying for a while, and must be refused (P5).
const STARTS_WITH_WITHDRAWN_TOKEN: u32 = 40;

pub(super) struct World {
    rng: RefCell<Rng>,
    pub(super) home: Home,
    program: PathBuf,
    pub(super) config: RefCell<Config>,
    /// The broker's process id. A fault that stops or freezes the broker holds the lock.
    pub(super) broker: Mutex<u32>,
    /// The process id of each host, locked in the same way.
    pub(super) hosts: Vec<Mutex<u32>>,
    /// Held by whichever fault has filled or stalled the disk.
    pub(super) disk_space: Mutex<()>,
    pub(super) disk_speed: Mutex<()>,
    pub(super) history: RefCell<history::Reader>,
    admin: RefCell<Option<AdminServiceClient<Channel>>>,
    /// Whether a host has ended. The broker may take some time to notice that.
    pub(super) has_lost_host: Cell<bool>,
    /// When the last configuration was written, and when the one that is known to be in force was.
    configured_at: Cell<Time>,
    pub(super) in_force_since: Cell<Time>,
    /// How many more replicas may be started with each token.
    pub(super) replica_starts_left: [Cell<u32>; TOKENS.len()],
}

impl World {
    /// Writes the first configuration. `home` is on the simulated disk, and `outside` is not.
    pub(super) fn new(mut rng: Rng, home: &Path, outside: &Path) -> Result<Self> {
        let home = Home::at(home)?;
        // An operator must be able to change the configuration while the disk is full.
        symlink(outside.join("hookwire.yaml"), home.config_file())?;
        let world = Self {
            config: RefCell::new(Config::random(&mut rng)),
            hosts: (0..rng.usize(1..=2)).map(|_| Mutex::new(0)).collect(),
            rng: RefCell::new(rng),
            home,
            program: env::current_exe()?,
            broker: Mutex::new(0),
            disk_space: Mutex::new(()),
            disk_speed: Mutex::new(()),
            history: RefCell::default(),
            admin: RefCell::default(),
            has_lost_host: Cell::default(),
            configured_at: Cell::default(),
            in_force_since: Cell::default(),
            replica_starts_left: Default::default(),
        };
        world.configure()?;
        Ok(world)
    }

    pub(super) fn rng(&self) -> Rng {
        self.rng.borrow_mut().fork()
    }

    /// Writes the present configuration, and returns when that was.
    pub(super) fn configure(&self) -> Result<Time> {
        let config = self.config.borrow();
        let document = self.document(&config);
        self.write_document(&document)?;
        for (token, starts_left) in TOKENS.iter().zip(&self.replica_starts_left) {
            starts_left.update(|left| match document.to_string().contains(token) {
                true => u32::MAX,
                false => left.min(STARTS_WITH_WITHDRAWN_TOKEN),
            });
        }
        record(Fact::Configured(config.exposure()));
        self.configured_at.set(os::now());
        Ok(os::now())
    }

    pub(super) fn may_lack_configuration(&self) -> bool {
        self.in_force_since.get() < self.configured_at.get()
    }

    pub(super) fn document(&self, config: &Config) -> Value {
        config.document(&self.program.to_string_lossy())
    }

    pub(super) fn write_document(&self, document: &Value) -> Result<()> {
        Ok(fs::write(self.home.config_file(), document.to_string())?)
    }

    /// Starts a host, and gives it time to install its signal handlers.
    pub(super) async fn start_host(&self) -> Result<u32> {
        let pid = self.start(&["gateway"], &[])?;
        sleep(POLL_INTERVAL / 5).await;
        Ok(pid)
    }

    /// Starts one replica of the observer that dials in.
    pub(super) fn start_replica(&self, token: usize) -> Result<u32> {
        let address = self.home.target("plugin");
        let number = token.to_string();
        let mut variables = vec![
            ("HOOKWIRE_ADDRESS", address.as_str()),
            ("HOOKWIRE_TOKEN", TOKENS[token]),
            ("TOKEN_NUMBER", &number),
        ];
        if self.config.borrow().traits.changes_roles {
            variables.push(("MAY_GUARD", "yes"));
        }
        self.start(&["plugin", AUDIT], &variables)
    }

    /// Starts a broker, and waits until the calm profile's plugin has started.
    pub(super) async fn start_broker(&self) -> Result<u32> {
        let pid = self.start(&["broker"], &[])?;
        loop {
            sleep(POLL_INTERVAL).await;
            os::number_of(pid).context("the broker has ended as it started")?;
            let profiles = self.status().await.unwrap_or_default().profiles;
            let calm = profiles.iter().find(|profile| profile.name == CALM);
            if calm.is_some_and(|calm| calm.plugins[0].state == "ready") {
                return Ok(pid);
            }
        }
    }

    /// Sends SIGTERM, and waits for the broker to end.
    pub(super) async fn stop_broker(&self, pid: u32) {
        os::signal(pid, libc::SIGTERM);
        if timeout(STOPS_WITHIN, until_ended(pid)).await.is_err() && is_running(pid) {
            record(Fact::Breach(
                "SIGTERM has not ended the broker in time".into(),
            ));
            os::signal(pid, libc::SIGKILL);
        }
    }

    /// Asks for the broker's status, and records the answer.
    pub(super) async fn status(&self) -> Option<StatusResponse> {
        let asked_at = os::now();
        let asking = async { self.admin().await?.status(StatusRequest {}).await.ok() };
        let Ok(Some(status)) = timeout(Duration::from_secs(1), asking).await else {
            self.admin.take();
            return None;
        };
        let status = status.into_inner();

        let mut queued = 0;
        let mut remarks = String::new();
        for problem in &status.problems {
            remarks += &format!("{}: {}; ", problem.part, problem.detail);
        }
        for profile in &status.profiles {
            for plugin in &profile.plugins {
                queued += plugin.queued;
                if plugin.state != "ready" || plugin.queued > 0 {
                    let (name, state, detail) = (&plugin.name, &plugin.state, &plugin.detail);
                    remarks += &format!(
                        "{}/{name} {state} {} {detail}; ",
                        profile.name, plugin.queued
                    );
                }
            }
        }
        record(Fact::Status {
            asked_at,
            is_ready: status.ready,
            queued,
            remarks,
        });
        Some(status)
    }

    /// Returns `None` if the broker could not be reached, or has ended during the reload.
    pub(super) async fn reload(&self) -> Option<ReloadResponse> {
        let mut admin = self.admin().await?;
        let response = admin.reload(ReloadRequest::default()).await.ok()?;
        Some(response.into_inner())
    }

    async fn admin(&self) -> Option<AdminServiceClient<Channel>> {
        if self.admin.borrow().is_none() {
            let channel = self.home.connection("admin").dial().await.ok()?;
            self.admin.replace(Some(AdminServiceClient::new(channel)));
        }
        self.admin.borrow().clone()
    }

    fn start(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Result<u32> {
        let child = Command::new(&self.program)
            .args(arguments)
            .env_clear()
            .env("HOOKWIRE_HOME", self.home.path())
            .envs(variables.iter().copied())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(child.id())
    }
}

pub(super) fn is_running(pid: u32) -> bool {
    os::number_of(pid).is_some()
}

pub(super) async fn until_ended(pid: u32) {
    while is_running(pid) {
        sleep(POLL_INTERVAL).await;
    }
}
