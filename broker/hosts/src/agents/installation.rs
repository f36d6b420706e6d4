//! A coding agent as a [`Host`].
//!
//! These hosts have no profiles of their own. One file of settings is one installation, and its
//! only profile is the one that hookwire's hooks in that file name.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hookwire_config::Config;
use hookwire_home::Home;

use super::{
    agent::Agent,
    proof::{Depth, Prover},
    record::{self, Record},
    registration::{self, Kept, Registration},
    settings::Settings,
    shortfalls,
};
use crate::{
    files::{create_folder, find_on_path, remove_file, replace_file},
    findings::{Finding, Findings},
    host::{Context, EnableOptions, Enabled, Host, Migration, MoveOutcome, Offer, Proof, RunTwice},
    imported::Imported,
    names::Names,
};

/// Whose settings are meant.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Those of this shell's user.
    User,
    /// Those of the project in this folder.
    Project(&'a Path),
}

/// One file of a coding agent's settings, which need not exist.
pub struct Installation {
    agent: &'static dyn Agent,
    home: Home,
    settings: PathBuf,
    project: Option<PathBuf>,
}

impl Installation {
    /// Returns the settings of `agent` in `scope`, for the broker of `home`.
    pub fn new(agent: &'static dyn Agent, scope: Scope<'_>, home: &Home) -> Self {
        let (folder, project) = match scope {
            Scope::User => (agent.user_folder(), None),
            Scope::Project(project) => (project.join(agent.folder_name()), Some(project)),
        };
        // In the user's home folder, the project's settings are the user's.
        let project = project.filter(|_| folder != agent.user_folder());
        let settings = folder.join(agent.names().settings_file);
        Self {
            agent,
            home: home.clone(),
            settings: std::path::absolute(&settings).unwrap_or(settings),
            project: project.map(Path::to_owned),
        }
    }

    /// Lists the settings of `agent` that have been enabled for the broker of `home`.
    pub fn enabled(agent: &'static dyn Agent, home: &Home) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for record in record::read_all(home)? {
            // A project that has been deleted needs no guard.
            let is_gone = record.project.as_ref().is_some_and(|it| !it.exists());
            if record.host == agent.names().subcommand && !is_gone {
                found.push(Self {
                    agent,
                    home: home.clone(),
                    settings: record.settings,
                    project: record.project,
                });
            }
        }

        // Settings may also have come from elsewhere, as with a repository of dotfiles.
        let here = env::current_dir().unwrap_or_default();
        for scope in [Scope::User, Scope::Project(&here)] {
            let other = Self::new(agent, scope, home);
            if found.iter().all(|known| known.settings != other.settings)
                && other
                    .registration()
                    .is_some_and(|it| it.home == home.path())
            {
                found.push(other);
            }
        }
        Ok(found)
    }

    /// Whether the host seems to be installed: it has run, or its executable is on `PATH`.
    pub fn is_found(&self) -> bool {
        self.agent.user_folder().is_dir() || self.program().is_some()
    }

    /// The file of settings.
    pub fn settings_file(&self) -> &Path {
        &self.settings
    }

    fn read(&self) -> Result<Settings> {
        Settings::read(&self.settings, self.agent.syntax())
    }

    /// A file that cannot be read has none. The steps that need the file report that.
    fn registration(&self) -> Option<Registration> {
        Registration::find(self.agent, &self.read().ok()?)
    }

    fn record(&self) -> Result<Option<Record>> {
        let mut records = record::read_all(&self.home)?.into_iter();
        Ok(records.find(|record| record.settings == self.settings))
    }

    fn program(&self) -> Option<PathBuf> {
        let remembered = || self.record().ok()??.program.filter(|it| it.is_file());
        find_on_path(self.agent.program()).or_else(remembered)
    }

    fn register(&self, profile: &str) -> Result<()> {
        let before = self.read()?;
        let is_registered = Registration::find(self.agent, &before).is_some();
        let (made_folder, kept) = match self.record()? {
            Some(earlier) if is_registered => (earlier.made_folder, earlier.kept),
            _ if self.settings.exists() => (false, Kept::of(&before)),
            _ => (!self.home().exists(), Kept::default()),
        };
        let registration = Registration {
            home: self.home.path().to_owned(),
            program: own_program()?,
            profile: profile.to_owned(),
        };
        let old_text = before.text.clone();
        let after = registration
            .add_to(self.agent, before, &kept)
            .with_context(|| format!("cannot use {}", self.settings.display()))?;

        // The record comes first, so that no hooks exist of which `doctor` does not know.
        let record = Record {
            host: self.agent.names().subcommand.to_owned(),
            settings: self.settings.clone(),
            project: self.project.clone(),
            profile: profile.to_owned(),
            program: self.program(),
            made_folder,
            kept,
        };
        record::write(&self.home, &self.settings, Some(record))?;
        if after.text != old_text {
            create_folder(self.home())?;
            replace_file(&self.settings, &after.text)?;
        }
        Ok(())
    }

    fn prover<'a>(&'a self, context: &'a Context<'a>, depth: Depth) -> Prover<'a> {
        Prover {
            agent: self.agent,
            context,
            settings: &self.settings,
            project: self.project.as_deref(),
            program: self.program(),
            depth,
        }
    }
}

