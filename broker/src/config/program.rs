//! What runs for a plugin: its kind, and the keys that belong to that kind.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use hookwire_plugins::{Builtin, EXEC, REDACT};
use serde_json::Value;

use super::{
    Filling, Server, Template, TokenDigest,
    plugin::{Draft, PluginReader},
    reader::{Entry, get},
    secrets::Secrets,
    yaml::{Kind, Node},
};
use crate::hermes::{Library, Manifest};

pub(super) const KINDS: [&str; 5] = ["builtin", "command", "exec", "hermes_plugin", "address"];
const LAUNCH_KEYS: [&str; 5] = ["env", "env_from", "shared", "transport", "wrapper"];
/// The keys that only a `hermes_plugin` has.
const HOSTED_KEYS: [&str; 3] = ["python", "role", "ignore"];
pub(crate) const WRAPPERS: [&str; 2] = ["tool_execution", "llm_execution"];

#[derive(Clone)]
pub(crate) enum Program {
    Builtin(&'static Builtin),
    Command(Vec<Template>),
    Hosted(Hosted),
    DialsIn(TokenDigest),
    Dialled(Server),
}

/// A Hermes plugin, in the Python package's host.
#[derive(Clone)]
pub(crate) struct Hosted {
    /// An absolute folder, or else a name.
    pub(crate) target: Template,
    python: Interpreter,
    options: Vec<String>,
}

#[derive(Clone)]
enum Interpreter {
    Named(Template),
    /// That of the `hermes` command at this path. It is looked up at each start, as an update of Hermes replaces it.
    OfHermes(PathBuf),
}

impl Hosted {
    /// `hookwire` is the path of our own command.
    pub(crate) fn words(
        &self,
        filling: &Filling,
        hookwire: &Path,
        only_describe: bool,
    ) -> Vec<String> {
        let text = |path: &Path| path.display().to_string();
        let python = match &self.python {
            Interpreter::Named(python) => vec![filling.text(python)],
            Interpreter::OfHermes(hermes) => {
                vec![text(hookwire), "hermes-python".to_owned(), text(hermes)]
            }
        };
        let host = match Library::beside(hookwire) {
            Some(library) => vec![text(&library.host_script())],
            None => vec!["-m".to_owned(), "hookwire_host".to_owned()],
        };
        let options = self
            .options
            .iter()
            .cloned()
            .chain(only_describe.then(|| "--describe".to_owned()));
        python
            .into_iter()
            .chain(host)
            .chain(options)
            .chain(["--".to_owned(), filling.text(&self.target)])
            .collect()
    }
}

impl Program {
    /// Whether what is launched differs by profile.
    pub(super) fn names_the_profile(&self) -> bool {
        match self {
            Self::Builtin(_) | Self::DialsIn(_) | Self::Dialled(_) => false,
            Self::Command(words) => words.iter().any(|word| word.fixed().is_none()),
            Self::Hosted(_) => true,
        }
    }
}

impl PluginReader<'_> {
    /// Reads the plugin's kind, and adds to its `config` and `env` what that kind needs.
    pub(super) fn program(&self, draft: &mut Draft) -> Option<Program> {
        let (reader, name) = (self.reader, draft.name);
        let kinds: Vec<_> = draft
            .keys
            .iter()
            .filter(|(key, _)| KINDS.contains(key))
            .map(|(k, it)| (*k, *it))
            .collect();
        let token = draft
            .keys
            .get("token")
            .or(draft.keys.get("token_file"))
            .map(|entry| ("token", *entry));
        let (kind, how) = match (&kinds[..], token) {
            (&[one], _) | ([], Some(one)) => one,
            _ => {
                let kinds = KINDS.join(", ");
                return reader.mistake(
                    draft.at,
                    format!("plugin `{name}` needs exactly one of: {kinds}; or a token"),
                );
            }
        };
        let is_remote = matches!(kind, "address" | "token");
        for (key, entry) in &draft.keys {
            let owner = match *key {
                key if HOSTED_KEYS.contains(&key) && kind != "hermes_plugin" => "a `hermes_plugin`",
                key if LAUNCH_KEYS.contains(&key) && is_remote => {
                    "a plugin that the broker launches"
                }
                "token" | "token_file" if !is_remote => "a plugin that the broker does not launch",
                "tls" if kind != "address" => "a plugin with an `address`",
                _ => continue,
            };
            reader.report(
                entry.key,
                format!("only {owner} has `{key}` here; remove it"),
            );
        }
        // What is read now cannot be read again for a profile that is first seen later.
        let secrets = Secrets {
            reader,
            folder: self.folder,
            filling: Some(&draft.filling).filter(|it| it.profile != "*"),
        };
        if !draft.has_hooks
            && kind != "hermes_plugin"
            && (kind != "builtin" || draft.builtin.is_some())
        {
            let lines =
                "    hooks:\n      pre_tool_call: {role: veto}    # or observe, or transform";
            reader.report(
                draft.at,
                format!("plugin `{name}` has no hooks, so it would never run; add:\n{lines}"),
            );
        }
        let builtin = match kind {
            "address" | "token" if !draft.will_run() => return None,
            "address" => {
                return Server::read(&secrets, how.value, &draft.keys).map(Program::Dialled);
            }
            "token" => {
                return secrets
                    .token(&draft.keys)
                    .map(|token| Program::DialsIn(TokenDigest::of(&token)));
            }
            "command" => return self.command(how.value, draft).map(Program::Command),
            "hermes_plugin" => return self.hosted(how, draft).map(Program::Hosted),
            "exec" => {
                let command = self.command(how.value, draft)?;
                draft.config.insert("command".to_owned(), command.into());
                if !draft.env.contains_key("HERMES_HOME") {
                    draft
                        .config
                        .insert("hermes_home".to_owned(), Template::profile_home().into());
                }
                EXEC
            }
            _ => draft.builtin?,
        };
        if !builtin.decides && draft.subscriptions.iter().any(|it| it.roles.decides()) {
            reader.report(
                how.value,
                "this builtin only observes; give each of its hooks `role: observe`",
            );
        }
        self.check_config(builtin, draft);
        if builtin.name == REDACT.name {
            for (key, common) in [
                ("patterns", self.redactor.patterns()),
                ("keys", self.redactor.keys()),
            ] {
                if let Value::Array(own) =
                    draft.config.entry(key).or_insert(Value::Array(Vec::new()))
                {
                    own.extend(common.into_iter().map(Value::from));
                }
            }
        }
        Some(Program::Builtin(builtin))
    }

