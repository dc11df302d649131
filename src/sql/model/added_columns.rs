//! The columns that a job adds to those of the source: its `constants`, its `load_column` with the number of the load
//! that last wrote the row, and its `deleted_column` with the time at which the row was marked as deleted.
//!
//! Scripts name the constants as `@constant0` and so on, and the run's load as `@load`. [`AddedColumns::declare`] gives
//! them their values.

use itertools::Itertools;

use super::{ColumnDef, ColumnName, Literal, ObjectName, Params, Size, SqlType, Statement, Value, quote};

/// The column of a history that holds the load which ended a version.
pub const END_LOAD: &str = "EndLoadID";
/// The column of a history that says what ended a version: `update` or `delete`.
pub const ENDED_BY: &str = "EndedBy";

#[derive(Debug, Clone, Default)]
pub struct AddedColumns {
    /// The job sees and owns only the rows that have these values.
    pub constants: Vec<(ColumnDef, Literal)>,
    pub load_column: Option<ColumnDef>,
    /// A row that has a value here is marked as deleted, and reads leave it out.
    pub deleted_column: Option<ColumnDef>,
    /// Deletes mark their rows. If this is false, `deleted_column` holds only the marks of earlier runs, and a mark is
    /// cleared when its key comes back.
    pub marks: bool,
    pub history: Option<HistoryTable>,
    /// The number of the present load, or 0 outside a run.
    pub load_id: i64,
}

#[derive(Debug, Clone)]
pub struct HistoryTable {
    pub table: ObjectName,
    /// The target's columns that are copied into the history.
    pub columns: Vec<ColumnName>,
}

impl AddedColumns {
    pub fn columns(&self) -> impl Iterator<Item = &ColumnDef> {
        self.constants.iter().map(|(column, _)| column).chain(&self.load_column).chain(&self.deleted_column)
    }

    pub fn is_empty(&self) -> bool {
        self.columns().next().is_none()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns().any(|column| column.name == name)
    }

    pub fn is_constant(&self, name: &str) -> bool {
        self.constants.iter().any(|(column, _)| column.name == name)
    }

    /// Returns what a bulk load adds to each row, or `None` if a bulk load cannot carry the type of one of the columns.
    pub fn bulk_values(&self) -> Option<Vec<(&ColumnDef, Value)>> {
        // Every field is named, so that a new column cannot be forgotten here. A new row has no mark.
        let Self { constants, load_column, load_id, deleted_column: _, marks: _, history: _ } = self;
        let mut values = Vec::new();
        for (column, value) in constants {
            values.push((column, bulk_value(&column.ty, value)?));
        }
        if let Some(column) = load_column {
            values.push((column, bulk_value(&column.ty, &Literal::Int(*load_id))?));
        }
        Some(values)
    }

    /// Writes the statements that a script has to start with.
    pub fn declare(&self, params: &mut Params) -> String {
        let mut script = String::new();
        for (i, (column, value)) in self.constants.iter().enumerate() {
            script += &format!("DECLARE @constant{i} {} = {};\n", column.ty, params.bind(value.clone()));
        }
        if self.load_column.is_some() {
            script += &format!("DECLARE @load bigint = {};\n", self.load_id);
        }
        script
    }

    /// Makes a statement of a script, with the declarations before it.
    pub fn statement(&self, script: &str, mut params: Params) -> Statement {
        let text = self.declare(&mut params) + script;
        params.finish(text)
    }

    /// The conditions under which a read of `t` takes a row.
    pub(in crate::sql) fn conditions_of_read(&self, params: &mut Params) -> Vec<String> {
        let mut conditions = Vec::new();
        for (column, value) in &self.constants {
            conditions.push(format!("{} = CAST({} AS {})", column.in_read(), params.bind(value.clone()), column.ty));
        }
        if let Some(column) = &self.deleted_column {
            conditions.push(format!("{} IS NULL", column.in_read()));
        }
        conditions
    }

