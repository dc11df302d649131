//! The statements with which `forget` counts and erases rows.

use itertools::Itertools;

use super::write::without_triggers;
use crate::sql::model::{ColumnDef, END_LOAD, ForeignKey, Literal, ObjectName, Params, Statement, quote};

/// The rows that one source has in one table.
#[derive(Debug, Clone, PartialEq)]
pub struct OwnedRows {
    pub table: ObjectName,
    /// With none, all rows of the table are meant.
    pub constants: Vec<(ColumnDef, Literal)>,
    pub disabled_triggers: Vec<String>,
}

impl OwnedRows {
    pub fn all(table: &ObjectName) -> Self {
        Self { table: table.clone(), constants: Vec::new(), disabled_triggers: Vec::new() }
    }

    fn condition(&self, alias: &str, params: &mut Params) -> String {
        let mut equalities = self.constants.iter().map(|(column, value)| {
            format!("{alias}.{} = CAST({} AS {})", quote(&column.name), params.bind(value.clone()), column.ty)
        });
        if self.constants.is_empty() { "1 = 1".to_owned() } else { equalities.join(" AND ") }
    }

    fn statement(&self, text: impl FnOnce(&str) -> String) -> Statement {
        let mut params = Params::default();
        let from = format!("FROM {} AS t WHERE {}", self.table.quoted(), self.condition("t", &mut params));
        params.finish(text(&from))
    }

    /// The last result of such a batch is the number of rows that it has changed.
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

    /// Finds a row that points at one of these by `key`, and that is not among those that go too.
    pub fn any_child_that_stays(&self, key: &ForeignKey, going: &[&Self]) -> Statement {
        let mut params = Params::default();
        let own = self.condition("t", &mut params);
        let stays =
            going.iter().map(|rows| format!(" AND CASE WHEN {} THEN 1 END IS NULL", rows.condition("c", &mut params)));
        let stays = stays.collect::<String>();
        let table = self.table.quoted();
        let child = key.child.quoted();
        let joined = key.joins("c", "t");
        params.finish(format!("SELECT TOP (1) 1 FROM {table} AS t JOIN {child} AS c ON {joined} WHERE {own}{stays}"))
    }

    /// Empties a column in so many rows, so that they no longer point at another row.
    pub fn empty_column(&self, column: &str, rows: usize) -> Statement {
        let column = quote(column);
        self.statement(|from| {
            self.change(&format!("UPDATE TOP ({rows}) t SET {column} = NULL {from} AND t.{column} IS NOT NULL"))
        })
    }

    /// Deletes so many of the rows at which no other points, so that no delete can cascade.
    pub fn delete(&self, referenced_by: &[&ForeignKey], rows: usize) -> Statement {
        let childless = |key: &&ForeignKey| {
            let mut joined = key.joins("c", "t");
            if key.child == key.parent {
                let is_itself =
                    key.parent_columns.iter().map(|name| format!("c.{0} = t.{0}", quote(name))).join(" AND ");
                joined += &format!(" AND CASE WHEN {is_itself} THEN 1 END IS NULL");
            }
            format!(" AND NOT EXISTS (SELECT 1 FROM {} AS c WHERE {joined})", key.child.quoted())
        };
        let childless = referenced_by.iter().map(childless).join("");
        self.statement(|from| self.change(&format!("DELETE TOP ({rows}) t {from}{childless}")))
    }

    /// In a history, finds the first load from this one on that has ended one of the versions.
    pub fn first_end_load(&self, from_load: i64) -> Statement {
        self.statement(|from| {
            format!("SELECT TOP (1) t.{END_LOAD} {from} AND t.{END_LOAD} >= {from_load} ORDER BY t.{END_LOAD}")
        })
    }

    /// Deletes so many versions. A history is in the order of its loads, so `from_load` spares it the part that is done.
    pub fn delete_versions(&self, from_load: i64, rows: usize) -> Statement {
        self.statement(|from| self.change(&format!("DELETE TOP ({rows}) t {from} AND t.{END_LOAD} >= {from_load}")))
    }
}
