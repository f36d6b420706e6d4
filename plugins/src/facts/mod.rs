//! What a tool call would do: the commands that it runs, the files that it touches, and the hosts
//! that it reaches. Nothing is ever run to find that out.
//!
//! There are two steps. [`Effects::of`] reads the call's text: `tools.rs` knows the arguments of
//! the host's tools, and `shell/` follows a command line. [`Effects::files`] then looks at the
//! disk, to turn the paths that were named into real ones.

mod files;
mod hosts;
pub(crate) mod patch;
mod paths;
mod shell;
mod tools;
mod word;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    env,
    hash::Hash,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::{
    files::{File, Place},
    paths::{normalise, real_path},
    shell::load_programs,
};
use word::Word;

/// How many paths one call may name. Each costs a few system calls.
const MAX_PATHS: usize = 10_000;
/// Stands for the working directory of an event that names none, such as a canary.
const UNKNOWN_FOLDER: &str = "/nonexistent/cwd";

/// Why a call cannot be judged. The model reads the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("The command is over 128 KiB. Write long text with the file tools instead.")]
    TooLong,
    #[error("The command nests too deeply to be judged. Split it into simpler commands.")]
    TooDeep,
    #[error("The call does too much to be judged. Split it into several calls.")]
    TooMuch,
    #[error("The command could not be analysed. Write it in another way.")]
    Bug,
    #[error("The argument `{0}` must be a string.")]
    NotText(&'static str),
}

/// The variables of the agent's shell whose values are known.
pub(crate) struct Environment(BTreeMap<&'static str, String>);

impl Environment {
    /// Takes this process's variables for the agent's.
    pub(crate) fn inherited() -> Self {
        let mut environment = Self::new("/nonexistent/home", "/tmp");
        for name in ["HOME", "TMPDIR", "USER"] {
            if let Ok(value) = env::var(name) {
                environment.set(name, &value);
            }
        }
        environment
    }

    pub(crate) fn new(home: &str, temporary: &str) -> Self {
        Self([("HOME", home.to_owned()), ("TMPDIR", temporary.to_owned())].into())
    }

    /// Sets a variable, unless the value is empty.
    pub(crate) fn set(&mut self, name: &'static str, value: &str) {
        if !value.is_empty() {
            self.0.insert(name, value.to_owned());
        }
    }

    /// Returns a variable's value, or the empty string.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

/// One simple command, as a rule sees it.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Command {
    /// The program's base name.
    pub(crate) program: String,
    pub(crate) args: Vec<String>,
    /// The options, one by one and without their values.
    pub(crate) flags: Vec<String>,
    pub(crate) subcommand: String,
    /// The arguments after the subcommand that are neither options nor their values.
    pub(crate) operands: Vec<String>,
    /// The command's standard input, if the call spells that out.
    pub(crate) input: String,
    /// The assignments before the program, such as `A=1`.
    pub(crate) env: Vec<String>,
}

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Read,
    /// Reads a file, and shows only its size, its hash or whether it matches.
    Inspect,
    /// Changes a file or makes it, and keeps what it held.
    Edit,
    /// Writes a file whole, where none exists yet.
    Create,
    Overwrite,
    Delete,
    /// Moves a file away from its path.
    Move,
    /// Changes a file's owner or permissions.
    Own,
}

impl Action {
    pub(crate) const ALL: [Self; 8] = [
        Self::Read,
        Self::Inspect,
        Self::Edit,
        Self::Create,
        Self::Overwrite,
        Self::Delete,
        Self::Move,
        Self::Own,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Inspect => "inspect",
            Self::Edit => "edit",
            Self::Create => "create",
            Self::Overwrite => "overwrite",
            Self::Delete => "delete",
            Self::Move => "move",
            Self::Own => "own",
        }
    }
}

/// One use of a path, before the disk has been looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Access {
    action: Action,
    /// The path, which is absolute unless its start is unknown.
    path: Word,
    is_recursive: bool,
    target: Target,
}

/// How a path leads to the file that is acted on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Target {
    Itself,
    /// If the path is a folder, the file is the entry of this name in it.
    Copy(String),
    /// The same, and the file becomes a link, so that nothing is written where it now leads.
    Link(String),
    /// The path counts only if it exists, and Git has no branch of this name.
    UnlessBranch(String),
}

