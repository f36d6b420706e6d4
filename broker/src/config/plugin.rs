//! One plugin as one profile has it: a builtin's defaults, then its definition, then the profile's amendments.

use std::{collections::BTreeMap, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use hookwire_plugins::{BUILTINS, Builtin, EXEC, Redactor};
use hookwire_proto::{CLOSING_HOOKS, catalogue::Catalogue};
use serde_json::Value;

use super::{
    EnvFile, Filling, Subscription, Template,
    reader::{Entry, Map, Reader, get},
    subscription::SubscriptionReader,
    yaml::{self, Kind, Node},
};
use crate::{decision::BreakerPolicy, delivery::QueueLimits, durable::Retention, hermes::Hermes, link::Lanes};

const KINDS: [&str; 3] = ["builtin", "command", "exec"];
const KEYS: [&str; 14] = [
    "builtin",
    "command",
    "exec",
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
const PER_PROFILE_KEYS: [&str; 5] = ["hooks", "config", "fields", "capture", "breaker"];

pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) program: Program,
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

pub(crate) enum Program {
    Builtin(&'static Builtin),
    Command(Vec<Template>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Unix,
    Tcp,
}

impl Plugin {
    /// The lanes that its subscriptions use.
    pub(crate) fn lanes(&self) -> Lanes {
        let lanes = |it: &Subscription| Lanes { decisions: it.roles.decides(), observer: it.is_observer() };
        self.subscriptions.iter().map(lanes).fold(Lanes::default(), Lanes::union)
    }

    /// Whether it would get a synthetic close, so that its profile's turns must be followed.
    pub(crate) fn hears_closes(&self, catalogue: &Catalogue) -> bool {
        let mut subscriptions = CLOSING_HOOKS.iter().filter_map(|hook| self.subscription(hook, catalogue));
        subscriptions.any(|index| self.subscriptions[index].is_observer())
    }

    /// Its subscription to `hook`: the one that names it, or else `"*"`.
    pub(crate) fn subscription(&self, hook: &str, catalogue: &Catalogue) -> Option<usize> {
        let named = |name: &str| self.subscriptions.iter().position(|subscription| subscription.hook == name);
        named(hook).or_else(|| named("*").filter(|_| catalogue.hooks.get(hook).is_some_and(|hook| !hook.by_name)))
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
        let own = reader.record(definition.value, &KEYS);
        let shared = get(&own, "shared", |node| reader.flag(node)).unwrap_or(false);
        let amendments: Vec<_> = amendments.iter().map(|node| self.amendment(node, shared)).collect();
        let builtin = amendments.iter().rev().chain([&own]).find_map(|keys| keys.get("builtin")).and_then(|entry| {
            let choices: Vec<_> = BUILTINS.iter().map(|builtin| (builtin.name, *builtin)).collect();
            reader.choice(entry.value, "builtin", &choices)
        });
        let defaults = defaults(builtin, definition.key);
        let mut base = reader.map(&defaults);
        base.extend(own);
        let layered = self.layer(std::iter::once(base).chain(amendments));

        let env = self.env(&layered.env);
        let env_from = layered.keys.get("env_from").and_then(|entry| EnvFile::configured(reader, *entry));
        let mut config: serde_json::Map<_, _> =
            layered.config.iter().map(|(key, entry)| ((*key).to_owned(), reader.json(entry.value))).collect();
        let subscriptions =
            SubscriptionReader { reader, catalogue: self.catalogue, redactor: self.redactor, plugin: name };
        let subscriptions = subscriptions.read_all(&layered.hooks, &layered.keys);
        let transports = [("unix", Transport::Unix), ("tcp", Transport::Tcp)];
        let transport = get(&layered.keys, "transport", |node| reader.choice(node, "transport", &transports));
        let (delivery, breaker) = (self.delivery(&layered.keys), self.breaker(&layered.keys));

        let kinds: Vec<_> = layered.keys.iter().filter(|(key, _)| KINDS.contains(key)).collect();
        let [(&kind, how)] = kinds[..] else {
            return reader
                .mistake(definition.key, format!("plugin `{name}` needs exactly one of: {}", KINDS.join(", ")));
        };
        if layered.hooks.is_empty() && (kind != "builtin" || builtin.is_some()) {
            let lines = "    hooks:\n      pre_tool_call: {role: veto}    # or observe, or transform";
            reader
                .report(definition.key, format!("plugin `{name}` has no hooks, so it would never run; add:\n{lines}"));
        }
        let home = self.hermes.profile_home(profile.unwrap_or_default());
        let filling = Filling { profile: profile.unwrap_or_default(), profile_home: &home };
        let command = if kind == "builtin" { Vec::new() } else { self.command(how.value)? };
        if let (Some(program), Some(profile)) = (command.first(), profile)
            && (profile != "*" || program.fixed().is_some())
        {
            self.check_program(how.value, &filling.text(program), env.get("PATH").map(|path| filling.text(path)));
        }
        self.warn_of_missing_scripts(how.value, &command);
        if builtin.is_some_and(|builtin| !builtin.decides) && subscriptions.iter().any(|it| it.roles.decides()) {
            reader.report(how.value, "this builtin only observes; give each of its hooks `role: observe`");
        }
        let launched_with = env
            .values()
            .chain(env_from.iter().map(|from| &from.path))
            .chain(command.iter().filter(|_| kind == "command"));
        if shared && launched_with.into_iter().any(|text| text.fixed().is_none()) {
            reader.report(definition.key, "a shared plugin has one process, so only its `config` can name the profile");
        }

        let program = match kind {
            "builtin" => Program::Builtin(builtin?),
            "command" => Program::Command(command),
            _ => {
                config.insert("command".to_owned(), command.into());
                if !env.contains_key("HERMES_HOME") {
                    config.insert("hermes_home".to_owned(), Template::profile_home().into());
                }
                Program::Builtin(EXEC)
            }
        };
        let config = Value::from(config);
        if let Program::Builtin(builtin) = program
            && let Err(error) = (builtin.check)(&filling.json(&config))
        {
            let at = layered.keys.get("config").map_or(definition.key, |entry| entry.key);
            reader.report(at, format!("the `config` of plugin `{name}` is wrong: {error}"));
        }
        let transport = transport.unwrap_or(Transport::Unix);
        Some(Plugin {
            name: name.to_owned(),
            program,
            env,
            env_from,
            config,
            subscriptions,
            shared,
            transport,
            delivery,
            breaker,
        })
    }

    fn amendment<'n>(&self, node: &'n Node, shared: bool) -> Map<'n> {
        let keys = self.reader.record(node, &KEYS);
        for (key, entry) in &keys {
            if *key == "shared" {
                self.reader.report(entry.key, "`shared` holds for all profiles; move it to the plugin's definition");
            } else if shared && !PER_PROFILE_KEYS.contains(key) {
                let remedy = "use `config`, or remove `shared: true`";
                self.reader
                    .report(entry.key, format!("a shared plugin has one process, so no `{key}` by profile; {remedy}"));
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
            for (key, merged) in
                [("hooks", &mut layered.hooks), ("config", &mut layered.config), ("env", &mut layered.env)]
            {
                merged.extend(get(&layer, key, |node| Some(self.reader.map(node))).unwrap_or_default());
            }
            layered.keys.extend(layer);
        }
        layered
    }

    fn env(&self, variables: &Map) -> BTreeMap<String, Template> {
        const OURS: [&str; 4] = ["HOOKWIRE_ADDRESS", "HOOKWIRE_TOKEN", "HOOKWIRE_PROFILE", "HOOKWIRE_DATA_DIR"];
        let read = |(&name, entry): (&&str, &Entry)| match entry.value.kind {
            _ if OURS.contains(&name) => self.reader.mistake(entry.key, format!("the broker sets `{name}`; remove it")),
            _ if name.is_empty() || name.contains(['=', '\0']) => {
                self.reader.mistake(entry.key, "this cannot name a variable; write `NAME: value`")
            }
            Kind::Null => Some((name.to_owned(), Template::default())),
            _ => Some((name.to_owned(), self.reader.template(entry.value)?)),
        };
        variables.iter().filter_map(read).collect()
    }

    fn command(&self, node: &Node) -> Option<Vec<Template>> {
        let reader = self.reader;
        match (&node.kind, reader.list(node)) {
            (Kind::Scalar { text, .. }, _) if text.contains(' ') => {
                reader.mistake(node, "no shell splits this; write the words as a list, as in `[node, plugin.js]`")
            }
            (_, []) => reader.mistake(node, "name a program, as in `[node, plugin.js]`"),
            (_, words) => {
                let read = |word| Some(reader.template(word)?.expand_tilde(reader.environment));
                words.iter().map(read).collect::<Vec<_>>().into_iter().collect()
            }
        }
    }

    fn check_program(&self, at: &Node, program: &str, own_path: Option<String>) {
        let is_executable =
            |path: &Path| path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
        let path = own_path.or_else(|| self.reader.environment.get("PATH").cloned()).unwrap_or("/bin:/usr/bin".into());
        let local = self.folder.join(program);
        let problem = match program.contains('/') {
            true if is_executable(&local) => return,
            false if path.split(':').any(|folder| is_executable(&self.folder.join(folder).join(program))) => return,
            true if local.is_file() => format!("is not executable; run `chmod +x {}`", local.display()),
            true => format!("was not found at {}; install it, or correct the path", local.display()),
            false if local.is_file() => {
                format!("was not found on PATH; write `./{program}` for the file in this folder")
            }
            false => "was not found on PATH; install it, or give its path".to_owned(),
        };
        self.reader.report(at, format!("program `{}` {problem}", program.escape_debug()));
    }

    /// `sh` exits 2 for a script that it cannot find, and so would block every call.
    fn warn_of_missing_scripts(&self, at: &Node, command: &[Template]) {
        let is_script = |word: &String| {
            !word.contains(' ') && [".sh", ".py", ".js", ".mjs", ".rb", ".pl"].iter().any(|end| word.ends_with(end))
        };
        if let Some(script) = command.get(1).and_then(Template::fixed).filter(is_script)
            && !self.folder.join(&script).exists()
        {
            self.reader.warn(at, format!("the script {} does not exist", self.folder.join(script).display()));
        }
    }

    fn delivery(&self, keys: &Map) -> Delivery {
        let (reader, queue) = (self.reader, self.reader.section(keys, "queue", &["events", "bytes", "age"]));
        let limits = |default: QueueLimits| QueueLimits {
            events: get(&queue, "events", |node| reader.count(node)).map_or(default.events, u64::from),
            bytes: get(&queue, "bytes", |node| reader.bytes(node)).unwrap_or(default.bytes),
        };
        if get(keys, "delivery", |node| reader.choice(node, "delivery", &[("memory", false), ("durable", true)]))
            == Some(true)
        {
            let default = Retention::default();
            let age = get(&queue, "age", |node| reader.duration(node)).unwrap_or(default.age);
            return Delivery::Durable(Retention { limits: limits(default.limits), age });
        }
        if let Some(age) = queue.get("age") {
            reader.report(age.key, "only a durable queue has an `age`; add `delivery: durable`, or remove it");
        }
        Delivery::Memory(limits(QueueLimits::default()))
    }

    fn breaker(&self, keys: &Map) -> BreakerPolicy {
        let (reader, default) = (self.reader, BreakerPolicy::default());
        let breaker = reader.section(keys, "breaker", &["failures", "cooldown"]);
        BreakerPolicy {
            failures: get(&breaker, "failures", |node| reader.count(node)).unwrap_or(default.failures),
            cooldown: get(&breaker, "cooldown", |node| reader.duration(node)).unwrap_or(default.cooldown),
        }
    }
}

/// A builtin's defaults, as if they were written at `at`.
fn defaults(builtin: Option<&Builtin>, at: &Node) -> Node {
    fn renumber(node: &mut Node, number: usize) {
        node.number = number;
        match &mut node.kind {
            Kind::List(items) => items.iter_mut().for_each(|item| renumber(item, number)),
            Kind::Map(entries) => {
                entries.iter_mut().flat_map(|(key, value)| [key, value]).for_each(|it| renumber(it, number))
            }
            Kind::Null | Kind::Scalar { .. } => {}
        }
    }
    let mut defaults = yaml::parse(builtin.map_or("", |builtin| builtin.defaults)).expect("each builtin is tested");
    renumber(&mut defaults, at.number);
    defaults
}
