//! Finds the mistakes in an expression before any call: unknown variables, fields and functions,
//! bad patterns, deep nesting, and tests that can never succeed.
//!
//! The `cel` crate has no checker, and reports an unknown name only when evaluation reaches it. So
//! this module walks the whole expression.

use std::collections::BTreeSet;

use cel::{
    Context, ExecutionError, IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};
use hookwire_sdk::proto::names;

use super::{
    language::Language,
    lint,
    syntax::{identifier, string_literal},
    variables,
};

const MAX_DEPTH: usize = 50;
/// What stands before the dot of a function such as `lists.range`.
const NAMESPACES: [&str; 5] = ["lists", "math", "optional", "sets", "strings"];
/// The functions that are suggested in place of an unknown one.
const COMMON_FUNCTIONS: [&str; 9] = [
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "size",
    "lowerAscii",
    "split",
    "exists",
    "within",
];

/// What an expression reads, and what is doubtful about it.
#[derive(Default)]
pub(super) struct Inspection {
    pub(super) variables: BTreeSet<&'static str>,
    /// The arguments that the expression reads by name.
    pub(super) arguments: Vec<String>,
    /// The hooks with which the expression compares `hook`.
    pub(super) hooks: Vec<String>,
    /// Whether the expression has `tool == ""`, which singles out the hooks without a tool.
    pub(super) tests_for_no_tool: bool,
    pub(super) warnings: Vec<String>,
}

/// Checks `expression`. `sample` has a value for each variable.
pub(super) fn inspect(
    expression: &IdedExpr,
    language: &Language,
    sample: &Context,
) -> Result<Inspection, String> {
    let mut inspector = Inspector {
        language,
        sample,
        loop_variables: Vec::new(),
        found: Inspection::default(),
    };
    inspector.visit(expression, 0)?;
    Ok(inspector.found)
}

struct Inspector<'a> {
    language: &'a Language,
    sample: &'a Context<'a, 'a>,
    /// The variables of the loops around the expression that is being visited, each with the name
    /// of the list that it runs over, if that has one.
    loop_variables: Vec<(&'a str, Option<&'a str>)>,
    found: Inspection,
}

impl<'a> Inspector<'a> {
    fn visit(&mut self, expression: &'a IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests over {MAX_DEPTH} levels; split it"));
        }
        let inner = depth + 1;
        match &expression.expr {
            Expr::Ident(name) => self.visit_name(name, expression)?,
            Expr::Select(select) => {
                if identifier(&select.operand) == Some("args") {
                    self.found.arguments.push(select.field.clone());
                }
                let fields = self.list_of(&select.operand).map(variables::item_fields);
                if let Some(fields @ [_, ..]) = fields
                    && !fields.contains(&select.field.as_str())
                {
                    return Err(names::unknown(
                        "field",
                        &select.field,
                        fields.iter().copied(),
                    ));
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

    fn visit_name(&mut self, name: &str, expression: &IdedExpr) -> Result<(), String> {
        if self.loop_variables.iter().any(|(bound, _)| *bound == name) {
            return Ok(());
        }
        // A name such as `string` is no variable, but CEL knows it.
        if self.sample.resolve(expression).is_err() {
            let valid = self.language.variables().map(|variable| variable.name);
            return Err(names::unknown("variable", name, valid));
        }
        let variable = variables::find(name.trim_start_matches('.'));
        self.found.variables.extend(variable.map(|it| it.name));
        Ok(())
    }

    /// Returns the list that `expression` is an item of, if it is a loop's variable.
    fn list_of(&self, expression: &IdedExpr) -> Option<&'a str> {
        let name = identifier(expression)?;
        let (_, list) = self
            .loop_variables
            .iter()
            .rfind(|(bound, _)| *bound == name)?;
        *list
    }

    /// Names what `expression` holds: a variable, `LIST.FIELD`, or `LIST` for an item of that.
    fn subject(&self, expression: &IdedExpr) -> Option<String> {
        match &expression.expr {
            Expr::Select(select) => Some(format!(
                "{}.{}",
                self.list_of(&select.operand)?,
                select.field
            )),
            _ => Some(self.list_of(expression).or(identifier(expression))?.into()),
        }
    }

    /// Looks at a call that compares something with strings that the rule spells out.
    fn visit_comparison(&mut self, call: &CallExpr) {
        let Some((other, texts)) = lint::compared(call) else {
            return;
        };
        let Some(subject) = self.subject(other) else {
            return;
        };
        for text in texts {
            self.found
                .warnings
                .extend(lint::never_equal(&subject, text));
            if call.func_name == operators::EQUALS || call.func_name == operators::IN {
                self.found.tests_for_no_tool |= subject == "tool" && text.is_empty();
                if subject == "hook" {
                    self.found.hooks.push(text.to_owned());
                }
            }
        }
    }

    fn visit_call(&mut self, call: &'a CallExpr, depth: usize) -> Result<(), String> {
        self.visit_comparison(call);
        self.found.warnings.extend(lint::number_for_text(call));
        if let Some(text) = call.args.last().and_then(string_literal) {
            if call.func_name == operators::INDEX && identifier(&call.args[0]) == Some("args") {
                self.found.arguments.push(text.to_owned());
            } else if call.func_name == "matches" {
                self.found.warnings.extend(lint::pattern(text));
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
        self.visit(&comprehension.iter_range, depth)?;
        let outer_variables = self.loop_variables.len();
        let list = identifier(&comprehension.iter_range);
        match &comprehension.iter_var2 {
            // The first of two variables is the index.
            Some(item) => {
                let both = [(&*comprehension.iter_var, None), (item, list)];
                self.loop_variables.extend(both);
            }
            None => self.loop_variables.push((&comprehension.iter_var, list)),
        }
        self.loop_variables.push((&comprehension.accu_var, None));

        for part in [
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
        match self.sample.resolve(&trial) {
            Err(ExecutionError::UndeclaredReference(name)) => {
                Err(names::unknown("function", &name, COMMON_FUNCTIONS))
            }
            _ => Ok(()),
        }
    }
}
