//! `hookwire add`: installs a plugin from its manifest, and lists it in `hookwire.yaml`.
//!
//! None of the plugin's code runs before the operator has agreed. If any step fails, the home is as
//! it was.

use std::{
    collections::BTreeSet,
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_config::{Config, Manifest, Mistakes, edit};
use hookwire_core::routing::UnlistedPolicy;
use hookwire_home::Home;
use hookwire_proto::{names, text::printable};
use serde_json::Value;

use super::{
    Applied, Edited, INSTALLED, NEW_PROFILES, UNCHANGED, delete_folder, entry::Entry, lock, source,
    user_of,
};
use crate::cli::{
    client,
    output::{say, say_aside},
    project::{check_settings, parse_settings},
    prompt::Mode,
    temporary_folder,
};

/// Where a plugin waits until the operator has agreed. No plugin can have this name.
const STAGING: &str = ".new";

const AFTER_HELP: &str = "\
A URL may end in #BRANCH, #TAG or #COMMIT. Either way, the commit is recorded in hookwire.yaml.

Example:
  hookwire add ./no-force --profile work --shadow";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(in crate::cli) struct Args {
    /// The folder or the git repository that has the plugin's hookwire-plugin.yaml
    #[arg(value_name = "FOLDER_OR_GIT_URL")]
    source: String,
    /// The plugin's own folder within that
    #[arg(long, value_name = "FOLDER", default_value = "", value_parser = parse_subfolder)]
    path: PathBuf,
    /// List the plugin only in this profile; may be repeated
    #[arg(long, value_parser = parse_profile)]
    profile: Vec<String>,
    /// Only record what the plugin would decide
    #[arg(long)]
    shadow: bool,
    /// The plugin's name in hookwire.yaml, if not the one in its manifest
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// The plugin's settings, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_settings)]
    config: Option<Value>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn parse_subfolder(text: &str) -> Result<PathBuf> {
    let is_within = !text.starts_with('/') && !text.split('/').any(|part| part == "..");
    ensure!(
        is_within,
        "give a path from the top of the folder or the repository"
    );
    Ok(text.into())
}

fn parse_name(text: &str) -> Result<String> {
    ensure!(names::is_valid(text), names::RULE);
    Ok(text.to_owned())
}

fn parse_profile(text: &str) -> Result<String> {
    if text == "*" {
        Ok(text.to_owned())
    } else {
        parse_name(text)
    }
}

pub(in crate::cli) async fn run(home: &Home, args: Args) -> Result<()> {
    // The plugin must not be blamed for a mistake that the file has already.
    let before = Edited::read(home)?.parse()?;
    check_opens_no_profile(&args.profile, &before)?;
    let _lock = lock(home)?;
    let staging = home.path().join(INSTALLED).join(STAGING);
    delete_folder(&staging)?;
    let outcome = add(home, &args, &before, &staging).await;
    delete_folder(&staging)?;
    outcome
}

async fn add(home: &Home, args: &Args, before: &Config, staging: &Path) -> Result<()> {
    let source = source::fetch(&args.source, &args.path, staging)?;
    source::check_links(staging)?;
    let manifest = Manifest::read(&staging.join(&args.path).join(Manifest::FILE))
        .map_err(|error| anyhow!("the manifest of {source} is wrong: {}", error.root_cause()))?;
    let addition = Addition {
        home,
        name: args.name.as_ref().unwrap_or(&manifest.name),
        path: &args.path,
        profiles: choose_profiles(&args.profile, before),
        entry: Entry {
            manifest: &manifest,
            source: &source,
            config: args.config.as_ref(),
            is_shadow: args.shadow,
        },
    };
    addition.check().context(UNCHANGED)?;
    addition.describe(before)?;
    let mode = if args.yes { Mode::AssumeYes } else { Mode::Ask };
    ensure!(mode.ask("Install it, and grant that?")?, UNCHANGED);

    // A folder of this name is left from an `add` that was killed.
    let folder = home.path().join(addition.folder());
    delete_folder(&folder)?;
    fs::rename(staging, &folder)?;
    match addition.install().await {
        Ok(applied) => {
            say!(
                "Added {} to {}.",
                addition.name,
                home.config_file().display()
            )?;
            applied.report()?;
            if applied.has_reached_a_broker() {
                warn_of_problems(home, addition.name).await?;
            }
            Ok(())
        }
        Err(error) => {
            delete_folder(&folder)?;
            Err(error.context(UNCHANGED))
        }
    }
}

/// Passes on what the broker has found wrong with the running plugin, such as a manifest that does
/// not fit the code.
async fn warn_of_problems(home: &Home, name: &str) -> Result<()> {
    let status = client::status(home).await;
    let status = status.context("the plugin is added, but its state is unknown")?;
    // Most problems are the same in every profile, and are shown once.
    let mut problems = BTreeSet::new();
    for plugin in status.profiles.into_iter().flat_map(|it| it.plugins) {
        if plugin.name == name {
            problems.extend(plugin.warnings);
            problems.extend((plugin.state == "degraded").then_some(plugin.detail));
        }
    }
    for problem in &problems {
        say_aside!("warning: {name}: {}", printable(problem));
    }
    if !problems.is_empty() {
        say_aside!(
            "note: the plugin is installed all the same; `hookwire remove {name}` takes it out."
        );
    }
    Ok(())
}

/// Listing a profile that the broker blocks would let its calls through, with no guard but this one.
fn check_opens_no_profile(named: &[String], config: &Config) -> Result<()> {
    let routing = &config.routing;
    let blocks_unlisted = match routing.unlisted_policy {
        Some(policy) => policy == UnlistedPolicy::Block,
        None => !routing.lists_every_profile,
    };
    let has_guards = routing.plugins().any(|plugin| plugin.lanes().decisions);
    for profile in named {
        let is_listed = routing.profiles.contains_key(profile)
            || (profile == "*" && routing.lists_every_profile);
        ensure!(
            is_listed || !(blocks_unlisted && has_guards),
            "hookwire.yaml does not list the profile `{profile}`, so its calls are blocked; list it \
             there first, with the guards that it needs"
        );
    }
    Ok(())
}

/// Returns where the plugin is listed. By default that is in every profile, but without adding
/// `"*"`, which would have the broker allow the profiles that it has blocked so far.
fn choose_profiles(named: &[String], config: &Config) -> Vec<String> {
    let routing = &config.routing;
    let mut profiles = named.to_vec();
    if profiles.is_empty() && !routing.lists_every_profile {
        profiles.extend(routing.profiles.keys().cloned());
    }
    if profiles.is_empty() {
        profiles.push("*".to_owned());
    }
    profiles.sort();
    profiles.dedup();
    profiles
}

struct Addition<'a> {
    home: &'a Home,
    name: &'a str,
    /// The manifest's folder within the plugin's files.
    path: &'a Path,
    profiles: Vec<String>,
    entry: Entry<'a>,
}

