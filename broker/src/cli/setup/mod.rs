//! `hookwire setup`: from a working Hermes to a guarded one, and back.

mod broker;
mod moving;
mod service;

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_sdk::Home;

use super::{
    client, enable,
    import::{self, Imported, Purpose},
    init,
};
use crate::{
    Config,
    hermes::{Hermes, Library, Runtime, probe, remember_command},
    launch::printable,
};
use service::Service;

#[derive(clap::Args)]
#[command(
    after_help = "It shows what it will change, and asks first. Running it again is harmless.\n\n\
                        Example:\n  hookwire setup --dry-run"
)]
pub(super) struct Args {
    /// Do not ask, and accept each offer
    #[arg(long, short)]
    yes: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Install no service: use the broker that is running, or start one in the background
    #[arg(long)]
    no_service: bool,
    /// Put Hermes back as it was, and remove the service; hookwire's own configuration and data stay
    #[arg(long, conflicts_with = "require")]
    undo: bool,
    #[command(flatten)]
    options: enable::Options,
}

/// What a first configuration takes over from Hermes.
struct Imports {
    hooks: bool,
    traced_profiles: Vec<String>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let setup = Setup::new(home, args)?;
    if setup.args.undo {
        setup.undo().await
    } else {
        setup.install().await
    }
}

struct Setup<'a> {
    home: &'a Home,
    args: Args,
    hermes: Hermes,
    profiles: Vec<String>,
}

impl<'a> Setup<'a> {
    fn new(home: &'a Home, args: Args) -> Result<Self> {
        let (hermes, profiles) =
            super::hermes::find(Config::load(&home.config_file()).ok().as_ref())?;
        Ok(Self {
            home,
            args,
            hermes,
            profiles,
        })
    }

    async fn install(&self) -> Result<()> {
        let (home, hermes, options) = (self.home, &self.hermes, &self.args.options);
        crate::ingress::check_paths(home)?;
        enable::check_root(hermes)?;
        let command = options
            .hermes
            .find(hermes)
            .context("cannot find Hermes; name it with `--hermes PATH`")?;
        let (root, profiles) = (hermes.root.display(), self.profiles.join(", "));
        say(format!(
            "Hermes is {}. Its profiles in {root}: {profiles}.",
            command.display()
        ))?;
        let service = if self.args.no_service {
            None
        } else {
            Some(Service::for_user(home, hermes)?)
        };
        match service.as_ref().map_or(Ok(()), Service::check_manager) {
            Err(error) if self.args.dry_run => {
                say(format!("warning: a real run would stop here: {error}"))?
            }
            checked => checked?,
        }
        let imports = if home.config_file().exists() {
            None
        } else {
            moving::check_nothing_moved(hermes, &self.profiles, &home.config_file())?;
            Some(self.offer_imports()?)
        };
        if !self.confirm(&self.steps(imports.as_ref(), service.as_ref()).await?)? {
            return Ok(());
        }

        if options.hermes.path.is_some() {
            remember_command(home, &command)?;
        }
        let purpose = Purpose::Setup {
            root_serves_all: self.root_serves_all(&command).await?,
        };
        if let Some(imports) = &imports {
            self.write_configuration(imports, purpose).await?;
        }
        let config = Config::load(&home.config_file())?;
        broker::ensure_ready(home, &config, service.as_ref()).await?;
        let conclusion = enable::enable(
            home,
            Some(&config),
            hermes,
            &self.profiles,
            &self.profiles,
            options,
        )
        .await?;
        // Only now that the broker is known to be asked may Hermes stop running these by itself.
        self.take_out_duplicates(&config, purpose).await?;
        say(format!(
            "\n{conclusion}\nYour rules are in {}. `hookwire doctor` repeats the proof.",
            home.config_file().display()
        ))
    }

    /// Whether the root profile has hooks of its own, and Hermes runs them for the other profiles too.
    async fn root_serves_all(&self, command: &Path) -> Result<bool> {
        let (root, others) = self.profiles.split_at(1);
        if others.is_empty() || moving::own_hooks(&self.hermes, root)?.is_empty() {
            return Ok(false);
        }
        let report = async {
            probe::run(
                &Runtime::of(command).await?,
                &self.hermes,
                "default",
                &crate::new_id(),
            )
            .await
        };
        Ok(report
            .await
            .context("Hermes was not changed, as it cannot be started")?
            .serves_all_profiles)
    }

    async fn take_out_duplicates(&self, config: &Config, purpose: Purpose<'_>) -> Result<()> {
        for duplicate in moving::duplicates(config, &self.profiles)? {
            let what = &duplicate.description;
            match duplicate.check_replaced(&self.hermes, purpose).await {
                Ok(()) => {
                    duplicate.take_out(&self.hermes)?;
                    say(format!("Moved behind the broker: {what}."))?;
                }
                Err(why) => say(format!(
                    "warning: {what} stays in Hermes, and so runs twice: {why:#}\n    \
                     fix: remove it from Hermes's config.yaml, or from hookwire.yaml"
                ))?,
            }
        }
        Ok(())
    }

    fn offer_imports(&self) -> Result<Imports> {
        let hooks = moving::own_hooks(&self.hermes, &self.profiles)?;
        let question = format!(
            "\nHermes runs these by itself:\n  {}\n\
             Behind the broker, one that hangs or crashes blocks the call. Each gets its profile's .env but no other\n\
             variable. A plugin runs in hookwire's folder, so answer no if one judges by its working directory; after\n\
             you edit one, run `hookwire reload --restart NAME`. A plugin with a tool or a command stays in Hermes.\n\
             Move them behind the broker?",
            hooks.join("\n  ")
        );
        let hooks = !hooks.is_empty() && self.ask(&question)?;
        let mut traced_profiles = moving::with_langfuse_keys(&self.hermes, &self.profiles)?;
        let question = format!(
            "\nThese profiles have Langfuse keys: {}. Send their traces there?",
            traced_profiles.join(", ")
        );
        if !traced_profiles.is_empty() && !self.ask(&question)? {
            traced_profiles.clear();
        }
        Ok(Imports {
            hooks,
            traced_profiles,
        })
    }

