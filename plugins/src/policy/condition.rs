//! A rule's `when`, compiled and evaluated.
//!
//! A condition that reads an argument which the call lacks does not hold. Any other error, such as
//! an argument of the wrong type, fails the rule, so that odd arguments cannot slip past a guard.

use std::thread;

use cel::{
    ExecutionError, IdedExpr, Value,
    common::ast::{Expr, operators},
};
use hookwire_sdk::proto::wire;

use super::{
    inspect::inspect,
    language::{Call, Language},
    trial::cheap_copy,
};

const MAX_SOURCE_BYTES: usize = 8 << 10;
const MAX_ERROR_BYTES: usize = 300;
/// The parser uses much stack for each level of nesting before it refuses one level too many.
const PARSER_STACK_BYTES: usize = 256 << 20;
const ADVICE: &str = "Test what you read first, as in \
    `has(args.a.b) && type(args.a.b) == string && args.a.b.contains(\"c\")`";

pub(super) struct Condition {
    expression: IdedExpr,
    /// The arguments that the expression reads by name.
    arguments: Vec<String>,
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
        // The work gets a thread of its own, for the sake of a larger stack.
        thread::scope(|scope| {
            let parser = thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, || Self::parse(source, language))
                .map_err(|error| error.to_string())?;
            match parser.join() {
                Ok(parsed) => parsed,
                Err(_panic) => Err("its `when` is not CEL".to_owned()),
            }
        })
    }

    fn parse(source: &str, language: &Language) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(
                "its `when` is over the limit of 8 KiB; split it into several rules".to_owned(),
            );
        }
        let expression = language.parse(source)?;

        let no_args = serde_json::json!({});
        let sample = language.call("", &no_args, "", "");
        let arguments = inspect(&expression, language, &sample)?;

        // Only the arguments vary in type, so a type that is wrong without them is wrong for every
        // call.
        match sample.variables.resolve(&cheap_copy(&expression)) {
            Err(ExecutionError::NoSuchOverload(error)) => Err(error.to_string()),
            Ok(Value::Bool(_)) | Err(_) => Ok(Self {
                expression,
                arguments,
            }),
            Ok(other) => Err(format!(
                "its `when` gives a {}, and must give true or false",
                other.type_of()
            )),
        }
    }

    /// Whether the condition is true of `call`. An error says why it cannot be evaluated.
    pub(super) fn holds(&self, call: &Call) -> Result<bool, String> {
        match self.evaluate(&self.expression, call) {
            Truth::Is(truth) => Ok(truth),
            Truth::LacksArgument => Ok(false),
            Truth::Fails(why) => Err(format!("{why}. {ADVICE}")),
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
        match call.variables.resolve(expression) {
            Ok(Value::Bool(truth)) => Truth::Is(truth),
            Ok(other) => Truth::Fails(format!("it gave a {}, not true or false", other.type_of())),
            Err(ExecutionError::NoSuchKey(key)) if self.is_missing_argument(&key, call) => {
                Truth::LacksArgument
            }
            Err(error) => Truth::Fails(wire::cut(error.to_string(), MAX_ERROR_BYTES)),
        }
    }

    /// Whether `key` is a top-level argument that the call lacks. A key that is missing deeper
    /// inside an argument is an error.
    fn is_missing_argument(&self, key: &str, call: &Call) -> bool {
        let is_argument = self.arguments.iter().any(|argument| argument == key);
        is_argument && call.args.is_object() && call.args.get(key).is_none()
    }
}
