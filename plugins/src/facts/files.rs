//! Turns the paths that a call names into the files that it would touch, and says where each lies
//! in relation to the working directory.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use super::{
    Access, Action, Effects, Environment, Target,
    paths::{checkout_of, follow_links, normalise, real_path},
};

/// How many entries of folders are compared with the patterns of one call.
const MAX_SCANNED_ENTRIES: usize = 5000;
/// How many of one pattern's matches are listed beside the pattern itself.
const MAX_MATCHES: usize = 32;
/// These look like files, but hold nothing that could be lost or leaked.
const STREAMS: [&str; 11] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/tty",
    "/dev/fd",
    "/proc/self/fd",
];
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// A session may stand in one of these, but that does not make the folder its project.
const SHARED_FOLDERS: [&str; 9] = [
    "/home",
    "/mnt",
    "/opt",
    "/srv",
    "/usr",
    "/usr/local",
    "/var",
    "/var/lib",
    "/var/log",
];
/// The same goes for these, and for everything in them.
const SYSTEM_FOLDERS: [&str; 8] = [
    "/bin", "/boot", "/dev", "/etc", "/lib", "/sbin", "/usr/bin", "/usr/lib",
];
/// The usual names of folders that a build makes again.
const BUILD_FOLDERS: [&str; 7] = [
    ".venv",
    "__pycache__",
    "build",
    "dist",
    "node_modules",
    "target",
    "venv",
];

/// One thing that a call does to one file or folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct File {
    /// The real path. If `place` is unknown, this is the path as it was written.
    pub(crate) path: String,
    /// The absolute path before any link was followed.
    pub(crate) named: String,
    pub(crate) action: Action,
    /// Whether the action covers a whole tree, or all that a pattern matches.
    pub(crate) is_wholesale: bool,
    pub(crate) place: Place,
}

/// Where a file lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// Somewhere in the working directory.
    Inside,
    /// The working directory itself, or all that it holds.
    Whole,
    Temporary,
    Outside,
    Unknown,
}

impl Place {
    pub(crate) const ALL: [Self; 5] = [
        Self::Inside,
        Self::Whole,
        Self::Temporary,
        Self::Outside,
        Self::Unknown,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Inside => "inside",
            Self::Whole => "whole",
            Self::Temporary => "temporary",
            Self::Outside => "outside",
            Self::Unknown => "unknown",
        }
    }
}

impl File {
    pub(crate) fn is_known(&self) -> bool {
        self.place != Place::Unknown
    }
}

/// Returns the files of `effects`, in the order in which the call names them.
pub(super) fn resolve(
    effects: &Effects,
    project: &Path,
    cwd: &Path,
    environment: &Environment,
) -> Vec<File> {
    let mut resolver = Resolver {
        project: real_path(project),
        cwd: (cwd != project).then(|| real_path(cwd)),
        home: real_path(Path::new(environment.get("HOME"))),
        environment,
        new_links: BTreeMap::new(),
        entries_left: MAX_SCANNED_ENTRIES,
        files: Vec::new(),
    };
    for (link, target) in &effects.links {
        let link = resolver.real_entry(link);
        resolver.new_links.insert(link, target.clone());
    }
    for access in &effects.accesses {
        resolver.add_access(access);
    }
    let mut seen = BTreeSet::new();
    resolver.files.retain(|file| seen.insert(file.clone()));
    resolver.files
}

struct Resolver<'a> {
    /// The working directory.
    project: PathBuf,
    /// The folder to which the session has moved since, if any.
    cwd: Option<PathBuf>,
    home: PathBuf,
    environment: &'a Environment,
    new_links: BTreeMap<PathBuf, PathBuf>,
    entries_left: usize,
    files: Vec<File>,
}

