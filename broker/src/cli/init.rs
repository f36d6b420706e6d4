//! `hookwire init`, and the first configuration, which `hookwire setup` also writes.
//!
//! An existing `hookwire.yaml` is never overwritten.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result, bail};
use hookwire_home::{Home, check_socket_paths};
use hookwire_hosts::{Host, Imported, Names};

use super::{host_context, output::say};
use crate::{hosts, wording};

const FIRST_CONFIG: &str = include_str!("first_config.yaml");
/// The file beside `hookwire.yaml` to which its first line refers an editor.
const SCHEMA_FILE: &str = "hookwire.schema.json";
/// The plugins that `first_config.yaml` defines.
const FIRST_PLUGINS: [&str; 2] = ["audit", "rules"];

pub(super) fn run(home: &Home) -> Result<()> {
    let host = hosts::find(None);
    let found = host_context::profiles(host.as_ref())?;
    let mut listed = found.clone();
    if listed.is_empty() {
        listed.push("default".to_owned());
    }
    write(home, &empty_imports(host.as_ref(), &listed), "")?;

    let Names {
        product,
        subcommand,
        ..
    } = host.names();
    say!("Wrote {}.", home.config_file().display())?;
    say!(
        "{product} profiles in {}: {}.",
        host.home().display(),
        wording::list(&found)
    )?;
    say!(
        "Edit it, run `hookwire check`, start `hookwire serve`, \
         then run `hookwire {subcommand} enable --all`."
    )?;
    say!(
        "For a coding agent, run `hookwire claude-code enable`, or the same for codex or gemini."
    )?;
    Ok(())
}

/// Returns `profiles` with nothing imported yet, ready for [`write()`].
pub(super) fn empty_imports(host: &dyn Host, profiles: &[String]) -> Imported {
    Imported::new(host.names(), profiles, &FIRST_PLUGINS)
}

/// Writes the first configuration, with what was imported. `top_level_keys` holds whole lines of
/// YAML, which go after `version`.
pub(super) fn write(home: &Home, imported: &Imported, top_level_keys: &str) -> Result<()> {
    check_socket_paths(home)?;
    let text = compose(imported, top_level_keys);

    Home::create_private(home.path())
        .with_context(|| format!("cannot create {}", home.path().display()))?;
    let path = home.config_file();
    match create_private_file(&path, &text) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => bail!(
            "{} exists already, and is left as it is; edit it, or move it away first",
            path.display()
        ),
        created => created.with_context(|| format!("cannot write {}", path.display()))?,
    }
    let path = home.path().join(SCHEMA_FILE);
    fs::write(&path, schema()).with_context(|| format!("cannot write {}", path.display()))
}

/// Returns the JSON Schema of `hookwire.yaml`.
pub(super) fn schema() -> String {
    format!("{:#}\n", crate::schema::generate())
}

/// Inserts the additions into `first_config.yaml`. That file begins with `version`, goes on with
/// `plugins`, and ends with `profiles`.
fn compose(imported: &Imported, top_level_keys: &str) -> String {
    let mut plugins = imported.plugins_yaml();
    if !plugins.is_empty() {
        plugins.insert(0, '\n');
    }
    let text = FIRST_CONFIG
        .replacen("\nprofiles:\n", &format!("{plugins}\nprofiles:\n"), 1)
        .replacen('\n', &format!("\n{top_level_keys}"), 1);
    let profiles = imported.profiles_yaml();
    format!("# yaml-language-server: $schema={SCHEMA_FILE}\n{text}{profiles}")
}

fn create_private_file(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(text.as_bytes())
}
