//! Follows a command line as a shell would, without running any of it.
//!
//! A [`Shell`] keeps what a real one keeps: the current folder, variables and functions. It takes
//! every branch, and assumes that each command succeeds unless the command is a test.
//!
//! | File | Job |
//! |---|---|
//! | `parse.rs`, `documents.rs` | call `brush-parser`, within limits |
//! | `walk.rs`, `conditions.rs`, `functions.rs`, `redirect.rs` | walk the syntax tree |
//! | `branches.rs` | decides from which branch of a choice the walk goes on |
//! | `expand.rs` | turns what was written into words |
//! | `run.rs` | one simple command, with the wrappers and scripts in it |
//! | `roles.rs` | the files, hosts and scripts among its arguments |
//! | `builtins.rs`, `find.rs`, `fd.rs` | the programs that need code of their own |
//! | `programs.yaml` | what the arguments of well-known programs mean. **Add a program here.** |
//! | `programs.rs`, `arguments.rs` | read that table, and sort a command's arguments by it |

mod arguments;
mod branches;
mod builtins;
mod conditions;
mod documents;
mod expand;
mod fd;
mod find;
mod functions;
mod parse;
mod programs;
mod redirect;
mod roles;
mod run;
mod walk;

use std::{collections::BTreeMap, mem, path::Path, sync::Arc};

pub(crate) use self::programs::load as load_programs;
use self::{
    branches::Pass,
    functions::{Function, FunctionName},
};
use super::{Access, Effects, Environment, Unreadable, word::Word};

/// Linux takes no longer argument, and a host passes the command to its shell as one.
const MAX_COMMAND_BYTES: usize = 128 << 10;
/// How deeply substitutions, compound commands, functions and wrappers may nest in all.
const MAX_DEPTH: usize = 24;
/// The work that one call may cause, in units of about one byte parsed.
const MAX_WORK: usize = 2_000_000;
/// The work of handling one word or one command, whatever its length.
const WORK_PER_ITEM: usize = 24;
/// How often a command line is followed at most, for the sake of its branches.
const MAX_PASSES: usize = 128;

type Result<T> = std::result::Result<T, Unreadable>;

/// What a command prints, or `None` if only running it would show that.
type Output = Option<Word>;

/// Where a command's standard input comes from.
#[derive(Clone, Default)]
enum Input {
    #[default]
    Nothing,
    /// A here-document or a here-string.
    Document(Word),
    /// Another command or a file.
    Pipe(Output),
}

impl Input {
    fn text(&self) -> Option<&Word> {
        match self {
            Self::Nothing => None,
            Self::Document(text) => Some(text),
            Self::Pipe(output) => output.as_ref(),
        }
    }
}

/// What a command leaves, so that those after it do not run. Each includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Departure {
    /// `break` or `continue`.
    Loop,
    Return,
    Exit,
}

/// The state that a subshell copies, and whose changes end with the subshell.
#[derive(Clone, Default)]
struct Scope {
    folder: Word,
    /// The folders that `pushd` has left.
    folder_stack: Vec<Word>,
    /// The variables that the command has set. Each is an array, which mostly has one item.
    variables: BTreeMap<String, Arc<[Word]>>,
    functions: BTreeMap<String, FunctionName>,
    /// The assignments that stand before the command that is being followed.
    assignments: Vec<String>,
    /// `$1`, `$2` and so on.
    arguments: Arc<[Word]>,
    /// The scripts that `trap` has set for this shell's end.
    traps: Vec<Word>,
    departure: Option<Departure>,
    /// The scope of a branch that has jumped. It takes over where the jump arrives.
    jumped: Option<Arc<Self>>,
    /// Whether paths name a container's files, and so none of this machine's.
    is_in_container: bool,
}

struct Shell<'a> {
    environment: &'a Environment,
    effects: Effects,
    pass: Pass,
    scope: Scope,
    /// Every function that the command has defined, in any scope.
    functions: Vec<Function>,
    /// The variables that are local to a function or a command, with their earlier values.
    shadowed: Vec<(String, Option<Arc<[Word]>>)>,
    /// The text that the command has written to each path, in case it goes on to run that file.
    written: BTreeMap<String, Word>,
    /// The script that is being walked.
    source: Arc<str>,
    depth: usize,
    work_left: usize,
}

