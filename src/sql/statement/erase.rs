//! The statements with which `forget` counts and erases rows.

use itertools::Itertools;

use super::write::without_triggers;
use crate::sql::model::{ColumnDef, END_LOAD, ForeignKey, Literal, ObjectName, Params, Statement, quote};

/// The rows that one source has in one table.
#[derive(Debug, Clone, PartialEq)]
pub struct OwnedRows {
    pub table: ObjectName,
    /// If this is empty, all rows of the table are meant.
    pub constants: Vec<(ColumnDef, Literal)>,
    pub disabled_triggers: Vec<String>,
}

impl OwnedRows {
    pub fn all(table: &ObjectName) -> Self {
        Self { table: table.clone(), constants: Vec::new(), disabled_triggers: Vec::new() }
    }

    fn condition(&self, alias: &str, params: &mut Params) -> String {
        if self.constants.is_empty() {
            return "1 = 1".to_owned();
        }
        let mut equalities = self.constants.iter().map(|(column, value)| {
            format!("{alias}.{} = CAST({} AS {})", quote(&column.name), params.bind(value.clone()), column.ty)
        });
        equalities.join(" AND ")
    }

    /// `text` gets the `FROM` and `WHERE` clauses that select these rows as `t`, and writes the rest around them.
    fn statement(&self, text: impl FnOnce(&str) -> String) -> Statement {
        let mut params = Params::default();
        let from = format!("FROM {} AS t WHERE {}", self.table.quoted(), self.condition("t", &mut params));
        params.finish(text(&from))
    }

    /// Wraps a statement that changes rows, so that the disabled triggers do not fire and the last result is the number
    /// of changed rows.
    fn change(&self, statement: &str) -> String {
        let counted = format!("{statement};\nDECLARE @changed int = @@ROWCOUNT;\n");
        without_triggers(&self.table, &self.disabled_triggers, &counted) + "SELECT @changed;"
    }

    pub fn count(&self) -> Statement {
        self.statement(|from| format!("SELECT COUNT_BIG(*) {from}"))
    }

    pub fn any(&self) -> Statement {
        self.statement(|from| format!("SELECT TOP (1) 1 {from}"))
    }

    /// Finds a row that references one of these rows by `key`, and is not among the rows in `going`, which are erased
    /// too.
    pub fn any_child_that_stays(&self, key: &ForeignKey, going: &[&Self]) -> Statement {
        let mut params = Params::default();
        let own = self.condition("t", &mut params);
        let mut stays = String::new();
        for rows in going {
            // Unlike NOT, this also holds where a constant's column is NULL.
            stays += &format!(" AND CASE WHEN {} THEN 1 END IS NULL", rows.condition("c", &mut params));
        }
        let table = self.table.quoted();
        let child = key.child.quoted();
        let joined = key.joins("c", "t");
        params.finish(format!("SELECT TOP (1) 1 FROM {table} AS t JOIN {child} AS c ON {joined} WHERE {own}{stays}"))
    }

    /// Sets a column to NULL in up to `rows` rows, so that they stop referencing another row.
    pub fn empty_column(&self, column: &str, rows: usize) -> Statement {
        let column = quote(column);
        self.statement(|from| {
            self.change(&format!("UPDATE TOP ({rows}) t SET {column} = NULL {from} AND t.{column} IS NOT NULL"))
        })
    }

    /// Deletes up to `rows` rows that no other row references, so that no delete can cascade.
    pub fn delete(&self, referenced_by: &[&ForeignKey], rows: usize) -> Statement {
        let mut childless = String::new();
        for key in referenced_by {
            let mut joined = key.joins("c", "t");
            // A row that references only itself can be deleted.
            if key.child == key.parent {
                let is_itself =
                    key.parent_columns.iter().map(|name| format!("c.{0} = t.{0}", quote(name))).join(" AND ");
                joined += &format!(" AND CASE WHEN {is_itself} THEN 1 END IS NULL");
            }
            childless += &format!(" AND NOT EXISTS (SELECT 1 FROM {} AS c WHERE {joined})", key.child.quoted());
        }
        self.statement(|from| self.change(&format!("DELETE TOP ({rows}) t {from}{childless}")))
    }

    /// In a history, finds the first load from `from_load` on that has ended one of these versions.
    pub fn first_end_load(&self, from_load: i64) -> Statement {
        self.statement(|from| {
            format!("SELECT TOP (1) t.{END_LOAD} {from} AND t.{END_LOAD} >= {from_load} ORDER BY t.{END_LOAD}")
        })
    }

    /// Deletes up to `rows` versions. A history is stored in the order of its loads, so `from_load` lets the server
    /// skip the part that is done.
    pub fn delete_versions(&self, from_load: i64, rows: usize) -> Statement {
        self.statement(|from| self.change(&format!("DELETE TOP ({rows}) t {from} AND t.{END_LOAD} >= {from_load}")))
    }
}
