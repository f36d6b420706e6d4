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

impl Shell<'_> {
    pub(super) fn define_function(&mut self, definition: &FunctionDefinition) -> Result<()> {
        self.spend(definition.body.to_string().len())?;
        let function = Function {
            body: Arc::new(definition.body.clone()),
            source: Arc::clone(&self.source),
            was_called: false,
        };
        self.functions
            .insert(definition.fname.value.clone(), function);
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
        let names: Vec<String> = self.functions.keys().cloned().collect();
        for name in names {
            if !self.functions[&name].was_called {
                self.subshell(|sub| sub.call_function(&name, &[], &Input::Nothing))?;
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
