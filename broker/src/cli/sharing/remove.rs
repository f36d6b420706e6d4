//! `hookwire remove`: takes out what `hookwire add` has put in.
//!
//! The broker reloads before the plugin's files are deleted, so no guard is ever left without its
//! program. The plugin's data stays.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, bail, ensure};
use hookwire_config::edit;
use hookwire_home::Home;
use hookwire_proto::names;
use serde_json::Value;

use super::{Edited, INSTALLED, NEW_PROFILES, UNCHANGED, delete_folder, folder_of, lock, user_of};
use crate::cli::output::{say, say_aside};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire remove no-force")]
pub(in crate::cli) struct Args {
    /// The plugin's name in hookwire.yaml
    name: String,
}

pub(in crate::cli) async fn run(home: &Home, Args { name }: Args) -> Result<()> {
    // Without a configuration there may be no home, and none is to be made.
    Edited::read(home)?;
    let _lock = lock(home)?;
    // The file need not be valid yet, since this plugin may be what is wrong with it.
    let mut file = Edited::read(home)?;
    let content = edit::content(&file.text)?;
    check_was_added(&content["plugins"], &name)?;

    let folder = folder_of(&content["plugins"][&name]);
    let path_of = |folder| home.path().join(INSTALLED).join(folder);
    let new_profiles = match folder {
        Some(folder) => read_new_profiles(&path_of(folder)).context(UNCHANGED)?,
        None => Vec::new(),
    };

    let removing = async {
        for (profile, keys) in content["profiles"].as_object().into_iter().flatten() {
            unlist(
                &mut file,
                profile,
                &keys["plugins"],
                &name,
                new_profiles.contains(profile),
            )?;
        }
        file.edit(|text| edit::remove_key(text, &["plugins", &name]))?;
        let config = file.parse()?;
        anyhow::Ok((config, file.put_in_force().await?))
    };
    let (config, applied) = removing.await.context(UNCHANGED)?;
    if let Some(folder) = folder
        && user_of(folder, &file.text)?.is_none()
    {
        delete_folder(&path_of(folder))?;
    }

    say!("Removed {name} from {}.", home.config_file().display())?;
    let data = home.data_dir().join(&name);
    if data.exists() {
        say!("Its data stays in {}.", data.display())?;
    }
    for (profile, plugins) in &config.routing.profiles {
        if plugins.is_empty() {
            say_aside!("warning: profile `{profile}` has no plugin, so nothing guards it");
        }
    }
    applied.report()
}

fn check_was_added(plugins: &Value, name: &str) -> Result<()> {
    let Some(definition) = plugins.get(name).filter(|_| names::is_valid(name)) else {
        let known = plugins.as_object().into_iter().flatten();
        bail!(names::unknown(
            "plugin",
            name,
            known.map(|(name, _)| name.as_str())
        ));
    };
    ensure!(
        definition.get("source").is_some(),
        "`hookwire add` has not added `{name}`; take it out of hookwire.yaml yourself"
    );
    Ok(())
}

/// Returns the profiles that `add` has listed for the plugin in `folder`.
fn read_new_profiles(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(NEW_PROFILES);
    match fs::read_to_string(&path) {
        Ok(note) => Ok(note.lines().map(str::to_owned).collect()),
        // A plugin whose files have been deleted must still be removable.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => bail!(
            "cannot read {}: {error}; repair it, or delete it to keep every profile listed",
            path.display()
        ),
    }
}

/// Takes the plugin out of one profile's `listed` plugins, along with any amendment. A profile
/// that `is_new`, and has no other plugin, goes too.
fn unlist(
    file: &mut Edited,
    profile: &str,
    listed: &Value,
    name: &str,
    is_new: bool,
) -> Result<()> {
    let items = match listed {
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    };
    let Some(index) = items
        .iter()
        .position(|item| item == name || item.get(name).is_some())
    else {
        return Ok(());
    };
    let path = ["profiles", profile, "plugins"];
    if items.len() == 1 && is_new {
        file.edit(|text| edit::remove_key(text, &["profiles", profile]))
    } else if items.len() == 1 {
        file.edit(|text| edit::remove_key(text, &path))
    } else {
        file.edit(|text| edit::remove_item(text, &path, index))
    }
}
