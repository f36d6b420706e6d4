//! The layout of the home folder, through which every part of hookwire finds the others. All its
//! paths are absolute.

use std::{
    env,
    fs::DirBuilder,
    io,
    os::unix::{fs::DirBuilderExt, net::SocketAddr},
    path::{Path, PathBuf},
};

use crate::channel::Connection;

/// The name of [`Home::history_file`].
pub const HISTORY_FILE: &str = "history.sqlite";

/// A hookwire home: `hookwire.yaml`, `run/` with the sockets, and `data/`.
#[derive(Clone)]
pub struct Home {
    path: PathBuf,
    /// Where the gateway and admin services are, if not at this home's sockets.
    remote_services: Vec<(&'static str, Connection)>,
}

impl Home {
    /// The home at `path`, which need not exist yet.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self {
            path: std::path::absolute(path)?,
            remote_services: Vec::new(),
        })
    }

    /// The home that `$HOOKWIRE_HOME` names, or else `~/.hookwire`.
    ///
    /// To reach a broker elsewhere, set [a connection's variables](Connection::from_variables) with
    /// the prefix `HOOKWIRE_GATEWAY` or `HOOKWIRE_ADMIN`.
    pub fn from_env() -> io::Result<Self> {
        let mut home = Self::named_by_env()?;
        for (service, prefix) in [("gateway", "HOOKWIRE_GATEWAY"), ("admin", "HOOKWIRE_ADMIN")] {
            if let Some(connection) = Connection::from_variables(prefix)? {
                home = home.with_remote(service, connection);
            }
        }
        Ok(home)
    }

    /// This home, with one of the broker's services reached through `connection`.
    #[must_use]
    pub fn with_remote(&self, service: &'static str, connection: Connection) -> Self {
        let mut home = self.clone();
        home.remote_services.retain(|(name, _)| *name != service);
        home.remote_services.push((service, connection));
        home
    }

    fn named_by_env() -> io::Result<Self> {
        let path = match env::var_os("HOOKWIRE_HOME") {
            Some(path) if !path.is_empty() => PathBuf::from(path),
            _ => PathBuf::from("~/.hookwire"),
        };

        // Service files and `.env` files do not expand a tilde, so that is done here.
        let Ok(under_user_home) = path.strip_prefix("~") else {
            return Self::at(path);
        };
        let Some(user_home) = env::home_dir() else {
            return Err(io::Error::other(
                "this user has no home folder; set HOOKWIRE_HOME",
            ));
        };
        Self::at(user_home.join(under_user_home))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The configuration file, `hookwire.yaml`.
    pub fn config_file(&self) -> PathBuf {
        self.path.join("hookwire.yaml")
    }

    /// The folder of the sockets.
    pub fn run_dir(&self) -> PathBuf {
        self.path.join("run")
    }

    /// The folder of everything that is stored. A plugin's files are in `PLUGIN/PROFILE/`. The
    /// names of hookwire's own files have a dot, which no plugin's name can have.
    pub fn data_dir(&self) -> PathBuf {
        self.path.join("data")
    }

    /// The database of the history. The plugin `history` has it in its own data folder.
    pub fn history_file(&self) -> PathBuf {
        self.data_dir().join("history").join(HISTORY_FILE)
    }

    /// The socket of a service: `gateway`, `plugin` or `admin`.
    pub fn socket(&self, service: &str) -> PathBuf {
        self.run_dir().join(format!("{service}.sock"))
    }

    /// The socket of a service, as a gRPC target.
    pub fn target(&self, service: &str) -> String {
        format!("unix://{}", self.socket(service).display())
    }

    /// How a client reaches a service.
    pub fn connection(&self, service: &str) -> Connection {
        for (name, connection) in &self.remote_services {
            if *name == service {
                return connection.clone();
            }
        }
        Connection::new(self.target(service), "")
    }

    /// Creates a folder and its parents, each private to its owner.
    pub fn create_private(folder: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).recursive(true).create(folder)
    }
}

/// Puts `path` before the message of `error`.
pub(crate) fn in_path(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Fails if the paths of the sockets in `home` are too long to bind or to dial.
pub fn check_socket_paths(home: &Home) -> io::Result<()> {
    let longest = home.socket("gateway");
    if SocketAddr::from_pathname(&longest).is_err() {
        return Err(io::Error::other(format!(
            "the socket path {} is too long: it has {} bytes, and the system allows about 100; \
             set HOOKWIRE_HOME to a shorter path",
            longest.display(),
            longest.as_os_str().len()
        )));
    }
    Ok(())
}
