//! `hookwire hermes import`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use hookwire_proto::names;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{check::LOADED_AT_ONCE, twins};
use crate::{
    Config,
    config::{WRAPPERS, is_glob},
    hermes::{BRIDGE, Hermes, Settings, ShellHook},
    launch::{Description, printable},
};

/// The hooks on which Hermes heeds what a shell hook prints, and the roles that this takes.
const SHELL_ROLES: [(&str, &str); 3] =
    [("pre_tool_call", "[transform, veto]"), ("pre_llm_call", "transform"), ("pre_verify", "veto")];
const WHOLE_ENV_FILE: &str = r#"env_from: {file: "{profile_home}/.env", keys: "*"}"#;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The interpreter that loads the plugins, if it is not Hermes's own
    #[arg(long)]
    python: Option<PathBuf>,
}

/// A plugin's definition, as lines of YAML.
#[derive(PartialEq)]
struct Definition(Vec<String>);

/// Who will use what is imported.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// A person, who reads and adapts the result. `python` loads the plugins in place of Hermes's own.
    Review { python: Option<&'a Path> },
    /// `setup`, which puts the result in force unread. So each sidecar gets its profile's whole `.env`, as it had in
    /// Hermes, and a plugin that would lose anything stays where it is.
    Setup,
}

#[derive(Default)]
pub(super) struct Imported {
    plugins: IndexMap<String, Definition>,
    profiles: IndexMap<String, Vec<String>>,
    /// By hook, in seconds: what the slowest profile's shell hooks may take together.
    budgets: BTreeMap<String, u64>,
    /// Those of the other plugins in the same configuration.
    reserved_names: &'static [&'static str],
    /// What cannot move, and why.
    pub(super) left: Vec<String>,
}

pub(super) async fn run(hermes: &Hermes, profiles: &[String], args: &Args) -> Result<()> {
    let mut imported = Imported::new(profiles, &[]);
    imported.add_hooks(hermes, Purpose::Review { python: args.python.as_deref() }).await?;
    let (root, plugins) = (quote(&hermes.root.to_string_lossy()), imported.plugins_yaml());
    Ok(write!(
        io::stdout(),
        "# Once this is in force, remove these plugins and hooks from Hermes's config.yaml, or each will run twice.\n\
         # A guard that hangs or crashes now blocks the call. Each gets only the variables in its `env` and `env_from`.\n\
         version: 1\nhermes_home: {root}\n\nplugins:\n{plugins}\nprofiles:\n{}",
        imported.profiles_yaml()
    )?)
}

/// Any text as a YAML scalar that the configuration reads back as it is.
pub(super) fn quote(text: &str) -> String {
    Value::from(text.replace('$', "$$")).to_string()
}

fn quote_all<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", texts.into_iter().map(|text| quote(text)).collect::<Vec<_>>().join(", "))
}

async fn hosted(
    hermes: &Hermes,
    profile: &str,
    settings: &Settings,
    name: &str,
    purpose: Purpose<'_>,
) -> Result<Definition> {
    let (python, is_setup) = match purpose {
        Purpose::Review { python } => (python, false),
        Purpose::Setup => (None, true),
    };
    let target = settings.target(name);
    let described = Description::of_enabled(hermes, profile, &target, python).await.context("it cannot be loaded")?;
    if let Some(wrapper) = WRAPPERS.iter().find(|wrapper| described.ignored.iter().any(|it| it.contains(**wrapper))) {
        bail!("it wraps {wrapper}, which a sidecar cannot do, and may be a gate");
    }
    ensure!(!described.hooks.is_empty(), "it registers no hooks");
    ensure!(!is_setup || described.ignored.is_empty(), "it would lose: {}", described.ignored.join(", "));

    let decided = described.deciding_hooks();
    let mut lines = vec![format!("hermes_plugin: {}", quote(&target))];
    lines.extend(python.map(|python| format!("python: {}", quote(&python.to_string_lossy()))));
    lines.push(match decided.is_empty() {
        true => "role: observe".to_owned(),
        false => {
            format!("role: decide    # It could act on {}. If it only watches, write observe.", decided.join(", "))
        }
    });
    if is_setup {
        lines.push(WHOLE_ENV_FILE.to_owned());
    } else if !described.requires_env.is_empty() {
        lines.push(format!(
            "env_from: {{file: \"{{profile_home}}/.env\", keys: {}}}",
            quote_all(&described.requires_env)
        ));
    }
    lines.extend(
        (!described.ignored.is_empty()).then(|| format!("# Lost: {}", printable(&described.ignored.join(", ")))),
    );
    Ok(Definition(lines))
}

