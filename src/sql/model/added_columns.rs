//! The constants, the load and the mark, which a job adds to the source's columns. Scripts name the constants as
//! `@constant0` and so on, and the run's load as `@load`; [`AddedColumns::declare`] gives them their values.

use itertools::Itertools;

use super::{ColumnDef, ColumnName, Literal, ObjectName, Params, Size, SqlType, Statement, Value, quote};

pub const END_LOAD: &str = "EndLoadID";
pub const ENDED_BY: &str = "EndedBy";

#[derive(Debug, Clone, Default)]
pub struct AddedColumns {
    /// The job sees and owns only the rows that have these values.
    pub constants: Vec<(ColumnDef, Literal)>,
    pub load_column: Option<ColumnDef>,
    /// A row that has a value here is marked as deleted, and reads leave it out.
    pub deleted_column: Option<ColumnDef>,
    /// Without this, the column holds only marks from earlier runs, which a returning key clears.
    pub marks: bool,
    pub history: Option<HistoryTable>,
    /// It is 0 outside a run.
    pub load_id: i64,
}

#[derive(Debug, Clone)]
pub struct HistoryTable {
    pub table: ObjectName,
    /// The target's columns that it receives.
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

    /// Returns what a bulk load adds to each row, or `None` if it cannot carry the type of a column.
    pub fn values(&self) -> Option<Vec<(&ColumnDef, Value)>> {
        let load = self.load_column.iter().map(|column| (column, Literal::Int(self.load_id)));
        let value = |(column, value): (&'_ ColumnDef, Literal)| match (&column.ty, value) {
            (SqlType::BigInt, Literal::Int(n)) => Some(Value::I64(Some(n))),
            (SqlType::Int, Literal::Int(n)) => Some(Value::I32(Some(n.try_into().ok()?))),
            (SqlType::NChar(Size::Var(..=2000)), Literal::Text(text)) => Some(Value::String(Some(text.into()))),
            _ => None,
        };
        let all = self.constants.iter().map(|(column, value)| (column, value.clone())).chain(load);
        all.map(|pair| Some((pair.0, value(pair)?))).collect()
    }

    /// Writes the statements that a script has to start with.
    pub fn declare(&self, params: &mut Params) -> String {
        let constants = self.constants.iter().enumerate().map(|(i, (column, value))| {
            format!("DECLARE @constant{i} {} = {};\n", column.ty, params.bind(value.clone()))
        });
        let load = self.load_column.iter().map(|_| format!("DECLARE @load bigint = {};\n", self.load_id));
        constants.chain(load).collect()
    }

    pub fn statement(&self, script: &str, mut params: Params) -> Statement {
        let text = self.declare(&mut params) + script;
        params.finish(text)
    }

    /// The conditions under which a read of `t` takes a row.
    pub(in crate::sql) fn conditions_of_read(&self, params: &mut Params) -> Vec<String> {
        let owned = self.constants.iter().map(|(column, value)| {
            format!("{} = CAST({} AS {})", column.in_read(), params.bind(value.clone()), column.ty)
        });
        owned.chain(self.deleted_column.iter().map(|column| format!("{} IS NULL", column.in_read()))).collect()
    }

    /// Continues a condition, so that it holds only for this job's rows of `alias`.
    pub(in crate::sql) fn and_owned(&self, alias: &str) -> String {
        let constants = self.constants.iter().enumerate();
        constants.map(|(i, (column, _))| format!(" AND {alias}.{} = @constant{i}", quote(&column.name))).join("")
    }

    /// Continues a condition, so that it holds only for rows of `t` that are not marked.
    pub(in crate::sql) fn and_unmarked(&self) -> String {
        self.deleted_column.iter().map(|column| format!(" AND {} IS NULL", column.in_read())).join("")
    }

    /// The columns that an `INSERT` adds, and their values, each to continue a list.
    pub(in crate::sql) fn inserted(&self) -> (String, String) {
        let constants = self.constants.iter().enumerate().map(|(i, (column, _))| (column, format!("@constant{i}")));
        let load = self.load_column.iter().map(|column| (column, "@load".to_owned()));
        let unmarked = self.deleted_column.iter().map(|column| (column, "NULL".to_owned()));
        let all = constants.chain(load).chain(unmarked);
        all.map(|(column, value)| (format!(", {}", quote(&column.name)), format!(", {value}"))).unzip()
    }

    /// Continues a list of assignments.
    pub(in crate::sql) fn and_set_load(&self) -> String {
        self.load_column.iter().map(|column| format!(", {} = @load", quote(&column.name))).join("")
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

    /// Deletes some of the job's versions that this load or an earlier one has ended, and counts them.
    pub fn prune(&self, through: i64, rows: u64) -> Statement {
        let table = self.history.as_ref().expect("only a history is pruned").table.quoted();
        let owned = self
            .constants
            .iter()
            .enumerate()
            .map(|(i, (column, _))| format!(" AND {} = @constant{i}", quote(&column.name)));
        let script = format!(
            "DELETE TOP ({rows}) FROM {table} WHERE {END_LOAD} <= {through}{}; SELECT @@ROWCOUNT;",
            owned.format("")
        );
        self.statement(&script, Params::default())
    }

    /// Deletes or marks the rows of `t` that a `FROM` clause selects.
    pub(in crate::sql) fn remove(&self, from: &str) -> String {
        let verb = match self.deleted_column.as_ref().filter(|_| self.marks) {
            Some(column) => format!("UPDATE t SET {} = SYSUTCDATETIME(){}", quote(&column.name), self.and_set_load()),
            None => "DELETE t".to_owned(),
        };
        format!("{}{verb} FROM {from};\nSET @deleted = @deleted + @@ROWCOUNT;\n", self.archive(from, "delete"))
    }
}