    /// Continues a condition, so that it holds only for this job's rows of `alias`.
    pub(in crate::sql) fn and_owned(&self, alias: &str) -> String {
        let constants = self.constants.iter().enumerate();
        constants.map(|(i, (column, _))| format!(" AND {alias}.{} = @constant{i}", quote(&column.name))).join("")
    }

    /// Continues a condition, so that it holds only for rows of `t` that are not marked.
    pub(in crate::sql) fn and_unmarked(&self) -> String {
        match &self.deleted_column {
            Some(column) => format!(" AND {} IS NULL", column.in_read()),
            None => String::new(),
        }
    }

    /// Returns the columns that an `INSERT` adds, and their values. Both texts continue a list, in the order of
    /// [`Self::columns`].
    pub(in crate::sql) fn inserted(&self) -> (String, String) {
        let columns = self.columns().map(|column| format!(", {}", quote(&column.name))).join("");
        let mut values = (0..self.constants.len()).map(|i| format!(", @constant{i}")).join("");
        if self.load_column.is_some() {
            values += ", @load";
        }
        if self.deleted_column.is_some() {
            values += ", NULL";
        }
        (columns, values)
    }

    /// Continues the `SET` list of each `UPDATE` that changes or marks a row, so that the row gets this load.
    pub(in crate::sql) fn and_set_load(&self) -> String {
        match &self.load_column {
            Some(column) => format!(", {} = @load", quote(&column.name)),
            None => String::new(),
        }
    }

    /// Copies the rows of `t` that a `FROM` clause selects into the history, before they change.
    pub(in crate::sql) fn archive(&self, from: &str, ended_by: &str) -> String {
        let Some(HistoryTable { table, columns }) = &self.history else { return String::new() };
        format!(
            "INSERT INTO {} ({}, {END_LOAD}, {ENDED_BY}) SELECT {}, @load, '{ended_by}' FROM {from};\n",
            table.quoted(),
            columns.iter().map(|name| quote(name)).join(", "),
            columns.iter().map(|name| format!("t.{}", quote(name))).join(", "),
        )
    }

    /// Deletes up to `rows` of the job's versions that the load `through` or an earlier one has ended, and counts them.
    pub fn prune(&self, through: i64, rows: u64) -> Statement {
        let table = self.history.as_ref().expect("only a history is pruned").table.quoted();
        let constants = self.constants.iter().enumerate();
        let owned = constants.map(|(i, (column, _))| format!(" AND {} = @constant{i}", quote(&column.name))).join("");
        let script =
            format!("DELETE TOP ({rows}) FROM {table} WHERE {END_LOAD} <= {through}{owned}; SELECT @@ROWCOUNT;");
        self.statement(&script, Params::default())
    }

    /// Deletes or marks the rows of `t` that a `FROM` clause selects.
    pub(in crate::sql) fn remove(&self, from: &str) -> String {
        let verb = match &self.deleted_column {
            Some(column) if self.marks => {
                format!("UPDATE t SET {} = SYSUTCDATETIME(){}", quote(&column.name), self.and_set_load())
            }
            _ => "DELETE t".to_owned(),
        };
        format!("{}{verb} FROM {from};\nSET @deleted = @deleted + @@ROWCOUNT;\n", self.archive(from, "delete"))
    }
}

/// Returns a value as a bulk load sends it to a column of this type, or `None` if a bulk load cannot carry it.
fn bulk_value(ty: &SqlType, value: &Literal) -> Option<Value> {
    match (ty, value) {
        (SqlType::BigInt, &Literal::Int(n)) => Some(Value::I64(Some(n))),
        (SqlType::Int, &Literal::Int(n)) => Some(Value::I32(Some(n.try_into().ok()?))),
        (SqlType::NChar(Size::Var(..=2000)), Literal::Text(text)) => Some(Value::String(Some(text.clone().into()))),
        _ => None,
    }
}
