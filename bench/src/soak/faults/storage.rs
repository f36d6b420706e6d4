//! Fills and stalls the broker's disk, and deletes and damages its files. Kills, stops and reloads
//! are injected while each of the first three lasts.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::proto::{Payload, json, v1::Event};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{
    processes::{ALL_PLUGINS, ProcessFault},
    rig::Rig,
};
use crate::{
    process::{PATIENCE, signal, until},
    soak::{ADMITTED_WITHIN, CROWD, evidence::DiskEpisode},
};

const DATABASE: &str = "data/queues.d/queues.sqlite";
const DATABASE_LOG: &str = "data/queues.d/queues.sqlite-wal";
const BALLAST_EVENT_BYTES: usize = 256 << 10;
/// In a quick soak, a fault ends once `status` has not said ready for this long.
const CONFIRMED_AFTER: Duration = Duration::from_millis(500);

/// Something that is deleted under a running broker.
#[derive(Clone, Copy)]
struct Deletion {
    path: &'static str,
    /// The file that shows that the broker has made it again.
    restored: &'static str,
    /// Whether a loss cannot be noted if a process dies while this is gone.
    is_needed_for_gaps: bool,
}

const DELETIONS: [Deletion; 4] = [
    Deletion {
        path: "run",
        restored: "run/gateway.sock",
        is_needed_for_gaps: false,
    },
    Deletion {
        path: "data/plan.pb",
        restored: "data/plan.pb",
        is_needed_for_gaps: false,
    },
    Deletion {
        path: "data/ledger.d",
        restored: "data/ledger.d/broker",
        is_needed_for_gaps: true,
    },
    Deletion {
        path: "data/queues.d",
        restored: "data/queues.d/commits",
        is_needed_for_gaps: true,
    },
];

