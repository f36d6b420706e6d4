//! The table of well-known programs. `programs.yaml` has its entries, and explains their keys.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use indexmap::IndexSet;
use serde::Deserialize;

use crate::facts::Action;

/// The options that a command was given, in their order and without repeats.
pub(super) type Flags = IndexSet<String>;

/// Names with blanks between them, which keeps the table short.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Names(String);

impl Names {
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.iter().any(|known| known == name)
    }

    pub(super) fn any_of(&self, flags: &Flags) -> bool {
        self.iter().any(|name| flags.contains(name))
    }
}

/// What an argument means to its program.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    #[default]
    Text,
    /// A file to read, or a place on another host.
    Source,
    /// Where the other operands are copied or moved to.
    Target,
    /// A target that gets the contents of a source that ends in a slash.
    Sync,
    /// Such a target, from which everything else is deleted.
    Mirror,
    /// A target that becomes a symbolic link.
    Link,
    /// A value that names a file after `@` or `<`.
    Upload,
    /// A pattern for the files to read, unless it starts with `!`.
    Glob,
    /// `REVISION:PATH`, of which the path is read.
    Revision,
    /// A file to change, if it exists and no Git branch has its name.
    BranchOrFile,
    /// A URL. Anything else is a name of no interest.
    Url,
    /// An address whose last component is saved in the current folder.
    Download,
    /// A URL, or else an upload.
    Request,
    /// `NAME=VALUE`, where `NAME=` is listed among the options.
    Setting,
    /// A host or a URL.
    Address,
    /// A URL or `HOST:PATH`. Anything else is a name of no interest.
    Remote,
    /// The folder to work in.
    Folder,
    /// Shell text. As an operand, this takes all further arguments too.
    Script,
    /// The program to run. This takes all further arguments too.
    Command,
    #[serde(untagged)]
    File(Action),
}

/// One way to call a program.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Program {
    pub(super) values: Names,
    pub(super) pairs: Names,
    options: BTreeMap<Names, Role>,
    pub(super) operands: Vec<Role>,
    instead_of_first: Names,
    pub(super) last: Option<Role>,
    pub(super) recursive: Names,
    pub(super) always_recursive: bool,
    pub(super) long: Names,
    pub(super) single_dash: bool,
    pub(super) plus_options: bool,
    pub(super) options_first: bool,
    pub(super) container: bool,
    pub(super) shell: bool,
    variants: Vec<Variant>,
    subcommands: BTreeMap<Names, Self>,
}

/// What changes if one of `flags` is given.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Variant {
    flags: Names,
    #[serde(default)]
    options: BTreeMap<Names, Role>,
    operands: Option<Vec<Role>>,
    last: Option<Role>,
}

/// A program of which nothing is known.
pub(super) static UNKNOWN: LazyLock<Program> = LazyLock::new(Program::default);

static TABLE: LazyLock<BTreeMap<Names, Program>> = LazyLock::new(|| {
    serde_yaml::from_str(include_str!("programs.yaml")).expect("the table is tested")
});

static BY_NAME: LazyLock<HashMap<&str, &Program>> = LazyLock::new(|| {
    let mut by_name = HashMap::new();
    for (names, program) in TABLE.iter() {
        by_name.extend(names.iter().map(|name| (name, program)));
    }
    by_name
});

/// Reads the table now, so that the first call does not pay for that.
pub(crate) fn load() {
    LazyLock::force(&BY_NAME);
}

impl Program {
    /// Finds a program. `mkfs.ext4` counts as `mkfs`, and `python3.12` as `python3`.
    pub(super) fn named(name: &str) -> &'static Self {
        let family = name.split_once('.').map(|(family, _)| family);
        let family = family.filter(|family| ["mkfs", "python3", "pip3"].contains(family));
        let found = BY_NAME.get(family.unwrap_or(name));
        found.copied().unwrap_or(&UNKNOWN)
    }

    pub(super) fn subcommand(&self, name: &str) -> Option<&Self> {
        find(&self.subcommands, name)
    }

    /// Whether any first operand names a subcommand, as it may for an unknown program.
    pub(super) fn has_subcommands(&self) -> bool {
        self.operands.is_empty()
    }

    pub(super) fn takes_value(&self, option: &str) -> bool {
        self.values.contains(option) || find(&self.options, option).is_some()
    }

    pub(super) fn option_role(&self, option: &str, flags: &Flags) -> Role {
        let varied = self.variant(flags).and_then(|it| find(&it.options, option));
        let role = varied.or_else(|| find(&self.options, option));
        role.copied().unwrap_or_default()
    }

    /// Returns the role of the operand at `index`, unless that is the last of several.
    pub(super) fn operand_role(&self, index: usize, flags: &Flags) -> Role {
        let varied = self.variant(flags).and_then(|it| it.operands.as_ref());
        let roles = varied.unwrap_or(&self.operands);
        let skipped = usize::from(self.instead_of_first.any_of(flags));
        let role = roles.get(index + skipped).or(roles.last());
        role.copied().unwrap_or_default()
    }

    /// Returns the role of the last of several operands, if that differs from the others'.
    pub(super) fn last_role(&self, flags: &Flags) -> Option<Role> {
        match self.variant(flags) {
            Some(variant) if variant.operands.is_some() || variant.last.is_some() => variant.last,
            _ => self.last,
        }
    }

    fn variant(&self, flags: &Flags) -> Option<&Variant> {
        let mut variants = self.variants.iter();
        variants.find(|variant| variant.flags.any_of(flags))
    }
}

fn find<'a, T>(entries: &'a BTreeMap<Names, T>, name: &str) -> Option<&'a T> {
    let (_, found) = entries.iter().find(|(names, _)| names.contains(name))?;
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_program_is_listed_twice() {
        let names: usize = TABLE.keys().map(|names| names.iter().count()).sum();
        assert_eq!(BY_NAME.len(), names);
    }
}
