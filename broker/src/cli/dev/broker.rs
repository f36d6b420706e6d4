//! The throwaway broker of one run, and its configuration.

use std::{
    env,
    fs::{self, File},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use hookwire_config::Manifest;
use hookwire_core::grants::Grants;
use hookwire_home::Home;
use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    v1::{Handlers, Hello, Lane, PluginStatus},
};
use rustix::process::Signal;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::{process::Command, time::sleep};

use super::{
    Setup,
    process::Process,
    tap::{PROFILE, TOKEN},
};
use crate::{cli::client, config};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Broker {
    process: Process,
    home: Home,
    _folder: TempDir,
}

impl Broker {
    /// Starts a broker for the plugin that has sent `hello`, and waits until it answers.
    pub(super) async fn start(
        setup: &Setup<'_>,
        manifest: Option<&Manifest>,
        hello: &Hello,
    ) -> Result<Self> {
        let folder = tempfile::tempdir_in(setup.folder)?;
        let home = Home::at(folder.path())?;
        let text = configuration(setup, manifest, hello).to_string();
        // What the plugin has named is text, and no variable of the broker's.
        fs::write(home.config_file(), text.replace('$', "$$"))?;
        if let Err(mistakes) = config::load(&home) {
            bail!(
                "the plugin cannot have the hooks that it asks for:\n{}",
                mistakes.causes()
            );
        }

        let log = home.path().join("broker.log");
        let mut serve = Command::new(env::current_exe()?);
        serve
            .arg("serve")
            .env("HOOKWIRE_HOME", home.path())
            .stderr(File::create(&log)?);
        let mut process = Process::start(&mut serve).context("cannot start a broker")?;
        while client::status(&home).await.is_err() {
            tokio::select! {
                how = process.wait() => bail!("the broker {how}:\n{}", fs::read_to_string(&log)?),
                () = sleep(POLL_INTERVAL) => {}
            }
        }
        Ok(Self {
            process,
            home,
            _folder: folder,
        })
    }

    pub(super) fn home(&self) -> &Home {
        &self.home
    }

    /// Returns the plugin's status in its first profile, with the queues and problems of all.
    pub(super) async fn plugin_status(&self) -> Result<PluginStatus> {
        let profiles = client::status(&self.home).await?.profiles.into_iter();
        let mut statuses = profiles.flat_map(|profile| profile.plugins);
        let mut whole = statuses.next().context("the broker has no plugin")?;
        for status in statuses {
            whole.queued += status.queued;
            whole.dropped += status.dropped;
            if status.state == "degraded" {
                (whole.state, whole.detail) = (status.state, status.detail);
            }
        }
        Ok(whole)
    }

    /// Has the broker drain the plugin, and waits for its end.
    pub(super) async fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait().await;
    }
}

fn configuration(setup: &Setup, manifest: Option<&Manifest>, hello: &Hello) -> Value {
    let time = |duration: Duration| format!("{}ms", duration.as_millis().max(1));
    let mut plugin = json!({
        "token": TOKEN,
        "config": setup.args.config,
        // Every event is to reach the plugin, however often it has failed.
        "breaker": {"failures": u32::MAX},
        "time_limit": time(setup.deadline),
        "provides": provided_kinds(hello),
        "callbacks": Grants::CALLBACKS,
    });
    let mut hooks = match manifest {
        Some(manifest) => {
            plugin["provides"] = json!(manifest.provides);
            plugin["callbacks"] = json!(manifest.callbacks);
            manifest.hooks.clone().into_iter().collect()
        }
        None => subscriptions(&handlers_of(hello, &setup.args.hook)),
    };
    for subscription in hooks.values_mut() {
        if !subscription.is_object() {
            *subscription = json!({"role": subscription});
        }
        let role = &subscription["role"];
        if role != "observe" && *role != json!(["observe"]) {
            subscription["deadline"] = time(setup.deadline).into();
        }
    }
    plugin["hooks"] = hooks.into();

    // A plugin that both transforms and guards may be called twice for one event.
    let budget = time(3 * setup.deadline);
    let known = Catalogue::bundled().hooks.keys();
    let budgets: Map<_, _> = known.map(|hook| (hook.clone(), json!(budget))).collect();
    let name = manifest.map_or("plugin", |manifest| &manifest.name);
    json!({
        "version": 1,
        "plugins": {name: plugin},
        "profiles": {"*": {"plugins": [name]}, PROFILE: {}},
        "budgets": budgets,
        "limits": {"unresponsive": time(super::SUSPENDED), "drain": time(setup.deadline)},
        "closing": {"idle_turn": time(super::SUSPENDED), "idle_session": time(super::SUSPENDED)},
    })
}

