//! Choices: `if`, `case` and `||`.
//!
//! Nobody knows which branch will run, so the commands of all of them count. Only one can decide
//! the folder and the variables for what comes next, however. If the branches differ in those, the
//! whole command line is therefore followed in several passes, and each pass goes on from another
//! branch. That covers every branch, but not every combination of branches.

use std::{mem, sync::Arc};

use brush_parser::ast::{CaseClauseCommand, CompoundList, IfClauseCommand};

use super::{Departure, Input, Result, Scope, Shell};

/// Says from which branch each choice goes on in one pass over a command line.
///
/// The pass's number is read as digits. The lowest selects the branch of every outermost choice,
/// the next one that of every choice inside those, and so on.
pub(super) struct Pass {
    number: usize,
    /// The place value of the digit for the choice that is met next.
    place_value: usize,
    /// How many passes it takes to go on from every branch that this pass has met.
    pub(super) needed: usize,
}

impl Pass {
    pub(super) fn new(number: usize) -> Self {
        Self {
            number,
            place_value: 1,
            needed: 1,
        }
    }
}

impl Scope {
    /// Whether the commands after this scope and after `other` would do the same. Values are
    /// compared by address, so that this costs no more than copying a scope.
    fn is_like(&self, other: &Self) -> bool {
        let mut values = self.variables.values().zip(other.variables.values());
        self.folder == other.folder
            && self.folder_stack == other.folder_stack
            && self.traps == other.traps
            && Arc::ptr_eq(&self.arguments, &other.arguments)
            && self.variables.keys().eq(other.variables.keys())
            && values.all(|(own, others)| Arc::ptr_eq(own, others))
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
        self.choose(&branches, has_default, |shell, it| shell.lists(it, input))
    }

    pub(super) fn case_clause(&mut self, clause: &CaseClauseCommand, input: &Input) -> Result<()> {
        self.expand_one(&clause.value.value)?;
        let mut has_default = false;
        for pattern in clause.cases.iter().flat_map(|case| &case.patterns) {
            self.expand_one(&pattern.value)?;
            has_default |= pattern.value == "*";
        }
        let branches = Vec::from_iter(clause.cases.iter().map(|case| Vec::from_iter(&case.cmd)));
        self.choose(&branches, has_default, |shell, it| shell.lists(it, input))
    }

    fn lists(&mut self, lists: &[&CompoundList], input: &Input) -> Result<()> {
        for list in lists {
            self.list(list, input)?;
        }
        Ok(())
    }

    /// Follows each branch from the present scope, and goes on from the one that this pass selects.
    /// Without a default branch, skipping them all is one more way to go on.
    pub(super) fn choose<Branch>(
        &mut self,
        branches: &[Branch],
        has_default: bool,
        follow: impl Fn(&mut Self, &Branch) -> Result<()>,
    ) -> Result<()> {
        let earlier_departure = self.scope.departure.take();
        let place_value = self.pass.place_value;
        let next_place = place_value.saturating_mul(branches.len() + usize::from(!has_default));

        self.pass.place_value = next_place;
        let mut outcomes = Vec::new();
        for branch in branches {
            outcomes.extend(self.outcome_of(|shell| follow(shell, branch))?);
        }
        self.pass.place_value = place_value;
        if !has_default {
            outcomes.push(self.outcome_of_skipping(&outcomes)?);
        }

        if outcomes.windows(2).any(|pair| !pair[0].is_like(&pair[1])) {
            self.pass.needed = self.pass.needed.max(next_place);
        }
        match (self.pass.number / place_value).checked_rem(outcomes.len()) {
            Some(selected) => {
                self.scope = outcomes.swap_remove(selected);
                self.scope.departure = earlier_departure;
            }
            None => self.scope.departure = earlier_departure.or(Some(Departure::Jump)),
        }
        Ok(())
    }

    /// Follows one branch, and returns the scope that it leaves for later commands, if any.
    fn outcome_of(&mut self, follow: impl Fn(&mut Self) -> Result<()>) -> Result<Option<Scope>> {
        let before = self.copy_scope()?;
        follow(self)?;
        let goes_on = match self.scope.departure {
            None => true,
            // What a branch has changed before a `break` or a `return` lasts beyond it.
            Some(Departure::Jump) => !self.scope.is_like(&before),
            // The earlier traps run at the end, when the variables that they name have been set.
            Some(Departure::Exit) => {
                self.scope.traps.drain(..before.traps.len());
                self.run_traps()?;
                false
            }
        };
        let reached = mem::replace(&mut self.scope, before);
        Ok(goes_on.then_some(reached))
    }

    /// Returns the scope after a choice in which no branch has run.
    ///
    /// A variable without a value takes the one that a branch gives it. A script either supplies a
    /// default in that way, or tests the variable before it uses it.
    fn outcome_of_skipping(&mut self, others: &[Scope]) -> Result<Scope> {
        let mut skipped = self.copy_scope()?;
        for (name, value) in others.iter().flat_map(|other| &other.variables) {
            let has_value = match self.scope.variables.get(name) {
                Some(words) => words.first().is_some_and(|word| !word.text.is_empty()),
                None => !self.environment.get(name).is_empty(),
            };
            if !has_value {
                skipped.variables.insert(name.clone(), Arc::clone(value));
            }
        }
        Ok(skipped)
    }
}
