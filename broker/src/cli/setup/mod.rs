//! `hookwire setup`: from working hosts to guarded ones, and back.
//!
//! The command shows its steps and asks before it changes anything. The order of the steps keeps
//! the user's guards in force throughout: the broker is ready before the host is told to ask it,
//! and the host is proved to ask it before the host's own hooks are taken out.

mod broker;
mod service;
mod undo;

use anyhow::{Context as _, Result, ensure};
use hookwire_config::Config;
use hookwire_home::{Home, check_socket_paths};
use hookwire_hosts::{Context, Host, Migration, Names, Offer, agents::Installation, quote};

use super::{
    agent, client,
    enable::{self, Selection},
    host_context, import, init,
    output::say,
    prompt::Mode,
};
use crate::{config, hosts};
use service::Service;

const AFTER_HELP: &str = "\
The command shows what it will change, and asks first. Running it again is harmless.

Example:
  hookwire setup --dry-run";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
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
    /// Put each host back as it was, and remove the service; hookwire's own configuration and data
    /// stay
    #[arg(long, conflicts_with = "require")]
    undo: bool,
    #[command(flatten)]
    enable: enable::Args,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let host = hosts::find(config::load(home).ok().as_ref());
    let agents = if args.undo {
        hosts::enabled_agents(home)?
    } else {
        hosts::agents(home)
            .into_iter()
            .filter(Installation::is_found)
            .collect()
    };
    // Someone who has a coding agent needs no Hermes, and `--undo` may have only a service left.
    let has_had_agents = args.undo && hosts::agents(home).iter().any(Installation::is_found);
    let profiles = if agents.is_empty() && !has_had_agents {
        host_context::existing_profiles(host.as_ref())?
    } else {
        host_context::profiles(host.as_ref())?
    };
    let mode = if args.dry_run {
        Mode::DryRun
    } else if args.yes {
        Mode::AssumeYes
    } else {
        Mode::Ask
    };

    let setup = Setup {
        home,
        args: &args,
        mode,
        host: host.as_ref(),
        profiles: Selection::every(profiles),
        agents,
    };
    if args.undo {
        setup.undo().await
    } else {
        setup.install().await
    }
}

/// One run of the command.
struct Setup<'a> {
    home: &'a Home,
    args: &'a Args,
    mode: Mode,
    /// Hermes, which has no profiles if it is not installed.
    host: &'a dyn Host,
    profiles: Selection,
    /// The coding agents that were found, or for `--undo` those that are enabled.
    agents: Vec<Installation>,
}

/// What `setup` does about `hookwire.yaml`.
enum ConfigStep {
    /// The file exists, and stays as it is.
    Keep,
    /// A first configuration is written, with the offers that the user has accepted.
    Write(Vec<Offer>),
}

