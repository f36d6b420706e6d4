//! Walks a script's syntax tree: lists, pipelines, compound commands, functions and redirections.

use std::{mem, sync::Arc};

use brush_parser::ast::{
    self, AndOr, Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item,
    CompoundCommand, CompoundList, ExtendedTestExpr, IoFileRedirectKind, IoFileRedirectTarget,
    IoRedirect, Pipeline, RedirectList, SimpleCommand,
};

use super::{Function, Input, Output, Result, Shell, Unreadable, WORK_PER_ITEM, documents, parse};
use crate::{
    facts::{Access, Action, hosts, word::Word},
    stack::with_stack,
};

/// The path under which the shell passes a process substitution to a command.
pub(super) const SUBSTITUTED_FILE: &str = "/dev/fd/63";

/// A command's standard streams, after its redirections.
struct Streams {
    input: Input,
    /// The file that takes the standard output.
    output_file: Option<Word>,
}

/// Adds the output of one more command to that of those before it.
pub(super) fn append(so_far: &mut Output, more: Output) {
    match (so_far.as_mut(), more) {
        (Some(text), Some(more)) => text.push(&more),
        _ => *so_far = None,
    }
}

/// The output of a command that prints nothing.
pub(super) fn silence() -> Output {
    Some(Word::default())
}

