//! Notes the files, hosts and scripts among a command's arguments, by the roles that the table of
//! programs gives them.

use std::path::Path;

use super::{Input, Output, Result, Shell, arguments::Arguments, programs::Role};
use crate::facts::{Access, Action, Target, hosts, word::Word};

/// The arguments of one command, each with its role.
type Roles = [(Role, Word)];

impl Shell<'_> {
    /// Notes what the arguments mean. Returns the output of a wrapped command.
    pub(super) fn apply_roles(&mut self, sorted: &Arguments, input: &Input) -> Result<Output> {
        let options = sorted.option_roles();
        let operands = sorted.operand_roles();
        let mut scripts = Vec::new();

        // A file among the options is opened before the program changes its folder, as in `tar`.
        for (role, value) in &options {
            let is_recursive = sorted.is_recursive() && *role == Role::Target;
            self.apply_role(*role, value, &operands, is_recursive)?;
        }
        for (role, value) in &options {
            match role {
                Role::Folder => self.enter(value),
                Role::Script => scripts.push(value.clone()),
                _ => {}
            }
        }
        let sources = &operands[..operands.len().saturating_sub(1)];
        for (role, operand) in &operands {
            self.apply_role(*role, operand, sources, sorted.is_recursive())?;
        }

        self.scope.is_in_container |= sorted.program.container;
        match sorted.rest {
            Some((Role::Script, words)) => scripts.push(Word::join(words, " ")),
            Some((_, words)) => return self.run_wrapped(words, input),
            None if sorted.program.shell && scripts.is_empty() => return self.run_input(input),
            None => {}
        }
        for script in scripts {
            self.run_in_new_shell(&script, &[], input)?;
        }
        Ok(None)
    }

    /// Notes one argument. If that is a target, `sources` are what is copied there.
    fn apply_role(
        &mut self,
        role: Role,
        word: &Word,
        sources: &Roles,
        is_recursive: bool,
    ) -> Result<()> {
        let access = |action, path: &Word| Access {
            is_recursive,
            ..Access::new(action, path.clone())
        };
        let is_host = names_host(role, &word.text);
        if is_host {
            match hosts::local_path(word) {
                Some(path) => return self.add_access(access(Action::Read, &path)),
                None => self.effects.add_host(hosts::of_address(word)),
            }
        }

        let (action, path) = match role {
            _ if word.text == "-" => return Ok(()),
            Role::Download => {
                let path = word.text.split(['?', '#']).next().unwrap_or_default();
                let path = hosts::after_scheme(path).unwrap_or(path);
                let name = path.rsplit_once('/').map_or("", |(_, name)| name);
                (Action::Overwrite, Some(name))
            }
            _ if is_host => return Ok(()),
            Role::File(action) => (action, Some(word.text.as_str())),
            Role::Source => (Action::Read, Some(word.text.as_str())),
            Role::Glob if !word.text.starts_with('!') => (Action::Read, Some(word.text.as_str())),
            Role::Upload | Role::Request => (Action::Read, uploaded_file(&word.text)),
            Role::Revision => (
                Action::Read,
                word.text.split_once(':').map(|(_, path)| path),
            ),
            Role::BranchOrFile => {
                return self.add_access(Access {
                    target: Target::UnlessBranch(word.text.clone()),
                    ..access(Action::Edit, word)
                });
            }
            Role::Target | Role::Sync | Role::Mirror | Role::Link => {
                for (_, source) in sources {
                    self.add_copy(role, source, access(Action::Overwrite, word))?;
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        match path {
            Some(path) => self.add_access(access(action, &word.part(path))),
            None => Ok(()),
        }
    }

    fn add_copy(&mut self, role: Role, source: &Word, mut copy: Access) -> Result<()> {
        let name = source.base_name().rsplit(':').next().unwrap_or_default();
        let is_contents = match role {
            Role::Sync | Role::Mirror if source.text.ends_with('/') => true,
            _ => name == "." || (copy.is_recursive && source.is_pattern && name == "*"),
        };
        if !is_contents {
            copy.target = Target::Copy(name.to_owned());
        }
        match role {
            Role::Mirror => self.add_access(Access {
                action: Action::Delete,
                ..copy.clone()
            })?,
            Role::Link => {
                copy.target = Target::Link(name.to_owned());
                let link = copy.path.inside(&self.scope.folder);
                // What is named as the link may be a folder in which to make it.
                if !source.starts_unknown() && !Path::new(&link.text).exists() {
                    let links = &mut self.effects.links;
                    links.insert(link.text.into(), source.text.clone().into());
                }
            }
            _ => {}
        }
        self.add_access(copy)
    }
}

fn names_host(role: Role, text: &str) -> bool {
    match role {
        // Neither a socket's path nor an option of `dig` is a host. A number with no dot, such as
        // `200k`, is the value of an option that the table lacks.
        Role::Address | Role::Download => {
            let is_number =
                text.starts_with(|it: char| it.is_ascii_digit()) && !text.contains(['.', ':', '/']);
            !is_number && !text.starts_with(['/', '+'])
        }
        Role::Source | Role::Target | Role::Sync | Role::Mirror | Role::Remote => {
            hosts::is_remote(text)
        }
        Role::File(_) | Role::Request | Role::Url => hosts::after_scheme(text).is_some(),
        _ => false,
    }
}

/// Returns the file in `@FILE`, `NAME@FILE`, `NAME=@FILE` or `NAME=<FILE`.
fn uploaded_file(value: &str) -> Option<&str> {
    let (name, rest) = value.split_once(['@', '<'])?;
    let name = name.strip_suffix('=').unwrap_or(name);
    let is_name = name
        .chars()
        .all(|it| it.is_alphanumeric() || "_-[]".contains(it));
    let path = rest.split(';').next()?;
    (is_name && path != "-").then_some(path)
}
