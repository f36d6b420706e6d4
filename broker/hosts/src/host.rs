//! The interface between the `hookwire` command and a host.
//!
//! A host's module does the work and returns values. It never prints and never asks the user, so
//! every host's commands look and behave alike.
//!
//! The futures are not `Send`, because each command runs on one thread.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use async_trait::async_trait;
use hookwire_config::{Config, Loader};
use hookwire_home::Home;
use hookwire_proto::v1::StatusResponse;

use crate::{
    findings::{Finding, Findings},
    imported::Imported,
    names::Names,
};

/// One installation of an agent program whose hooks hookwire serves.
///
/// A value only says where the host would be. The host need not be installed there, in which case
/// it has no [profiles](Self::profiles).
#[async_trait(?Send)]
pub trait Host {
    /// Returns the names by which messages and generated files refer to the host.
    fn names(&self) -> &'static Names;

    /// Returns the folder that holds the host's settings and profiles.
    fn home(&self) -> &Path;

    /// Lists the host's profiles, in the order in which they are shown.
    fn profiles(&self) -> io::Result<Vec<String>>;

    /// Returns the profile that a command acts on when the user names none.
    fn current_profile(&self) -> String;

    /// Finds the host's executable.
    fn find_command(&self, context: &Context<'_>) -> Result<PathBuf>;

    /// Fails if this shell would start another installation of the host than this one. Enabling
    /// this one would then leave the user's agent unguarded.
    fn check_environment(&self) -> Result<()>;

    /// Says what [`Self::enable`] would change, one sentence for each step.
    fn describe_enabling(&self, home: &Home, options: EnableOptions) -> Vec<String>;

    /// Makes the host send the events of `profiles` to the broker. A second call changes nothing.
    ///
    /// A profile that cannot be changed does not stop the others. The whole call fails only if a
    /// step that all profiles need has failed.
    fn enable(
        &self,
        context: &Context<'_>,
        profiles: &[String],
        options: EnableOptions,
    ) -> Result<Enabled>;

    /// Takes out of one profile exactly what hookwire put in. Returns how many of the profile's own
    /// hooks and plugins were put back. This must work with no broker and no configuration.
    fn disable(&self, profile: &str) -> Result<usize>;

    /// Sends a probe for each of `profiles`, to see whether the host obeys the broker. A host that
    /// cannot be made to obey one gives the [`Extent`] of its proof.
    ///
    /// Each profile is either proved, or is covered by a problem in `findings` (promise P10).
    /// `config` is `None` if `hookwire.yaml` is missing or has mistakes.
    async fn probe(
        &self,
        context: &Context<'_>,
        config: Option<&Config>,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof;

    /// Probes `profiles`, which are all that the host has, and also reports whatever in the host's
    /// settings disagrees with `config` or keeps a hook from firing. This is the host's part of
    /// `hookwire doctor`.
    async fn examine(
        &self,
        context: &Context<'_>,
        config: &Config,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof;

    /// Lists the plugins of `profile` that will not work in this host as they are configured.
    fn shortfalls(&self, _config: &Config, _profile: &str) -> Vec<Finding> {
        Vec::new()
    }

    /// Lists the files of `profile` that enabling it, or a migration, may write. The settings come
    /// first.
    fn files_of(&self, profile: &str) -> Vec<PathBuf>;

    /// Begins to move the hooks and plugins that the host runs by itself in `profiles`. Nothing is
    /// changed yet. `interpreter` loads the plugins in place of the host's own.
    fn migration<'a>(
        &'a self,
        context: &'a Context<'a>,
        profiles: &'a [String],
        interpreter: Option<&'a Path>,
    ) -> Box<dyn Migration + 'a>;
}

/// Moves a host's own hooks and plugins behind the broker, for `setup` and `import`.
///
/// A command calls the methods in the order in which they are declared, and skips those that do not
/// apply. The hooks stay in the host until the last call, so a command that fails halfway leaves no
/// call unguarded.
#[async_trait(?Send)]
pub trait Migration {
    /// Returns what a first configuration could take over from the host. Nothing is changed or run.
    fn offers(&mut self) -> Result<Vec<Offer>>;

    /// Lists each hook or plugin that both the host and an existing `config` run.
    fn duplicates(&self, config: &Config) -> Result<Vec<RunTwice>>;

    /// Does what the later steps need. `setup` calls this once the user has agreed to go ahead.
    async fn prepare(&mut self) -> Result<()>;

    /// Adds what the user has accepted to a first configuration.
    async fn import(&self, accepted: &[Offer], imported: &mut Imported) -> Result<()>;

    /// Adds every hook and plugin that can move, unless `config` runs it already. No file is
    /// changed.
    async fn import_all(&self, config: Option<&Config>, imported: &mut Imported) -> Result<()>;

    /// Takes each duplicate out of the host, provided that its sidecar does all that it did.
    /// `report` is told of each outcome at once, because a later duplicate may fail.
    async fn take_out_duplicates(
        &self,
        config: &Config,
        report: &dyn Fn(MoveOutcome) -> Result<()>,
    ) -> Result<()>;
}

/// What a host may ask of the running broker.
#[async_trait(?Send)]
pub trait Broker {
    /// Returns the broker's status.
    async fn status(&self) -> Result<StatusResponse>;

    /// Sends a probe with `call_id` for each of `profiles`. Returns the message of each block with
    /// which the broker answered, by profile.
    async fn probe(&self, profiles: &[String], call_id: &str) -> Result<BTreeMap<String, String>>;
}

/// Whether the broker runs the very text that `config` was read from.
///
/// Returns `None` if the broker does not say. It does not tell a caller whose token covers only
/// some profiles.
pub fn runs_config(status: &StatusResponse, config: &Config) -> Option<bool> {
    if status.config_digest.is_empty() {
        return None;
    }
    Some(status.config_digest == config.digest)
}

/// What the `hookwire` command lends to a host for one operation.
pub struct Context<'a> {
    /// hookwire's own home.
    pub home: &'a Home,
    /// Reads configurations, so that a host can check one that it generates.
    pub loader: Loader,
    /// The broker of `home`, which may not be running.
    pub broker: Box<dyn Broker>,
    /// The host's executable, if the user has named it.
    pub command: Option<&'a Path>,
    /// The profiles in `hookwire.yaml` that belong to other hosts.
    pub foreign_profiles: Vec<String>,
}

/// The user's choices for [`Host::enable`].
#[derive(Clone, Copy)]
pub struct EnableOptions {
    /// Whether the host must stop every tool whenever it has not loaded hookwire's bridge.
    pub require: bool,
}

/// What [`Host::enable`] did.
pub struct Enabled {
    /// Whether each profile's files could be changed, by profile.
    pub outcomes: BTreeMap<String, Result<()>>,
    /// What the user should know about the choice of profiles.
    pub warnings: Vec<Finding>,
}

/// What a probe has shown.
#[derive(Default)]
pub struct Proof {
    /// The version of the host that ran, if one did.
    pub version: Option<String>,
    /// The profiles in which a newly started host asks this broker about each tool call.
    pub proved: Vec<String>,
    /// What stays unguarded until the user acts, as by restarting a gateway or trusting a hook.
    pub unguarded: Vec<Finding>,
    /// How far the proof goes, for a host that cannot be made to obey a test call.
    pub extent: Option<Extent>,
}

/// How far a proof goes.
pub struct Extent {
    /// What was shown, in words that can follow "Proved:".
    pub shown: String,
    /// What was not, in words that can follow "Not shown:".
    pub not_shown: String,
}

/// Something that `setup` can take over from a host, if the user agrees.
pub struct Offer {
    /// Lets the host recognise the offer when it comes back as accepted.
    pub id: &'static str,
    /// The question that the user answers with yes or no.
    pub question: String,
    /// The sentence that stands for the offer in the list of steps.
    pub step: String,
}

/// A hook or plugin that both the host and the broker run.
pub struct RunTwice {
    /// The profile in which they do.
    pub profile: String,
    /// The profile and the hook, in words.
    pub description: String,
}

/// What became of a hook or plugin that both the host and the broker ran.
pub enum MoveOutcome {
    /// Only the broker runs the hook now.
    Moved {
        /// The profile and the hook, in words.
        description: String,
    },
    /// The host still runs the hook, so the hook runs twice.
    Kept {
        /// The profile and the hook, in words.
        description: String,
        /// Why the sidecar cannot take the hook's place.
        reason: anyhow::Error,
    },
}
