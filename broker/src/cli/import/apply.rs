//! `import --apply`: moves a host's hooks and plugins behind the broker, all of them or none.
//!
//! The order of the steps keeps every guard in force, even if the command is killed: the broker
//! runs the sidecars before the host is told to ask it, and the host is proved to ask it before its
//! own hooks are taken out. If a step fails, every file is put back and the broker reloads again.

use std::{
    cell::RefCell,
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_config::{Config, environment};
use hookwire_home::Home;
use hookwire_hosts::{Host, Imported, Migration, MoveOutcome, Snapshot, replace_file, runs_config};
use tokio::signal::unix::{SignalKind, signal};

use super::{print_caveats, print_outcome};
use crate::{
    cli::{
        client,
        enable::{self, Selection},
        output::say,
        reload,
    },
    config,
};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const UNCHANGED: &str = "nothing was changed";

pub(super) async fn run(
    home: &Home,
    host: &dyn Host,
    profiles: &[String],
    migration: &mut dyn Migration,
) -> Result<()> {
    let change = Change::prepare(home, host, profiles, migration)
        .await
        .context(UNCHANGED)?;
    print_caveats(host.names(), &change.imported)?;
    if change.profiles.chosen.is_empty() {
        say!("There is nothing to move, and {UNCHANGED}.")?;
        return Ok(());
    }

    let snapshots = change.take_snapshots().context(UNCHANGED)?;
    let backups = change.back_up().context(UNCHANGED)?;

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let made = tokio::select! {
        made = change.make(migration) => made,
        _ = interrupt.recv() => Err(anyhow!("the command was interrupted")),
        _ = terminate.recv() => Err(anyhow!("the command was ended")),
    };
    let (outcomes, conclusion) = match made {
        Ok(made) => made,
        Err(error) => return Err(take_back(home, &snapshots, &backups, error).await),
    };

    for outcome in outcomes {
        print_outcome(host.names(), outcome)?;
    }
    say!("\n{conclusion}")?;
    say!(
        "A running {} keeps its own copies until it restarts. The earlier files are in {}.",
        host.names().product,
        backups.display()
    )?;
    Ok(())
}

/// What is about to be done.
struct Change<'a> {
    home: &'a Home,
    host: &'a dyn Host,
    /// The chosen profiles are those that have anything to move.
    profiles: Selection,
    imported: Imported,
    /// The text of `hookwire.yaml` that the change starts from.
    source: String,
    /// The new text of `hookwire.yaml`, and what it says.
    text: String,
    config: Config,
    /// The hooks that both the host and the broker have run so far.
    earlier_duplicates: Vec<String>,
}

impl<'a> Change<'a> {
    async fn prepare(
        home: &'a Home,
        host: &'a dyn Host,
        profiles: &[String],
        migration: &mut dyn Migration,
    ) -> Result<Self> {
        host.check_environment()?;
        let status = client::status(home)
            .await
            .context("`--apply` needs a running broker")?;
        let path = home.config_file();
        let old = config::load(home)?;
        ensure!(
            runs_config(&status, &old) != Some(false),
            "hookwire.yaml has changed since the broker read it; run `hookwire reload` first"
        );

        let source = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        let mut imported = Imported::beside(host.names(), profiles, &source)?;
        migration.prepare().await?;
        migration.import_all(Some(&old), &mut imported).await?;
        let text = imported
            .merged_into(&source, &old)
            .with_context(|| path.display().to_string())?;
        let config = config::loader().parse(&text, &path, environment())?;

        let mut chosen = profiles.to_vec();
        let duplicates = migration.duplicates(&config)?;
        chosen.retain(|profile| duplicates.iter().any(|it| it.profile == *profile));
        let earlier_duplicates = migration.duplicates(&old)?;
        Ok(Self {
            home,
            host,
            profiles: Selection {
                all: chosen.clone(),
                chosen,
            },
            imported,
            source,
            text,
            config,
            earlier_duplicates: earlier_duplicates
                .into_iter()
                .map(|it| it.description)
                .collect(),
        })
    }

