//! Hermes as a [`Host`]. Each method leads to the module that does the work.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use hookwire_config::Config;
use hookwire_home::Home;

use super::{
    changes::Changes,
    doctor,
    installation::{HOME_VARIABLE, Hermes, ROOT_MISMATCH_FIX},
    library::Library,
    migration::HermesMigration,
    proof,
    settings::CONFIG_FILE,
};
use crate::{
    findings::{Finding, Findings},
    host::{Context, EnableOptions, Enabled, Host, Migration, Proof},
    names::Names,
};

const NAMES: Names = Names {
    product: "Hermes",
    subcommand: "hermes",
    home_variable: HOME_VARIABLE,
    home_key: Some("hermes_home"),
    settings_file: CONFIG_FILE,
};

#[async_trait(?Send)]
impl Host for Hermes {
    fn names(&self) -> &'static Names {
        &NAMES
    }

    fn home(&self) -> &Path {
        &self.root
    }

    fn profiles(&self) -> io::Result<Vec<String>> {
        self.list_profiles()
    }

    fn current_profile(&self) -> String {
        self.shell_profile().unwrap_or_else(|| self.current.clone())
    }

    fn find_command(&self, context: &Context<'_>) -> Result<PathBuf> {
        self.given_or_found_command(context.command)
    }

    fn check_environment(&self) -> Result<()> {
        if let Some(mismatch) = self.root_mismatch() {
            bail!("nothing was changed, as {mismatch}; {ROOT_MISMATCH_FIX}");
        }
        Ok(())
    }

    fn describe_enabling(&self, home: &Home, options: EnableOptions) -> Vec<String> {
        let copy = Library::copy_in(home);
        let mut steps = vec![
            format!("Copy the bridge to {}.", copy.folder.display()),
            "In each profile, write plugins/hookwire/, and name it in `plugins.enabled` in \
             config.yaml."
                .to_owned(),
        ];
        if options.require {
            steps.push("In each profile, add the sentinel hook, and approve it.".to_owned());
        }
        steps
    }

    fn enable(
        &self,
        context: &Context<'_>,
        profiles: &[String],
        options: EnableOptions,
    ) -> Result<Enabled> {
        let home = context.home;
        self.remember_command(home, context.command)?;

        // A command that came without its Python packages has no bridge to install. The bridge can
        // then only come from Hermes's own environment, and the probe finds out whether it does.
        let library = Library::installed();
        if let Some(library) = &library {
            library.update(&Library::copy_in(home))?;
        }

        let enable_profile = |profile: &str| -> Result<()> {
            let mut changes = Changes::open(&self.profile_home(profile))?;
            changes.enable()?;
            if library.is_some() {
                changes.install_plugin(home)?;
            }
            // The sentinel comes last, because it blocks every tool until the bridge is in place.
            if options.require {
                changes.install_sentinel()?;
            }
            Ok(())
        };
        let mut outcomes = BTreeMap::new();
        for profile in profiles {
            outcomes.insert(profile.clone(), enable_profile(profile));
        }

        let mut warnings = Vec::new();
        if let Some(active) = self.active_profile()
            && !profiles.contains(&active)
            && self.list_profiles().is_ok_and(|all| all.contains(&active))
        {
            warnings.push(Finding::new(
                &active,
                "`hermes` starts this profile by default, and it was not among those chosen",
                "run `hookwire hermes enable --all`",
            ));
        }
        Ok(Enabled { outcomes, warnings })
    }

    fn disable(&self, profile: &str) -> Result<usize> {
        Changes::open(&self.profile_home(profile))?.undo()
    }

    async fn probe(
        &self,
        context: &Context<'_>,
        config: Option<&Config>,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof {
        proof::prove(self, context, config, profiles, findings).await
    }

    async fn examine(
        &self,
        context: &Context<'_>,
        config: &Config,
        profiles: &[String],
        findings: &mut Findings,
    ) -> Proof {
        doctor::examine(self, context, config, profiles, findings).await
    }

    fn files_of(&self, profile: &str) -> Vec<PathBuf> {
        Changes::files(&self.profile_home(profile))
    }

    fn migration<'a>(
        &'a self,
        context: &'a Context<'a>,
        profiles: &'a [String],
        interpreter: Option<&'a Path>,
    ) -> Box<dyn Migration + 'a> {
        Box::new(HermesMigration::new(self, context, profiles, interpreter))
    }
}