impl Resolver<'_> {
    fn add_access(&mut self, access: &Access) {
        let text = &access.path.text;
        if let Target::UnlessBranch(name) = &access.target {
            let path = Path::new(text);
            let is_branch = |root: &Path| root.join(".git/refs/heads").join(name).is_file();
            if access.path.has_unknown || !path.exists() || checkout_of(path).is_some_and(is_branch)
            {
                return;
            }
        }
        if access.path.starts_unknown() {
            let covers_all = access.path.is_pattern && matches_all(access.path.base_name());
            self.files.push(File {
                path: text.clone(),
                named: text.clone(),
                action: access.action,
                is_wholesale: access.is_recursive || covers_all,
                place: Place::Unknown,
            });
            return;
        }

        let mut path = PathBuf::from(text);
        if let Target::Copy(entry) | Target::Link(entry) = &access.target
            && (text.ends_with('/') || path.is_dir())
        {
            path.push(entry);
        }
        self.add_file(access, &path, access.path.is_pattern);
        if access.path.is_pattern {
            for matched in self.matches(&path) {
                self.add_file(access, &matched, false);
            }
        }
    }

    fn add_file(&mut self, access: &Access, written: &Path, is_pattern: bool) {
        let named = normalise(written);
        if STREAMS.iter().any(|stream| named.starts_with(stream)) {
            return;
        }
        // Deleting or moving a link leaves its target alone, unless a slash follows its name.
        let text = written.to_string_lossy();
        let is_removal = matches!(access.action, Action::Delete | Action::Move);
        let is_entry = is_removal && !text.ends_with('/') && !text.ends_with("/.");
        let path = if is_entry || matches!(access.target, Target::Link(_)) {
            self.real_entry(written)
        } else {
            follow_links(written, &self.new_links)
        };

        // To act on all that a folder holds is to act on the folder.
        let mut subject = path.as_path();
        while is_pattern
            && let Some(name) = subject.file_name()
            && matches_all(&name.to_string_lossy())
        {
            subject = subject.parent().unwrap_or(subject);
        }
        let is_wholesale = match access.action {
            Action::Move => subject.is_dir(),
            // Permissions on a few files of one folder are easily put right.
            Action::Own => {
                access.is_recursive || subject != path || (is_pattern && text.contains("**"))
            }
            _ => access.is_recursive || is_pattern,
        };
        let action = match access.action {
            Action::Overwrite if !is_pattern && !path.exists() => Action::Create,
            action => action,
        };
        // `./$NAME` is the whole working directory if the variable turns out to be empty.
        let name = subject.file_name().unwrap_or_default().to_string_lossy();
        let may_be_whole = access.path.has_unknown
            && subject.parent() == Some(&self.project)
            && is_one_variable(&name);
        let place = if may_be_whole {
            Place::Unknown
        } else {
            self.place(subject)
        };
        self.files.push(File {
            place,
            path: path.to_string_lossy().into_owned(),
            named: named.to_string_lossy().into_owned(),
            action,
            is_wholesale,
        });
    }

    /// Follows the links on the way to `path`, but not `path` itself.
    fn real_entry(&self, path: &Path) -> PathBuf {
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => follow_links(folder, &self.new_links).join(name),
            _ => follow_links(path, &self.new_links),
        }
    }

    /// Returns what the last component of `pattern` matches. A bare `*` singles out no file.
    fn matches(&mut self, pattern: &Path) -> Vec<PathBuf> {
        let name = pattern.file_name().unwrap_or_default().to_string_lossy();
        let (Ok(compiled), Some(folder)) = (Pattern::new(&name), pattern.parent()) else {
            return Vec::new();
        };
        if name == "*" {
            return Vec::new();
        }
        let options = MatchOptions {
            require_literal_leading_dot: true,
            ..MatchOptions::new()
        };
        let mut matches = Vec::new();
        // A folder that cannot be read gives the shell no match either.
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.take(self.entries_left) {
            self.entries_left -= 1;
            if compiled.matches_with(&entry.file_name().to_string_lossy(), options) {
                matches.push(entry.path());
            }
        }
        matches.sort();
        matches.truncate(MAX_MATCHES);
        matches
    }

    fn place(&self, path: &Path) -> Place {
        if path == self.project {
            Place::Whole
        } else if self.is_inside(path) {
            Place::Inside
        } else if self.is_temporary(path) {
            Place::Temporary
        } else {
            Place::Outside
        }
    }

    /// Whether `path` is the agent's to work on. A gateway often runs in the home folder, most of
    /// which is no part of any project, and a session may have moved anywhere.
    fn is_inside(&self, path: &Path) -> bool {
        let project = &self.project;
        let is_shared = self.home.starts_with(project)
            || SHARED_FOLDERS
                .iter()
                .any(|folder| project == Path::new(folder))
            || SYSTEM_FOLDERS.iter().any(|top| project.starts_with(top));
        if path.starts_with(project) && !is_shared {
            return true;
        }
        if !path.starts_with(project) && !self.cwd.as_ref().is_some_and(|cwd| path.starts_with(cwd))
        {
            return false;
        }
        // What the folders above the project are called, or hold, says nothing about this path.
        let mut folders = path
            .ancestors()
            .take_while(|folder| !project.starts_with(folder));
        folders.any(|folder| {
            let is_checkout = folder != path && folder != self.home && folder.join(".git").exists();
            is_checkout || BUILD_FOLDERS.iter().any(|name| folder.ends_with(name))
        })
    }

    fn is_temporary(&self, path: &Path) -> bool {
        let mut roots = TEMPORARY_FOLDERS.to_vec();
        roots.push(self.environment.get("TMPDIR"));
        roots.into_iter().any(|root| {
            let root = real_path(Path::new(root));
            let Some(first) = path
                .strip_prefix(&root)
                .ok()
                .and_then(|rest| rest.iter().next())
            else {
                return false;
            };
            // A project or a home that is kept in a temporary folder is no scratch space, and
            // neither are its neighbours there.
            let top = root.join(first);
            !self.project.starts_with(&top) && !self.home.starts_with(&top)
        })
    }
}

fn is_one_variable(text: &str) -> bool {
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_{}".contains(&byte);
    text.strip_prefix('$')
        .is_some_and(|name| name.bytes().all(is_in_name))
}

/// Whether a pattern's component stands for all of a folder's entries, or for all hidden ones.
fn matches_all(name: &str) -> bool {
    let is_only_stars = name.contains('*') && name.bytes().all(|byte| b"*.".contains(&byte));
    is_only_stars || [".[!.]*", ".[^.]*", ".??*"].contains(&name) || name.starts_with("!(")
}
