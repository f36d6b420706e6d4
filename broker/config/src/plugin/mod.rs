//! Reads one entry of `plugins` as one profile has it.
//!
//! [`PluginReader::read`] takes these steps:
//!
//! 1. `layers` merges a builtin's defaults, the definition and the profile's amendments.
//! 2. `settings` and `subscription` read the keys that any plugin may have, and `packaged` checks
//!    them against the plugin's manifest.
//! 3. `program` decides what kind of plugin it is. `command`, `remote`, `bundled` or the host then
//!    reads the keys of that kind.

mod bundled;
mod command;
mod filters;
mod guards;
mod layers;
mod packaged;
mod program;
mod remote;
mod roles;
mod settings;
mod subscription;

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use hookwire_core::{
    plugin::Plugin,
    program::Program,
    redactors::Redactors,
    template::{Placeholders, Template},
};
use hookwire_proto::catalogue::Catalogue;

use crate::{
    builtin::{Builtin, BuiltinNeeds},
    draft::PluginDraft,
    host::HostConfig,
    manifest::Manifest,
    reader::{Entry, Map, Reader, optional},
    yaml::Node,
};
use subscription::SubscriptionReader;

/// Everything outside a plugin's own entry that is needed to read it.
pub(crate) struct PluginReader<'a> {
    pub(crate) reader: &'a Reader<'a>,
    pub(crate) builtins: &'a [Builtin],
    pub(crate) host: &'a dyn HostConfig,
    pub(crate) host_home: &'a Path,
    pub(crate) catalogue: &'a Catalogue,
    pub(crate) redactors: &'a Arc<Redactors>,
    /// Each `config` that a builtin has found valid, as JSON after the builtin's name, with its
    /// needs. Rules that many profiles have are thus compiled once.
    pub(crate) valid_configs: RefCell<HashMap<String, Rc<BuiltinNeeds>>>,
    /// Each manifest that has been read, or else what is wrong with it, by its path.
    pub(crate) manifests: RefCell<HashMap<PathBuf, Result<Rc<Manifest>, String>>>,
}

impl PluginReader<'_> {
    /// Reads the plugin called `name` for `profile`, with that profile's `amendments`.
    ///
    /// `profile` is `None` for a plugin that no profile lists. Such a plugin is read only for its
    /// mistakes, and its program and secrets need not exist.
    pub(crate) fn read(
        &self,
        name: &str,
        definition: Entry,
        amendments: &[&Node],
        profile: Option<&str>,
    ) -> Option<Plugin> {
        let reader = self.reader;
        let written = layers::Layers::read(reader, self.host.keys(), definition, amendments);
        let shared = written.shared;
        let builtin = written.builtin(reader, self.builtins);
        let defaults = bundled::defaults(reader, builtin, definition.key);
        let merged = written.merge_over(reader, &defaults);

        // These are read before the program, so that their mistakes are reported even if it fails.
        let env_from = settings::env_from(reader, &merged.keys);
        let inherit = settings::inherit(reader, &merged.keys);
        let transport = settings::transport(reader, &merged.keys);
        let delivery = settings::delivery(reader, &merged.keys);
        let breaker = settings::breaker(reader, &merged.keys);
        let grants = settings::grants(reader, &merged.keys);
        let may_overlap = optional(&merged.keys, "overlap", |node| reader.flag(node));
        // Only people and `hookwire remove` have a use for this key.
        optional(&merged.keys, "source", |node| reader.literal(node));

        let mut draft = self.draft(name, definition.key, profile, merged);
        let manifest = packaged::read(self, &mut draft);
        let wrapper = optional(&draft.keys, "wrapper", |node| command::read(node, &draft));
        let program = program::read(self, builtin, &mut draft)?;

        let plugin = Plugin {
            name: name.to_owned(),
            program,
            wrapper: wrapper.unwrap_or_default(),
            folder: draft.folder,
            env: draft.env,
            env_from,
            inherit,
            config: draft.config.into(),
            subscriptions: draft.subscriptions,
            enforces_no_rule: draft.enforces_no_rule,
            grants,
            shared,
            may_overlap: may_overlap
                .or(manifest.as_ref().and_then(|it| it.overlap))
                .unwrap_or(true),
            transport,
            delivery,
            breaker,
        };
        if shared {
            self.check_can_be_shared(definition.key, &plugin);
        }
        if let Some(manifest) = manifest {
            packaged::check_variables(self, definition.key, &manifest, &plugin);
        }
        Some(plugin)
    }

    /// Reads the parts of the plugin on which its program depends.
    fn draft<'a>(
        &'a self,
        name: &'a str,
        at: &'a Node,
        profile: Option<&'a str>,
        merged: layers::Merged<'a>,
    ) -> PluginDraft<'a> {
        let profile_name = profile.unwrap_or_default();
        let profile_home = self.host.profile_home(self.host_home, profile_name);
        let subscriptions = self.subscription_reader(name, &merged.keys);

        PluginDraft {
            reader: self.reader,
            host_home: self.host_home,
            name,
            at,
            profile,
            placeholders: Placeholders::new(profile_name, &profile_home),
            has_hooks: !merged.hooks.is_empty()
                || merged.keys.contains_key("role")
                || !self.reader.list_at(&merged.keys, "provides").is_empty(),
            runs_in_event_folder: optional(&merged.keys, "cwd", |node| {
                self.reader.choice(node, "folder", &[("event", ())])
            })
            .is_some(),
            subscriptions: subscriptions.read_all(&merged.hooks),
            env: settings::env(self.reader, &merged.env),
            config: self.reader.json_object(&merged.config),
            folder: None,
            enforces_no_rule: false,
            written_config: merged.config,
            replaced_config: merged.replaced_config,
            keys: merged.keys,
        }
    }

    fn subscription_reader<'a>(&'a self, name: &'a str, keys: &'a Map) -> SubscriptionReader<'a> {
        SubscriptionReader {
            reader: self.reader,
            catalogue: self.catalogue,
            redactors: self.redactors,
            plugin_name: name,
            plugin_keys: keys,
        }
    }

    /// One process can serve several profiles only if its launch is the same for all of them.
    fn check_can_be_shared(&self, at: &Node, plugin: &Plugin) {
        if let (Program::Hosted(_), Some(keys)) = (&plugin.program, self.host.keys()) {
            let host = keys.host_name;
            self.reader.report(
                at,
                format!("a {host} plugin needs a process for each profile; remove `shared`"),
            );
            return;
        }

        let varies = |template: &Template| template.fixed().is_none();
        let launch_varies = plugin.program.depends_on_profile()
            || plugin.env.values().any(varies)
            || plugin.wrapper.iter().any(varies)
            || plugin.env_from.iter().any(|file| varies(&file.path));
        if launch_varies {
            self.reader.report(
                at,
                "a shared plugin has one process, so only its `config` can name the profile",
            );
        }
    }
}
