//! The view that shows a table as of its published load.
//!
//! It takes that load from `LoadPublished`, which has a row for each job and view. So one `UPDATE` moves all
//! views, with no lock on any of them.

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::ddl;
use crate::sql::model::{ColumnDef, ColumnName, END_LOAD, ObjectName, Size, SqlType, quote, text_literal};

pub struct PublishedView<'a> {
    pub name: &'a ObjectName,
    pub target: &'a ObjectName,
    pub history: &'a ObjectName,
    /// This is the name of `LoadPublished`.
    pub loads: &'a ObjectName,
    pub columns: &'a [ColumnName],
    pub load_column: &'a ColumnName,
    pub deleted_column: Option<ColumnName>,
    /// Each comes with whether all jobs of the view have it.
    pub constants: Vec<(&'a ColumnDef, bool)>,
    /// This function turns the text of a constant into a number.
    pub cast: &'a str,
}

/// How `LoadPublished` spells a view, whatever the collation and the job file.
pub fn key(view: &ObjectName) -> String {
    view.folded().to_string()
}

/// The column of `LoadPublished` that holds each job's value of a constant.
pub fn constant_column(constant: &str) -> ColumnName {
    format!("Constant_{:08x}", xxh3_64(constant.to_lowercase().as_bytes()) as u32).into()
}

pub fn create_loads(loads: &ObjectName) -> String {
    format!(
        "IF OBJECT_ID({}) IS NULL BEGIN CREATE TABLE {} (ViewName nvarchar(520) NOT NULL, ControlTable nvarchar(520) NOT NULL, \
         ControlID int NOT NULL, LoadID int NULL, CurrentToUtc datetime2(3) NULL); {} END;\n",
        text_literal(&loads.quoted()),
        loads.quoted(),
        ddl::create_index(loads, &["ControlID"])
    )
}

pub fn add_constant(loads: &ObjectName, column: &str) -> String {
    ddl::ensure_column(loads, &ColumnDef::nullable(column, SqlType::NChar(Size::Var(100))))
}

/// The indexes by which a view finds its oldest load, and a job's row among those of a thousand databases.
pub fn keys_of_loads(constant_columns: &[ColumnName]) -> impl Iterator<Item = [&str; 2]> {
    ["LoadID"].into_iter().chain(constant_columns.iter().map(ColumnName::as_str)).map(|column| ["ViewName", column])
}

impl PublishedView<'_> {
    pub fn query(&self) -> String {
        let loads = self.loads.quoted();
        let name = text_literal(&key(self.name));
        // The cast is on the side of `LoadPublished`, so that the table's key can be sought.
        let owned = |&(column, is_common): &(&ColumnDef, bool)| {
            let value = format!("p.{}", constant_column(&column.name));
            let typed = match &column.ty {
                SqlType::NChar(_) => value.clone(),
                text @ SqlType::Char(_) => format!("CAST({value} AS {text})"),
                number => format!("{}({value} AS {number})", self.cast),
            };
            let equal = format!("{} = {typed}{}", column.in_read(), column.collate());
            if is_common { format!(" AND {equal}") } else { format!(" AND ({value} IS NULL OR {equal})") }
        };
        let shown = self.columns.iter().map(|name| format!("t.{}", quote(name))).join(", ");
        let tested = self.constants.iter().map(|(column, _)| &column.name).chain(&self.deleted_column);
        let read = self.columns.iter().chain(tested).chain([self.load_column]);
        let read = read.unique().map(|name| quote(name)).join(", ");
        let target = self.target.quoted();
        let history = self.history.quoted();
        // A condition inside the table's half would keep some optimizers from seeking it in a join.
        let (rows, load) = match self.constants.iter().map(owned).join("") {
            all if all.is_empty() => {
                let load = format!("(SELECT LoadID FROM {loads} WHERE ViewName = {name})");
                let ended = format!("SELECT {read} FROM {history} WHERE {END_LOAD} > {load}");
                (format!("(SELECT {read} FROM {target} UNION ALL {ended}) AS t"), load)
            }
            // The oldest load keeps a join from reading the whole history for each of its rows.
            owned => (
                format!(
                    "(SELECT {read}, {} AS {END_LOAD} FROM {target} UNION ALL SELECT {read}, {END_LOAD} FROM {history} \
                     WHERE {END_LOAD} > (SELECT MIN(LoadID) FROM {loads} WHERE ViewName = {name} AND LoadID IS NOT NULL)) AS t \
                     JOIN {loads} AS p ON p.ViewName = {name}{owned} AND t.{END_LOAD} > p.LoadID",
                    i32::MAX
                ),
                "p.LoadID".to_owned(),
            ),
        };
        let live =
            self.deleted_column.as_ref().map(|name| format!(" AND t.{} IS NULL", quote(name))).unwrap_or_default();
        // Nearly every row is as old as the load, which an optimizer cannot know. The sum keeps it from the load column's index.
        format!("SELECT {shown} FROM {rows} WHERE t.{} + 0 <= {load}{live}", quote(self.load_column))
    }
}