impl Shell<'_> {
    /// Follows `text` in the current shell.
    pub(super) fn script(&mut self, text: &str, input: &Input) -> Result<Output> {
        self.nested(|shell| {
            let outcome = with_stack(parse::stack_for(text), || {
                if let Some(output) = shell.try_script(text, input)? {
                    return Ok(output);
                }
                shell.follow_fragments(text)?;
                Ok(None)
            });
            outcome.ok_or(Unreadable::Bug)?
        })
    }

    /// Returns `None` if `text` has a syntax error.
    fn try_script(&mut self, text: &str, input: &Input) -> Result<Option<Output>> {
        let Some(program) = self.parse_script(text)? else {
            return Ok(None);
        };
        let outer_source = mem::replace(&mut self.source, text.into());
        let mut output = silence();
        for list in &program.complete_commands {
            append(&mut output, self.list(list, input)?);
        }
        self.source = outer_source;
        Ok(Some(output))
    }

    /// Finds what commands it can in a script that does not parse. A shell runs the lines before a
    /// syntax error, and may know syntax that the parser lacks.
    fn follow_fragments(&mut self, text: &str) -> Result<()> {
        self.effects.is_opaque = true;
        for piece in documents::lines_with_bodies(&text.replace("\\\n", "")) {
            if self.try_script(&piece, &Input::Nothing)?.is_some() {
                continue;
            }
            let line = piece.lines().next().unwrap_or_default();
            for fragment in line.split([';', '&', '|']) {
                let mut fragment = fragment.trim_start();
                for keyword in ["do ", "then ", "else ", "if ", "{ "] {
                    fragment = fragment.strip_prefix(keyword).unwrap_or(fragment);
                }
                self.try_script(fragment, &Input::Nothing)?;
            }
        }
        Ok(())
    }

    fn list(&mut self, list: &CompoundList, input: &Input) -> Result<Output> {
        let mut output = silence();
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let more = match separator {
                ast::SeparatorOperator::Sequence => self.chain(chain, input)?,
                ast::SeparatorOperator::Async => self.subshell(|sub| sub.chain(chain, input))?,
            };
            append(&mut output, more);
        }
        Ok(output)
    }

    fn chain(&mut self, chain: &ast::AndOrList, input: &Input) -> Result<Output> {
        if chain.additional.is_empty() {
            return self.pipeline(&chain.first, input);
        }
        let mut folder_before = self.scope.folder.clone();
        let mut output = self.pipeline(&chain.first, input)?;
        for next in &chain.additional {
            self.spend(folder_before.text.len() / 4)?;
            match next {
                AndOr::And(pipeline) => {
                    folder_before = self.scope.folder.clone();
                    append(&mut output, self.pipeline(pipeline, input)?);
                }
                // This runs only if the command before it has failed, which may have been a `cd`.
                AndOr::Or(pipeline) if folder_before != self.scope.folder => {
                    self.subshell(|sub| {
                        sub.scope.folder = folder_before.clone();
                        sub.pipeline(pipeline, input)
                    })?;
                }
                AndOr::Or(pipeline) => {
                    self.pipeline(pipeline, input)?;
                    self.scope.has_left = false;
                }
            }
        }
        Ok(output)
    }

    fn pipeline(&mut self, pipeline: &Pipeline, input: &Input) -> Result<Output> {
        let [first, rest @ ..] = &pipeline.seq[..] else {
            return Ok(silence());
        };
        if rest.is_empty() {
            return self.command(first, input);
        }
        let mut output = self.subshell(|sub| sub.command(first, input))?;
        for command in rest {
            let piped = Input::Pipe(output);
            output = self.subshell(|sub| sub.command(command, &piped))?;
        }
        Ok(output)
    }

    fn command(&mut self, command: &ast::Command, input: &Input) -> Result<Output> {
        let input_bytes = input.text().map_or(0, |input| input.text.len());
        self.spend(WORK_PER_ITEM + input_bytes / 4)?;
        match command {
            ast::Command::Simple(simple) => self.simple_command(simple, input),
            ast::Command::Compound(compound, redirects) => {
                self.redirected(compound, redirects.as_ref(), input)
            }
            ast::Command::Function(definition) => {
                self.spend(definition.body.to_string().len())?;
                let function = Function {
                    body: Arc::new(definition.body.clone()),
                    source: Arc::clone(&self.source),
                    was_called: false,
                };
                let name = definition.fname.value.clone();
                self.functions.insert(name, function);
                Ok(silence())
            }
            ast::Command::ExtendedTest(test, redirects) => {
                self.streams(redirects.iter().flat_map(|list| &list.0), input)?;
                self.test(&test.expr)?;
                Ok(silence())
            }
        }
    }

    fn redirected(
        &mut self,
        compound: &CompoundCommand,
        redirects: Option<&RedirectList>,
        input: &Input,
    ) -> Result<Output> {
        let streams = self.streams(redirects.iter().flat_map(|list| &list.0), input)?;
        let output = self.nested(|shell| shell.compound(compound, &streams.input))?;
        Ok(self.deliver(output, streams))
    }

    fn compound(&mut self, compound: &CompoundCommand, input: &Input) -> Result<Output> {
        match compound {
            CompoundCommand::BraceGroup(group) => return self.list(&group.list, input),
            CompoundCommand::Subshell(group) => {
                return self.subshell(|sub| sub.list(&group.list, input));
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.subshell(|sub| sub.command(&coprocess.body, input))?;
            }
            CompoundCommand::Arithmetic(arithmetic) => self.arithmetic(arithmetic, input)?,
            CompoundCommand::ArithmeticForClause(clause) => {
                let parts = [&clause.initializer, &clause.condition, &clause.updater];
                for expression in parts.into_iter().flatten() {
                    self.expand_document(&expression.value)?;
                }
                self.list(&clause.body.list, input)?;
            }
            CompoundCommand::ForClause(clause) => self.for_loop(clause, input)?,
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0, input)?;
                self.list(&clause.1.list, input)?;
            }
            CompoundCommand::IfClause(clause) => {
                self.list(&clause.condition, input)?;
                let mut branches = vec![vec![&clause.then]];
                for branch in clause.elses.iter().flatten() {
                    branches.push(branch.condition.iter().chain([&branch.body]).collect());
                }
                self.branches(&branches, input)?;
            }
            CompoundCommand::CaseClause(clause) => {
                self.expand_one(&clause.value.value)?;
                for pattern in clause.cases.iter().flat_map(|case| &case.patterns) {
                    self.expand_one(&pattern.value)?;
                }
                let branches = clause.cases.iter().map(|case| case.cmd.iter().collect());
                self.branches(&Vec::from_iter(branches), input)?;
            }
        }
        Ok(None)
    }

    /// Follows each branch from the same state, and goes on from the last that does not leave.
    fn branches(&mut self, branches: &[Vec<&CompoundList>], input: &Input) -> Result<()> {
        self.scope.has_left = false;
        let mut after = None;
        for lists in branches {
            let before = self.copy_scope()?;
            for list in lists {
                self.list(list, input)?;
            }
            let reached = mem::replace(&mut self.scope, before);
            if !reached.has_left {
                after = Some(reached);
            } else {
                self.scope.traps = reached.traps;
            }
        }
        if let Some(after) = after {
            self.scope = after;
        }
        Ok(())
    }

    fn for_loop(&mut self, clause: &ast::ForClauseCommand, input: &Input) -> Result<()> {
        let mut values = Vec::new();
        match &clause.values {
            Some(written) => {
                for word in written {
                    values.extend(self.expand(&word.value)?);
                }
            }
            None => values.extend_from_slice(&self.scope.arguments),
        }
        if values.is_empty() {
            values.push(Word::unknown(&format!("${}", clause.variable_name)));
        }
        for value in values {
            self.set_variable(&clause.variable_name, vec![value]);
            self.list(&clause.body.list, input)?;
        }
        Ok(())
    }

    /// Follows `((…))`. The parser also takes `( (…) )` for arithmetic, but a shell runs that.
    fn arithmetic(&mut self, command: &ast::ArithmeticCommand, input: &Input) -> Result<()> {
        let (start, end) = (command.loc.start.index, command.loc.end.index);
        self.spend(end / 4)?;
        let text: String = self.source.chars().take(end).skip(start).collect();
        let inner = text.trim().strip_prefix('(');
        match inner.and_then(|inner| inner.strip_suffix(')')) {
            Some(inner) if !(inner.starts_with('(') && inner.ends_with(')')) => {
                self.subshell(|sub| sub.script(inner, input))?;
            }
            _ => drop(self.expand_document(&command.expr.value)?),
        }
        Ok(())
    }

    fn test(&mut self, test: &ExtendedTestExpr) -> Result<()> {
        let mut pending = vec![test];
        while let Some(test) = pending.pop() {
            match test {
                ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                    pending.extend([&**right, &**left]);
                }
                ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => {
                    pending.push(inner);
                }
                ExtendedTestExpr::UnaryTest(_, word) => drop(self.expand_one(&word.value)?),
                ExtendedTestExpr::BinaryTest(_, left, right) => {
                    self.expand_one(&left.value)?;
                    self.expand_one(&right.value)?;
                }
            }
        }
        Ok(())
    }

    fn simple_command(&mut self, command: &SimpleCommand, input: &Input) -> Result<Output> {
        let mut assignments = Vec::new();
        let mut redirects = Vec::new();
        let mut words = Vec::new();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(assignment, _) => assignments.push(assignment),
                other => self.add_item(other, &mut words, &mut redirects)?,
            }
        }
        if let Some(name) = &command.word_or_name {
            words.extend(self.expand(&name.value)?);
        }
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            self.add_item(item, &mut words, &mut redirects)?;
        }

        let streams = self.streams(redirects, input)?;
        let run = |shell: &mut Self| {
            for assignment in &assignments {
                shell.assign(assignment)?;
                if !words.is_empty() {
                    let name = assignment.name.to_string();
                    let value = shell.variable_or_unknown(&name).text;
                    shell.scope.assignments.push(format!("{name}={value}"));
                }
            }
            match words.split_first() {
                Some((name, args)) if shell.functions.contains_key(&name.text) => {
                    shell.call_function(&name.text, args, &streams.input)
                }
                _ => shell.run(&words, &streams.input),
            }
        };
        // An assignment before a command holds for that command only.
        let output = if assignments.is_empty() || words.is_empty() {
            run(self)?
        } else {
            self.subshell(run)?
        };
        Ok(self.deliver(output, streams))
    }

    fn add_item<'i>(
        &mut self,
        item: &'i Item,
        words: &mut Vec<Word>,
        redirects: &mut Vec<&'i IoRedirect>,
    ) -> Result<()> {
        match item {
            Item::IoRedirect(redirect) => redirects.push(redirect),
            Item::Word(word) => words.extend(self.expand(&word.value)?),
            Item::AssignmentWord(assignment, word) => match &assignment.value {
                // The shell expands a tilde after the equals sign, as in `dd of=~/disk`.
                AssignmentValue::Scalar(value) if !assignment.append => {
                    let mut setting = Word::literal(format!("{}=", assignment.name));
                    setting.push(&self.expand_one(&value.value)?);
                    words.push(setting);
                }
                AssignmentValue::Scalar(_) => words.push(self.expand_one(&word.value)?),
                AssignmentValue::Array(_) => self.assign(assignment)?,
            },
            Item::ProcessSubstitution(_, group) => {
                match self.substitute_process(&group.list, &Input::Pipe(None))? {
                    Some(text) => self.written.insert(SUBSTITUTED_FILE.to_owned(), text),
                    None => self.written.remove(SUBSTITUTED_FILE),
                };
                words.push(Word::literal(SUBSTITUTED_FILE));
            }
        }
        Ok(())
    }

    fn substitute_process(&mut self, list: &CompoundList, input: &Input) -> Result<Output> {
        self.nested(|shell| shell.subshell(|sub| sub.list(list, input)))
    }

    fn assign(&mut self, assignment: &Assignment) -> Result<()> {
        let mut values = Vec::new();
        match &assignment.value {
            AssignmentValue::Scalar(value) => values.push(self.expand_one(&value.value)?),
            AssignmentValue::Array(items) => {
                for (_, item) in items {
                    values.extend(self.expand(&item.value)?);
                }
            }
        }
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, _) => {
                self.set_variable(name, vec![Word::unknown(&format!("${name}"))]);
                return Ok(());
            }
        };
        if assignment.append {
            let before = self.variable(name);
            values.splice(0..0, before.unwrap_or_default());
            self.spend_on(&values)?;
            if let AssignmentValue::Scalar(_) = assignment.value {
                values = vec![Word::join(&values, "")];
            }
        }
        self.set_variable(name, values);
        Ok(())
    }

    pub(super) fn call_function(
        &mut self,
        name: &str,
        args: &[Word],
        input: &Input,
    ) -> Result<Output> {
        let Some(function) = self.functions.get_mut(name) else {
            return Ok(None);
        };
        function.was_called = true;
        let body = Arc::clone(&function.body);
        let outer_source = mem::replace(&mut self.source, Arc::clone(&function.source));
        let outer_arguments = mem::replace(&mut self.scope.arguments, args.into());
        let outer_locals = self.shadowed.len();
        let output = self.redirected(&body.0, body.1.as_ref(), input);
        for (name, earlier) in self.shadowed.drain(outer_locals..).rev() {
            match earlier {
                Some(value) => self.scope.variables.insert(name, value),
                None => self.scope.variables.remove(&name),
            };
        }
        self.scope.has_left = false;
        self.scope.arguments = outer_arguments;
        self.source = outer_source;
        output
    }

    /// Follows the functions that the command only defines. The host's shell keeps them, and a
    /// later call would show nothing but their names.
    pub(super) fn call_remaining_functions(&mut self) -> Result<()> {
        let names: Vec<String> = self.functions.keys().cloned().collect();
        for name in names {
            if !self.functions[&name].was_called {
                self.subshell(|sub| sub.call_function(&name, &[], &Input::Nothing))?;
            }
        }
        Ok(())
    }

    fn streams<'r>(
        &mut self,
        redirects: impl IntoIterator<Item = &'r IoRedirect>,
        input: &Input,
    ) -> Result<Streams> {
        let mut streams = Streams {
            input: input.clone(),
            output_file: None,
        };
        for redirect in redirects {
            self.redirect(redirect, &mut streams)?;
        }
        Ok(streams)
    }

    fn redirect(&mut self, redirect: &IoRedirect, streams: &mut Streams) -> Result<()> {
        use IoFileRedirectKind as Kind;
        use IoFileRedirectTarget as Target;

        let (descriptor, action, written) = match redirect {
            IoRedirect::HereDocument(_, document) => {
                streams.input = Input::Document(if document.requires_expansion {
                    self.expand_document(&document.doc.value)?
                } else {
                    Word::literal(&document.doc.value)
                });
                return Ok(());
            }
            IoRedirect::HereString(_, word) => {
                streams.input = Input::Document(self.expand_one(&word.value)?);
                return Ok(());
            }
            IoRedirect::File(_, kind, Target::ProcessSubstitution(_, group)) => {
                let output = self.substitute_process(&group.list, &Input::Pipe(None))?;
                if let Kind::Read = kind {
                    streams.input = Input::Pipe(output);
                }
                return Ok(());
            }
            IoRedirect::File(_, _, Target::Fd(_)) => return Ok(()),
            IoRedirect::File(
                descriptor,
                kind,
                Target::Filename(word) | Target::Duplicate(word),
            ) => {
                let is_descriptor = word
                    .value
                    .bytes()
                    .all(|byte| b"0123456789-".contains(&byte));
                let action = match kind {
                    Kind::DuplicateInput | Kind::DuplicateOutput if is_descriptor => return Ok(()),
                    Kind::Read | Kind::DuplicateInput => Action::Read,
                    Kind::Append | Kind::ReadAndWrite => Action::Edit,
                    Kind::Write | Kind::Clobber | Kind::DuplicateOutput => Action::Overwrite,
                };
                (*descriptor, action, word)
            }
            IoRedirect::OutputAndError(word, true) => (None, Action::Edit, word),
            IoRedirect::OutputAndError(word, false) => (None, Action::Overwrite, word),
        };

        let path = self.expand_one(&written.value)?;
        // Bash opens a connection for these paths.
        let connections = ["/dev/tcp/", "/dev/udp/"];
        if let Some(host) = connections.iter().find_map(|at| path.text.strip_prefix(at)) {
            self.effects.add_host(hosts::of_address(&path.part(host)));
            return Ok(());
        }
        if action == Action::Read && path.text == "/dev/null" {
            streams.input = Input::Nothing;
        } else if action == Action::Read {
            streams.input = Input::Pipe(self.text_of_file(&path)?);
        } else if descriptor.is_none_or(|descriptor| descriptor == 1) {
            streams.output_file = Some(path.clone());
        }
        self.add_access(Access::new(action, path))
    }

    /// Sends `output` to its file, if it has one. Returns what is left for a pipe.
    fn deliver(&mut self, output: Output, streams: Streams) -> Output {
        let Some(path) = streams.output_file else {
            return output;
        };
        if let Some(text) = output {
            self.note_written(&path, &text);
        }
        silence()
    }
}
