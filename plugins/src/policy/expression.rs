//! One CEL expression of a rule, compiled and checked as far as is possible before any call.

use std::mem::discriminant;

use cel::{ExecutionError, IdedExpr, Value};
use hookwire_sdk::proto::wire;

use super::{
    call::Call,
    cheap_copy::cheap_copy,
    inspect::{Inspection, inspect},
    language::Language,
};
use crate::stack::with_stack;

pub(super) const MAX_ERROR_BYTES: usize = 300;
const MAX_SOURCE_BYTES: usize = 8 << 10;
/// The parser uses much stack for each level of nesting before it refuses one level too many.
const PARSER_STACK_BYTES: usize = 256 << 20;

pub(super) struct Expression {
    pub(super) tree: IdedExpr,
    pub(super) inspection: Inspection,
}

impl Expression {
    /// Compiles `source`, whose value must be of the same type as `example`.
    pub(super) fn compile(
        source: &str,
        language: &Language,
        example: &Value,
    ) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err("it is over the limit of 8 KiB; split it into several rules".to_owned());
        }
        let compiled = with_stack(PARSER_STACK_BYTES, || {
            Self::parse(source, language, example)
        });
        compiled.unwrap_or_else(|| Err("it is not CEL".to_owned()))
    }

    fn parse(source: &str, language: &Language, example: &Value) -> Result<Self, String> {
        let tree = language.parse(source)?;
        let mut sample = language.new_scope();
        for variable in language.variables() {
            sample.add_variable_from_value(variable.name, variable.kind.sample());
        }
        let inspection = inspect(&tree, language, &sample)?;

        // Only the arguments vary in type, so a type that is wrong without them is wrong for every
        // call.
        match sample.resolve(&cheap_copy(&tree)) {
            Err(ExecutionError::NoSuchOverload(error)) => Err(error.to_string()),
            Ok(value) if discriminant(&value) != discriminant(example) => {
                let wanted = match example {
                    Value::Bool(_) => "true or false",
                    _ => "a string",
                };
                let actual = value.type_of();
                Err(format!("it gives a {actual}, and must give {wanted}"))
            }
            Ok(_) | Err(_) => Ok(Self { tree, inspection }),
        }
    }

    /// Returns the expression's value. An error says why that is no text.
    pub(super) fn text(&self, call: &mut Call) -> Result<String, String> {
        let provided = call.provide(&self.inspection.variables);
        provided.map_err(|why| why.to_string())?;
        match call.scope.resolve(&self.tree) {
            Ok(Value::String(text)) if !text.trim().is_empty() => Ok(text.to_string()),
            Ok(_) => Err("it gave no text".to_owned()),
            Err(error) => Err(wire::cut(error.to_string(), MAX_ERROR_BYTES)),
        }
    }
}
