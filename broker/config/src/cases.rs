//! Makes the configuration with which `hookwire test` judges a file of cases, and the one with
//! which `hookwire replay --diff` judges past events.

use std::{collections::HashSet, path::Path, sync::Arc};

use hookwire_core::{plugin::Plugin, routing::RoutingConfig};
use hookwire_proto::names;

use crate::{
    canary,
    config::Config,
    listen::Listen,
    loader::syntax_mistake,
    mistakes::Mistakes,
    reader::{Map, Reader},
    store::Store,
    yaml,
};

impl Config {
    /// Returns this configuration with the cases in `source`, the text of the file at `path`, as
    /// its canaries, and with [only the plugins](Self::with_deciders_of) that decide those.
    pub fn for_cases(self, source: &str, path: &Path) -> Result<Self, Mistakes> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let root = yaml::parse(source).map_err(|error| syntax_mistake(source, path, &error))?;
        let reader = Reader::new(&self.environment, &self.folder);
        let list = reader.list(&root);
        if list.is_empty() {
            reader.report(
                &root,
                "the file has no case; write `- {command: git push -f, expect: block}`",
            );
        }
        let catalogue = &self.routing.catalogue;
        let canaries = canary::read_all(&reader, list, catalogue, &*self.host, &self.host_home);
        // A misspelt profile is judged as an unlisted one, and may pass for the wrong reason.
        let routing = &self.routing;
        let is_meant = |profile: &String| {
            let can_only_be_unlisted = profile == "default" || routing.profiles.is_empty();
            routing.profiles.contains_key(profile)
                || (self.routing.lists_every_profile && can_only_be_unlisted)
        };
        let mut warnings = Vec::new();
        for canary in &canaries {
            let profile = &canary.event.profile;
            if !is_meant(profile) {
                let listed = self.routing.profiles.keys().map(String::as_str);
                let warning = names::unknown("profile", profile, listed);
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        let mistakes = reader.mistakes.messages(path, source);
        if !mistakes.is_empty() {
            return Err(Mistakes(mistakes));
        }

        let events = canaries.iter().map(|canary| &canary.event);
        let profiles: HashSet<&str> = events.clone().map(|event| event.profile.as_str()).collect();
        let hooks: HashSet<&str> = events.map(|event| event.hook.as_str()).collect();
        let mut config = self.with_deciders_of(|hook| hooks.contains(hook));
        // What becomes of an unlisted profile depends on what the listed ones guard.
        let listed = &mut Arc::make_mut(&mut config.routing).profiles;
        if profiles.iter().all(|name| listed.contains_key(*name)) {
            listed.retain(|name, _| profiles.contains(name.as_str()));
        }
        config.warnings.extend(warnings);
        Ok(Self { canaries, ..config })
    }

    /// Returns this configuration with only the plugins that the host waits for on a hook that
    /// `is_wanted`. The result can run beside the real broker: it has no port and no shared store.
    pub fn with_deciders_of(self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let decides = |plugin: &Arc<Plugin>| {
            let mut subscriptions = plugin.subscriptions.iter();
            subscriptions.any(|it| it.is_awaited() && is_wanted(&it.hook))
        };
        let mut routing = RoutingConfig::clone(&self.routing);
        let listed = routing.profiles.values_mut();
        for plugins in listed.chain([&mut routing.every_profile]) {
            plugins.retain(decides);
        }
        let listen = Listen::read(&Reader::new(&self.environment, &self.folder), &Map::new());
        Self {
            routing: Arc::new(routing),
            listen,
            store: Store::Embedded,
            ..self
        }
    }
}