/// Returns the path by which a host is to start hookwire. A link on `PATH` comes first, since it
/// outlasts an upgrade that moves its target.
fn own_program() -> Result<PathBuf> {
    let running = env::current_exe().context("cannot tell where hookwire itself is")?;
    let is_running = |path: &PathBuf| path.canonicalize().ok() == running.canonicalize().ok();
    Ok(find_on_path("hookwire")
        .filter(is_running)
        .unwrap_or(running))
}

#[async_trait(?Send)]
impl Host for Installation {
    fn names(&self) -> &'static Names {
        self.agent.names()
    }

    fn home(&self) -> &Path {
        self.settings.parent().unwrap_or(&self.settings)
    }

    fn profiles(&self) -> io::Result<Vec<String>> {
        let registered = self.registration().map(|it| it.profile);
        let recorded = || Some(self.record().ok()??.profile);
        Ok(registered.or_else(recorded).into_iter().collect())
    }

    fn current_profile(&self) -> String {
        let registered = self.profiles().unwrap_or_default().pop();
        registered.unwrap_or_else(|| self.names().subcommand.to_owned())
    }

    fn find_command(&self, _context: &Context<'_>) -> Result<PathBuf> {
        let name = self.agent.program();
        self.program()
            .with_context(|| format!("there is no `{name}` on PATH"))
    }

    fn check_environment(&self) -> Result<()> {
        // The settings were found through this shell's own variables.
        Ok(())
    }

    fn describe_enabling(&self, _home: &Home, _options: EnableOptions) -> Vec<String> {
        let (host, file) = (self.names().subcommand, self.settings.display());
        vec![format!(
            "Add `hookwire hook {host}` to the hooks in {file}."
        )]
    }

    fn enable(&self, _: &Context<'_>, profiles: &[String], _: EnableOptions) -> Result<Enabled> {
        ensure!(profiles.len() == 1, "a file of settings has one profile");
        self.register(&profiles[0])?;
        Ok(Enabled {
            outcomes: BTreeMap::from([(profiles[0].clone(), Ok(()))]),
            warnings: Vec::new(),
        })
    }

    fn disable(&self, _profile: &str) -> Result<usize> {
        // Damage to hookwire's own files must not keep anyone from disabling it.
        let record = self.record().unwrap_or_default();
        let settings = self.read()?;
        if Registration::find(self.agent, &settings).is_some() {
            let kept = record.as_ref().map(|it| it.kept.clone());
            match registration::remove_from(self.agent, settings, &kept.unwrap_or_default())? {
                Some(text) => replace_file(&self.settings, &text)?,
                None if self.settings.is_symlink() => replace_file(&self.settings, "{}\n")?,
                None => remove_file(&self.settings)?,
            }
        }
        if let Some(record) = record {
            if record.made_folder {
                // This fails if the host has put anything there, which then stays.
                let _ = fs::remove_dir(self.home());
            }
            record::write(&self.home, &self.settings, None)?;
        }
        Ok(0)
    }

    async fn probe(
        &self,
        context: &Context<'_>,
        config: Option<&Config>,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof {
        let prover = self.prover(context, Depth::Files);
        prover.prove(config, profiles, findings).await
    }

    async fn examine(
        &self,
        context: &Context<'_>,
        config: &Config,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof {
        let prover = self.prover(context, Depth::Host);
        prover.prove(Some(config), profiles, findings).await
    }

    fn shortfalls(&self, config: &Config, profile: &str) -> Vec<Finding> {
        shortfalls::find(self.agent, config, profile)
    }

    fn files_of(&self, _profile: &str) -> Vec<PathBuf> {
        vec![self.settings.clone()]
    }

    fn migration<'a>(
        &'a self,
        _context: &'a Context<'a>,
        _profiles: &'a [String],
        _interpreter: Option<&'a Path>,
    ) -> Box<dyn Migration + 'a> {
        Box::new(Listing(self))
    }
}

/// Writes the host's own hooks as a configuration. Moving them is left to the user.
struct Listing<'a>(&'a Installation);

#[async_trait(?Send)]
impl Migration for Listing<'_> {
    fn offers(&mut self) -> Result<Vec<Offer>> {
        Ok(Vec::new())
    }

    fn duplicates(&self, _config: &Config) -> Result<Vec<RunTwice>> {
        Ok(Vec::new())
    }

    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    async fn import(&self, _accepted: &[Offer], _imported: &mut Imported) -> Result<()> {
        Ok(())
    }

    async fn import_all(&self, _config: Option<&Config>, imported: &mut Imported) -> Result<()> {
        for profile in imported.profiles() {
            self.0.agent.import(&self.0.settings, &profile, imported)?;
        }
        Ok(())
    }

    async fn take_out_duplicates(
        &self,
        _config: &Config,
        _report: &dyn Fn(MoveOutcome) -> Result<()>,
    ) -> Result<()> {
        Ok(())
    }
}
