//! `hookwire init`.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result, bail};
use hookwire_sdk::Home;

use super::import::Imported;
use crate::hermes::Hermes;

const FIRST_CONFIG: &str = include_str!("first_config.yaml");
/// The plugins that it defines.
pub(super) const FIRST_PLUGINS: [&str; 2] = ["audit", "rules"];

/// Writes the first configuration, with what was imported. `top` holds any further top-level keys.
pub(super) fn write(home: &Home, imported: &Imported, top: &str) -> Result<()> {
    crate::ingress::check_paths(home)?;
    let plugins = imported.plugins_yaml();
    let separator = if plugins.is_empty() { "" } else { "\n" };
    let text = FIRST_CONFIG.replacen(
        "\nprofiles:\n",
        &format!("{separator}{plugins}\nprofiles:\n"),
        1,
    );
    let text = text.replacen('\n', &format!("\n{top}"), 1) + &imported.profiles_yaml();

    let path = home.config_file();
    Home::create_private(home.path())
        .with_context(|| format!("cannot create {}", home.path().display()))?;
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)
    {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!(
                "{} exists already, and is left as it is; edit it, or move it away first",
                path.display()
            )
        }
        file => file.and_then(|mut file| file.write_all(text.as_bytes())),
    }
    .with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn run(home: &Home) -> Result<()> {
    let (path, hermes) = (
        home.config_file(),
        Hermes::find(None, &crate::config::environment()),
    );
    let found = hermes.profiles().context("cannot list Hermes's profiles")?;
    let listed = if found.is_empty() {
        vec!["default".to_owned()]
    } else {
        found.clone()
    };
    write(home, &Imported::new(&listed, &FIRST_PLUGINS), "")?;
    let found = if found.is_empty() {
        "none".to_owned()
    } else {
        found.join(", ")
    };
    let next = "Edit it, run `hookwire check`, start `hookwire serve`, then run `hookwire hermes enable --all`.";
    Ok(writeln!(
        io::stdout(),
        "Wrote {}.\nHermes profiles in {}: {found}.\n{next}",
        path.display(),
        hermes.root.display()
    )?)
}