impl Access {
    fn new(action: Action, path: Word) -> Self {
        Self {
            action,
            path,
            is_recursive: false,
            target: Target::Itself,
        }
    }
}

/// All that the text of one call says about what it would do.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub(crate) commands: Vec<Command>,
    pub(crate) domains: BTreeSet<String>,
    /// Whether part of what would run cannot be known.
    pub(crate) is_opaque: bool,
    accesses: Vec<Access>,
    /// The symbolic links that the call itself makes, with their targets.
    links: BTreeMap<PathBuf, PathBuf>,
}

impl Effects {
    /// Reads a call of `tool`. `cwd` is the session's working directory, or else empty.
    pub(crate) fn of(
        tool: &str,
        args: &Value,
        cwd: &str,
        environment: &Environment,
    ) -> Result<Self, Unreadable> {
        let effects = tools::effects(tool, args, folder_or_unknown(cwd), environment)?;
        if effects.accesses.len() > MAX_PATHS {
            return Err(Unreadable::TooMuch);
        }
        Ok(effects)
    }

    /// Returns the files that the call touches, as the disk has them now. `project` is the folder
    /// in which the session began, and `cwd` the one in which it is.
    pub(crate) fn files(&self, project: &str, cwd: &str, environment: &Environment) -> Vec<File> {
        if self.accesses.is_empty() {
            return Vec::new();
        }
        let cwd = folder_or_unknown(cwd);
        let project = if project.starts_with('/') {
            project
        } else {
            cwd
        };
        files::resolve(self, Path::new(project), Path::new(cwd), environment)
    }

    /// Adds what another way through the same command line would do.
    fn merge(&mut self, other: Self) {
        add_new(&mut self.commands, other.commands);
        add_new(&mut self.accesses, other.accesses);
        self.domains.extend(other.domains);
        self.links.extend(other.links);
        self.is_opaque |= other.is_opaque;
    }

    fn add_access(&mut self, access: Access) {
        // A rule that lists where a call may write must not pass a path that it cannot see.
        let is_change = !matches!(access.action, Action::Read | Action::Inspect);
        let is_certain = !matches!(access.target, Target::UnlessBranch(_));
        self.is_opaque |= is_change && is_certain && access.path.starts_unknown();
        self.accesses.push(access);
    }

    fn add_host(&mut self, host: Option<String>) {
        match host {
            Some(host) => drop(self.domains.insert(host)),
            None => self.is_opaque = true,
        }
    }
}

/// Returns the real folder in which a call starts. That is `cwd`, unless the call names another.
pub(crate) fn starting_folder(
    tool: &str,
    args: &Value,
    cwd: &str,
    environment: &Environment,
) -> PathBuf {
    let folder = tools::starting_folder(tool, args, folder_or_unknown(cwd), environment);
    real_path(Path::new(&folder.text))
}

/// Analyses any text as a command, for the fuzzer.
///
/// # Panics
///
/// If a fact is not of the form that rules rely on.
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub))]
pub fn analyse_command(command: &str) {
    let environment = Environment::new("/nonexistent/home", "/nonexistent/tmp");
    let args = serde_json::json!({"command": command});
    let effects = match Effects::of("terminal", &args, "", &environment) {
        Ok(effects) => effects,
        Err(Unreadable::Bug) => panic!("the analysis panicked"),
        Err(_) => return,
    };
    for command in &effects.commands {
        assert!(!command.program.contains('/'));
        assert!(command.flags.iter().all(|flag| flag.starts_with('-')));
    }
    for file in effects.files("", "", &environment) {
        let path = Path::new(&file.path);
        assert!(!file.is_known() || (path.is_absolute() && paths::normalise(path) == path));
    }
}

fn add_new<T: Eq + Hash>(items: &mut Vec<T>, mut more: Vec<T>) {
    let known: HashSet<&T> = items.iter().collect();
    more.retain(|item| !known.contains(item));
    items.append(&mut more);
}

fn folder_or_unknown(cwd: &str) -> &str {
    if cwd.starts_with('/') {
        cwd
    } else {
        UNKNOWN_FOLDER
    }
}

#[cfg(test)]
mod tests;
