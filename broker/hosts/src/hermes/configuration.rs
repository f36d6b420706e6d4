//! The keys that Hermes adds to `hookwire.yaml`: `hermes_home`, and `hermes_plugin` with its
//! options.
//!
//! A `hermes_plugin` is a plugin that was written for Hermes's own plugin API. This module builds
//! the command line of the Python package `hookwire_host`, which runs such a plugin as a sidecar.
//! Reading the configuration never loads the plugin's code.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use hookwire_config::{
    Config, HostConfig, HostKeys, Loader, Mistakes, PluginDraft, environment, yaml::Node,
};
use hookwire_core::{
    program::Hosted,
    template::{Environment, Template},
};
use serde_json::json;

use super::{Hermes, installation::HOME_VARIABLE, library::Library, manifest::Manifest};

/// Hermes's middleware that wraps a whole call. A sidecar cannot run it, so a plugin that registers
/// one must list it under `ignore`.
pub(super) const WRAPPERS: [&str; 2] = ["tool_execution", "llm_execution"];

/// The values of `dialect`: the versions of Hermes that read a hook's reply differently.
pub(super) const DIALECTS: [&str; 2] = ["hermes-0.19", "hermes-0.22"];

const KEYS: HostKeys = HostKeys {
    host_name: "Hermes",
    home: "hermes_home",
    plugin: "hermes_plugin",
    plugin_options: &["python", "role", "ignore"],
};

/// Tells the configuration's [`Loader`] about Hermes.
pub struct HermesConfig {
    /// The path of our own command.
    hookwire: PathBuf,
}

impl HermesConfig {
    /// Returns the keys of Hermes for the running `hookwire` command.
    ///
    /// The command's path is taken now, and not at each reload. Once an upgrade has replaced the
    /// file, Linux reports a path that no longer exists.
    pub fn new() -> Self {
        Self {
            hookwire: std::env::current_exe().unwrap_or_else(|_| "hookwire".into()),
        }
    }

    /// Returns the words that start a Python interpreter for the plugin.
    fn interpreter(&self, target: &Node, draft: &PluginDraft) -> Option<Vec<Template>> {
        if let Some(entry) = draft.keys.get("python") {
            let python = draft.reader.path(entry.value)?;
            draft.check_program(entry.value, &python);
            return Some(vec![python]);
        }

        // An update of Hermes replaces its interpreter. So the command line names only the `hermes`
        // command, and `hookwire hermes-python` looks up the interpreter at each start.
        if let Some(hermes) = hermes_at(draft.host_home).command(draft.reader.environment) {
            return Some(vec![
                path_word(&self.hookwire),
                Template::plain("hermes-python"),
                path_word(&hermes),
            ]);
        }

        let python = Template::plain("python3");
        draft.check_program(target, &python);
        Some(vec![python])
    }

    /// Returns the interpreter's arguments that start `hookwire_host`.
    fn host_package(&self) -> Vec<Template> {
        match Library::beside(&self.hookwire) {
            Some(library) => vec![path_word(&library.host_script())],
            None => vec![Template::plain("-m"), Template::plain("hookwire_host")],
        }
    }
}

impl Default for HermesConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl HostConfig for HermesConfig {
    fn keys(&self) -> Option<HostKeys> {
        Some(KEYS)
    }

    /// Returns the home that was named, which may be that of any profile. [`Hermes::find`] gives
    /// the installation for it.
    fn home(&self, configured: Option<PathBuf>, environment: &Environment) -> PathBuf {
        let hermes = Hermes::find(configured, environment);
        hermes.profile_home(&hermes.current)
    }

    fn profile_home(&self, host_home: &Path, profile: &str) -> PathBuf {
        hermes_at(host_home).profile_home(profile)
    }

    fn profile_names(&self, host_home: &Path) -> Vec<String> {
        // `doctor` reports a home whose profiles cannot be listed.
        hermes_at(host_home).list_profiles().unwrap_or_default()
    }

    fn read_plugin(&self, node: &Node, draft: &mut PluginDraft) -> Option<Hosted> {
        let written = draft.reader.path(node)?;
        if !draft.has_hooks {
            report_no_role(&written, draft);
        }
        let target = resolve_target(written, node, draft);

        let mut runner = self.interpreter(node, draft)?;
        runner.extend(self.host_package());
        runner.extend(runner_options(draft));

        set_default(draft, HOME_VARIABLE, Template::profile_home());
        // The plugin is launched in the folder of hookwire.yaml. Without this variable, Python
        // would let a file in that folder stand in for a module.
        set_default(draft, "PYTHONSAFEPATH", Template::plain("1"));
        Some(Hosted { runner, target })
    }

