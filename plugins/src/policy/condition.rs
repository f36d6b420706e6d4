//! A rule's `when`, compiled and evaluated.
//!
//! A condition that reads an argument which the call lacks does not hold. Any other error, such as
//! an argument of the wrong type, fails the rule, so that odd arguments cannot slip past a guard.

use cel::{
    ExecutionError, IdedExpr, Value,
    common::ast::{Expr, operators},
};
use hookwire_sdk::proto::wire;

use super::{
    call::{Call, Unevaluable},
    expression::{Expression, MAX_ERROR_BYTES},
    inspect::Inspection,
    language::Language,
    prefilter::Prefilter,
};

const ADVICE: &str = "Test what you read first, as in \
    `has(args.a.b) && type(args.a.b) == string && args.a.b.contains(\"c\")`";

pub(super) struct Condition {
    expression: Expression,
    prefilter: Prefilter,
}

/// The value of an expression. The order matters: where neither side settles `&&` or `||`, the
/// greater side is the result.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    Is(bool),
    LacksArgument,
    Fails(String),
}

impl Condition {
    /// Compiles `source`, and checks it as far as is possible before any call.
    pub(super) fn compile(source: &str, language: &Language) -> Result<Self, String> {
        let expression = Expression::compile(source, language, &Value::Bool(true))?;
        let prefilter = Prefilter::of(&expression.tree, language);
        Ok(Self {
            expression,
            prefilter,
        })
    }

    pub(super) fn inspection(&self) -> &Inspection {
        &self.expression.inspection
    }

    /// Whether the condition is true of `call`.
    pub(super) fn holds(&self, call: &mut Call) -> Result<bool, Unevaluable> {
        if !self.prefilter.passes(call)? {
            return Ok(false);
        }
        call.provide(&self.inspection().variables)?;
        match self.evaluate(&self.expression.tree, call) {
            Truth::Is(truth) => Ok(truth),
            Truth::LacksArgument => Ok(false),
            Truth::Fails(why) => Err(Unevaluable::Rule(why)),
        }
    }

    /// Evaluates `&&`, `||` and `!` here, and leaves the rest to CEL. When both sides of CEL's own
    /// `&&` or `||` fail, it reports either error, so a missing argument could hide one of the
    /// wrong type.
    fn evaluate(&self, expression: &IdedExpr, call: &Call) -> Truth {
        let Expr::Call(operation) = &expression.expr else {
            return self.evaluate_in_cel(expression, call);
        };
        match (operation.func_name.as_str(), operation.args.as_slice()) {
            (operators::LOGICAL_AND, [left, right]) => {
                self.short_circuit(Truth::Is(false), left, right, call)
            }
            (operators::LOGICAL_OR, [left, right]) => {
                self.short_circuit(Truth::Is(true), left, right, call)
            }
            (operators::LOGICAL_NOT, [operand]) => match self.evaluate(operand, call) {
                Truth::Is(truth) => Truth::Is(!truth),
                unknown => unknown,
            },
            _ => self.evaluate_in_cel(expression, call),
        }
    }

    /// Evaluates an operator whose result is `decisive` as soon as either side is.
    fn short_circuit(
        &self,
        decisive: Truth,
        left: &IdedExpr,
        right: &IdedExpr,
        call: &Call,
    ) -> Truth {
        let left = self.evaluate(left, call);
        if left == decisive {
            return left;
        }
        let right = self.evaluate(right, call);
        if right == decisive {
            return right;
        }
        left.max(right)
    }

    fn evaluate_in_cel(&self, expression: &IdedExpr, call: &Call) -> Truth {
        match call.scope.resolve(expression) {
            Ok(Value::Bool(truth)) => Truth::Is(truth),
            Ok(other) => {
                let actual = other.type_of();
                Truth::Fails(format!("it gave a {actual}, not true or false. {ADVICE}"))
            }
            Err(ExecutionError::NoSuchKey(key)) if self.is_missing_argument(&key, call) => {
                Truth::LacksArgument
            }
            Err(ExecutionError::Interrupted) => {
                Truth::Fails("its loops ran out of time. Make the rule simpler".to_owned())
            }
            Err(error) => {
                let why = wire::cut(error.to_string(), MAX_ERROR_BYTES);
                Truth::Fails(format!("{why}. {ADVICE}"))
            }
        }
    }

    /// Whether `key` is a top-level argument that the call lacks. A key that is missing deeper
    /// inside an argument is an error.
    fn is_missing_argument(&self, key: &str, call: &Call) -> bool {
        let is_argument = self.inspection().arguments.iter().any(|name| name == key);
        is_argument && call.args.is_object() && call.args.get(key).is_none()
    }
}