    /// What `install` will do, in sentences.
    async fn steps(
        &self,
        imports: Option<&Imports>,
        service: Option<&Service>,
    ) -> Result<Vec<String>> {
        let (file, mut steps) = (self.home.config_file(), Vec::new());
        if let Some(imports) = imports {
            steps.push(format!(
                "Write {}, with a redacted audit log and a rule against forced pushes.",
                file.display()
            ));
            steps.extend(imports.hooks.then(|| {
                "Move those hooks and plugins from Hermes's config.yaml to there.".to_owned()
            }));
            let traced = imports.traced_profiles.join(", ");
            steps.extend(
                (!traced.is_empty()).then(|| {
                    format!("Trace to Langfuse, in place of Hermes's own plugin: {traced}.")
                }),
            );
        } else {
            steps.push(format!("Keep {} as it is.", file.display()));
            let config = Config::load(&file)?;
            let duplicates = moving::duplicates(&config, &self.profiles)?;
            steps.extend(duplicates.iter().map(|it| {
                format!(
                    "Take out of Hermes, if its sidecar does all that it does: {}.",
                    it.description
                )
            }));
        }
        steps.extend(service.map(Service::describe_installing));
        steps.push(match (client::status(self.home).await, service) {
            (Ok(status), _) => format!("Use the broker that is running (pid {}).", status.pid),
            (Err(_), Some(_)) => "Start the broker as that service.".to_owned(),
            (Err(_), None) => "Start a broker in the background.".to_owned(),
        });
        steps.push(format!(
            "Copy the bridge to {}.",
            Library::copy_in(self.home).folder.display()
        ));
        steps.push(
            "In each profile, write plugins/hookwire/, and name it in `plugins.enabled` in config.yaml.".to_owned(),
        );
        steps.extend(
            self.args
                .options
                .require
                .then(|| "In each profile, add the sentinel hook, and approve it.".to_owned()),
        );
        steps.push(
            "Start Hermes for each profile, with no model, and prove that the broker can block a call.".to_owned(),
        );
        Ok(steps)
    }

    async fn write_configuration(&self, imports: &Imports, purpose: Purpose<'_>) -> Result<()> {
        let mut imported = Imported::new(&self.profiles, &init::FIRST_PLUGINS);
        imports
            .traced_profiles
            .iter()
            .for_each(|profile| imported.add_tracer(profile));
        if imports.hooks {
            imported.add_hooks(&self.hermes, purpose).await?;
        }
        let root = import::quote(&std::path::absolute(&self.hermes.root)?.to_string_lossy());
        init::write(self.home, &imported, &format!("hermes_home: {root}\n"))?;
        imported
            .left
            .iter()
            .try_for_each(|it| say(format!("Stays in Hermes: {it}.")))?;
        say(format!("Wrote {}.", self.home.config_file().display()))
    }

    async fn undo(&self) -> Result<()> {
        let service = Some(Service::for_user(self.home, &self.hermes)?)
            .filter(|it| !self.args.no_service && it.is_ours());
        let mut steps = vec![format!(
            "In {}, remove the bridge and any sentinel, and put back what was moved behind the broker: {}.",
            self.hermes.root.display(),
            self.profiles.join(", ")
        )];
        steps.extend(
            service
                .iter()
                .map(|it| format!("Stop the service, and remove {}.", it.file().display())),
        );
        if !self.confirm(&steps)? {
            return Ok(());
        }
        enable::disable(&self.hermes, &self.profiles, &self.profiles)?;
        if let Some(service) = service {
            service.remove()?;
            say(
                "The service is removed. Until it restarts, a running Hermes blocks its guarded tools.",
            )?;
        }
        if let Ok(status) = client::status(self.home).await {
            say(format!(
                "A broker is still running. Stop it with `kill {}`.",
                status.pid
            ))?;
        }
        say(format!(
            "hookwire's configuration and data are still in {}.",
            self.home.path().display()
        ))
    }

    /// Shows the steps. Returns false for a dry run, and fails if the user declines.
    fn confirm(&self, steps: &[String]) -> Result<bool> {
        say("\nThe steps:")?;
        steps
            .iter()
            .try_for_each(|step| say(format!("  - {}", printable(step))))?;
        if self.args.dry_run {
            say("\nThis was a dry run, and nothing was changed.")?;
            return Ok(false);
        }
        ensure!(
            self.args.yes || self.ask("\nGo ahead?")?,
            "nothing was changed"
        );
        say("").map(|()| true)
    }

    fn ask(&self, question: &str) -> Result<bool> {
        if self.args.yes || self.args.dry_run {
            return say(format!("{question} yes")).map(|()| true);
        }
        write!(io::stdout(), "{question} [y/N] ")?;
        io::stdout().flush()?;
        let mut answer = String::new();
        let length = io::stdin()
            .read_line(&mut answer)
            .context("cannot read the answer")?;
        if length == 0 || !io::stdin().is_terminal() {
            say(answer.trim())?;
        }
        if length == 0 {
            bail!(
                "there was no answer, and nothing was changed; pass --yes to go ahead without asking"
            );
        }
        Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }
}

fn say(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", text.as_ref())?)
}
