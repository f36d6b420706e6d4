//! The folder through which every part of hookwire finds the others.

use std::{
    env, io,
    path::{Path, PathBuf},
};

/// A hookwire home: `hookwire.yaml`, `run/` with the sockets, and `data/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// The home at `path`, which need not exist yet.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// `$HOOKWIRE_HOME`, or else `~/.hookwire`.
    pub fn from_env() -> io::Result<Self> {
        let named = env::var_os("HOOKWIRE_HOME").filter(|path| !path.is_empty());
        let path = named.map_or_else(|| PathBuf::from("~/.hookwire"), PathBuf::from);
        // Service files and `.env` files do not expand a tilde.
        let Ok(under_home) = path.strip_prefix("~") else { return Self::at(path) };
        let home =
            env::home_dir().ok_or_else(|| io::Error::other("this user has no home folder; set HOOKWIRE_HOME"))?;
        Self::at(home.join(under_home))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `hookwire.yaml`.
    pub fn config_file(&self) -> PathBuf {
        self.0.join("hookwire.yaml")
    }

    /// The folder of the sockets.
    pub fn run_dir(&self) -> PathBuf {
        self.0.join("run")
    }

    /// The folder of all that is stored. A plugin's files are in `PLUGIN/PROFILE/`; hookwire's own names have a dot.
    pub fn data_dir(&self) -> PathBuf {
        self.0.join("data")
    }

    /// The socket of a service: `gateway`, `plugin` or `admin`.
    pub fn socket(&self, service: &str) -> PathBuf {
        self.run_dir().join(format!("{service}.sock"))
    }

    /// That socket as a gRPC target.
    pub fn target(&self, service: &str) -> String {
        format!("unix://{}", self.socket(service).display())
    }

    /// Creates a folder and its parents, each private to its owner.
    pub fn create_private(folder: &Path) -> io::Result<()> {
        std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).recursive(true).create(folder)
    }
}