/// Returns what the plugin's code has and its manifest does not ask for, each with the key that
/// would ask for it.
pub(super) fn unasked(manifest: &Manifest, hello: &Hello) -> Vec<(String, &'static str)> {
    let Handlers { decides, observes } = hello.handlers.clone().unwrap_or_default();
    let is_asked = |hook: &str| hook == "*" || manifest.hooks.contains_key(hook);
    let observes = observes
        .iter()
        .filter(|_| !manifest.hooks.contains_key("*"));
    let mut unasked = Vec::new();
    for hook in decides
        .iter()
        .chain(observes)
        .filter(|hook| !is_asked(hook))
    {
        unasked.push((format!("a handler for `{hook}`"), "hooks"));
    }
    for kind in provided_kinds(hello) {
        if !manifest.provides.iter().any(|asked| asked == kind) {
            unasked.push((kind.to_owned(), "provides"));
        }
    }
    unasked
}

fn provided_kinds(hello: &Hello) -> Vec<&'static str> {
    let offered = hello.provisions.clone().unwrap_or_default();
    let counts = [
        ("tools", offered.tools.len()),
        (
            "commands",
            offered.commands.len() + offered.subcommands.len(),
        ),
        ("skills", offered.skills.len()),
    ];
    counts
        .into_iter()
        .filter(|it| it.1 > 0)
        .map(|it| it.0)
        .collect()
}

/// Returns the plugin's handlers, with `chosen` in place of a deciding handler for every hook. A
/// plugin that is on no SDK does not name its handlers, and is taken to have all.
fn handlers_of(hello: &Hello, chosen: &[String]) -> Handlers {
    let mut handlers = hello.handlers.clone().unwrap_or_else(|| Handlers {
        decides: Vec::from_iter((hello.lane() != Lane::Observer).then(|| "*".to_owned())),
        observes: vec!["*".to_owned()],
    });
    if let Some(index) = handlers.decides.iter().position(|hook| hook == "*") {
        handlers
            .decides
            .splice(index..=index, chosen.iter().cloned());
    }
    handlers
}

/// Gives each handler every role that its hook has.
fn subscriptions(handlers: &Handlers) -> Map<String, Value> {
    let catalogue = Catalogue::bundled();
    let has = |hooks: &[String], hook: &str| hooks.iter().any(|name| name == hook);
    let mut hooks = Map::new();
    for hook in &handlers.observes {
        hooks.insert(hook.clone(), "observe".into());
    }
    for hook in &handlers.decides {
        let mut roles = catalogue
            .hooks
            .get(hook)
            .map(deciding_roles)
            .unwrap_or_default();
        if roles.is_empty() {
            roles.push("track");
        }
        if has(&handlers.observes, hook) || has(&handlers.observes, "*") {
            roles.push("observe");
        }
        hooks.insert(hook.clone(), json!({"role": roles}));
    }
    hooks
}

fn deciding_roles(hook: &Hook) -> Vec<&'static str> {
    let roles = [
        ("veto", !hook.veto.is_empty()),
        ("transform", hook.transform.is_some()),
    ];
    roles
        .into_iter()
        .filter(|role| role.1)
        .map(|role| role.0)
        .collect()
}
