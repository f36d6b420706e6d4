//! The socket between a hook and its relay, and how the first hook starts that relay.
//!
//! A hook sends the length of its input, and the input. The relay sends a space each second while
//! it works, and then one line with a [`Reply`] as JSON. Neither side waits for the other to close,
//! which would cost it a second wake-up. Both are the same version of the program, since the
//! version is part of the socket's name.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::OpenOptionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use hookwire_core::id;
use hookwire_home::Home;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Target, host_process::HostProcess};

/// A socket's path is no longer than that of `run/gateway.sock`, which every home has room for.
const FOLDER: &str = "h";
const NAME_DIGITS: usize = 10;
/// How long a hook waits while another starts a relay.
const LOCK_LIMIT: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_millis(2);
/// A relay that starts begins the log anew if it is longer than this.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// What a relay says to a hook.
#[derive(Deserialize, Serialize)]
pub(crate) enum Reply {
    /// The hook is to print this, unless it is null.
    Answer(Value),
    /// The input is no event, for this reason.
    Unreadable(String),
}

/// Returns the path of the socket of the relay that serves `host` for `target`.
pub(crate) fn path(target: &Target, host: &HostProcess) -> PathBuf {
    let digits = id::derived(&[
        env!("CARGO_PKG_VERSION"),
        target.host(),
        &target.profile,
        &target.home.connection("gateway").fingerprint(),
        &host.pid.to_string(),
        &host.started,
    ]);
    target
        .home
        .run_dir()
        .join(FOLDER)
        .join(&digits[..NAME_DIGITS])
}

/// Connects to the relay of `host`, which is started if there is none.
pub(crate) fn connect(target: &Target, host: &HostProcess) -> Result<UnixStream> {
    let path = path(target, host);
    if let Ok(stream) = UnixStream::connect(&path) {
        return Ok(stream);
    }

    // A host may run several hooks at once, and only one of them may start the relay.
    let folder = target.home.run_dir().join(FOLDER);
    let _lock = lock(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
    if let Ok(stream) = UnixStream::connect(&path) {
        return Ok(stream);
    }
    remove_dead_sockets(&folder)?;
    let listener = UnixListener::bind(&path);
    let listener = listener.with_context(|| format!("cannot make {}", path.display()))?;
    // The connection waits in the listener's queue until the relay is ready.
    let stream = UnixStream::connect(&path)?;
    start_relay(target, host, listener).context("cannot start a process")?;
    Ok(stream)
}

fn lock(folder: &Path) -> Result<File> {
    Home::create_private(folder)?;
    let file = File::open(folder)?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(_) if started.elapsed() > LOCK_LIMIT => bail!("another process keeps it locked"),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY),
        }
    }
}

/// Removes the sockets of relays that were killed.
fn remove_dead_sockets(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let refusal = UnixStream::connect(&path).err().map(|error| error.kind());
        if refusal == Some(io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// The relay gets the listener as its standard input. It has none of the hook's pipes, which the
/// host reads to their end.
fn start_relay(target: &Target, host: &HostProcess, listener: UnixListener) -> io::Result<()> {
    let log = open_log(&target.home).map_or_else(|_| Stdio::null(), Stdio::from);
    Command::new(env::current_exe()?)
        .args(["relay", "--", target.host(), &target.profile])
        .args([&host.pid.to_string(), &host.started])
        .env("HOOKWIRE_HOME", target.home.path())
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .map(drop)
}

fn open_log(home: &Home) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600);
    let log = options.open(home.path().join("relay.log"))?;
    if log.metadata()?.len() > MAX_LOG_BYTES {
        log.set_len(0)?;
    }
    Ok(log)
}