/// Returns what `command` would do if it were started in `folder`.
pub(super) fn effects(command: &str, folder: Word, environment: &Environment) -> Result<Effects> {
    if command.len() > MAX_COMMAND_BYTES {
        return Err(Unreadable::TooLong);
    }
    let follow = |number, work_left| {
        let mut shell = Shell {
            environment,
            effects: Effects::default(),
            pass: Pass::new(number),
            scope: Scope {
                folder: folder.clone(),
                ..Scope::default()
            },
            functions: Vec::new(),
            shadowed: Vec::new(),
            written: BTreeMap::new(),
            source: Arc::default(),
            depth: 0,
            work_left,
        };
        shell.script(command, &Input::Nothing)?;
        shell.run_traps()?;
        shell.call_remaining_functions()?;
        Ok(shell)
    };

    let Shell {
        mut effects,
        pass: Pass { mut needed, .. },
        mut work_left,
        ..
    } = follow(0, MAX_WORK)?;
    let mut done = 1;
    while done < needed.min(MAX_PASSES) {
        let shell = match follow(done, work_left) {
            // The first pass has seen every command, so a long script is not refused for this.
            Err(Unreadable::TooMuch) => break,
            outcome => outcome?,
        };
        effects.merge(shell.effects);
        needed = needed.max(shell.pass.needed);
        work_left = shell.work_left;
        done += 1;
    }
    effects.is_opaque |= done < needed;
    Ok(effects)
}

/// Returns the folder that `~USER` stands for. Another user's is taken to be in the usual place.
pub(super) fn home_of(user: &str, environment: &Environment) -> String {
    let home = environment.get("HOME");
    if user.is_empty() || user == environment.get("USER") || Path::new(home).ends_with(user) {
        home.to_owned()
    } else if user == "root" {
        "/root".to_owned()
    } else {
        format!("/home/{user}")
    }
}

impl Shell<'_> {
    fn spend(&mut self, work: usize) -> Result<()> {
        let left = self.work_left.checked_sub(work);
        self.work_left = left.ok_or(Unreadable::TooMuch)?;
        Ok(())
    }

    fn spend_on(&mut self, words: &[Word]) -> Result<()> {
        let bytes: usize = words.iter().map(|word| word.text.len()).sum();
        // Copying a byte costs much less than parsing it.
        self.spend(words.len() * WORK_PER_ITEM + bytes / 4)
    }

    /// Does `work` one level deeper.
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn subshell<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // A subshell inherits no trap.
        let traps = mem::take(&mut self.scope.traps);
        let outer = Scope {
            traps,
            ..self.copy_scope()?
        };
        let result = work(self)?;
        self.run_traps()?;
        self.scope = outer;
        Ok(result)
    }

    fn copy_scope(&mut self) -> Result<Scope> {
        let scope = &self.scope;
        let words = scope
            .folder_stack
            .iter()
            .chain(&scope.traps)
            .chain([&scope.folder]);
        let texts = scope
            .variables
            .keys()
            .chain(scope.functions.keys())
            .chain(&scope.assignments);
        let texts = texts.chain(words.map(|word| &word.text));
        self.spend(texts.map(|text| text.len() / 4 + 1).sum())?;
        Ok(self.scope.clone())
    }

    /// Follows the traps with the variables as they are at the end, when most traps run.
    fn run_traps(&mut self) -> Result<()> {
        for script in mem::take(&mut self.scope.traps) {
            self.evaluate(&script, &Input::Nothing)?;
        }
        Ok(())
    }

    /// Notes an access whose path is relative to the current folder.
    fn add_access(&mut self, mut access: Access) -> Result<()> {
        if self.scope.is_in_container || access.path.text.is_empty() {
            return Ok(());
        }
        access.path = access.path.inside(&self.scope.folder);
        self.spend(WORK_PER_ITEM + access.path.text.len())?;
        self.effects.add_access(access);
        Ok(())
    }
}
