//! The disk under the broker's `data` folder, which can be filled and stalled.
//!
//! The disk is a tmpfs in a user and mount namespace, so the soak needs no privileges, and the
//! mount ends with the soak. The evidence lies outside `data`, where no disk fault reaches it.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::process::{build_preload, until};

/// The size of the disk while it is not full. A tmpfs takes memory only for what it holds.
const SIZE: u64 = 4 << 30;
const STALL_FILE: &str = "stalled";
const FILLER_FILE: &str = "filler";

/// Returns a command that runs this program where it can [mount](Disk::mount) a disk in `folder`.
/// The program's brokers and sources inherit the library that stalls their syncs.
pub(super) fn in_namespace(folder: &Path) -> Result<Command> {
    let library = build_preload(folder, include_str!("stall.c"))?;
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount"])
        .arg(env::current_exe()?)
        .env("LD_PRELOAD", library)
        .env("SOAK_STALL_FILE", folder.join(STALL_FILE));
    Ok(command)
}

pub(super) struct Disk {
    path: PathBuf,
    stall_file: PathBuf,
}

impl Disk {
    /// Mounts the disk on `data` in `folder`.
    pub(super) fn mount(folder: &Path) -> Result<Self> {
        let path = folder.join("data");
        fs::create_dir(&path)?;
        let options = format!("size={SIZE},mode=700");
        run(Command::new("mount")
            .args(["-t", "tmpfs", "-o", &options, "none"])
            .arg(&path))?;
        Ok(Self {
            path,
            stall_file: folder.join(STALL_FILE),
        })
    }

    /// Shrinks the disk to a little more than it holds, and fills the rest.
    pub(super) async fn shrink(&self) -> Result<()> {
        // A tmpfs refuses to shrink below what it holds, which may have grown since it was
        // measured.
        until("the disk has shrunk", async || {
            let room = rustix::fs::statvfs(&self.path).ok()?;
            let used = (room.f_blocks - room.f_bfree) * room.f_frsize;
            self.resize(used + (1 << 20)).ok()
        })
        .await?;
        self.take_free_room()
    }

    /// Takes every free byte of a disk that has been shrunk.
    pub(super) fn take_free_room(&self) -> Result<()> {
        let path = self.path.join(FILLER_FILE);
        let mut filler = File::options().append(true).create(true).open(path)?;
        loop {
            match filler.write_all(&[0; 1 << 16]) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
                Err(error) => return Err(error).context("cannot fill the disk"),
            }
        }
    }

    pub(super) fn grow(&self) -> Result<()> {
        fs::remove_file(self.path.join(FILLER_FILE))?;
        self.resize(SIZE)
    }

    /// Makes every sync wait until [`resume`](Self::resume).
    pub(super) fn stall(&self) -> Result<()> {
        Ok(fs::write(&self.stall_file, "")?)
    }

    pub(super) fn resume(&self) -> Result<()> {
        Ok(fs::remove_file(&self.stall_file)?)
    }

    /// Copies the disk's files to `folder`, so that they outlast the namespace.
    pub(super) fn copy_to(&self, folder: &Path) -> Result<()> {
        run(Command::new("cp").arg("-r").arg(&self.path).arg(folder))
    }

    fn resize(&self, bytes: u64) -> Result<()> {
        // Without `--options-mode`, `mount` repeats a `uid` option that the namespace refuses.
        run(Command::new("mount")
            .args(["--options-mode", "ignore", "-o"])
            .arg(format!("remount,size={bytes}"))
            .arg(&self.path))
    }
}

fn run(command: &mut Command) -> Result<()> {
    let output = command
        .output()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
