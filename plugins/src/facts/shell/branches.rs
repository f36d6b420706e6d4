//! Conditions and loops, after which the shell may be in one of several states.
//!
//! Nobody knows which branch will run, so each leaves a [`Scope`] of its own. Whatever comes next
//! is followed once in each of those scopes, and the order of the branches changes no verdict.

use std::{collections::BTreeMap, mem, sync::Arc};

use brush_parser::ast::{CaseClauseCommand, CompoundList, ForClauseCommand, IfClauseCommand};

use super::{Input, Output, Result, Scope, Shell};
use crate::facts::word::Word;

/// How many scopes are followed side by side. Any more are merged into the last.
const MAX_SCOPES: usize = 8;

impl Scope {
    /// Makes a change to this scope and to each of its alternatives.
    pub(super) fn change_all(&mut self, change: impl Fn(&mut Self)) {
        change(self);
        self.alternatives.iter_mut().for_each(change);
    }

    /// Makes this scope stand for `other` too. What differs between the two becomes unknown.
    fn merge(&mut self, other: &Self) {
        if self.folder != other.folder {
            self.folder = Word::unknown("$PWD");
        }
        if self.folder_stack != other.folder_stack {
            self.folder_stack = vec![Word::unknown("$PWD")];
        }
        if self.arguments != other.arguments {
            self.arguments = [Word::unknown("$@")].into();
        }
        let names = self.variables.keys().chain(other.variables.keys());
        let differing =
            names.filter(|name| self.variables.get(*name) != other.variables.get(*name));
        for name in Vec::from_iter(differing.cloned()) {
            let unknown = Word::unknown(&format!("${name}"));
            self.variables.insert(name, [unknown].into());
        }
    }

    fn into_all(mut self) -> impl Iterator<Item = Self> {
        let alternatives = mem::take(&mut self.alternatives);
        [self].into_iter().chain(alternatives)
    }
}

impl Shell<'_> {
    pub(super) fn if_clause(&mut self, clause: &IfClauseCommand, input: &Input) -> Result<()> {
        self.list(&clause.condition, input)?;
        let mut branches = vec![vec![&clause.then]];
        let mut has_default = false;
        for branch in clause.elses.iter().flatten() {
            branches.push(branch.condition.iter().chain([&branch.body]).collect());
            has_default |= branch.condition.is_none();
        }
        self.choose(branches, has_default, input)
    }

    pub(super) fn case_clause(&mut self, clause: &CaseClauseCommand, input: &Input) -> Result<()> {
        self.expand_one(&clause.value.value)?;
        let mut has_default = false;
        for pattern in clause.cases.iter().flat_map(|case| &case.patterns) {
            self.expand_one(&pattern.value)?;
            has_default |= pattern.value == "*";
        }
        let branches = clause.cases.iter().map(|case| case.cmd.iter().collect());
        self.choose(branches.collect(), has_default, input)
    }

    pub(super) fn for_loop(&mut self, clause: &ForClauseCommand, input: &Input) -> Result<()> {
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
            self.in_each_scope(|shell| {
                shell.set_variable(&clause.variable_name, vec![value.clone()]);
                shell.list(&clause.body.list, input)
            })?;
        }
        Ok(())
    }

    /// Follows a choice between `branches`. Without a default branch, none of them may run.
    fn choose(
        &mut self,
        mut branches: Vec<Vec<&CompoundList>>,
        has_default: bool,
        input: &Input,
    ) -> Result<()> {
        if !has_default {
            branches.push(Vec::new());
        }
        self.branch(branches, |shell, lists| {
            let mut lists = lists.into_iter();
            lists.try_for_each(|list| shell.list(list, input).map(drop))
        })
    }

    /// Follows each branch from the same state, and goes on from all those that do not leave.
    pub(super) fn branch<Branch>(
        &mut self,
        branches: impl IntoIterator<Item = Branch>,
        follow: impl Fn(&mut Self, Branch) -> Result<()>,
    ) -> Result<()> {
        self.scope.change_all(|scope| scope.has_left = false);
        let mut reached = Vec::new();
        for branch in branches {
            let before = self.copy_scope()?;
            follow(self, branch)?;
            reached.extend(mem::replace(&mut self.scope, before).into_all());
        }

        // A trap runs even if the branch that has set it leaves.
        let mut traps = Vec::new();
        for trap in reached.iter().flat_map(|scope| &scope.traps) {
            self.spend(traps.len())?;
            if !traps.contains(trap) {
                traps.push(trap.clone());
            }
        }
        reached.retain(|scope| !scope.has_left);
        self.go_on_from(reached)?;
        self.scope
            .change_all(|scope| scope.traps.clone_from(&traps));
        Ok(())
    }

    /// Does `work` once in each scope that the shell may be in.
    pub(super) fn in_each_scope(
        &mut self,
        work: impl Fn(&mut Self) -> Result<Output>,
    ) -> Result<Output> {
        let alternatives = mem::take(&mut self.scope.alternatives);
        let start = self.effects.commands.len();
        let mut output = work(self)?;
        if alternatives.is_empty() {
            return Ok(output);
        }

        let first_commands = start..self.effects.commands.len();
        let mut reached = Vec::from_iter(mem::take(&mut self.scope).into_all());
        for scope in alternatives {
            self.scope = scope;
            let start = self.effects.commands.len();
            if work(self)? != output {
                output = None;
            }
            reached.extend(mem::take(&mut self.scope).into_all());
            // Most commands are the same in every scope, and are listed once.
            let commands = &mut self.effects.commands;
            if commands[start..] == commands[first_commands.clone()] {
                commands.truncate(start);
            }
        }
        self.go_on_from(reached)?;
        Ok(output)
    }

    /// Makes the distinct ones among `scopes` the shell's scope and its alternatives.
    fn go_on_from(&mut self, scopes: Vec<Scope>) -> Result<()> {
        // A script that sets a variable in one branch alone uses it only after that branch. Taking
        // the value as unknown in the other scopes would stop such a script for nothing.
        let mut set_somewhere = BTreeMap::new();
        for scope in &scopes {
            set_somewhere.extend(scope.variables.clone());
        }
        set_somewhere.retain(|name, _| self.environment.get(name).is_empty());

        let mut distinct: Vec<Scope> = Vec::new();
        for mut scope in scopes {
            for (name, value) in &set_somewhere {
                if !scope.variables.contains_key(name) {
                    scope.variables.insert(name.clone(), Arc::clone(value));
                }
            }
            self.spend(scope.cost())?;
            if distinct.contains(&scope) {
                continue;
            }
            match distinct.get_mut(MAX_SCOPES - 1) {
                Some(last) => last.merge(&scope),
                None => distinct.push(scope),
            }
        }

        if !distinct.is_empty() {
            self.scope = distinct.remove(0);
            self.scope.alternatives = distinct;
        }
        Ok(())
    }
}
