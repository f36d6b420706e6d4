//! The folder through which every part of hookwire finds the others.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use crate::Connection;

/// A hookwire home: `hookwire.yaml`, `run/` with the sockets, and `data/`.
#[derive(Clone)]
pub struct Home {
    path: PathBuf,
    /// Where the gateway and admin services are, if not at this home's sockets.
    elsewhere: Vec<(&'static str, Connection)>,
}

impl Home {
    /// The home at `path`, which need not exist yet.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self {
            path: std::path::absolute(path)?,
            elsewhere: Vec::new(),
        })
    }

    /// `$HOOKWIRE_HOME`, or else `~/.hookwire`. For a broker elsewhere, `HOOKWIRE_GATEWAY` and `HOOKWIRE_ADMIN` are the
    /// prefixes of [its services' variables](Connection::from_variables).
    pub fn from_env() -> io::Result<Self> {
        let mut home = Self::named_by_env()?;
        for (service, prefix) in [("gateway", "HOOKWIRE_GATEWAY"), ("admin", "HOOKWIRE_ADMIN")] {
            home.elsewhere.extend(
                Connection::from_variables(prefix)?.map(|connection| (service, connection)),
            );
        }
        Ok(home)
    }

    fn named_by_env() -> io::Result<Self> {
        let named = env::var_os("HOOKWIRE_HOME").filter(|path| !path.is_empty());
        let path = named.map_or_else(|| PathBuf::from("~/.hookwire"), PathBuf::from);
        // Service files and `.env` files do not expand a tilde.
        let Ok(under_home) = path.strip_prefix("~") else {
            return Self::at(path);
        };
        let home = env::home_dir()
            .ok_or_else(|| io::Error::other("this user has no home folder; set HOOKWIRE_HOME"))?;
        Self::at(home.join(under_home))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `hookwire.yaml`.
    pub fn config_file(&self) -> PathBuf {
        self.path.join("hookwire.yaml")
    }

    /// The folder of the sockets.
    pub fn run_dir(&self) -> PathBuf {
        self.path.join("run")
    }

    /// The folder of all that is stored. A plugin's files are in `PLUGIN/PROFILE/`; hookwire's own names have a dot.
    pub fn data_dir(&self) -> PathBuf {
        self.path.join("data")
    }

    /// The socket of a service: `gateway`, `plugin` or `admin`.
    pub fn socket(&self, service: &str) -> PathBuf {
        self.run_dir().join(format!("{service}.sock"))
    }

    /// That socket as a gRPC target.
    pub fn target(&self, service: &str) -> String {
        format!("unix://{}", self.socket(service).display())
    }

    /// How a client reaches a service.
    pub fn connection(&self, service: &str) -> Connection {
        let elsewhere = self.elsewhere.iter().find(|(name, _)| *name == service);
        elsewhere.map_or_else(
            || Connection::new(self.target(service), ""),
            |(_, connection)| connection.clone(),
        )
    }

    /// Creates a folder and its parents, each private to its owner.
    pub fn create_private(folder: &Path) -> io::Result<()> {
        std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
            .recursive(true)
            .create(folder)
    }
}
