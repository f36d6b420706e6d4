//! A plugin that is being read, as a host and the readers of its program see it.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use hookwire_core::{
    subscription::Subscription,
    template::{Placeholders, Template},
};
use serde_json::Value;

use crate::{
    reader::{Map, Reader},
    yaml::{Kind, Node},
};

/// Where a program is looked for if neither the plugin nor the broker has a `PATH`.
const DEFAULT_SEARCH_PATH: &str = "/bin:/usr/bin";

/// One plugin for one profile, with everything read except its program.
///
/// Reading the program may add to `env` and `config`.
pub struct PluginDraft<'a> {
    /// The reader of the file, which takes the mistakes.
    pub reader: &'a Reader<'a>,
    /// The host's home folder.
    pub host_home: &'a Path,
    /// The plugin's name.
    pub name: &'a str,
    /// The key of the plugin's definition. A mistake about the whole plugin points there.
    pub at: &'a Node,
    /// The profile, which may be `"*"`. It is `None` for a plugin that no profile lists.
    pub profile: Option<&'a str>,
    /// The profile's values for the placeholders.
    pub placeholders: Placeholders,
    /// The plugin's keys, after the builtin's defaults and the profile's amendments.
    pub keys: Map<'a>,
    /// Whether the plugin has any `hooks`, a `role` or `provides`, even if they are wrong.
    pub has_hooks: bool,
    /// Whether the plugin has `cwd: event`.
    pub runs_in_event_folder: bool,
    /// The subscriptions that could be read.
    pub subscriptions: Vec<Subscription>,
    /// The variables for the plugin's process.
    pub env: BTreeMap<String, Template>,
    /// The plugin's own settings. Their strings are templates.
    pub config: serde_json::Map<String, Value>,
    /// The folder of the plugin's manifest, if it has one.
    pub(crate) folder: Option<PathBuf>,
    /// Whether the `config` leaves a guard with no rules but shadows.
    pub(crate) enforces_no_rule: bool,
    /// The settings as they were written, so that a mistake in one can be given its line.
    pub(crate) written_config: Map<'a>,
    /// The settings that an amendment has replaced, from the earliest layer on.
    pub(crate) replaced_config: Vec<(&'a str, &'a Node)>,
}

impl<'a> PluginDraft<'a> {
    /// The folder in which the plugin's program runs.
    pub(crate) fn working_folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(self.reader.folder)
    }

    /// Returns the node that a JSON pointer into `config` names, or else the nearest one above it.
    pub(crate) fn node_at(&self, pointer: &str) -> &'a Node {
        let mut steps = pointer.split('/').skip(1);

        // The first step is looked up in the merged `config`, since its entries come from several
        // layers.
        let setting = steps.next().and_then(|key| self.written_config.get(key));
        let mut node = match (setting, self.keys.get("config")) {
            (Some(setting), _) => setting.value,
            (None, Some(config)) => config.key,
            (None, None) => self.at,
        };
        for step in steps {
            node = child(self.reader, node, step).unwrap_or(node);
        }
        node
    }

    /// Whether it is a mistake if nothing is at `path` now. It is not if the plugin never runs, or
    /// if the path depends on profiles that are not known yet.
    pub fn must_exist(&self, path: &Template) -> bool {
        match self.profile {
            None => false,
            Some("*") => path.fixed().is_some(),
            Some(_) => true,
        }
    }

    /// Whether a word of a shell hook's command gets its meaning only when the hook runs.
    pub(crate) fn is_resolved_later(&self, word: &Template) -> bool {
        let word = self.placeholders.text(word);
        let is_relative = !word.starts_with('/') && word.contains(['/', '.']);
        self.keys.contains_key("exec")
            && ((self.runs_in_event_folder && is_relative)
                || (self.keys.contains_key("dialect") && word.contains("${")))
    }

    /// Reports a mistake at `at` if `program` [must exist](Self::must_exist) but cannot be
    /// launched.
    pub fn check_program(&self, at: &Node, program: &Template) {
        if !self.must_exist(program) {
            return;
        }
        let program = self.placeholders.text(program);
        let problem = if program.contains('/') {
            self.problem_with_path(&program)
        } else {
            self.problem_with_name(&program)
        };
        if let Some(problem) = problem {
            let program = program.escape_debug();
            self.reader
                .report(at, format!("program `{program}` {problem}"));
        }
    }

    /// Says what is wrong with a program that is given by its path.
    fn problem_with_path(&self, program: &str) -> Option<String> {
        let path = self.working_folder().join(program);
        let shown = path.display();
        if is_executable(&path) {
            None
        } else if path.is_file() {
            Some(format!("is not executable; run `chmod +x {shown}`"))
        } else {
            Some(format!(
                "was not found at {shown}; install it, or correct the path"
            ))
        }
    }

    /// Says what is wrong with a program that is to be found on the plugin's `PATH`.
    fn problem_with_name(&self, program: &str) -> Option<String> {
        // Relative entries of PATH start in the folder in which the plugin is launched.
        let folder = self.working_folder();
        for entry in self.search_path().split(':') {
            if is_executable(&folder.join(entry).join(program)) {
                return None;
            }
        }
        if folder.join(program).is_file() {
            Some(format!(
                "was not found on PATH; write `./{program}` for the file in this folder"
            ))
        } else {
            Some("was not found on PATH; install it, or give its path".to_owned())
        }
    }

    /// Returns the plugin's own `PATH`, or else the broker's.
    fn search_path(&self) -> String {
        if let Some(own) = self.env.get("PATH") {
            return self.placeholders.text(own);
        }
        match self.reader.environment.get("PATH") {
            Some(inherited) => inherited.clone(),
            None => DEFAULT_SEARCH_PATH.to_owned(),
        }
    }
}

/// Follows one step of a JSON pointer.
fn child<'n>(reader: &Reader, parent: &'n Node, step: &str) -> Option<&'n Node> {
    match &parent.kind {
        Kind::List(items) => items.get(step.parse::<usize>().ok()?),
        Kind::Map(_) => Some(reader.map(parent).get(step)?.value),
        Kind::Null | Kind::Scalar { .. } => None,
    }
}

fn is_executable(path: &Path) -> bool {
    match path.metadata() {
        Ok(metadata) => metadata.is_file() && metadata.permissions().mode() & 0o111 != 0,
        Err(_) => false,
    }
}
