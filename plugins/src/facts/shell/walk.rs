//! Walks a script's syntax tree: lists, pipelines, compound commands and assignments.

use std::mem;

use brush_parser::ast::{
    self, Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item,
    CompoundCommand, CompoundList, ExtendedTestExpr, IoRedirect, Pipeline, RedirectList,
    SimpleCommand,
};

use super::{Departure, Input, Output, Result, Shell, Unreadable, WORK_PER_ITEM, documents, parse};
use crate::{facts::word::Word, stack::with_stack};

/// The path under which the shell passes a process substitution to a command.
pub(super) const SUBSTITUTED_FILE: &str = "/dev/fd/63";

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

    pub(super) fn list(&mut self, list: &CompoundList, input: &Input) -> Result<Output> {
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

    pub(super) fn pipeline(&mut self, pipeline: &Pipeline, input: &Input) -> Result<Output> {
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
                self.define_function(definition)?;
                Ok(silence())
            }
            ast::Command::ExtendedTest(test, redirects) => {
                self.streams(redirects.iter().flat_map(|list| &list.0), input)?;
                self.test(&test.expr)?;
                Ok(silence())
            }
        }
    }

    pub(super) fn redirected(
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
                self.loop_body(&clause.body.list, input)?;
            }
            CompoundCommand::ForClause(clause) => self.for_loop(clause, input)?,
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0, input)?;
                self.loop_body(&clause.1.list, input)?;
            }
            CompoundCommand::IfClause(clause) => self.if_clause(clause, input)?,
            CompoundCommand::CaseClause(clause) => self.case_clause(clause, input)?,
        }
        Ok(None)
    }

    fn loop_body(&mut self, body: &CompoundList, input: &Input) -> Result<()> {
        self.up_to_jump(Departure::Loop, |shell| shell.list(body, input))?;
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
            self.loop_body(&clause.body.list, input)?;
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
        let Some((name, args)) = words.split_first() else {
            for assignment in assignments {
                self.assign(assignment)?;
            }
            return Ok(silence());
        };

        // An assignment before a command holds for that command only.
        let (outer_variables, outer_assignments) =
            (self.shadowed.len(), self.scope.assignments.len());
        for assignment in &assignments {
            let variable = assignment.name.to_string();
            self.shadow_variable(&variable);
            self.assign(assignment)?;
            let value = self.variable_or_unknown(&variable).text;
            self.scope.assignments.push(format!("{variable}={value}"));
        }
        let output = match self.scope.functions.get(&name.text).copied() {
            Some(function) if function.hides_program => {
                self.call_function(function, args, &streams.input)?
            }
            Some(function) => {
                self.call_function(function, args, &streams.input)?;
                self.run(&words, &streams.input)?
            }
            None => self.run(&words, &streams.input)?,
        };
        if !assignments.is_empty() {
            self.restore_variables(outer_variables);
            self.scope.assignments.truncate(outer_assignments);
        }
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

    pub(super) fn substitute_process(
        &mut self,
        list: &CompoundList,
        input: &Input,
    ) -> Result<Output> {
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
}