    /// Has the builtin `exec` set `HERMES_HOME` for the shell hook, unless the operator sets it.
    /// The value goes through `config`, because a shared plugin has one environment for all
    /// profiles.
    fn prepare_shell_hook(&self, draft: &mut PluginDraft) {
        if !draft.env.contains_key(HOME_VARIABLE) {
            let profile_home = Template::profile_home().into();
            draft.config.insert("hermes_home".to_owned(), profile_home);
        }
        if let Some(dialect) = read_dialect(draft) {
            draft.config.insert("dialect".to_owned(), dialect.into());
        }
    }
}

/// Returns a configuration whose only plugin is the Hermes plugin `target`, for every profile. With
/// it, the plugin can be loaded to see what it registers.
pub(super) fn hosting(
    hermes: &Hermes,
    target: &str,
    python: Option<&Path>,
) -> Result<Config, Mistakes> {
    // The loader would take `${` in a path for a variable.
    let escape = |text: &str| text.replace('$', "$$");

    let mut plugin = json!({
        "hermes_plugin": escape(target),
        "role": "observe",
        "ignore": WRAPPERS,
        "env_from": {"file": "{profile_home}/.env", "keys": "*", "format": "dotenv"},
    });
    if let Some(python) = python {
        plugin["python"] = escape(&python.to_string_lossy()).into();
    }
    let document = json!({
        "version": 1,
        "hermes_home": escape(&hermes.root.to_string_lossy()),
        "plugins": {"it": plugin},
        "profiles": {"*": {"plugins": "it"}},
    });

    // The file does not exist. Its path only makes relative paths start in the current folder.
    let path = std::env::current_dir().unwrap_or_default().join("-");
    let loader = Loader::new(Vec::new(), Arc::new(HermesConfig::new()));
    loader.parse(&document.to_string(), &path, environment())
}

/// Returns the installation for a result of [`HostConfig::home`], in which `~` is already expanded.
fn hermes_at(host_home: &Path) -> Hermes {
    Hermes::find(Some(host_home.to_owned()), &Environment::new())
}

/// Returns the plugin's absolute folder if `written` names a folder, and otherwise `written`
/// itself, which is then the name of an installed plugin.
fn resolve_target(written: Template, at: &Node, draft: &PluginDraft) -> Template {
    let reader = draft.reader;
    let text = draft.placeholders.text(&written);
    let folder = reader.folder.join(&text);

    let is_path = text.starts_with(['.', '/']);
    if is_path && !folder.is_dir() && draft.must_exist(&written) {
        reader.report(
            at,
            format!("there is no folder {}; correct the path", folder.display()),
        );
    }

    // A bare word is a folder too, if a Python package of that name is beside hookwire.yaml.
    let is_folder = is_path || folder.join("__init__.py").is_file();
    if is_folder && !text.starts_with('/') {
        written.within(reader.folder)
    } else {
        written
    }
}

/// Reports that the plugin has neither `role` nor `hooks`. The hooks in its manifest are only
/// shown, since a plugin must not choose its own powers.
fn report_no_role(target: &Template, draft: &PluginDraft) {
    let folder = draft.reader.folder.join(draft.placeholders.text(target));
    let hooks = match Manifest::read(&folder) {
        Some(manifest) => manifest.hooks.join(", "),
        None => String::new(),
    };

    let mut message = format!("plugin `{}` has no role.", draft.name);
    if !hooks.is_empty() {
        message += &format!(" Its plugin.yaml names {hooks}, but grants nothing.");
    }
    message += " Add one of:\n";
    message += "    role: observe    # it sees its hooks, and nobody waits for it\n";
    message += "    role: decide     # it may block and rewrite, as it could inside Hermes";
    draft.reader.report(draft.at, message);
}

/// The option of `hookwire_host` for `cwd: event`.
pub(super) const EVENT_FOLDER_OPTION: &str = "--cwd=event";