fn shell(hermes: &Hermes, hook: &ShellHook, purpose: Purpose) -> Result<Definition> {
    ensure!(hook.is_approved, "it has not been approved in Hermes");
    let words = shlex::split(&hook.command).filter(|words| !words.is_empty()).context("its quotes are not closed")?;
    let mut settings = Vec::new();
    let mut subscription = match SHELL_ROLES.iter().find(|(name, _)| *name == hook.hook) {
        Some((_, role)) => format!("role: {role}, deadline: {}s", hook.timeout_seconds),
        None => {
            settings.push(format!("timeout: {}s", hook.timeout_seconds));
            "role: observe".to_owned()
        }
    };
    match hook.matcher.as_deref().map(|matcher| globs(matcher).ok_or(matcher)) {
        Some(Ok(globs)) => subscription += &format!(", tools: {}", quote_all(&globs)),
        Some(Err(matcher)) => settings.push(format!("matcher: {}", quote(matcher))),
        None => {}
    }
    let mut lines = vec![format!("exec: {}", quote_all(&words))];
    lines.extend((!settings.is_empty()).then(|| format!("config: {{{}}}", settings.join(", "))));
    lines.push(format!("hooks: {{{}: {{{subscription}}}}}", Value::from(hook.hook.as_str())));

    // What is printed must pass `check`, so try it.
    let trial =
        format!("version: 1\nprofiles: {}\nplugins:\n it:\n  {}", json!({"*": {"plugins": "it"}}), lines.join("\n  "));
    Config::parse(&trial, &hermes.root.join("-"), crate::config::environment()).map_err(|mistakes| {
        let first = mistakes.0.first().and_then(|line| line.split_once(": ")).map_or("", |(_, words)| words);
        anyhow!("{first}")
    })?;
    lines.extend(matches!(purpose, Purpose::Setup).then(|| WHOLE_ENV_FILE.to_owned()));
    Ok(Definition(lines))
}

/// The globs that mean the same as a regular expression, if any do. The broker can then spare other tools the call.
fn globs(matcher: &str) -> Option<Vec<String>> {
    let glob = |choice: &str| {
        let is_plain = |part: &str| part.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        Some(choice.replace(".*", "*")).filter(|glob| choice.split(".*").all(is_plain) && is_glob(glob))
    };
    matcher.split('|').map(glob).collect()
}

/// What a person would call a shell hook: after its script, or else after its hook.
fn script_name(hook: &ShellHook) -> &str {
    let scripts = hook.command.split(' ').map(Path::new).filter(|word| word.extension().is_some());
    scripts.filter_map(|script| script.file_stem()?.to_str()).find(|stem| names::is_valid(stem)).unwrap_or(&hook.hook)
}

