//! What `setup` and `import` take over from Hermes: its shell hooks, its plugins and its tracing.
//!
//! A hook leaves Hermes only if its sidecar is exactly what we would write. Otherwise
//! the hook stays and runs twice, which is safer than losing a guard.

use std::{cell::RefCell, collections::HashMap, path::Path, rc::Rc};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use hookwire_config::Config;
use hookwire_core::plugin::Plugin;
use hookwire_proto::text::printable;

use super::{
    changes::Changes,
    import::{Importer, OwnHook},
    installation::{Hermes, ROOT_PROFILE},
    langfuse,
    runtime::Runtime,
    settings::Settings,
    survey::Survey,
};
use crate::{
    host::{Context, Migration, MoveOutcome, Offer, RunTwice},
    imported::Imported,
};

const HOOKS_OFFER: &str = "hooks";
const TRACER_OFFER: &str = "tracer";

const HOOKS_QUESTION: &str = "\
Behind the broker, a guard that hangs or crashes blocks the call. Each gets its profile's .env but no \
other\nvariable. A plugin that would lose anything stays in Hermes.\nMove them behind the broker?";

/// One run of `setup` or `import` on one installation.
pub(super) struct HermesMigration<'a> {
    hermes: &'a Hermes,
    context: &'a Context<'a>,
    profiles: &'a [String],
    /// The interpreter that loads the plugins in place of Hermes's own.
    python: Option<&'a Path>,
    /// What Hermes has said of each profile that it has been asked about.
    surveys: RefCell<HashMap<String, Rc<Survey>>>,
    /// The profiles that the offer of a tracer has named. The user agrees to these and no others.
    offered_tracing: Vec<String>,
}

/// A plugin or shell hook that both Hermes and the broker run.
struct Duplicate<'a> {
    profile: &'a str,
    hook: OwnHook,
    sidecar: &'a Plugin,
}

#[async_trait(?Send)]
impl Migration for HermesMigration<'_> {
    fn offers(&mut self) -> Result<Vec<Offer>> {
        self.check_nothing_was_moved()?;
        let mut offers = Vec::new();

        let mut hooks = Vec::new();
        for profile in self.profiles {
            for hook in self.movable_hooks(profile)? {
                hooks.push(describe(profile, &hook));
            }
        }
        if !hooks.is_empty() {
            let hooks = hooks.join("\n  ");
            offers.push(Offer {
                id: HOOKS_OFFER,
                question: format!("Hermes runs these by itself:\n  {hooks}\n{HOOKS_QUESTION}"),
                step: "Move those hooks and plugins from Hermes's config.yaml to there.".to_owned(),
            });
        }

        self.offered_tracing = langfuse::profiles_with_keys(self.hermes, self.profiles)?;
        let traced = self.offered_tracing.join(", ");
        if !traced.is_empty() {
            offers.push(Offer {
                id: TRACER_OFFER,
                question: format!(
                    "These profiles have Langfuse keys: {traced}. Send their traces there?"
                ),
                step: format!("Trace to Langfuse, in place of Hermes's own plugin: {traced}."),
            });
        }
        Ok(offers)
    }

    fn duplicates(&self, config: &Config) -> Result<Vec<RunTwice>> {
        let mut duplicates = Vec::new();
        for Duplicate { profile, hook, .. } in self.find_duplicates(config)? {
            duplicates.push(RunTwice {
                profile: profile.to_owned(),
                description: describe(profile, &hook),
            });
        }
        Ok(duplicates)
    }

    async fn prepare(&mut self) -> Result<()> {
        // The command is needed from here on, to load plugins and to run them as sidecars.
        self.hermes
            .remember_command(self.context.home, self.context.command)?;

        // Without the answer, a guard could be taken from profiles that rely on the root's.
        if self.profiles.len() > 1
            && !self.movable_hooks(ROOT_PROFILE)?.is_empty()
            && let Some(failure) = &self.survey(ROOT_PROFILE).await.failure
        {
            bail!("Hermes was not changed, as it cannot be started: {failure}");
        }
        Ok(())
    }

    async fn import(&self, accepted: &[Offer], imported: &mut Imported) -> Result<()> {
        let is_accepted = |id| accepted.iter().any(|offer| offer.id == id);
        if is_accepted(TRACER_OFFER) {
            for profile in &self.offered_tracing {
                imported.add(profile, "tracer", langfuse::tracer_definition());
            }
        }
        if is_accepted(HOOKS_OFFER) {
            // The tracer is offered in place of Hermes's Langfuse plugin.
            self.import_where(imported, |_, hook| !hook.is_langfuse())
                .await?;
        }
        Ok(())
    }

    async fn import_all(&self, config: Option<&Config>, imported: &mut Imported) -> Result<()> {
        let is_new = |profile: &str, hook: &OwnHook| {
            config
                .and_then(|config| hook.sidecar(config, profile))
                .is_none()
        };
        self.import_where(imported, is_new).await
    }

    async fn take_out_duplicates(
        &self,
        config: &Config,
        report: &dyn Fn(MoveOutcome) -> Result<()>,
    ) -> Result<()> {
        for duplicate in self.find_duplicates(config)? {
            let description = describe(duplicate.profile, &duplicate.hook);
            if let Err(reason) = self.check_is_replaced(config, &duplicate).await {
                report(MoveOutcome::Kept {
                    description,
                    reason,
                })?;
                continue;
            }

            let mut changes = Changes::open(&self.hermes.profile_home(duplicate.profile))?;
            changes.take_out(&duplicate.hook.entry())?;
            report(MoveOutcome::Moved { description })?;
        }
        Ok(())
    }
}

