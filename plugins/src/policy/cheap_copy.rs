//! Makes the copy of an expression that is evaluated once, to check its types before any call.
//!
//! The `cel` crate can be interrupted only between the rounds of a loop, so the copy must be cheap
//! whatever the rule says. In the copy, a loop runs at most once, and a function whose result can
//! be far larger than its arguments is replaced by an empty value of the same type.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, ListExpr, LiteralValue},
};

/// Returns the cheap copy of `expression`, whose depth must have been checked.
pub(super) fn cheap_copy(expression: &IdedExpr) -> IdedExpr {
    let mut copy = expression.clone();
    simplify(&mut copy);
    copy
}

fn simplify(expression: &mut IdedExpr) {
    match &mut expression.expr {
        Expr::Call(call) => match stand_in(call) {
            Some(empty) => expression.expr = empty,
            None => {
                let target = call.target.as_deref_mut();
                for operand in call.args.iter_mut().chain(target) {
                    simplify(operand);
                }
            }
        },
        Expr::Comprehension(comprehension) => {
            comprehension.iter_range.expr = first_literal_only(&comprehension.iter_range.expr);
            // `cel.bind` keeps its value here, and nested ones could double that at each level.
            // An unknown name fails the evaluation in a way that proves no mistake.
            if !comprehension.accu_var.starts_with(['@', '_']) {
                expression.expr = Expr::Ident("@unknown".to_owned());
                return;
            }
            simplify(&mut comprehension.accu_init);
            simplify(&mut comprehension.loop_cond);
            simplify(&mut comprehension.loop_step);
            simplify(&mut comprehension.result);
        }
        Expr::Select(select) => simplify(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().for_each(simplify),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    simplify(&mut entry.key);
                    simplify(&mut entry.value);
                }
            }
        }
        // No struct type is defined, so evaluating a struct fails before it reads the fields.
        _ => {}
    }
}

/// The value that stands in for a call whose result can be huge.
fn stand_in(call: &CallExpr) -> Option<Expr> {
    // The name may or may not include its namespace, as in `lists.range`.
    match call.func_name.rsplit('.').next()? {
        "range" => Some(Expr::List(ListExpr::default())),
        "replace" | "join" | "format" | "quote" => {
            Some(Expr::Literal(LiteralValue::String(String::new().into())))
        }
        _ => None,
    }
}

/// Cuts a loop's range down to its first item. A computed item is left out, because nested loops
/// could double its size at each level.
fn first_literal_only(range: &Expr) -> Expr {
    let mut kept = ListExpr::default();
    if let Expr::List(list) = range
        && let Some(first) = list.elements.first()
        && matches!(first.expr, Expr::Literal(_))
    {
        kept.elements.push(first.clone());
    }
    Expr::List(kept)
}
