//! `hookwire init`.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result, bail};
use hookwire_sdk::Home;

const FIRST_CONFIG: &str = include_str!("first_config.yaml");

pub(super) fn run(home: &Home) -> Result<()> {
    crate::ingress::check_paths(home)?;
    let path = home.config_file();
    Home::create_private(home.path()).with_context(|| format!("cannot create {}", home.path().display()))?;
    match File::options().write(true).create_new(true).mode(0o600).open(&path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{} exists already, and is left as it is; edit it, or move it away first", path.display())
        }
        file => file.and_then(|mut file| file.write_all(FIRST_CONFIG.as_bytes())),
    }
    .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(writeln!(io::stdout(), "Wrote {}.\nEdit it, run `hookwire check`, then `hookwire serve`.", path.display())?)
}
