//! Small questions about a node of CEL's syntax tree.

use cel::{
    IdedExpr,
    common::ast::{Expr, LiteralValue},
};

pub(super) fn identifier(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

pub(super) fn string_literal(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// Returns the strings of `"a"` or of `["a", "b"]`.
pub(super) fn string_literals(expression: &IdedExpr) -> Option<Vec<&str>> {
    match &expression.expr {
        Expr::List(list) => list.elements.iter().map(string_literal).collect(),
        _ => Some(vec![string_literal(expression)?]),
    }
}