impl Imported {
    /// With nothing in it yet.
    pub(super) fn new(profiles: &[String], reserved_names: &'static [&'static str]) -> Self {
        let profiles = profiles.iter().map(|profile| (profile.clone(), Vec::new())).collect();
        Self { profiles, reserved_names, ..Self::default() }
    }

    /// Adds each profile's hook plugins and shell hooks.
    pub(super) async fn add_hooks(&mut self, hermes: &Hermes, purpose: Purpose<'_>) -> Result<()> {
        for profile in &self.profiles.keys().cloned().collect::<Vec<_>>() {
            let settings = Settings::read(hermes.profile_home(profile))?;
            // `setup` offers the tracer in place of Hermes's Langfuse plugin.
            let is_replaced = |name: &str| matches!(purpose, Purpose::Setup) && twins::is_langfuse(name);
            let names = settings.plugins().into_iter().filter(|name| name != BRIDGE && !is_replaced(name));
            let define = async |name: String| (hosted(hermes, profile, &settings, &name, purpose).await, name);
            for (definition, name) in stream::iter(names).map(define).buffered(LOADED_AT_ONCE).collect::<Vec<_>>().await
            {
                self.add(profile, &name, &format!("plugin {name}"), definition);
            }

            let mut seconds = BTreeMap::<String, u64>::new();
            for hook in settings.shell_hooks()? {
                let (definition, what) =
                    (shell(hermes, &hook, purpose), format!("{} hook `{}`", hook.hook, hook.command));
                if definition.is_ok() && SHELL_ROLES.iter().any(|(name, _)| *name == hook.hook) {
                    *seconds.entry(hook.hook.clone()).or_default() += hook.timeout_seconds;
                }
                self.add(profile, script_name(&hook), &what, definition);
            }
            for (hook, seconds) in seconds {
                // A guard may be asked twice, and the chain gets half of the budget.
                let budget = self.budgets.entry(hook).or_insert(5);
                *budget = (2 * seconds + 1).max(*budget);
            }
        }
        Ok(())
    }

    /// Gives a profile the tracer, with the keys in its `.env`.
    pub(super) fn add_tracer(&mut self, profile: &str) {
        let lines = [
            "builtin: tracer",
            "delivery: durable",
            r#"env_from: {file: "{profile_home}/.env", keys: ["HERMES_LANGFUSE_*", "LANGFUSE_*"]}"#,
        ];
        self.add(profile, "tracer", "the tracer", Ok(Definition(lines.map(str::to_owned).to_vec())));
    }

    /// Profiles that have the same definition share it.
    fn add(&mut self, profile: &str, name: &str, what: &str, definition: Result<Definition>) {
        let definition = match definition {
            Ok(definition) => definition,
            Err(why) => return self.left.push(printable(&format!("{profile}: {what}: {why:#}"))),
        };
        let stem = name.rsplit('/').next().filter(|stem| names::is_valid(stem) && stem.len() < 58).unwrap_or("plugin");
        let mut candidates = (1..).map(|count| if count == 1 { stem.to_owned() } else { format!("{stem}-{count}") });
        let is_free = |name: &String| self.plugins.get(name).is_none_or(|taken| *taken == definition);
        let name =
            candidates.find(|name| is_free(name) && !self.reserved_names.contains(&name.as_str())).unwrap_or_default();
        let listed = self.profiles.entry(profile.to_owned()).or_default();
        listed.extend((!listed.contains(&name)).then(|| name.clone()));
        self.plugins.insert(name, definition);
    }

    /// The entries of the `plugins` section.
    pub(super) fn plugins_yaml(&self) -> String {
        self.plugins
            .iter()
            .map(|(name, Definition(lines))| format!("  {name}:\n    {}\n", lines.join("\n    ")))
            .collect()
    }

    /// The entries of the `profiles` section, and the rest of the file.
    pub(super) fn profiles_yaml(&self) -> String {
        let entry =
            |(name, listed): (&String, &Vec<String>)| format!("  \"{name}\":\n    plugins: [{}]\n", listed.join(", "));
        let mut yaml: String = self.profiles.iter().map(entry).collect();
        if !self.budgets.is_empty() {
            yaml += "\nbudgets:    # Room for Hermes's timeouts. Lower both if the scripts are quick.\n";
            yaml.extend(self.budgets.iter().map(|(hook, seconds)| format!("  {hook}: {seconds}s\n")));
        }
        if !self.left.is_empty() {
            yaml += &format!("\n# What cannot move:\n#   {}\n", self.left.join("\n#   "));
        }
        yaml
    }
}
