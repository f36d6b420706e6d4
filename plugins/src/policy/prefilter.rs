//! Spares most calls the evaluation of most rules.
//!
//! A rule such as `commands.exists(c, c.program == "git" && …)` cannot hold unless some command is
//! `git`. A [`Prefilter`] is that much of a condition, in a form that is tested in nanoseconds. It
//! never changes a verdict.

use cel::{
    IdedExpr,
    common::ast::{ComprehensionExpr, Expr, LiteralValue, operators},
};

use super::{
    call::{Call, Unevaluable},
    syntax::{identifier, string_literal, string_literals},
};

/// A condition can hold only if the call has an item of one of these kinds.
pub(super) struct Prefilter(Vec<Item>);

/// An item of `commands` or of `files`, in which each of the listed fields has one of its values.
struct Item {
    is_command: bool,
    fields: Vec<(String, Vec<String>)>,
}

impl Prefilter {
    /// Returns `None` unless the condition is known to need such an item.
    pub(super) fn of(condition: &IdedExpr) -> Option<Self> {
        if let Expr::Comprehension(comprehension) = &condition.expr {
            return Some(Self(vec![Item::of(comprehension)?]));
        }
        if let Some((left, right)) = operands(condition, operators::LOGICAL_AND) {
            return Self::of(left).or_else(|| Self::of(right));
        }
        let (left, right) = operands(condition, operators::LOGICAL_OR)?;
        let mut either = Self::of(left)?;
        either.0.extend(Self::of(right)?.0);
        Some(either)
    }

    pub(super) fn passes(&self, call: &Call) -> Result<bool, Unevaluable> {
        for item in &self.0 {
            let is_present = if item.is_command {
                call.effects()?.commands.iter().any(|command| {
                    item.allows("program", &command.program)
                        && item.allows("subcommand", &command.subcommand)
                })
            } else {
                call.files()?.iter().any(|file| {
                    item.allows("action", file.action.name())
                        && item.allows("place", file.place.name())
                })
            };
            if is_present {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Item {
    /// Recognises the loop that `LIST.exists(ITEM, TEST)` expands to.
    fn of(comprehension: &ComprehensionExpr) -> Option<Self> {
        let (so_far, test) = operands(&comprehension.loop_step, operators::LOGICAL_OR)?;
        let starts_false = match &comprehension.accu_init.expr {
            Expr::Literal(LiteralValue::Boolean(start)) => !*start.inner(),
            _ => false,
        };
        let is_exists = starts_false && identifier(so_far) == Some(&comprehension.accu_var);
        if !is_exists || comprehension.iter_var2.is_some() {
            return None;
        }
        let is_command = match identifier(&comprehension.iter_range)? {
            "commands" => true,
            "files" => false,
            _ => return None,
        };
        let mut item = Self {
            is_command,
            fields: Vec::new(),
        };
        item.add_tests(test, &comprehension.iter_var);
        Some(item)
    }

    /// Adds each `NAME.FIELD == "a"` and `NAME.FIELD in ["a"]` that `test` cannot hold without.
    fn add_tests(&mut self, test: &IdedExpr, name: &str) {
        if let Some((left, right)) = operands(test, operators::LOGICAL_AND) {
            self.add_tests(left, name);
            self.add_tests(right, name);
            return;
        }
        let (field, values) = match operands(test, operators::EQUALS) {
            Some((field, value)) => (field, string_literal(value).map(|value| vec![value])),
            None => match operands(test, operators::IN) {
                Some((field, values)) if matches!(values.expr, Expr::List(_)) => {
                    (field, string_literals(values))
                }
                _ => return,
            },
        };
        if let (Expr::Select(select), Some(values)) = (&field.expr, values)
            && identifier(&select.operand) == Some(name)
        {
            let values = values.into_iter().map(str::to_owned).collect();
            self.fields.push((select.field.clone(), values));
        }
    }

    fn allows(&self, field: &str, value: &str) -> bool {
        let mut tests = self.fields.iter().filter(|(tested, _)| tested == field);
        tests.all(|(_, values)| values.iter().any(|allowed| allowed == value))
    }
}

fn operands<'a>(expression: &'a IdedExpr, operator: &str) -> Option<(&'a IdedExpr, &'a IdedExpr)> {
    match &expression.expr {
        Expr::Call(call) if call.func_name == operator => match &call.args[..] {
            [left, right] => Some((left, right)),
            _ => None,
        },
        _ => None,
    }
}