impl<'a> HermesMigration<'a> {
    pub(super) fn new(
        hermes: &'a Hermes,
        context: &'a Context<'a>,
        profiles: &'a [String],
        python: Option<&'a Path>,
    ) -> Self {
        Self {
            hermes,
            context,
            profiles,
            python,
            surveys: RefCell::default(),
            offered_tracing: Vec::new(),
        }
    }

    fn importer(&self) -> Importer<'_> {
        Importer {
            hermes: self.hermes,
            loader: &self.context.loader,
            python: self.python,
        }
    }

    async fn import_where(
        &self,
        imported: &mut Imported,
        is_wanted: impl Fn(&str, &OwnHook) -> bool,
    ) -> Result<()> {
        for profile in imported.profiles() {
            let mut hooks = OwnHook::list_with_unapproved(self.hermes, &profile)?;
            hooks.retain(|hook| is_wanted(&profile, hook));
            // Starting Hermes is slow.
            if !hooks.is_empty() {
                let survey = self.survey(&profile).await;
                self.importer()
                    .import(&profile, &survey, hooks, imported)
                    .await?;
            }
        }
        Ok(())
    }

    /// Fails if an earlier `setup` moved hooks to a configuration that is now lost. A first
    /// configuration would lack those hooks, and Hermes no longer runs them.
    fn check_nothing_was_moved(&self) -> Result<()> {
        for profile in self.profiles {
            let settings = Settings::read(self.hermes.profile_home(profile))?;
            ensure!(
                settings.moved()?.is_empty(),
                "nothing was changed, as hooks of the profile `{profile}` were moved to {}, and \
                 that file is gone; restore it, or put the hooks back with `hookwire setup --undo` \
                 and then run `hookwire setup` again",
                self.context.home.config_file().display()
            );
        }
        Ok(())
    }

    /// Lists a profile's own hooks, apart from the Langfuse plugin, which has an offer of its own.
    fn movable_hooks(&self, profile: &str) -> Result<Vec<OwnHook>> {
        let mut hooks = OwnHook::list(self.hermes, profile)?;
        hooks.retain(|hook| !hook.is_langfuse());
        Ok(hooks)
    }

    async fn survey(&self, profile: &str) -> Rc<Survey> {
        if let Some(known) = self.surveys.borrow().get(profile) {
            return Rc::clone(known);
        }
        let asking = async {
            let runtime = match self.python {
                Some(python) => Runtime::without_options(python.to_owned()),
                None => {
                    Runtime::find(&self.hermes.given_or_found_command(self.context.command)?)
                        .await?
                }
            };
            Survey::run(&runtime, self.hermes, profile).await
        };
        let assume = |error| Survey::assumed(Some(format!("{error:#}")));
        let survey = Rc::new(asking.await.unwrap_or_else(assume));
        self.surveys
            .borrow_mut()
            .insert(profile.to_owned(), Rc::clone(&survey));
        survey
    }

    fn find_duplicates<'c>(&'c self, config: &'c Config) -> Result<Vec<Duplicate<'c>>> {
        let mut duplicates = Vec::new();
        for profile in self.profiles {
            for hook in OwnHook::list(self.hermes, profile)? {
                if let Some(sidecar) = hook.sidecar(config, profile) {
                    duplicates.push(Duplicate {
                        profile,
                        hook,
                        sidecar,
                    });
                }
            }
        }
        Ok(duplicates)
    }

    /// Fails unless the sidecar is what `setup` would write in the hook's place. If the sidecar
    /// only observes, or guards fewer tools, then Hermes's copy is the only guard.
    async fn check_is_replaced(&self, config: &Config, duplicate: &Duplicate<'_>) -> Result<()> {
        let importer = self.importer();
        let Duplicate {
            profile,
            hook,
            sidecar,
        } = duplicate;
        let definition = if langfuse::is_tracer(sidecar) {
            langfuse::tracer_definition()
        } else {
            let settings = Settings::read(self.hermes.profile_home(profile))?;
            let survey = self.survey(profile).await;
            importer.define(profile, &settings, &survey, hook).await?
        };
        ensure!(
            importer.is_equivalent(&definition, sidecar, &config.placeholders(profile))?,
            "the sidecar `{}` has other powers, tools or settings",
            sidecar.name
        );
        Ok(())
    }
}

fn describe(profile: &str, hook: &OwnHook) -> String {
    printable(&format!("{profile}: {hook}"))
}
