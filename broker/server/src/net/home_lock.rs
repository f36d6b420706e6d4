//! The broker's lock on its home. Only one broker serves a home at a time.
//!
//! The lock's file and the sockets are made again if they are deleted while the broker runs.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use hookwire_config::{Endpoint, Service};
use hookwire_home::{FileId, Home, check_socket_paths};
use parking_lot::Mutex;
use tokio::{net::UnixListener, time::sleep};

use super::sockets::{SocketFile, SocketListener};
use crate::health::Health;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a stopping broker waits for a check that is under way.
const RELEASE_WITHIN: Duration = Duration::from_millis(50);

/// The sole right to serve a home. The system releases the lock when the process ends, however it
/// ends. Dropping the lock also removes the sockets that were bound under it.
pub(crate) struct HomeLock {
    home: Home,
    sockets: Vec<SocketFile>,
    file: LockFile,
}

struct LockFile {
    path: PathBuf,
    identity: Option<FileId>,
    _locked: File,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "another broker (pid {pid}) is already running for {}; \
     stop it, or set HOOKWIRE_HOME to another folder",
    home.display()
)]
struct Taken {
    pid: String,
    home: PathBuf,
}

impl HomeLock {
    pub(crate) fn acquire(home: &Home) -> Result<Self> {
        check_socket_paths(home)?;
        Ok(Self {
            home: home.clone(),
            sockets: Vec::new(),
            file: LockFile::acquire(home)?,
        })
    }

    /// Binds a service's socket, unless that is `inherited`.
    pub(crate) fn listen(
        &mut self,
        service: Service,
        endpoint: &Endpoint,
        inherited: Option<UnixListener>,
    ) -> Result<SocketListener> {
        let path = self.home.socket(service.name());
        let (file, listener) = SocketFile::listen(&self.home, path.clone(), endpoint, inherited)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        self.sockets.push(file);
        Ok(listener)
    }

    fn repair(&mut self) -> Result<()> {
        if FileId::at(&self.file.path) != self.file.identity {
            self.file = LockFile::acquire(&self.home)?;
        }
        for socket in &mut self.sockets {
            let repaired = socket.repair();
            repaired.with_context(|| format!("cannot listen on {}", socket.path.display()))?;
        }
        Ok(())
    }
}

impl Drop for HomeLock {
    fn drop(&mut self) {
        for socket in &self.sockets {
            if let Err(error) = socket.remove() {
                tracing::warn!(%error, "cannot remove {}", socket.path.display());
            }
        }
    }
}

impl LockFile {
    fn acquire(home: &Home) -> Result<Self> {
        let path = home.run_dir().join("broker.lock");
        // The file is not truncated yet, since it may hold the id of a running broker.
        let mut file = Home::create_private(&home.run_dir())
            .and_then(|()| File::options().append(true).create(true).open(&path))
            .with_context(|| format!("cannot create {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format!("cannot lock {}", path.display()));
            }
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(&path)?.trim().to_owned();
                let home = home.path().to_owned();
                return Err(Taken { pid, home }.into());
            }
        }
        // The id serves only the message above, so a full disk need not keep the broker from
        // deciding.
        let pid = std::process::id();
        if let Err(error) = file.set_len(0).and_then(|()| writeln!(file, "{pid}")) {
            tracing::warn!(%error, "cannot write {}", path.display());
        }
        Ok(Self {
            identity: FileId::at(&path),
            path,
            _locked: file,
        })
    }
}

/// A lock that another thread keeps in repair. Dropping this releases the lock.
pub(crate) struct HeldLock(Arc<Mutex<Option<HomeLock>>>);

impl HeldLock {
    pub(crate) fn new(lock: HomeLock) -> Self {
        Self(Arc::new(Mutex::new(Some(lock))))
    }

    /// Makes the lock's file and the sockets again whenever they are gone. The future may block on
    /// the disk, and ends only if another broker has taken the home in the meantime.
    pub(crate) fn keep_repaired(&self, health: Health) -> impl Future<Output = Result<()>> + use<> {
        let shared = Arc::clone(&self.0);
        async move {
            loop {
                sleep(CHECK_INTERVAL).await;
                let repaired = shared.lock().as_mut().map(HomeLock::repair);
                match repaired.transpose() {
                    Ok(_) => health.report("sockets", None),
                    Err(error) if error.is::<Taken>() => return Err(error),
                    Err(error) => health.report("sockets", Some(format!("{error:#}"))),
                }
            }
        }
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        // If the disk is stalled, the sockets' files stay, and the next broker replaces them.
        if let Some(mut lock) = self.0.try_lock_for(RELEASE_WITHIN) {
            *lock = None;
        }
    }
}
