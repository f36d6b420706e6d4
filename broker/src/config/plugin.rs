//! One plugin as one profile has it: a builtin's defaults, then its definition, then the profile's amendments.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use hookwire_plugins::{BUILTINS, Builtin, Redactor};
use hookwire_proto::{CLOSING_HOOKS, catalogue::Catalogue, v1::Registration};
use serde_json::Value;

use super::{
    EnvFile, Filling, Program, Subscription, Template,
    program::KINDS,
    reader::{Entry, Map, Reader, get},
    subscription::SubscriptionReader,
    yaml::{self, Kind, Node},
};
use crate::{
    decision::BreakerPolicy, delivery::QueueLimits, durable::Retention, hermes::Hermes, link::Lanes,
};

const KEYS: &[&str] = &[
    "builtin",
    "command",
    "exec",
    "hermes_plugin",
    "python",
    "role",
    "ignore",
    "address",
    "token",
    "token_file",
    "tls",
    "wrapper",
    "mode",
    "hooks",
    "config",
    "env",
    "env_from",
    "fields",
    "capture",
    "delivery",
    "shared",
    "transport",
    "queue",
    "breaker",
];
/// What may differ between the profiles that one process serves.
const PER_PROFILE_KEYS: [&str; 6] = ["hooks", "mode", "config", "fields", "capture", "breaker"];

#[derive(Clone)]
pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) program: Program,
    /// The words that go before its program.
    pub(crate) wrapper: Vec<Template>,
    pub(crate) env: BTreeMap<String, Template>,
    pub(crate) env_from: Option<EnvFile>,
    /// An object whose strings are templates.
    pub(crate) config: Value,
    pub(crate) subscriptions: Vec<Subscription>,
    pub(crate) shared: bool,
    pub(crate) transport: Transport,
    pub(crate) delivery: Delivery,
    pub(crate) breaker: BreakerPolicy,
}

/// Where an observer's events wait.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    Memory(QueueLimits),
    Durable(Retention),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Unix,
    Tcp,
}

impl Plugin {
    /// With only those implied subscriptions that its code has asked for. Until it has said, one that decides counts as a
    /// guard on `pre_tool_call`, so that a failure to load blocks, and an observer is kept everything.
    pub(crate) fn as_registered(
        self: &Arc<Self>,
        registration: Option<&Registration>,
    ) -> Arc<Self> {
        let holds = |it: &&Subscription| match registration {
            _ if !it.is_implied => true,
            Some(registration) => it.hook != "*" && registration.hooks.contains(&it.hook),
            None => it.hook == "*" || (it.hook == "pre_tool_call" && it.roles.veto),
        };
        if self.subscriptions.iter().all(|it| holds(&it)) {
            return Arc::clone(self);
        }
        Arc::new(Self {
            subscriptions: self.subscriptions.iter().filter(holds).cloned().collect(),
            ..Self::clone(self)
        })
    }

    /// The lanes that its subscriptions use.
    pub(crate) fn lanes(&self) -> Lanes {
        let lanes = |it: &Subscription| Lanes {
            decisions: it.roles.decides(),
            observer: it.is_observer(),
        };
        self.subscriptions
            .iter()
            .map(lanes)
            .fold(Lanes::default(), Lanes::union)
    }

    /// Whether it would get a synthetic close, so that its profile's turns must be followed.
    pub(crate) fn hears_closes(&self, catalogue: &Catalogue) -> bool {
        let mut subscriptions = CLOSING_HOOKS
            .iter()
            .filter_map(|hook| self.subscription(hook, catalogue));
        subscriptions.any(|index| self.subscriptions[index].is_observer())
    }

    /// Its subscription to `hook`: the one that names it, or else `"*"`.
    pub(crate) fn subscription(&self, hook: &str, catalogue: &Catalogue) -> Option<usize> {
        let named = |name: &str| {
            self.subscriptions
                .iter()
                .position(|subscription| subscription.hook == name)
        };
        named(hook).or_else(|| {
            named("*").filter(|_| catalogue.hooks.get(hook).is_some_and(|hook| !hook.by_name))
        })
    }
}

/// A plugin's keys after all its layers.
#[derive(Default)]
struct Layered<'n> {
    keys: Map<'n>,
    hooks: Map<'n>,
    config: Map<'n>,
    env: Map<'n>,
}

