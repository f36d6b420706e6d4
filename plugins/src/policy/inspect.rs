//! Finds the mistakes in a `when` before any call: unknown variables and functions, bad patterns,
//! and deep nesting.
//!
//! The `cel` crate has no checker, and reports an unknown name only when evaluation reaches it. So
//! this module walks the whole expression.

use cel::{
    ExecutionError, IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};
use hookwire_sdk::proto::names;

use super::language::{Call, Language, VARIABLES};

const MAX_DEPTH: usize = 50;
/// What stands before the dot of a function such as `lists.range`.
const NAMESPACES: [&str; 3] = ["lists", "optional", "strings"];
/// The functions that are suggested in place of an unknown one.
const COMMON_FUNCTIONS: [&str; 8] = [
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "size",
    "lowerAscii",
    "split",
    "exists",
];

/// Checks `expression`, and returns the arguments that it reads by name. `sample` is any call.
pub(super) fn inspect(
    expression: &IdedExpr,
    language: &Language,
    sample: &Call,
) -> Result<Vec<String>, String> {
    let mut inspector = Inspector {
        language,
        sample,
        loop_variables: Vec::new(),
        arguments: Vec::new(),
    };
    inspector.visit(expression, 0)?;
    Ok(inspector.arguments)
}

struct Inspector<'a> {
    language: &'a Language,
    sample: &'a Call<'a>,
    /// The variables of the loops around the expression that is being visited.
    loop_variables: Vec<&'a str>,
    arguments: Vec<String>,
}

impl<'a> Inspector<'a> {
    fn visit(&mut self, expression: &'a IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!(
                "its `when` nests over {MAX_DEPTH} levels; split it"
            ));
        }
        let inner = depth + 1;
        match &expression.expr {
            Expr::Ident(name) => {
                let is_loop_variable = self.loop_variables.contains(&name.as_str());
                if !is_loop_variable && self.sample.variables.resolve(expression).is_err() {
                    return Err(names::unknown("variable", name, VARIABLES));
                }
            }
            Expr::Select(select) => {
                if identifier(&select.operand) == Some("args") {
                    self.arguments.push(select.field.clone());
                }
                self.visit(&select.operand, inner)?;
            }
            Expr::Call(call) => self.visit_call(call, inner)?,
            Expr::Comprehension(comprehension) => self.visit_loop(comprehension, inner)?,
            Expr::List(list) => {
                for element in &list.elements {
                    self.visit(element, inner)?;
                }
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    match &entry.expr {
                        EntryExpr::MapEntry(entry) => {
                            self.visit(&entry.key, inner)?;
                            self.visit(&entry.value, inner)?;
                        }
                        EntryExpr::StructField(field) => self.visit(&field.value, inner)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_call(&mut self, call: &'a CallExpr, depth: usize) -> Result<(), String> {
        if let Some(text) = call.args.last().and_then(string_literal) {
            if call.func_name == operators::INDEX && identifier(&call.args[0]) == Some("args") {
                self.arguments.push(text.to_owned());
            } else if call.func_name == "matches" {
                self.language
                    .add_pattern(text)
                    .map_err(|why| format!("its pattern is wrong: {why}"))?;
            }
        }

        // A namespace looks like a call's target, but is not a variable.
        let target = call.target.as_deref();
        let is_namespaced = target
            .and_then(identifier)
            .is_some_and(|name| NAMESPACES.contains(&name));
        if !is_namespaced {
            self.check_function_exists(call)?;
            if let Some(target) = target {
                self.visit(target, depth)?;
            }
        }
        for argument in &call.args {
            self.visit(argument, depth)?;
        }
        Ok(())
    }

    /// Visits the loop that a macro such as `exists` expands to.
    fn visit_loop(
        &mut self,
        comprehension: &'a ComprehensionExpr,
        depth: usize,
    ) -> Result<(), String> {
        let outer_variables = self.loop_variables.len();
        self.loop_variables.push(&comprehension.iter_var);
        self.loop_variables.push(&comprehension.accu_var);
        if let Some(second) = &comprehension.iter_var2 {
            self.loop_variables.push(second);
        }

        for part in [
            &comprehension.iter_range,
            &comprehension.accu_init,
            &comprehension.loop_cond,
            &comprehension.loop_step,
            &comprehension.result,
        ] {
            self.visit(part, depth)?;
        }
        self.loop_variables.truncate(outer_variables);
        Ok(())
    }

    /// Calls the function with nulls, which is the only way to learn whether the `cel` crate has
    /// it.
    fn check_function_exists(&self, call: &CallExpr) -> Result<(), String> {
        let null = || IdedExpr {
            id: 0,
            expr: Expr::Literal(LiteralValue::Null),
        };
        let with_nulls = CallExpr {
            func_name: call.func_name.clone(),
            target: call.target.as_ref().map(|_| Box::new(null())),
            args: vec![null(); call.args.len()],
        };
        let trial = IdedExpr {
            id: 0,
            expr: Expr::Call(with_nulls),
        };
        match self.sample.variables.resolve(&trial) {
            Err(ExecutionError::UndeclaredReference(name)) => {
                Err(names::unknown("function", &name, COMMON_FUNCTIONS))
            }
            _ => Ok(()),
        }
    }
}

fn identifier(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

fn string_literal(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
