//! The broker's lock on its home, and the Unix sockets in it.
//!
//! Only one broker serves a home at a time. A socket never exists under its real name with wider
//! permissions than the configuration gives it.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::{
        fs::{PermissionsExt, chown},
        net,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use hookwire_config::{Endpoint, Service};
use hookwire_home::{Home, check_socket_paths};
use listenfd::ListenFd;
use tokio::net::UnixListener;

/// The bits of a mode that give the group or others any access.
const NOT_ONLY_OWNER: u32 = 0o077;
/// The bits of a folder's mode that let the group or others pass through it.
const OTHERS_MAY_ENTER: u32 = 0o011;

/// The sockets that a service manager holds for the broker. They outlast the broker, so their
/// callers wait through a restart instead of failing.
pub struct InheritedSockets(HashMap<&'static str, net::UnixListener>);

impl InheritedSockets {
    /// Takes the sockets that were passed to this process. Call this before any thread is started,
    /// because it changes the environment.
    pub fn take(home: &Home) -> Result<Self> {
        let mut passed = ListenFd::from_env();
        let mut sockets = HashMap::new();
        for index in 0..passed.len() {
            let socket = passed
                .take_unix_listener(index)
                .context("pass the broker only Unix stream sockets")?;
            let Some(socket) = socket else { continue };
            let address = socket.local_addr()?;
            let Some(service) = service_at(home, &address) else {
                bail!(
                    "the inherited socket {address:?} is not one of those in {}; \
                     correct it or HOOKWIRE_HOME",
                    home.run_dir().display()
                );
            };
            socket.set_nonblocking(true)?;
            sockets.insert(service.name(), socket);
        }
        Ok(Self(sockets))
    }

    /// Takes the socket of `service`, if one was passed.
    pub(crate) fn take_listener(&mut self, service: Service) -> io::Result<Option<UnixListener>> {
        let socket = self.0.remove(service.name());
        socket.map(UnixListener::from_std).transpose()
    }
}

/// Returns the service whose socket has this address. Either path may lead through symbolic links.
fn service_at(home: &Home, address: &net::SocketAddr) -> Option<Service> {
    let path = address.as_pathname()?.canonicalize().ok()?;
    Service::ALL.into_iter().find(|service| {
        let own = home.socket(service.name()).canonicalize();
        own.is_ok_and(|own| own == path)
    })
}

/// The sole right to serve a home. The system releases the lock when the process ends, however it
/// ends. Dropping the lock also removes the sockets that were bound under it.
pub(crate) struct HomeLock {
    home: Home,
    sockets: Vec<PathBuf>,
    _file: File,
}

impl HomeLock {
    pub(crate) fn acquire(home: &Home) -> Result<Self> {
        check_socket_paths(home)?;
        let path = home.run_dir().join("broker.lock");
        // The file is not truncated yet, since it may hold the id of a running broker.
        let mut file = Home::create_private(&home.run_dir())
            .and_then(|()| File::options().append(true).create(true).open(&path))
            .with_context(|| format!("cannot create {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            Err(TryLockError::WouldBlock) => bail!(
                "another broker (pid {}) is already running for {}; \
                 stop it, or set HOOKWIRE_HOME to another folder",
                fs::read_to_string(&path)?.trim(),
                home.path().display()
            ),
        }
        file.set_len(0)?;
        writeln!(file, "{}", std::process::id())?;
        Ok(Self {
            home: home.clone(),
            sockets: Vec::new(),
            _file: file,
        })
    }

    /// Binds a service's socket, in place of any that a dead broker has left.
    pub(crate) fn listen(&mut self, service: Service, endpoint: &Endpoint) -> Result<UnixListener> {
        let path = self.home.socket(service.name());
        let listener = self
            .bind(&path, endpoint)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        self.sockets.push(path);
        Ok(listener)
    }

    fn bind(&self, path: &Path, endpoint: &Endpoint) -> io::Result<UnixListener> {
        // The socket gets its real name only once it has its group and its mode.
        let temporary = path.with_extension("new");
        remove_if_present(&temporary)?;
        let listener = UnixListener::bind(&temporary)?;
        chown(&temporary, None, endpoint.group)?;
        fs::set_permissions(&temporary, Permissions::from_mode(endpoint.mode))?;
        if endpoint.mode & NOT_ONLY_OWNER != 0 {
            self.let_others_reach_sockets()?;
        }
        fs::rename(&temporary, path)?;
        Ok(listener)
    }

    /// Lets other users pass through `run/`. The home holds secrets, so its owner must open that.
    fn let_others_reach_sockets(&self) -> io::Result<()> {
        let home = self.home.path();
        if !others_may_enter(home)? {
            tracing::warn!(
                "no other user can reach the sockets until you run `chmod o+x {}`",
                home.display()
            );
        }
        // A folder that is open already is left alone, as it may be a volume of another user.
        let run_dir = self.home.run_dir();
        if !others_may_enter(&run_dir)? {
            fs::set_permissions(run_dir, Permissions::from_mode(0o711))?;
        }
        Ok(())
    }
}

impl Drop for HomeLock {
    fn drop(&mut self) {
        for path in &self.sockets {
            if let Err(error) = remove_if_present(path) {
                tracing::warn!(%error, "cannot remove {}", path.display());
            }
        }
    }
}

fn others_may_enter(folder: &Path) -> io::Result<bool> {
    Ok(folder.metadata()?.permissions().mode() & OTHERS_MAY_ENTER != 0)
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
