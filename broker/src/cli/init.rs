//! `hookwire init`.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result, bail};
use hookwire_sdk::Home;

use crate::hermes::Hermes;

const FIRST_CONFIG: &str = include_str!("first_config.yaml");

pub(super) fn run(home: &Home) -> Result<()> {
    crate::ingress::check_paths(home)?;
    let (path, hermes) = (home.config_file(), Hermes::find(None, &crate::config::environment()));
    let found = hermes.profiles().context("cannot list Hermes's profiles")?;
    let listed = if found.is_empty() { vec!["default".to_owned()] } else { found.clone() };
    let listing: String = listed.iter().map(|profile| format!("  \"{profile}\":\n    plugins: []\n")).collect();
    Home::create_private(home.path()).with_context(|| format!("cannot create {}", home.path().display()))?;
    match File::options().write(true).create_new(true).mode(0o600).open(&path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{} exists already, and is left as it is; edit it, or move it away first", path.display())
        }
        file => file.and_then(|mut file| file.write_all([FIRST_CONFIG, &listing].concat().as_bytes())),
    }
    .with_context(|| format!("cannot write {}", path.display()))?;
    let found = if found.is_empty() { "none".to_owned() } else { found.join(", ") };
    let next = "Edit it, run `hookwire check`, start `hookwire serve`, then run `hookwire hermes enable --all`.";
    Ok(writeln!(
        io::stdout(),
        "Wrote {}.\nHermes profiles in {}: {found}.\n{next}",
        path.display(),
        hermes.root.display()
    )?)
}