    fn check_config(&self, builtin: &Builtin, draft: &Draft) {
        let config = draft.filling.json(&draft.config.clone().into());
        for complaint in (builtin.check)(&config).err().unwrap_or_default() {
            let mut steps = complaint.pointer.split('/').skip(1);
            let whole = draft.keys.get("config").map_or(draft.at, |entry| entry.key);
            let top = steps
                .next()
                .and_then(|key| draft.written_config.get(key))
                .map_or(whole, |entry| entry.value);
            let at = steps.fold(top, |node, step| match &node.kind {
                Kind::List(items) => step
                    .parse()
                    .ok()
                    .and_then(|index: usize| items.get(index))
                    .unwrap_or(node),
                Kind::Map(_) => self
                    .reader
                    .map(node)
                    .get(step)
                    .map_or(node, |entry| entry.value),
                Kind::Null | Kind::Scalar { .. } => node,
            });
            self.reader.report(
                at,
                format!(
                    "the `config` of plugin `{}` is wrong: {}",
                    draft.name, complaint.message
                ),
            );
        }
    }

    fn hosted(&self, how: Entry, draft: &mut Draft) -> Option<Hosted> {
        let reader = self.reader;
        let written = reader.template(how.value)?.expand_tilde(reader.environment);
        let text = draft.filling.text(&written);
        let folder = self.folder.join(&text);
        if !draft.has_hooks {
            let named = Manifest::read(&folder)
                .map(|it| it.hooks.join(", "))
                .filter(|hooks| !hooks.is_empty());
            let named = named
                .map(|hooks| format!(" Its plugin.yaml names {hooks}, but grants nothing."))
                .unwrap_or_default();
            let lines = "    role: observe    # it sees its hooks, and nobody waits for it\n    \
                         role: decide     # it may block and rewrite, as it could inside Hermes";
            reader.report(
                draft.at,
                format!(
                    "plugin `{}` has no role.{named} Add one of:\n{lines}",
                    draft.name
                ),
            );
        }
        let is_path = text.starts_with(['.', '/']);
        if is_path && !folder.is_dir() && draft.must_exist(&written) {
            reader.report(
                how.value,
                format!("there is no folder {}; correct the path", folder.display()),
            );
        }
        let python = match (
            draft.keys.get("python"),
            self.hermes.command(reader.environment),
        ) {
            (Some(python), _) => Interpreter::Named(
                reader
                    .template(python.value)?
                    .expand_tilde(reader.environment),
            ),
            (None, Some(hermes)) => Interpreter::OfHermes(hermes),
            (None, None) => Interpreter::Named(Template::plain("python3")),
        };
        if let Interpreter::Named(python) = &python {
            self.check_program(
                draft.keys.get("python").unwrap_or(&how).value,
                python,
                draft,
            );
        }

        let choices = WRAPPERS.map(|wrapper| (wrapper, wrapper));
        let ignored =
            get(&draft.keys, "ignore", |node| Some(reader.list(node))).unwrap_or_default();
        let ignored = ignored
            .iter()
            .filter_map(|node| reader.choice(node, "wrapper", &choices));
        let expected = draft
            .subscriptions
            .iter()
            .filter(|it| !it.is_implied && it.roles.has_powers());
        let options = ignored
            .map(|it| format!("--ignore={it}"))
            .chain(expected.map(|it| format!("--expect={}", it.hook)));
        draft
            .env
            .entry("HERMES_HOME".to_owned())
            .or_insert_with(Template::profile_home);
        // Or a file beside hookwire.yaml could stand in for a module.
        draft
            .env
            .entry("PYTHONSAFEPATH".to_owned())
            .or_insert_with(|| Template::plain("1"));
        let is_relative_folder =
            !text.starts_with('/') && (is_path || folder.join("__init__.py").is_file());
        let target = if is_relative_folder {
            written.within(self.folder)
        } else {
            written
        };
        Some(Hosted {
            target,
            python,
            options: options.collect(),
        })
    }

