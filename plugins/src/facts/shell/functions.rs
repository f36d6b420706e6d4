//! Shell functions, and the variables that last only for a function or for one command.

use std::{mem, sync::Arc};

use brush_parser::ast::{FunctionBody, FunctionDefinition};

use super::{Departure, Input, Output, Result, Shell};
use crate::facts::word::Word;

pub(super) struct Function {
    body: Arc<FunctionBody>,
    /// The script that defined the function, to which the positions in `body` refer.
    source: Arc<str>,
    was_called: bool,
}

/// What a function's name stands for in one scope.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FunctionName {
    /// The function's place among all that the command defines.
    index: usize,
    /// Whether the name surely stands for the function, and not for a program.
    pub(super) hides_program: bool,
}

impl Shell<'_> {
    pub(super) fn define_function(&mut self, definition: &FunctionDefinition) -> Result<()> {
        self.spend(definition.body.to_string().len())?;
        let function = Function {
            body: Arc::new(definition.body.clone()),
            source: Arc::clone(&self.source),
            was_called: false,
        };
        let name = FunctionName {
            index: self.functions.len(),
            hides_program: true,
        };
        self.functions.push(function);
        self.scope
            .functions
            .insert(definition.fname.value.clone(), name);
        Ok(())
    }

    /// Starts a subshell that is a new program. That has only the functions that were exported.
    pub(super) fn new_shell<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.subshell(|sub| {
            sub.doubt_functions_from(0);
            work(sub)
        })
    }

    /// Notes that the functions from this place on may not be defined after all.
    pub(super) fn doubt_functions_from(&mut self, index: usize) {
        for name in self.scope.functions.values_mut() {
            name.hides_program &= name.index < index;
        }
    }

    pub(super) fn call_function(
        &mut self,
        FunctionName { index, .. }: FunctionName,
        args: &[Word],
        input: &Input,
    ) -> Result<Output> {
        let function = &mut self.functions[index];
        function.was_called = true;
        let body = Arc::clone(&function.body);
        let outer_source = mem::replace(&mut self.source, Arc::clone(&function.source));
        let outer_arguments = mem::replace(&mut self.scope.arguments, args.into());
        let outer_locals = self.shadowed.len();
        let output = self.up_to_jump(Departure::Return, |shell| {
            shell.redirected(&body.0, body.1.as_ref(), input)
        });
        self.restore_variables(outer_locals);
        self.scope.arguments = outer_arguments;
        self.source = outer_source;
        output
    }

    /// Follows the functions that the command only defines. The host's shell keeps them, and a
    /// later call would show nothing but their names.
    pub(super) fn call_remaining_functions(&mut self) -> Result<()> {
        for index in 0..self.functions.len() {
            if !self.functions[index].was_called {
                let name = FunctionName {
                    index,
                    hides_program: true,
                };
                self.subshell(|sub| sub.call_function(name, &[], &Input::Nothing))?;
            }
        }
        Ok(())
    }

    /// Notes a variable's present value, for [`Self::restore_variables`].
    pub(super) fn shadow_variable(&mut self, name: &str) {
        let earlier = self.scope.variables.get(name).cloned();
        self.shadowed.push((name.to_owned(), earlier));
    }

    /// Gives their earlier values back to all shadowed variables but the first `kept`.
    pub(super) fn restore_variables(&mut self, kept: usize) {
        for (name, earlier) in self.shadowed.drain(kept..).rev() {
            match earlier {
                Some(value) => self.scope.variables.insert(name, value),
                None => self.scope.variables.remove(&name),
            };
        }
    }
}
