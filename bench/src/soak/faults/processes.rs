//! Kills and freezes plugins, sources and the broker, and reloads the configuration.

use std::{
    process::Output,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::rig::Rig;
use crate::{
    broker,
    process::{signal, until},
};

pub(super) const ALL_PLUGINS: &[&str] = &["guard", "memory", "durable", "tracer"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ProcessFault {
    KillPlugin,
    StopPlugin,
    KillSource,
    StopSource,
    Reload,
    StopBroker,
    KillBroker,
    RestartBroker,
}

impl ProcessFault {
    pub(super) const ALL: [Self; 8] = [
        Self::KillPlugin,
        Self::StopPlugin,
        Self::KillSource,
        Self::StopSource,
        Self::Reload,
        Self::StopBroker,
        Self::KillBroker,
        Self::RestartBroker,
    ];

    pub(super) fn ends_the_broker(self) -> bool {
        matches!(self, Self::KillBroker | Self::RestartBroker)
    }

    /// The broker and each source have a file in the ledger.
    pub(super) fn ends_a_ledgers_owner(self) -> bool {
        self.ends_the_broker() || self == Self::KillSource
    }
}

impl Rig<'_> {
    /// Injects `fault`. If that ends the broker, the next broker may not be ready yet on return.
    pub(super) async fn inject(&mut self, fault: ProcessFault, plugins: &[&str]) -> Result<()> {
        let source_index = self.rng.usize(..self.sources.len());
        match fault {
            ProcessFault::KillPlugin => {
                if let Some(pid) = self.choose_plugin_process(plugins).await? {
                    signal(pid, Signal::KILL);
                }
            }
            ProcessFault::StopPlugin => {
                let pid = self.choose_plugin_process(plugins).await?;
                self.freeze(pid).await;
            }
            ProcessFault::KillSource => self.kill_source(source_index).await,
            ProcessFault::StopSource => {
                let pid = self.sources[source_index].process.pid();
                self.freeze(Some(pid)).await;
            }
            ProcessFault::Reload => self.reload().await?,
            ProcessFault::StopBroker => self.freeze(Some(self.broker.pid())).await,
            ProcessFault::KillBroker => self.restart_broker(Signal::KILL).await?,
            ProcessFault::RestartBroker => self.restart_broker(Signal::TERM).await?,
        }
        Ok(())
    }

    /// Chooses one of `names`, and then one of that plugin's processes, if any is running.
    async fn choose_plugin_process(&mut self, names: &[&str]) -> Result<Option<u32>> {
        let name = names[self.rng.usize(..names.len())];
        // The admin socket may have been deleted a moment ago.
        let plugins = until("the broker answers", async || {
            self.broker.plugins().await.ok()
        })
        .await?;
        let pids: Vec<u32> = plugins
            .iter()
            .filter(|plugin| plugin.name == name)
            .filter_map(|plugin| plugin.pid)
            .collect();
        Ok(self.rng.choice(pids))
    }

    /// Stops a process for a random time. Without a process, the time passes all the same.
    async fn freeze(&mut self, pid: Option<u32>) {
        if let Some(pid) = pid {
            signal(pid, Signal::STOP);
        }
        sleep(Duration::from_millis(self.rng.u64(100..1500))).await;
        if let Some(pid) = pid {
            signal(pid, Signal::CONT);
        }
    }

    async fn kill_source(&mut self, index: usize) {
        let source = self.sources.remove(index);
        // The broker can report a lost source only in the profiles in which it has heard from that
        // source. So each source gets a second in which to reach them all.
        sleep(Duration::from_secs(1).saturating_sub(source.started.elapsed())).await;
        signal(source.process.pid(), Signal::KILL);
        self.timeline
            .sources_killed
            .insert(source.number, Instant::now());
    }

    async fn reload(&mut self) -> Result<()> {
        let output = self.try_reload().await?;
        ensure!(
            output.status.success(),
            "a reload failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    pub(super) async fn try_reload(&mut self) -> Result<Output> {
        self.generation += 1;
        broker::configure(&self.broker.home, &self.config())?;

        let mut command = tokio::process::Command::from(broker::command(&self.broker.home)?);
        Ok(command.arg("reload").output().await?)
    }

    async fn restart_broker(&mut self, stop_with: Signal) -> Result<()> {
        self.end_broker(stop_with).await?;
        self.launch_broker()
    }
}