/// A plugin as far as it has been read before its program.
pub(super) struct Draft<'a> {
    pub(super) name: &'a str,
    pub(super) at: &'a Node,
    /// `None` for a plugin that no profile lists.
    profile: Option<&'a str>,
    pub(super) filling: Filling<'a>,
    pub(super) keys: Map<'a>,
    pub(super) builtin: Option<&'static Builtin>,
    pub(super) has_hooks: bool,
    pub(super) subscriptions: Vec<Subscription>,
    pub(super) env: BTreeMap<String, Template>,
    pub(super) written_config: Map<'a>,
    pub(super) config: serde_json::Map<String, Value>,
}

impl Draft<'_> {
    pub(super) fn will_run(&self) -> bool {
        self.profile.is_some()
    }

    /// Whether the plugin will run, and it is known what this path will then be.
    pub(super) fn must_exist(&self, path: &Template) -> bool {
        self.profile
            .is_some_and(|profile| profile != "*" || path.fixed().is_some())
    }
}

pub(super) struct PluginReader<'a> {
    pub(super) reader: &'a Reader<'a>,
    pub(super) catalogue: &'a Catalogue,
    pub(super) redactor: &'a Arc<Redactor>,
    pub(super) folder: &'a Path,
    pub(super) hermes: &'a Hermes,
}

