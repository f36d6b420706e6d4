//! Merges the layers of a plugin's keys: a builtin's defaults, the definition, and the amendments.
//!
//! A later layer replaces a key of an earlier one whole. The exceptions are `hooks`, `config` and
//! `env`, whose entries are replaced one by one. A builtin's defaults are an exception in turn:
//! they supply only the keys that the definition lacks.

use crate::{
    builtin::Builtin,
    host::HostKeys,
    reader::{Entry, Map, Reader, optional},
    yaml::Node,
};

/// The keys that may differ between the profiles that one process serves.
const PER_PROFILE_KEYS: [&str; 9] = [
    "hooks",
    "mode",
    "config",
    "fields",
    "capture",
    "breaker",
    "provides",
    "callbacks",
    "time_limit",
];

/// Returns the keys that say what runs. A plugin has one of them, or else only a token.
pub(super) fn program_keys(host: Option<HostKeys>) -> Vec<&'static str> {
    let mut keys = vec!["builtin", "command", "exec"];
    if let Some(host) = host {
        keys.push(host.plugin);
    }
    keys.push("address");
    keys
}

/// Returns every key that a plugin may have.
fn plugin_keys(host: Option<HostKeys>) -> Vec<&'static str> {
    let mut keys = vec!["builtin", "command", "exec"];
    if let Some(host) = host {
        keys.push(host.plugin);
        keys.extend(host.plugin_options);
    }
    keys.extend([
        "address",
        "token",
        "token_file",
        "tls",
        "manifest",
        "source",
        "wrapper",
        "mode",
        "hooks",
        "provides",
        "callbacks",
        "time_limit",
        "config",
        "env",
        "env_from",
        "inherit",
        "cwd",
        "dialect",
        "fields",
        "capture",
        "originals",
        "delivery",
        "shared",
        "overlap",
        "transport",
        "queue",
        "breaker",
    ]);
    keys
}

/// The layers that the operator wrote for one plugin and one profile.
pub(super) struct Layers<'n> {
    definition: Map<'n>,
    /// The amendment under `"*"`, if there is one, comes before the profile's own.
    amendments: Vec<Map<'n>>,
    program_keys: Vec<&'static str>,
    /// The value of `shared`, which only the definition may have.
    pub(super) shared: bool,
}

/// A plugin's keys after all of its layers.
#[derive(Default)]
pub(super) struct Merged<'n> {
    pub(super) keys: Map<'n>,
    pub(super) hooks: Map<'n>,
    pub(super) config: Map<'n>,
    /// The entries of `config` that a later layer has replaced.
    pub(super) replaced_config: Vec<(&'n str, &'n Node)>,
    pub(super) env: Map<'n>,
}

impl<'n> Layers<'n> {
    /// Reads each layer, and reports the keys that it may not have.
    pub(super) fn read(
        reader: &Reader,
        host: Option<HostKeys>,
        definition: Entry<'n>,
        amendments: &[&'n Node],
    ) -> Self {
        let allowed = plugin_keys(host);
        let definition = reader.record(definition.value, &allowed);
        let shared = optional(&definition, "shared", |node| reader.flag(node));

        let mut layers = Self {
            definition,
            amendments: Vec::new(),
            program_keys: program_keys(host),
            shared: shared.unwrap_or(false),
        };
        for node in amendments {
            let amendment = reader.record(node, &allowed);
            layers.check_amendment(reader, &amendment);
            layers.amendments.push(amendment);
        }
        layers
    }

    fn check_amendment(&self, reader: &Reader, amendment: &Map) {
        for (&key, entry) in amendment {
            if key == "shared" {
                reader.report(
                    entry.key,
                    "`shared` applies to all profiles; move it to the plugin's definition",
                );
            } else if self.shared && !PER_PROFILE_KEYS.contains(&key) {
                let remedy = "use `config`, or remove `shared: true`";
                reader.report(
                    entry.key,
                    format!("a shared plugin has one process, so no `{key}` by profile; {remedy}"),
                );
            }
        }
    }

    /// Returns the builtin that is named by the last layer to have the key `builtin`.
    pub(super) fn builtin<'b>(
        &self,
        reader: &Reader,
        builtins: &'b [Builtin],
    ) -> Option<&'b Builtin> {
        let amended = self
            .amendments
            .iter()
            .rev()
            .find_map(|layer| layer.get("builtin"));
        let entry = amended.or(self.definition.get("builtin"))?;

        let choices: Vec<_> = builtins
            .iter()
            .map(|builtin| (builtin.name, builtin))
            .collect();
        reader.choice(entry.value, "builtin", &choices)
    }

    /// Merges the layers over a builtin's `defaults`.
    pub(super) fn merge_over(self, reader: &Reader, defaults: &'n Node) -> Merged<'n> {
        let mut base = reader.map(defaults);
        base.extend(self.definition);

        let mut merged = Merged::default();
        merged.add(reader, base, &self.program_keys);
        for amendment in self.amendments {
            merged.add(reader, amendment, &self.program_keys);
        }
        merged
    }
}

impl<'n> Merged<'n> {
    fn add(&mut self, reader: &Reader, layer: Map<'n>, program_keys: &[&str]) {
        // The keys of each group exclude one another. So a layer that has one of them replaces
        // whichever the earlier layers had: `command` replaces `exec`, for example.
        for group in [program_keys, &["token", "token_file"]] {
            if layer.keys().any(|key| group.contains(key)) {
                self.keys.retain(|key, _| !group.contains(key));
            }
        }

        self.hooks.extend(reader.map_at(&layer, "hooks"));
        for (key, entry) in reader.map_at(&layer, "config") {
            if let Some(replaced) = self.config.insert(key, entry) {
                self.replaced_config.push((key, replaced.value));
            }
        }
        self.env.extend(reader.map_at(&layer, "env"));
        self.keys.extend(layer);
    }
}
