//! Puts a query together from conditions. An operator's text is only ever a parameter.

use rusqlite::{Connection, Row, params_from_iter, types::Value};

use crate::error::Result;

/// The `WHERE` clause of a query, with its parameters.
#[derive(Default)]
pub(super) struct Conditions {
    clauses: Vec<String>,
    parameters: Vec<Value>,
}

impl Conditions {
    /// Requires `clause`, which has no parameter.
    pub(super) fn add(&mut self, clause: impl Into<String>) {
        self.clauses.push(clause.into());
    }

    /// Requires `clause`, which has one `?`, to hold for any of `values`. Without values, nothing
    /// is required.
    pub(super) fn add_any<T: Into<Value>>(
        &mut self,
        clause: &str,
        values: impl IntoIterator<Item = T>,
    ) {
        let before = self.parameters.len();
        self.parameters.extend(values.into_iter().map(T::into));
        let alternatives = vec![clause; self.parameters.len() - before];
        if !alternatives.is_empty() {
            self.add(format!("({})", alternatives.join(" OR ")));
        }
    }

    /// Requires `column` to be one of `ids`, if there is such a list.
    pub(super) fn add_ids(&mut self, column: &str, ids: Option<&[i64]>) {
        if let Some(ids) = ids {
            let ids: Vec<String> = ids.iter().map(i64::to_string).collect();
            self.add(format!("{column} IN ({})", ids.join(",")));
        }
    }

    /// Runs `select`, the conditions and `rest` as one query. `visit` gets each row until it
    /// returns false.
    pub(super) fn visit(
        &self,
        connection: &Connection,
        select: &str,
        rest: &str,
        mut visit: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let clauses: String = self.clauses.iter().map(|it| format!(" AND {it}")).collect();
        let mut statement = connection.prepare(&format!("{select} WHERE true{clauses} {rest}"))?;
        let mut rows = statement.query(params_from_iter(&self.parameters))?;
        while let Some(row) = rows.next()? {
            if !visit(row)? {
                break;
            }
        }
        Ok(())
    }
}