/// Returns the options of `hookwire_host`. They name the hooks that the plugin must register,
/// because the operator relies on it to decide them.
fn runner_options(draft: &PluginDraft) -> Vec<Template> {
    let mut options = Vec::new();

    if let Some(dialect) = read_dialect(draft) {
        options.push(Template::plain(&format!("--dialect={dialect}")));
    }
    if draft.runs_in_event_folder {
        options.push(Template::plain(EVENT_FOLDER_OPTION));
    }

    let [of_tools, of_models] = WRAPPERS;
    let choices = [of_tools, of_models, "own_calls"].map(|name| (name, name));
    for node in draft.reader.list_at(&draft.keys, "ignore") {
        let option = match draft.reader.choice(node, "wrapper", &choices) {
            Some("own_calls") => format!("--ignore-calls-of={}", draft.name),
            Some(wrapper) => format!("--ignore={wrapper}"),
            None => continue,
        };
        options.push(Template::plain(&option));
    }
    for subscription in &draft.subscriptions {
        if !subscription.is_implied && subscription.roles.has_powers() {
            options.push(Template::plain(&format!("--expect={}", subscription.hook)));
        }
    }
    options
}

fn read_dialect(draft: &PluginDraft) -> Option<&'static str> {
    let mut choices = DIALECTS.map(|dialect| (dialect, dialect)).to_vec();
    // A shell hook may also have been written for Claude Code.
    if draft.keys.contains_key("exec") {
        choices.push(("claude", "claude"));
    }
    let node = draft.keys.get("dialect")?.value;
    draft.reader.choice(node, "dialect", &choices)
}

/// Gives the plugin a variable, unless the operator has set it.
fn set_default(draft: &mut PluginDraft, name: &str, value: Template) {
    draft.env.entry(name.to_owned()).or_insert(value);
}

fn path_word(path: &Path) -> Template {
    Template::plain(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use hookwire_config::LaunchCommand;

    use super::*;

    /// Loads a file whose one plugin has these keys, for the profile `work`.
    fn with_plugin(keys: &str) -> Result<Config, Mistakes> {
        let source =
            format!("version: 1\nplugins:\n  p: {{{keys}}}\nprofiles:\n  work: {{plugins: [p]}}\n");
        let environment = Environment::from([
            ("PATH".to_owned(), "/bin:/usr/bin".to_owned()),
            ("HOME".to_owned(), "/home/user".to_owned()),
            ("SECRET".to_owned(), "a$$b{profile}".to_owned()),
        ]);
        let host = HermesConfig {
            hookwire: "/nonexistent/bin/hookwire".into(),
        };
        let loader = Loader::new(Vec::new(), Arc::new(host));
        loader.parse(&source, Path::new("/etc/hookwire.yaml"), environment)
    }

    #[test]
    fn text_is_filled_in_once_so_that_a_secret_stays_as_it_is() {
        let keys = "command: [sh], hooks: {'*': observe}, \
                    config: {a: ['${SECRET} $$ $${X} $Y {profile} {profile_home}']}";
        let config = with_plugin(keys).unwrap();
        let plugin = &config.routing.profiles["work"][0];
        let wanted = "a$$b{profile} $ ${X} $Y work /home/user/.hermes/profiles/work";
        assert_eq!(
            config.placeholders("work").json(&plugin.config),
            json!({"a": [wanted]})
        );
    }

    #[test]
    fn a_hermes_plugin_is_launched_in_the_python_host() {
        let keys = "hermes_plugin: mine, python: sh, ignore: tool_execution, \
                    hooks: {pre_tool_call: veto}";
        let config = with_plugin(keys).unwrap();
        let plugin = &config.routing.profiles["work"][0];
        let launch = LaunchCommand::describe(&config, plugin, "work");

        let command = launch.command().unwrap();
        assert_eq!(command.get_program(), "sh");
        assert_eq!(
            command.get_args().collect::<Vec<_>>(),
            [
                "-m",
                "hookwire_host",
                "--ignore=tool_execution",
                "--expect=pre_tool_call",
                "--describe",
                "--",
                "mine"
            ]
        );
        assert_eq!(
            launch.environment.unwrap()["HERMES_HOME"],
            "/home/user/.hermes/profiles/work"
        );
    }

    #[test]
    fn each_mistake_in_a_hermes_plugin_names_its_remedy() {
        for (keys, wanted) in [
            ("hermes_plugin: mine, python: sh", "has no role"),
            (
                "hermes_plugin: ./gone, python: sh, role: decide",
                "there is no folder",
            ),
            (
                "hermes_plugin: mine, python: sh, role: observe, shared: true",
                "a Hermes plugin needs a process for each profile",
            ),
            (
                "command: [sh], role: observe",
                "only a `hermes_plugin` has `role`",
            ),
        ] {
            let found = with_plugin(keys).err().unwrap().0;
            assert!(
                matches!(&found[..], [one] if one.contains(":3: ") && one.contains(wanted)),
                "{keys}: {found:?}"
            );
        }
    }
}
