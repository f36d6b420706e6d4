//! `hookwire add` and `hookwire remove`: plugins that other people have written.
//!
//! `add` keeps its own copy of a plugin in the home, so the code that guards stays as it was when
//! the operator agreed to it. `source` fetches that copy, and `entry` turns its manifest into the
//! plugin's entry in `hookwire.yaml`.

pub(super) mod add;
mod entry;
pub(super) mod remove;
mod source;

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use anyhow::{Context, Result, anyhow};
use hookwire_config::{Config, Loader, edit, environment};
use hookwire_home::Home;
use hookwire_hosts::replace_file;
use hookwire_proto::{names, v1::ReloadResponse};
use serde_json::Value;

use super::{client, output::say, reload};
use crate::config;

/// The folder in the home that has a folder for each plugin that was added.
const INSTALLED: &str = "installed";
/// The file in such a folder that names, one to a line, the profiles that `add` has listed.
const NEW_PROFILES: &str = ".new-profiles.v1";
const UNCHANGED: &str = "nothing was changed";

/// Keeps any other `add` or `remove` waiting, until the result is dropped.
fn lock(home: &Home) -> Result<File> {
    let folder = home.path().join(INSTALLED);
    let lock = || {
        Home::create_private(&folder)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        io::Result::Ok(lock)
    };
    lock().with_context(|| format!("cannot use {}", folder.display()))
}

/// Returns the folder within [`INSTALLED`] that a plugin's entry runs from. That is not the
/// plugin's name if the operator has renamed the entry.
fn folder_of(definition: &Value) -> Option<&str> {
    let manifest = definition["manifest"].as_str()?.trim_start_matches("./");
    let (folder, _) = manifest
        .strip_prefix(INSTALLED)?
        .strip_prefix('/')?
        .split_once('/')?;
    names::is_valid(folder).then_some(folder)
}

/// Returns the name of a plugin in `text` that runs from this folder within [`INSTALLED`].
fn user_of(folder: &str, text: &str) -> Result<Option<String>> {
    let content = edit::content(text)?;
    let mut plugins = content["plugins"].as_object().into_iter().flatten();
    let user = plugins.find(|(_, definition)| folder_of(definition) == Some(folder));
    Ok(user.map(|(name, _)| name.clone()))
}

fn delete_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot delete {}", folder.display()))
        }
        _ => Ok(()),
    }
}

/// The text of `hookwire.yaml`, as it is being edited.
struct Edited<'a> {
    home: &'a Home,
    /// The file as it was read.
    original: String,
    byte_order_mark: &'static str,
    /// The rest of the file, with the edits so far.
    text: String,
}

impl<'a> Edited<'a> {
    fn read(home: &'a Home) -> Result<Self> {
        let original = Loader::read_text(&home.config_file())?;
        let (byte_order_mark, text) = match original.strip_prefix('\u{feff}') {
            Some(text) => ("\u{feff}", text),
            None => ("", original.as_str()),
        };
        Ok(Self {
            home,
            byte_order_mark,
            text: text.to_owned(),
            original,
        })
    }

    fn edit(&mut self, edit: impl FnOnce(&str) -> Result<String>) -> Result<()> {
        let path = self.home.config_file();
        self.text = edit(&self.text).with_context(|| path.display().to_string())?;
        Ok(())
    }

    fn parse(&self) -> Result<Config> {
        Ok(config::loader().parse(&self.text, &self.home.config_file(), environment())?)
    }

    /// Writes the file, and has a running broker reload it. If that fails, the file is put back.
    /// An error therefore means that nothing has changed.
    async fn put_in_force(&self) -> Result<Applied> {
        let path = self.home.config_file();
        replace_file(&path, &format!("{}{}", self.byte_order_mark, self.text))?;
        if !client::is_local(self.home) || client::admin(self.home).await.is_err() {
            return Ok(Applied(None));
        }
        match reload::request(self.home, Vec::new()).await {
            Ok(response) => Ok(Applied(Some(response))),
            Err(error) => {
                replace_file(&path, &self.original).map_err(|why| anyhow!("{error:#}\n{why:#}"))?;
                Err(error)
            }
        }
    }
}

/// The response of the broker that has reloaded, if one runs.
struct Applied(Option<ReloadResponse>);

impl Applied {
    fn has_reached_a_broker(&self) -> bool {
        self.0.is_some()
    }

    fn report(&self) -> Result<()> {
        match &self.0 {
            Some(response) => reload::report(response),
            None => Ok(say!(
                "No broker runs here, so the change takes effect when one starts."
            )?),
        }
    }
}
