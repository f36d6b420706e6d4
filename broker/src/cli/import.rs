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

use super::check::LOADED_AT_ONCE;
use crate::{
    Config,
    config::{WRAPPERS, is_glob},
    hermes::{BRIDGE, Hermes, Settings, ShellHook},
    launch::{Description, printable},
};

/// The hooks on which Hermes heeds what a shell hook prints, and the roles that this takes.
const SHELL_ROLES: [(&str, &str); 3] =
    [("pre_tool_call", "[transform, veto]"), ("pre_llm_call", "transform"), ("pre_verify", "veto")];

#[derive(clap::Args)]
pub(super) struct Args {
    /// The interpreter that loads the plugins, if it is not Hermes's own
    #[arg(long)]
    python: Option<PathBuf>,
}

/// A plugin's definition, as lines of YAML.
#[derive(PartialEq)]
struct Definition(Vec<String>);

#[derive(Default)]
struct Imported {
    plugins: IndexMap<String, Definition>,
    profiles: IndexMap<String, Vec<String>>,
    /// By hook, in seconds: what the slowest profile's shell hooks may take together.
    budgets: BTreeMap<String, u64>,
    left: Vec<String>,
}

pub(super) async fn run(hermes: &Hermes, profiles: &[String], args: &Args) -> Result<()> {
    let mut imported = Imported::default();
    for profile in profiles {
        let settings = Settings::read(hermes.profile_home(profile))?;
        imported.profiles.entry(profile.clone()).or_default();

        let names = settings.plugins().into_iter().filter(|name| name != BRIDGE);
        let define =
            async |name: String| (hosted(hermes, profile, &settings, &name, args.python.as_deref()).await, name);
        for (definition, name) in stream::iter(names).map(define).buffered(LOADED_AT_ONCE).collect::<Vec<_>>().await {
            imported.add(profile, &name, &format!("plugin {name}"), definition);
        }

        let mut seconds = BTreeMap::<String, u64>::new();
        for hook in settings.shell_hooks()? {
            let (definition, what) = (shell(hermes, &hook), format!("{} hook `{}`", hook.hook, hook.command));
            if definition.is_ok() && SHELL_ROLES.iter().any(|(name, _)| *name == hook.hook) {
                *seconds.entry(hook.hook.clone()).or_default() += hook.timeout_seconds;
            }
            imported.add(profile, script_name(&hook), &what, definition);
        }
        for (hook, seconds) in seconds {
            // A guard may be asked twice, and the chain gets half of the budget.
            let budget = imported.budgets.entry(hook).or_insert(5);
            *budget = (2 * seconds + 1).max(*budget);
        }
    }
    Ok(write!(io::stdout(), "{}", imported.to_yaml(hermes))?)
}

/// Any text as a YAML scalar that the configuration reads back as it is.
fn quote(text: &str) -> String {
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
    python: Option<&Path>,
) -> Result<Definition> {
    let target = settings.target(name);
    let described = Description::of_enabled(hermes, profile, &target, python).await.context("it cannot be loaded")?;
    if let Some(wrapper) = WRAPPERS.iter().find(|wrapper| described.ignored.iter().any(|it| it.contains(**wrapper))) {
        bail!("it wraps {wrapper}, which a sidecar cannot do, and may be a gate");
    }
    ensure!(!described.hooks.is_empty(), "it registers no hooks");

    let decided = described.deciding_hooks();
    let mut lines = vec![format!("hermes_plugin: {}", quote(&target))];
    lines.extend(python.map(|python| format!("python: {}", quote(&python.to_string_lossy()))));
    lines.push(match decided.is_empty() {
        true => "role: observe".to_owned(),
        false => {
            format!("role: decide    # It could act on {}. If it only watches, write observe.", decided.join(", "))
        }
    });
    if !described.requires_env.is_empty() {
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

fn shell(hermes: &Hermes, hook: &ShellHook) -> Result<Definition> {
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
    /// Profiles that have the same definition share it.
    fn add(&mut self, profile: &str, name: &str, what: &str, definition: Result<Definition>) {
        let definition = match definition {
            Ok(definition) => definition,
            Err(why) => return self.left.push(printable(&format!("{profile}: {what}: {why:#}"))),
        };
        let stem = name.rsplit('/').next().filter(|stem| names::is_valid(stem) && stem.len() < 58).unwrap_or("plugin");
        let mut candidates = (1..).map(|count| if count == 1 { stem.to_owned() } else { format!("{stem}-{count}") });
        let name =
            candidates.find(|name| self.plugins.get(name).is_none_or(|taken| *taken == definition)).unwrap_or_default();
        let listed = self.profiles.entry(profile.to_owned()).or_default();
        listed.extend((!listed.contains(&name)).then(|| name.clone()));
        self.plugins.insert(name, definition);
    }

    fn to_yaml(&self, hermes: &Hermes) -> String {
        let mut yaml = "# Once this is in force, remove these plugins and hooks from Hermes's config.yaml, or each will run twice.\n\
                        # A guard that hangs or crashes now blocks the call. Each gets only the variables in its `env` and `env_from`.\n"
            .to_owned();
        yaml += &format!("version: 1\nhermes_home: {}\n\nplugins:\n", quote(&hermes.root.to_string_lossy()));
        for (name, Definition(lines)) in &self.plugins {
            yaml += &format!("  {name}:\n    {}\n", lines.join("\n    "));
        }
        yaml += "\nprofiles:\n";
        yaml.extend(
            self.profiles.iter().map(|(name, listed)| format!("  {name}:\n    plugins: [{}]\n", listed.join(", "))),
        );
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
