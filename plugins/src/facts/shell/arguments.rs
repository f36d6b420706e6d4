//! Sorts a command's arguments into flags, values and operands, as `getopt` would, and gives each
//! the role that the table of programs has for it.

use super::programs::{Flags, Program, Role, UNKNOWN};
use crate::facts::word::Word;

/// A command's arguments, sorted.
pub(super) struct Arguments<'a> {
    /// The innermost subcommand that the table knows, or else the program.
    pub(super) program: &'static Program,
    pub(super) flags: Flags,
    pub(super) subcommand: &'a str,
    /// The operands after the subcommand, including any further subcommands.
    pub(super) operands: Vec<&'a Word>,
    /// How many of the `operands` are further subcommands.
    inner_subcommands: usize,
    /// Each option that has a value, with the entry that lists the option.
    values: Vec<(&'static Program, String, Word)>,
    /// The entries whose options are still accepted besides those of `program`.
    outer: Vec<&'static Program>,
    /// The command or the script with which the arguments end.
    pub(super) rest: Option<(Role, &'a [Word])>,
}

impl<'a> Arguments<'a> {
    pub(super) fn sort(program: &'static Program, words: &'a [Word]) -> Self {
        let mut sorted = Self {
            program,
            flags: Flags::new(),
            subcommand: "",
            operands: Vec::new(),
            inner_subcommands: 0,
            values: Vec::new(),
            outer: Vec::new(),
            rest: None,
        };
        let mut has_options = true;
        let mut remaining = words;
        while let [word, after @ ..] = remaining {
            if has_options && word.text == "--" {
                has_options = false;
            } else if has_options && sorted.program.pairs.contains(&word.text) {
                sorted.flags.insert(word.text.clone());
                remaining = after.get(2..).unwrap_or_default();
                continue;
            } else if has_options && sorted.program.plus_options && word.text.starts_with('+') {
                remaining = after
                    .get(usize::from(word.text == "+o")..)
                    .unwrap_or_default();
                continue;
            } else if has_options && word.text.len() > 1 && word.text.starts_with('-') {
                remaining = &after[sorted.add_option(word, after.first())..];
                continue;
            } else if !sorted.enter_subcommand(word) {
                let index = sorted.own_operands().len();
                let role = sorted.program.operand_role(index, &sorted.flags);
                if let Role::Command | Role::Script = role {
                    sorted.rest = Some((role, remaining));
                    break;
                }
                sorted.operands.push(word);
            }
            remaining = after;
        }
        sorted
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }

    /// Returns the words of the command or the script with which the arguments end.
    pub(super) fn wrapped(&self) -> &'a [Word] {
        self.rest.map_or(&[], |(_, words)| words)
    }

    /// Returns the value of the first of `options` that was given.
    pub(super) fn value(&self, options: &[&str]) -> Option<&Word> {
        self.values(options).next()
    }

    /// Returns the value of each of `options` that was given.
    pub(super) fn values(&self, options: &[&str]) -> impl Iterator<Item = &Word> {
        let values = self.values.iter();
        values.filter_map(|(_, name, value)| options.contains(&name.as_str()).then_some(value))
    }

    pub(super) fn is_recursive(&self) -> bool {
        self.program.always_recursive || self.program.recursive.any_of(&self.flags)
    }

    /// Returns the options' values, with their roles.
    pub(super) fn option_roles(&self) -> Vec<(Role, Word)> {
        let values = self.values.iter();
        let roles = values
            .map(|(program, name, value)| (program.option_role(name, &self.flags), value.clone()));
        roles.collect()
    }

    /// Returns the operands, with their roles.
    pub(super) fn operand_roles(&self) -> Vec<(Role, Word)> {
        let operands = self.own_operands();
        let last_role = self.program.last_role(&self.flags);
        let mut roles = Vec::new();
        for (index, &word) in operands.iter().enumerate() {
            let role = match last_role {
                Some(role) if index > 0 && index + 1 == operands.len() => role,
                _ => self.program.operand_role(index, &self.flags),
            };
            roles.push(match (role, word.text.split_once('=')) {
                (Role::Setting, Some((name, value))) => {
                    let role = self.program.option_role(&format!("{name}="), &self.flags);
                    (role, word.part(value))
                }
                _ => (role, word.clone()),
            });
        }
        roles
    }

    fn own_operands(&self) -> &[&'a Word] {
        &self.operands[self.inner_subcommands..]
    }

    /// Returns false if `word` is an ordinary operand.
    fn enter_subcommand(&mut self, word: &'a Word) -> bool {
        if !self.own_operands().is_empty() {
            return false;
        }
        let known = self.program.subcommand(&word.text);
        if self.subcommand.is_empty() && (known.is_some() || self.program.has_subcommands()) {
            self.subcommand = &word.text;
        } else if known.is_some() {
            self.operands.push(word);
            self.inner_subcommands += 1;
        } else {
            return false;
        }
        if !self.program.options_first {
            self.outer.push(self.program);
        }
        self.program = known.unwrap_or(&UNKNOWN);
        true
    }

    /// Adds the options in `word`. Returns 1 if `next` was taken as a value, and otherwise 0.
    fn add_option(&mut self, word: &Word, next: Option<&Word>) -> usize {
        let text = word.text.as_str();
        let is_long = text.starts_with("--") || self.entries().any(|entry| entry.single_dash);
        if is_long {
            let (name, attached) = match text.split_once('=') {
                Some((name, value)) => (name, Some(word.part(value))),
                None => (text, None),
            };
            return self.add_flag(self.complete(name), attached, next);
        }

        // A number is one option, as in `head -20` and `kill -15`.
        if text[1..].bytes().all(|byte| byte.is_ascii_digit()) {
            return self.add_flag(text.to_owned(), None, None);
        }
        for (position, letter) in text.char_indices().skip(1) {
            if !letter.is_ascii_alphanumeric() {
                break;
            }
            let name = format!("-{letter}");
            if self.entry_for(&name).is_some() {
                let attached = &text[position + 1..];
                let attached = (!attached.is_empty()).then(|| word.part(attached));
                return self.add_flag(name, attached, next);
            }
            self.add_flag(name, None, None);
        }
        0
    }

    fn add_flag(&mut self, name: String, attached: Option<Word>, next: Option<&Word>) -> usize {
        let mut taken = 0;
        if let Some(entry) = self.entry_for(&name) {
            taken = usize::from(attached.is_none() && next.is_some());
            if let Some(value) = attached.or_else(|| next.cloned()) {
                self.values.push((entry, name.clone(), value));
            }
        }
        self.flags.insert(name);
        taken
    }

    /// Writes out a long option that was abbreviated, as `--har` for `--hard`.
    fn complete(&self, name: &str) -> String {
        let known = &self.program.long;
        let mut longer = known.iter().filter(|option| option.starts_with(name));
        match (longer.next(), longer.next()) {
            (Some(only), None) => only.to_owned(),
            _ => name.to_owned(),
        }
    }

    fn entries(&self) -> impl Iterator<Item = &'static Program> {
        [self.program].into_iter().chain(self.outer.iter().copied())
    }

    /// Returns the entry that says that `option` takes a value.
    fn entry_for(&self, option: &str) -> Option<&'static Program> {
        self.entries().find(|entry| entry.takes_value(option))
    }
}