    pub(super) fn command(&self, node: &Node, draft: &Draft) -> Option<Vec<Template>> {
        let reader = self.reader;
        let words: Vec<Template> = match (&node.kind, reader.list(node)) {
            (Kind::Scalar { text, .. }, _) if text.contains(' ') => reader.mistake(
                node,
                "no shell splits this; write the words as a list, as in `[node, plugin.js]`",
            ),
            (_, []) => reader.mistake(node, "name a program, as in `[node, plugin.js]`"),
            (_, words) => {
                let read = |word| Some(reader.template(word)?.expand_tilde(reader.environment));
                words
                    .iter()
                    .map(read)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .collect()
            }
        }?;
        // A wrapper may have files of its own, as a container does.
        if draft
            .keys
            .get("wrapper")
            .is_none_or(|wrapper| wrapper.value.number == node.number)
        {
            self.check_program(node, &words[0], draft);
        }
        self.warn_of_missing_scripts(node, &words);
        Some(words)
    }

    fn check_program(&self, at: &Node, program: &Template, draft: &Draft) {
        if !draft.must_exist(program) {
            return;
        }
        let is_executable = |path: &Path| {
            path.metadata()
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let (program, own_path) = (
            draft.filling.text(program),
            draft.env.get("PATH").map(|it| draft.filling.text(it)),
        );
        let path = own_path
            .or_else(|| self.reader.environment.get("PATH").cloned())
            .unwrap_or("/bin:/usr/bin".into());
        let local = self.folder.join(&program);
        let problem = match program.contains('/') {
            true if is_executable(&local) => return,
            false
                if path
                    .split(':')
                    .any(|folder| is_executable(&self.folder.join(folder).join(&program))) =>
            {
                return;
            }
            true if local.is_file() => {
                format!("is not executable; run `chmod +x {}`", local.display())
            }
            true => format!(
                "was not found at {}; install it, or correct the path",
                local.display()
            ),
            false if local.is_file() => {
                format!("was not found on PATH; write `./{program}` for the file in this folder")
            }
            false => "was not found on PATH; install it, or give its path".to_owned(),
        };
        self.reader.report(
            at,
            format!("program `{}` {problem}", program.escape_debug()),
        );
    }

    /// `sh` exits 2 for a script that it cannot find, and so would block every call.
    fn warn_of_missing_scripts(&self, at: &Node, command: &[Template]) {
        let is_script = |word: &String| {
            !word.contains(' ')
                && [".sh", ".py", ".js", ".mjs", ".rb", ".pl"]
                    .iter()
                    .any(|end| word.ends_with(end))
        };
        if let Some(script) = command.get(1).and_then(Template::fixed).filter(is_script)
            && !self.folder.join(&script).exists()
        {
            self.reader.warn(
                at,
                format!(
                    "the script {} does not exist",
                    self.folder.join(script).display()
                ),
            );
        }
    }
}