    /// Returns the host's files and then `hookwire.yaml`, which is the order for restoring them.
    fn take_snapshots(&self) -> Result<[Snapshot; 2]> {
        let path = self.home.config_file();
        // Asking the host about its plugins has taken some seconds.
        ensure!(
            fs::read_to_string(&path)? == self.source,
            "hookwire.yaml was edited meanwhile; run `hookwire reload`, and then this command again"
        );
        let chosen = self.profiles.chosen.iter();
        let files = chosen.flat_map(|profile| self.host.files_of(profile));
        Ok([
            Snapshot::take(files.collect())?,
            Snapshot::take(vec![path])?,
        ])
    }

    /// Copies the files that people edit to a new folder, and returns that.
    fn back_up(&self) -> Result<PathBuf> {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let parent = self.home.path().join("backups");
        Home::create_private(&parent)?;
        let prefix = format!("{}-", time.replace(':', ""));
        let folder = tempfile::Builder::new()
            .prefix(&prefix)
            .tempdir_in(parent)?;

        let copy = |from: &Path, name: &str| {
            fs::copy(from, folder.path().join(name))
                .with_context(|| format!("cannot back up {}", from.display()))
        };
        copy(&self.home.config_file(), "hookwire.yaml")?;
        for profile in &self.profiles.chosen {
            let name = format!("{profile}.{}", self.host.names().settings_file);
            copy(&self.host.files_of(profile)[0], &name)?;
        }
        Ok(folder.keep())
    }

    /// Returns what has become of each hook, and the conclusion of the proof.
    async fn make(&self, migration: &dyn Migration) -> Result<(Vec<MoveOutcome>, String)> {
        replace_file(&self.home.config_file(), &self.text)?;
        reload::run(self.home, reload::Args::default()).await?;
        self.check_sidecars().await?;
        let (config, args) = (Some(&self.config), enable::Args::default());
        let conclusion =
            enable::enable(self.home, config, self.host, &self.profiles, &args).await?;

        let outcomes = RefCell::new(Vec::new());
        let note = |outcome| match outcome {
            MoveOutcome::Kept {
                description,
                reason,
            } if !self.earlier_duplicates.contains(&description) => {
                Err(reason.context(format!("{description} would run twice")))
            }
            outcome => {
                outcomes.borrow_mut().push(outcome);
                Ok(())
            }
        };
        migration.take_out_duplicates(&self.config, &note).await?;
        Ok((outcomes.into_inner(), conclusion))
    }

    async fn check_sidecars(&self) -> Result<()> {
        let status = client::status_when_ready(self.home, START_TIMEOUT).await?;
        for (profile, names) in self.imported.additions() {
            let listed = status
                .profiles
                .iter()
                .filter(|listed| listed.name == *profile);
            for plugin in listed.flat_map(|listed| &listed.plugins) {
                if names.contains(&plugin.name) && plugin.state != "ready" {
                    let (name, state, detail) = (&plugin.name, &plugin.state, &plugin.detail);
                    bail!("plugin `{name}` of profile `{profile}` is {state}: {detail}");
                }
            }
        }
        Ok(())
    }
}

/// Undoes a change that has failed with `error`, and returns the error to report.
async fn take_back(
    home: &Home,
    snapshots: &[Snapshot],
    backups: &Path,
    error: anyhow::Error,
) -> anyhow::Error {
    // The sidecars must stay if the host may not have got its own hooks back.
    if let Err(failure) = snapshots.iter().try_for_each(Snapshot::restore) {
        let backups = backups.display();
        return error.context(format!(
            "some files could not be put back ({failure:#}); restore them from {backups}"
        ));
    }
    if let Err(failure) = reload::run(home, reload::Args::default()).await {
        return error.context(format!(
            "every file is as it was, but the broker has not read them again ({failure:#}); run \
             `hookwire reload`"
        ));
    }
    // Copies of files that have not changed would only mislead, and do no harm if they stay.
    drop(fs::remove_dir_all(backups));
    error.context(UNCHANGED)
}