impl Rig<'_> {
    /// The store lives on its reserves for as long as its observer keeps up. So the durable
    /// observer is frozen, and is sent more than the reserves hold.
    pub(super) async fn fill_disk(&mut self) -> Result<()> {
        self.until_calm().await?;
        let observer = self.freeze_durable_observer().await?;
        self.disk.shrink().await?;
        self.send_ballast().await?;

        let mut episode = DiskEpisode::new("full");
        self.watch_status(&mut episode, |rig| rig.disk.take_free_room())
            .await?;
        let companions = self.choose_companions();
        self.inject_companions(&companions).await?;

        // The backlog is to be delivered while the disk is still full.
        signal(observer, Signal::CONT);
        self.pause().await;
        self.disk.grow()?;
        self.await_recovery(episode).await;
        Ok(())
    }

    pub(super) async fn stall_disk(&mut self) -> Result<()> {
        self.until_calm().await?;
        self.disk.stall()?;

        let mut episode = DiskEpisode::new("stalled");
        self.watch_status(&mut episode, |_| Ok(())).await?;
        let companions = self.choose_companions();
        self.inject_companions(&companions).await?;

        self.disk.resume()?;
        self.await_recovery(episode).await;
        Ok(())
    }

    pub(super) async fn delete_files(&mut self) -> Result<()> {
        self.until_calm().await?;
        let count = match self.is_quick {
            true => DELETIONS.len(),
            false => self.disk_rng.usize(1..=DELETIONS.len()),
        };
        let deletions = self.disk_rng.choose_multiple(DELETIONS, count);
        for deletion in &deletions {
            delete(&self.folder.join(deletion.path))?;
        }

        let companions = self.choose_companions();
        if companions.iter().any(|fault| fault.ends_a_ledgers_owner()) {
            for deletion in deletions.iter().filter(|it| it.is_needed_for_gaps) {
                self.until_restored(deletion).await?;
            }
        }
        self.inject_companions(&companions).await?;

        for deletion in &deletions {
            self.until_restored(deletion).await?;
        }
        self.await_recovery(DiskEpisode::new("missing files")).await;
        Ok(())
    }

    /// Kills the broker while it has a backlog, and spoils the end of the database or of its log.
    pub(super) async fn damage_queues(&mut self) -> Result<()> {
        self.until_calm().await?;
        self.freeze_durable_observer().await?;
        self.pause().await;
        self.end_broker(Signal::KILL).await?;

        let is_log = self.disk_rng.bool();
        let path = self
            .folder
            .join(if is_log { DATABASE_LOG } else { DATABASE });
        let bytes = fs::read(&path).with_context(|| path.display().to_string())?;
        // Both files end in reserved zeros, whose loss would be no damage.
        let written = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        let start = self.disk_rng.usize(written / 4..=written);

        let file = File::options().write(true).open(&path)?;
        if self.disk_rng.bool() {
            file.set_len(start as u64)?;
        } else {
            let mut noise = vec![0; written - start];
            self.disk_rng.fill(&mut noise);
            file.write_all_at(&noise, start as u64)?;
        }

        self.launch_broker()?;
        self.await_recovery(DiskEpisode::new("damaged")).await;
        Ok(())
    }

    async fn freeze_durable_observer(&self) -> Result<u32> {
        let observer = self.broker.plugin("durable").await?;
        let pid = observer.pid.context("the observer has no process")?;
        signal(pid, Signal::STOP);
        Ok(pid)
    }

    /// Sends events until the broker admits to a problem, or until they exceed the database's whole
    /// size, and so are sure not to fit. The events have no mark, and are not checked.
    async fn send_ballast(&self) -> Result<()> {
        let mut payload = Payload::new();
        let padding = json::string(&"x".repeat(BALLAST_EVENT_BYTES));
        payload.insert("result".to_owned(), padding);

        let gateway = self.broker.gateway().await;
        let database_bytes = fs::metadata(self.folder.join(DATABASE))?.len() as usize;
        for _ in 0..=database_bytes / BALLAST_EVENT_BYTES {
            gateway.emit(Event::new("post_tool_call", format!("p{CROWD}")), &payload);
            if !gateway.flush(PATIENCE).await || !self.broker.status().await?.ready {
                break;
            }
        }
        ensure!(
            gateway.close(PATIENCE).await,
            "the broker took no events while its disk was full"
        );
        Ok(())
    }

    /// Notes when `status` says ready, until well after the time by which it must have stopped
    /// doing so. `keep_up` is called before each look.
    async fn watch_status(
        &self,
        episode: &mut DiskEpisode,
        keep_up: impl Fn(&Self) -> Result<()>,
    ) -> Result<()> {
        let began = Instant::now();
        loop {
            keep_up(self)?;
            let asked_after = began.elapsed();
            if self.broker.status().await?.ready {
                episode.last_ready_after = asked_after;
            }

            let is_confirmed = asked_after - episode.last_ready_after >= CONFIRMED_AFTER;
            let is_over = asked_after > ADMITTED_WITHIN + Duration::from_secs(2);
            if is_over || self.is_quick && is_confirmed {
                return Ok(());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Chooses the faults to inject during a disk fault. Only the last may end the broker.
    fn choose_companions(&mut self) -> Vec<ProcessFault> {
        let mut faults = ProcessFault::ALL.to_vec();
        if self.is_quick {
            // On a faulty disk, each of these waits for seconds until one of its limits is reached.
            faults.retain(|fault| {
                !matches!(fault, ProcessFault::Reload | ProcessFault::RestartBroker)
            });
        }
        self.disk_rng.shuffle(&mut faults);
        faults.truncate(if self.is_quick { 1 } else { 4 });
        if let Some(last) = faults.iter().position(|fault| fault.ends_the_broker()) {
            faults.truncate(last + 1);
        }
        faults
    }

    async fn inject_companions(&mut self, faults: &[ProcessFault]) -> Result<()> {
        println!("  with {faults:?}");
        for &fault in faults {
            match fault {
                // A reload may fail on a faulty disk, and must then change nothing.
                ProcessFault::Reload => drop(self.try_reload().await?),
                _ => self.inject(fault, ALL_PLUGINS).await?,
            }
            self.replace_killed_sources()?;
            self.pause().await;
        }
        Ok(())
    }

    async fn until_restored(&self, deletion: &Deletion) -> Result<()> {
        let path = self.folder.join(deletion.restored);
        let what = format!("the broker has made {} again", deletion.restored);
        let has_content = |found: fs::Metadata| !found.is_file() || found.len() > 0;
        until(&what, async || {
            fs::metadata(&path).is_ok_and(has_content).then_some(())
        })
        .await
    }

    async fn await_recovery(&mut self, mut episode: DiskEpisode) {
        let outcome = self.until_ready().await;
        episode.unrecovered = outcome.err().map(|error| format!("{error:#}"));
        self.timeline.disk_episodes.push(episode);
    }
}

fn delete(path: &Path) -> Result<()> {
    let deleted = match path.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    };
    match deleted {
        // The broker has already put a new file in the folder.
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        deleted => deleted.with_context(|| format!("cannot delete {}", path.display())),
    }
}
