//! Follows the branches of a choice, such as an `if`.
//!
//! Nobody knows which branch will run, so the commands of all of them count. Only one can decide
//! the folder and the variables for what comes next, however. If the branches differ in those, the
//! whole command line is therefore followed in several passes, and each pass goes on from another
//! branch. That covers every branch, but not every combination of branches.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{Departure, Result, Scope, Shell};
use crate::facts::word::Word;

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
            && self.functions == other.functions
            && self.traps == other.traps
            && Arc::ptr_eq(&self.arguments, &other.arguments)
            && self.variables.keys().eq(other.variables.keys())
            && values.all(|(own, others)| Arc::ptr_eq(own, others))
    }
}

impl Shell<'_> {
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
            outcomes.push(self.outcome_of(|shell| follow(shell, branch))?);
        }
        self.pass.place_value = place_value;
        let nearest_departure = outcomes.iter().filter_map(|it| it.departure).min();
        outcomes.retain(|outcome| self.has_later_effect(outcome));
        if !has_default {
            outcomes.push(self.copy_scope()?);
        }
        self.share_values(&mut outcomes, has_default)?;

        if outcomes.windows(2).any(|pair| !pair[0].is_like(&pair[1])) {
            self.pass.needed = self.pass.needed.max(next_place);
        }
        // There are no more outcomes than the digit has values, so each outcome gets its turn.
        match (self.pass.number / place_value).checked_rem(outcomes.len()) {
            Some(selected) => self.go_on_from(outcomes.swap_remove(selected), outcomes),
            None => self.scope.departure = nearest_departure,
        }
        self.scope.departure = earlier_departure.or(self.scope.departure);
        Ok(())
    }

    /// Does `work`, which is a function's or a loop's body, at whose end a `jump` in it arrives.
    pub(super) fn up_to_jump<T>(
        &mut self,
        jump: Departure,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer_jumped = self.scope.jumped.take();
        let result = work(self)?;
        if let Some(jumped) = self.scope.jumped.take_if(|it| it.departure <= Some(jump)) {
            self.scope = Arc::unwrap_or_clone(jumped);
        }
        self.scope.departure.take_if(|it| *it <= jump);
        self.scope.jumped = outer_jumped.or(self.scope.jumped.take());
        Ok(result)
    }

    /// Follows one branch, and returns the scope at its end.
    fn outcome_of(&mut self, follow: impl Fn(&mut Self) -> Result<()>) -> Result<Scope> {
        let before = self.copy_scope()?;
        follow(self)?;
        if self.scope.departure == Some(Departure::Exit) {
            // The earlier traps run at the end, when the variables that they name have been set.
            self.scope.traps = self
                .scope
                .traps
                .iter()
                .skip(before.traps.len())
                .cloned()
                .collect();
            self.run_traps()?;
        }
        Ok(mem::replace(&mut self.scope, before))
    }

    fn has_later_effect(&self, outcome: &Scope) -> bool {
        match outcome.departure {
            None => true,
            // A branch that only gives up tells the caller so, and the caller does not go on.
            Some(Departure::Loop | Departure::Return) => !outcome.is_like(&self.scope),
            Some(Departure::Exit) => false,
        }
    }

    /// Gives a variable that has no value in one outcome the value that it has in another.
    ///
    /// A script with such a variable either supplies a default in that way, or tests the variable
    /// before it uses it. An empty variable has no value only where no branch has run.
    fn share_values(&mut self, outcomes: &mut [Scope], has_default: bool) -> Result<()> {
        let mut values = BTreeMap::new();
        for (name, value) in outcomes.iter().flat_map(|outcome| &outcome.variables) {
            if !is_parameter(value) && !is_empty(value) && self.environment.get(name).is_empty() {
                values.insert(name.clone(), Arc::clone(value));
            }
        }
        self.spend(values.keys().map(|name| name.len() / 4 + 1).sum::<usize>() * outcomes.len())?;

        let skipped = (!has_default).then(|| outcomes.len() - 1);
        for (index, outcome) in outcomes.iter_mut().enumerate() {
            for (name, value) in &values {
                let own = outcome.variables.get(name);
                if own.is_none_or(|own| {
                    is_parameter(own) || (skipped == Some(index) && is_empty(own))
                }) {
                    outcome.variables.insert(name.clone(), Arc::clone(value));
                }
            }
        }
        Ok(())
    }

    fn go_on_from(&mut self, selected: Scope, others: Vec<Scope>) {
        self.scope = match others.into_iter().find(|other| other.departure.is_none()) {
            // The commands that the selected branch jumps over still count, after another branch.
            Some(mut other) if selected.departure.is_some() => {
                let earlier_jump = selected.jumped.clone();
                other.jumped = earlier_jump.or_else(|| Some(Arc::new(selected)));
                other
            }
            _ => selected,
        };
    }
}

fn is_empty(value: &[Word]) -> bool {
    value.first().is_none_or(|word| word.text.is_empty())
}

/// Whether `value` comes from an argument or a variable that the command line does not supply.
fn is_parameter(value: &[Word]) -> bool {
    let [word] = value else { return false };
    let name = word.text.strip_prefix('$');
    word.has_unknown && name.is_some_and(|name| !name.starts_with(['(', '`']))
}