impl Setup<'_> {
    async fn install(&self) -> Result<()> {
        let home = self.home;
        let context = host_context::context(home, &self.args.enable.command);
        check_socket_paths(home)?;
        if self.has_hermes() {
            self.host.check_environment()?;
            self.introduce_host(&context)?;
        }

        let service = self.service_to_install()?;
        let mut migration = self.host.migration(&context, &self.profiles.all, None);
        let config_step = self.choose_config_step(migration.as_mut())?;
        let agents = self.choose_agents()?;
        let mut steps = self.describe_config_step(&config_step, migration.as_ref())?;
        steps.extend(self.describe_later_steps(service.as_ref(), &agents).await);
        if !self.mode.confirm(&steps)? {
            return Ok(());
        }

        if self.has_hermes() {
            migration.prepare().await?;
        }
        if let ConfigStep::Write(accepted) = &config_step {
            self.write_config(accepted, migration.as_ref(), &agents)
                .await?;
        }
        let config = config::load(home)?;
        let first = agents.first().filter(|_| !self.has_hermes());
        let first = first.map_or(self.host.names(), |agent| agent.names());
        broker::ensure_ready(home, &config, first, service.as_ref()).await?;
        if self.has_hermes() {
            let options = &self.args.enable;
            let conclusion =
                enable::enable(home, Some(&config), self.host, &self.profiles, options).await?;
            // Only now that the host is known to ask the broker may it stop running these by
            // itself.
            self.take_out_duplicates(&config, migration.as_ref())
                .await?;
            say!("\n{conclusion}")?;
        }
        for host in agents {
            say!()?;
            agent::enable(home, Some(&config), host, &host.current_profile()).await?;
        }
        say!(
            "Your rules are in {}. `hookwire doctor` repeats the proof.",
            home.config_file().display()
        )?;
        Ok(())
    }

    fn has_hermes(&self) -> bool {
        !self.profiles.all.is_empty()
    }

    /// Offers each coding agent that was found, and returns those that the user wants guarded.
    fn choose_agents(&self) -> Result<Vec<&Installation>> {
        let mut accepted = Vec::new();
        for host in &self.agents {
            let (product, profile) = (host.names().product, host.current_profile());
            if self
                .mode
                .ask(&format!("Guard {product}, as the profile `{profile}`?"))?
            {
                accepted.push(host);
            }
        }
        ensure!(
            self.has_hermes() || !accepted.is_empty(),
            "no host was chosen, and nothing was changed"
        );
        Ok(accepted)
    }

    /// Tells the user which installation is about to be changed.
    fn introduce_host(&self, context: &Context<'_>) -> Result<()> {
        let Names {
            product,
            subcommand,
            ..
        } = self.host.names();
        let command = self.host.find_command(context).with_context(|| {
            format!("cannot find {product}; name it with `--{subcommand} PATH`")
        })?;
        say!(
            "{product} is {}. Its profiles in {}: {}.",
            command.display(),
            self.host.home().display(),
            self.profiles.all.join(", ")
        )?;
        Ok(())
    }

    fn service_to_install(&self) -> Result<Option<Service>> {
        if self.args.no_service {
            return Ok(None);
        }
        let service = Service::for_user(self.home, self.host)?;
        if let Err(error) = service.check_manager() {
            if !self.args.dry_run {
                return Err(error);
            }
            say!("warning: a real run would stop here: {error}")?;
        }
        Ok(Some(service))
    }

    fn choose_config_step(&self, migration: &mut dyn Migration) -> Result<ConfigStep> {
        if self.home.config_file().exists() {
            return Ok(ConfigStep::Keep);
        }
        let mut accepted = Vec::new();
        let offers = if self.has_hermes() {
            migration.offers()?
        } else {
            Vec::new()
        };
        for offer in offers {
            if self.mode.ask(&offer.question)? {
                accepted.push(offer);
            }
        }
        Ok(ConfigStep::Write(accepted))
    }

    fn describe_config_step(
        &self,
        config_step: &ConfigStep,
        migration: &dyn Migration,
    ) -> Result<Vec<String>> {
        let file = self.home.config_file();
        let file = file.display();
        let mut steps = Vec::new();
        match config_step {
            ConfigStep::Write(accepted) => {
                steps.push(format!(
                    "Write {file}, with a redacted audit log and rules against destructive commands."
                ));
                for offer in accepted {
                    steps.push(offer.step.clone());
                }
            }
            ConfigStep::Keep => {
                steps.push(format!("Keep {file} as it is."));
                let product = self.host.names().product;
                for duplicate in migration.duplicates(&config::load(self.home)?)? {
                    steps.push(format!(
                        "Take out of {product}, if its sidecar does all that it does: {}.",
                        duplicate.description
                    ));
                }
            }
        }
        Ok(steps)
    }

    /// Describes starting the broker, enabling the hosts, and the probe.
    async fn describe_later_steps(
        &self,
        service: Option<&Service>,
        agents: &[&Installation],
    ) -> Vec<String> {
        let mut steps = Vec::new();
        if let Some(service) = service {
            steps.push(service.describe_installing());
        }
        steps.push(match client::status(self.home).await {
            Ok(status) => format!("Use the broker that is running (pid {}).", status.pid),
            Err(_) if service.is_some() => "Start the broker as that service.".to_owned(),
            Err(_) => "Start a broker in the background.".to_owned(),
        });

        let options = self.args.enable.options();
        if self.has_hermes() {
            steps.extend(self.host.describe_enabling(self.home, options));
            steps.push(format!(
                "Start {} for each profile, with no model, and prove that the broker can block a \
                 call.",
                self.host.names().product
            ));
        }
        for host in agents {
            steps.extend(host.describe_enabling(self.home, options));
        }
        steps
    }

    async fn write_config(
        &self,
        accepted: &[Offer],
        migration: &dyn Migration,
        agents: &[&Installation],
    ) -> Result<()> {
        let mut imported = init::empty_imports(self.host, &self.profiles.all);
        let names = self.host.names();
        let mut home_line = String::new();
        if let (true, Some(key)) = (self.has_hermes(), names.home_key) {
            migration.import(accepted, &mut imported).await?;
            // The file names the host's home, because the broker may run without this shell's
            // variables.
            let host_home = std::path::absolute(self.host.home())?;
            home_line = format!("{key}: {}\n", quote(&host_home.to_string_lossy()));
        }
        for host in agents {
            imported.list_profile(host.current_profile());
        }
        init::write(self.home, &imported, &home_line)?;

        import::print_caveats(names, &imported)?;
        say!("Wrote {}.", self.home.config_file().display())?;
        Ok(())
    }

    async fn take_out_duplicates(&self, config: &Config, migration: &dyn Migration) -> Result<()> {
        let report = |outcome| import::print_outcome(self.host.names(), outcome);
        migration.take_out_duplicates(config, &report).await
    }
}