impl PluginReader<'_> {
    /// `profile` is `None` for a plugin that no profile lists, whose program need not exist.
    pub(super) fn read(
        &self,
        name: &str,
        definition: Entry,
        amendments: &[&Node],
        profile: Option<&str>,
    ) -> Option<Plugin> {
        let reader = self.reader;
        let own = reader.record(definition.value, KEYS);
        let shared = get(&own, "shared", |node| reader.flag(node)).unwrap_or(false);
        let amendments: Vec<_> = amendments
            .iter()
            .map(|node| self.amendment(node, shared))
            .collect();
        let builtin = amendments
            .iter()
            .rev()
            .chain([&own])
            .find_map(|keys| keys.get("builtin"))
            .and_then(|entry| {
                let choices: Vec<_> = BUILTINS
                    .iter()
                    .map(|builtin| (builtin.name, *builtin))
                    .collect();
                reader.choice(entry.value, "builtin", &choices)
            });
        let defaults = defaults(builtin, definition.key);
        let mut base = reader.map(&defaults);
        base.extend(own);
        let Layered {
            keys,
            hooks,
            config,
            env,
        } = self.layer(std::iter::once(base).chain(amendments));

        let env_from = keys
            .get("env_from")
            .and_then(|entry| EnvFile::configured(reader, *entry));
        let transports = [("unix", Transport::Unix), ("tcp", Transport::Tcp)];
        let transport = get(&keys, "transport", |node| {
            reader.choice(node, "transport", &transports)
        });
        let (delivery, breaker) = (self.delivery(&keys), self.breaker(&keys));
        let subscriptions = SubscriptionReader {
            reader,
            catalogue: self.catalogue,
            redactor: self.redactor,
            plugin: name,
        };
        let home = self.hermes.profile_home(profile.unwrap_or_default());
        let mut draft = Draft {
            name,
            at: definition.key,
            profile,
            filling: Filling {
                profile: profile.unwrap_or_default(),
                profile_home: &home,
            },
            builtin,
            has_hooks: !hooks.is_empty() || keys.contains_key("role"),
            subscriptions: subscriptions.read_all(&hooks, &keys),
            env: self.env(&env),
            config: config
                .iter()
                .map(|(key, entry)| ((*key).to_owned(), reader.json(entry.value)))
                .collect(),
            written_config: config,
            keys,
        };
        let wrapper =
            get(&draft.keys, "wrapper", |node| self.command(node, &draft)).unwrap_or_default();
        let program = self.program(&mut draft)?;

        let mut variables = draft
            .env
            .values()
            .chain(&wrapper)
            .chain(env_from.iter().map(|from| &from.path));
        if shared && (program.names_the_profile() || variables.any(|text| text.fixed().is_none())) {
            let why = match program {
                Program::Hosted(_) => {
                    "a Hermes plugin needs a process for each profile; remove `shared`"
                }
                _ => "a shared plugin has one process, so only its `config` can name the profile",
            };
            reader.report(definition.key, why);
        }
        Some(Plugin {
            name: name.to_owned(),
            program,
            wrapper,
            env: draft.env,
            env_from,
            config: draft.config.into(),
            subscriptions: draft.subscriptions,
            shared,
            transport: transport.unwrap_or(Transport::Unix),
            delivery,
            breaker,
        })
    }

    fn amendment<'n>(&self, node: &'n Node, shared: bool) -> Map<'n> {
        let keys = self.reader.record(node, KEYS);
        for (key, entry) in &keys {
            if *key == "shared" {
                self.reader.report(
                    entry.key,
                    "`shared` holds for all profiles; move it to the plugin's definition",
                );
            } else if shared && !PER_PROFILE_KEYS.contains(key) {
                let remedy = "use `config`, or remove `shared: true`";
                self.reader.report(
                    entry.key,
                    format!("a shared plugin has one process, so no `{key}` by profile; {remedy}"),
                );
            }
        }
        keys
    }

    fn layer<'n>(&self, layers: impl Iterator<Item = Map<'n>>) -> Layered<'n> {
        let mut layered = Layered::default();
        for layer in layers {
            if KINDS.iter().any(|kind| layer.contains_key(kind)) {
                layered.keys.retain(|key, _| !KINDS.contains(key));
            }
            if layer.contains_key("token") || layer.contains_key("token_file") {
                layered.keys.retain(|key, _| !key.starts_with("token"));
            }
            for (key, merged) in [
                ("hooks", &mut layered.hooks),
                ("config", &mut layered.config),
                ("env", &mut layered.env),
            ] {
                merged.extend(
                    get(&layer, key, |node| Some(self.reader.map(node))).unwrap_or_default(),
                );
            }
            layered.keys.extend(layer);
        }
        layered
    }

    fn env(&self, variables: &Map) -> BTreeMap<String, Template> {
        const OURS: [&str; 4] = [
            "HOOKWIRE_ADDRESS",
            "HOOKWIRE_TOKEN",
            "HOOKWIRE_PROFILE",
            "HOOKWIRE_DATA_DIR",
        ];
        let read = |(&name, entry): (&&str, &Entry)| match entry.value.kind {
            _ if OURS.contains(&name) => self
                .reader
                .mistake(entry.key, format!("the broker sets `{name}`; remove it")),
            _ if name.is_empty() || name.contains(['=', '\0']) => self.reader.mistake(
                entry.key,
                "this cannot name a variable; write `NAME: value`",
            ),
            Kind::Null => Some((name.to_owned(), Template::default())),
            _ => Some((name.to_owned(), self.reader.template(entry.value)?)),
        };
        variables.iter().filter_map(read).collect()
    }

    fn delivery(&self, keys: &Map) -> Delivery {
        let (reader, queue) = (
            self.reader,
            self.reader
                .section(keys, "queue", &["events", "bytes", "age"]),
        );
        let limits = |default: QueueLimits| QueueLimits {
            events: get(&queue, "events", |node| reader.count(node))
                .map_or(default.events, u64::from),
            bytes: get(&queue, "bytes", |node| reader.bytes(node)).unwrap_or(default.bytes),
        };
        if get(keys, "delivery", |node| {
            reader.choice(node, "delivery", &[("memory", false), ("durable", true)])
        }) == Some(true)
        {
            let default = Retention::default();
            let age = get(&queue, "age", |node| reader.duration(node)).unwrap_or(default.age);
            return Delivery::Durable(Retention {
                limits: limits(default.limits),
                age,
            });
        }
        if let Some(age) = queue.get("age") {
            reader.report(
                age.key,
                "only a durable queue has an `age`; add `delivery: durable`, or remove it",
            );
        }
        Delivery::Memory(limits(QueueLimits::default()))
    }

    fn breaker(&self, keys: &Map) -> BreakerPolicy {
        let (reader, default) = (self.reader, BreakerPolicy::default());
        let breaker = reader.section(keys, "breaker", &["failures", "cooldown"]);
        BreakerPolicy {
            failures: get(&breaker, "failures", |node| reader.count(node))
                .unwrap_or(default.failures),
            cooldown: get(&breaker, "cooldown", |node| reader.duration(node))
                .unwrap_or(default.cooldown),
        }
    }
}

/// A builtin's defaults, as if they were written at `at`.
fn defaults(builtin: Option<&Builtin>, at: &Node) -> Node {
    fn renumber(node: &mut Node, number: usize) {
        node.number = number;
        match &mut node.kind {
            Kind::List(items) => items.iter_mut().for_each(|item| renumber(item, number)),
            Kind::Map(entries) => entries
                .iter_mut()
                .flat_map(|(key, value)| [key, value])
                .for_each(|it| renumber(it, number)),
            Kind::Null | Kind::Scalar { .. } => {}
        }
    }
    let mut defaults = yaml::parse(builtin.map_or("", |builtin| builtin.defaults))
        .expect("each builtin is tested");
    renumber(&mut defaults, at.number);
    defaults
}