impl Addition<'_> {
    /// Where the plugin's files are kept, relative to the home.
    fn folder(&self) -> PathBuf {
        Path::new(INSTALLED).join(self.name)
    }

    /// Returns the configuration with the plugin's entry, which no profile lists yet.
    fn define(&self) -> Result<Edited<'_>> {
        let name = self.name;
        let mut file = Edited::read(self.home)?;
        ensure!(
            edit::content(&file.text)?["plugins"].get(name).is_none(),
            "hookwire.yaml has a plugin `{name}` already; run `hookwire remove {name}` first, or \
             choose another name with --name"
        );
        if let Some(other) = user_of(name, &file.text)? {
            bail!("plugin `{other}` runs from {INSTALLED}/{name}; choose another name with --name");
        }
        let manifest = self.folder().join(self.path).join(Manifest::FILE);
        let lines = self.entry.lines(&manifest.to_string_lossy());
        file.edit(|text| edit::set(text, &["plugins", name], &lines))?;
        Ok(file)
    }

    fn list(&self, file: &mut Edited) -> Result<()> {
        for profile in &self.profiles {
            file.edit(|text| edit::append(text, &["profiles", profile, "plugins"], self.name))?;
        }
        Ok(())
    }

    /// Finds whatever can be found wrong before the plugin is installed.
    fn check(&self) -> Result<()> {
        // Settings that name variables are checked later, by the loader that fills those in.
        if self
            .entry
            .config
            .is_none_or(|config| !config.to_string().contains("${"))
        {
            check_settings(self.entry.manifest, self.entry.config)?;
        }
        let mut file = self.define()?;
        // The program of a plugin that no profile lists need not exist.
        if let Err(error) = file.parse() {
            let causes = error.downcast::<Mistakes>()?.causes();
            return Err(anyhow!(
                "what the manifest asks for cannot be granted:\n{causes}"
            ));
        }
        self.list(&mut file)
    }

    fn describe(&self, before: &Config) -> Result<()> {
        let Entry {
            manifest, source, ..
        } = self.entry;
        match manifest.description.as_str() {
            "" => say!("{}", self.name)?,
            description => say!("{}: {}", self.name, printable(description))?,
        }
        say!("From {}", printable(source))?;

        say!("\nThe plugin asks to:")?;
        for power in self.entry.powers() {
            say!("  - {power}")?;
        }
        if self.entry.is_shadow {
            say!(
                "As a shadow, it gets no provisions or callbacks, and its answers are only recorded."
            )?;
        }
        say!("\nIt is listed in:")?;
        for profile in &self.profiles {
            match profile.as_str() {
                "*" => say!("  - every profile")?,
                name if before.routing.profiles.contains_key(name) => say!("  - {name}")?,
                name => say!("  - {name}, a profile that hookwire.yaml does not name yet")?,
            }
        }

        say!("\nThese commands run as you, with no sandbox:")?;
        if let Some(install) = &manifest.install {
            say!("  to install it: {}", printable(install))?;
        }
        let words = shlex::try_join(manifest.command.iter().map(String::as_str))?;
        Ok(say!("  to run it:     {}", printable(&words))?)
    }

    async fn install(&self) -> Result<Applied> {
        if let Some(command) = &self.entry.manifest.install {
            run_install(
                command,
                &self.home.path().join(self.folder()).join(self.path),
            )?;
        }
        // The file is read again, because it may have been edited during a long build.
        let mut file = self.define()?;
        let listed = edit::content(&file.text)?["profiles"].take();
        let new_profiles = self
            .profiles
            .iter()
            .filter(|name| listed.get(name).is_none());
        let note = self.home.path().join(self.folder()).join(NEW_PROFILES);
        fs::write(note, Vec::from_iter(new_profiles.cloned()).join("\n"))?;
        self.list(&mut file)?;
        file.parse()?;
        let applied = file.put_in_force().await?;
        for name in self.entry.manifest.variables.keys() {
            say_aside!("note: set {name} in each profile's .env, or for the broker, and reload.");
        }
        Ok(applied)
    }
}

fn run_install(command: &str, folder: &Path) -> Result<()> {
    // The command may run `hookwire sdk`, which must be ours even if we are not on PATH.
    let programs = temporary_folder()?;
    symlink(env::current_exe()?, programs.path().join("hookwire"))?;
    let mut path = programs.path().as_os_str().to_owned();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));

    let status = Command::new("sh")
        .args(["-c", "--", command])
        .current_dir(folder)
        .env("PATH", path)
        .stdin(Stdio::null())
        .status()
        .context("cannot run the install command")?;
    ensure!(
        status.success(),
        "the install command ended with {status}; see its output above"
    );
    Ok(())
}
