//! The broker's claim on its home, and the sockets in it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::{fs::PermissionsExt, net::SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use hookwire_sdk::Home;
use listenfd::ListenFd;
use tokio::net::UnixListener;

use crate::config::{Door, SERVICES};

/// Fails if the sockets of `home` could not be bound or dialled.
pub(crate) fn check_paths(home: &Home) -> Result<()> {
    let longest = home.socket("gateway");
    if SocketAddr::from_pathname(&longest).is_err() {
        bail!(
            "the socket path {} is too long: it has {} bytes, and the system allows about 100; \
             set HOOKWIRE_HOME to a shorter path",
            longest.display(),
            longest.as_os_str().len()
        );
    }
    Ok(())
}

/// The sockets that a service manager holds for the broker, by service. They outlast it, so callers wait through a restart.
pub(crate) struct Inherited(Vec<(&'static str, std::os::unix::net::UnixListener)>);

impl Inherited {
    /// Call it before any thread is started, as it changes the environment.
    pub(crate) fn take(home: &Home) -> Result<Self> {
        let (mut passed, mut sockets) = (ListenFd::from_env(), Vec::new());
        for index in 0..passed.len() {
            let Some(socket) = passed
                .take_unix_listener(index)
                .context("pass the broker only Unix stream sockets")?
            else {
                continue;
            };
            let address = socket.local_addr()?;
            let real = address
                .as_pathname()
                .and_then(|path| path.canonicalize().ok());
            let service = SERVICES
                .into_iter()
                .find(|it| real.is_some() && home.socket(it).canonicalize().ok() == real);
            let service = service.with_context(|| {
                format!(
                    "the inherited socket {address:?} is not one of those in {}; correct it or HOOKWIRE_HOME",
                    home.run_dir().display()
                )
            })?;
            socket.set_nonblocking(true)?;
            sockets.push((service, socket));
        }
        Ok(Self(sockets))
    }

    pub(crate) fn listener(&mut self, service: &str) -> io::Result<Option<UnixListener>> {
        self.0
            .extract_if(.., |(name, _)| *name == service)
            .next()
            .map(|(_, socket)| UnixListener::from_std(socket))
            .transpose()
    }
}

/// The sole right to serve a home. The system ends it with the process, however that ends.
pub(crate) struct Claim {
    home: Home,
    sockets: Vec<PathBuf>,
    _lock: File,
}

impl Claim {
    pub(crate) fn take(home: &Home) -> Result<Self> {
        check_paths(home)?;
        let path = home.run_dir().join("broker.lock");
        let opened = Home::create_private(&home.run_dir())
            .and_then(|()| File::options().append(true).create(true).open(&path));
        let mut lock = opened.with_context(|| format!("cannot create {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => lock
                .set_len(0)
                .and_then(|()| writeln!(lock, "{}", std::process::id()))?,
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            Err(TryLockError::WouldBlock) => bail!(
                "another broker (pid {}) is already running for {}; stop it, or set HOOKWIRE_HOME to another folder",
                fs::read_to_string(&path)?.trim(),
                home.path().display()
            ),
        }
        Ok(Self {
            home: home.clone(),
            sockets: Vec::new(),
            _lock: lock,
        })
    }

    /// Binds a service's socket, in place of any that a dead broker left.
    pub(crate) fn listen(&mut self, service: &str, door: &Door) -> Result<UnixListener> {
        let path = self.home.socket(service);
        // Bound under another name first, so that the real one never exists with wider permissions.
        let unready = path.with_extension("new");
        let bind = || -> io::Result<UnixListener> {
            remove(&unready)?;
            let listener = UnixListener::bind(&unready)?;
            std::os::unix::fs::chown(&unready, None, door.group)?;
            fs::set_permissions(&unready, fs::Permissions::from_mode(door.mode))?;
            if door.mode & 0o077 != 0 {
                self.open_the_way()?;
            }
            fs::rename(&unready, &path).map(|()| listener)
        };
        let listener = bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        self.sockets.push(path);
        Ok(listener)
    }

    /// Lets other users pass through `run/`. The home holds secrets, so opening that is left to its owner.
    fn open_the_way(&self) -> io::Result<()> {
        let home = self.home.path();
        if home.metadata()?.permissions().mode() & 0o011 == 0 {
            tracing::warn!(
                "no other user can reach the sockets until you run `chmod o+x {}`",
                home.display()
            );
        }
        // A volume that is open already may belong to another user.
        match self.home.run_dir().metadata()?.permissions().mode() & 0o011 {
            0 => fs::set_permissions(self.home.run_dir(), fs::Permissions::from_mode(0o711)),
            _ => Ok(()),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for path in &self.sockets {
            if let Err(error) = remove(path) {
                tracing::warn!(%error, "cannot remove {}", path.display());
            }
        }
    }
}

fn remove(path: &std::path::Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}
