//! The view that shows a table as of its published load.
//!
//! The view takes that load from `LoadPublished`, which has a row for each job and view. So one `UPDATE` moves all
//! views, with no lock on any of them.

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::ddl;
use crate::sql::model::{ColumnDef, ColumnName, END_LOAD, ObjectName, Size, SqlType, quote, text_literal};

pub struct PublishedView<'a> {
    pub name: &'a ObjectName,
    pub target: &'a ObjectName,
    pub history: &'a ObjectName,
    /// The name of the table `LoadPublished`.
    pub loads: &'a ObjectName,
    pub columns: &'a [ColumnName],
    pub load_column: &'a ColumnName,
    pub deleted_column: Option<ColumnName>,
    /// The constants of the view's jobs, each with whether all of those jobs have it.
    pub constants: Vec<(&'a ColumnDef, bool)>,
    /// The SQL function that turns the text of a constant into a number.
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
        let shown = self.columns.iter().map(|name| format!("t.{}", quote(name))).join(", ");
        let (rows, load) = if self.constants.is_empty() { self.rows_of_one_job() } else { self.rows_by_constants() };
        let unmarked = match &self.deleted_column {
            Some(name) => format!(" AND t.{} IS NULL", quote(name)),
            None => String::new(),
        };
        // Nearly every row passes the test of its load, which an optimizer cannot know. The `+ 0` keeps the optimizer
        // from using the load column's index.
        format!("SELECT {shown} FROM {rows} WHERE t.{} + 0 <= {load}{unmarked}", quote(self.load_column))
    }

    /// For a view without constants, returns the `FROM` clause and the expression for the published load. The rows are
    /// those of the target, and the versions that a later load has ended.
    ///
    /// The target's half of the union has no condition, since that would keep some optimizers from seeking the target
    /// in a join.
    fn rows_of_one_job(&self) -> (String, String) {
        let name = text_literal(&key(self.name));
        let read = self.read_columns();
        let load = format!("(SELECT LoadID FROM {} WHERE ViewName = {name})", self.loads.quoted());
        let ended = format!("SELECT {read} FROM {} WHERE {END_LOAD} > {load}", self.history.quoted());
        (format!("(SELECT {read} FROM {} UNION ALL {ended}) AS t", self.target.quoted()), load)
    }

    /// Works like [`Self::rows_of_one_job`], for a view in which each job has a published load of its own. A row's
    /// constants join it to its job's row `p` of `LoadPublished`.
    fn rows_by_constants(&self) -> (String, String) {
        let name = text_literal(&key(self.name));
        let read = self.read_columns();
        let loads = self.loads.quoted();
        let target = self.target.quoted();
        let history = self.history.quoted();
        let owned = self.and_same_constants();
        // The condition on the oldest published load keeps a join from reading the whole history for each of its rows.
        let rows = format!(
            "(SELECT {read}, {} AS {END_LOAD} FROM {target} UNION ALL SELECT {read}, {END_LOAD} FROM {history} \
             WHERE {END_LOAD} > (SELECT MIN(LoadID) FROM {loads} WHERE ViewName = {name} AND LoadID IS NOT NULL)) AS t \
             JOIN {loads} AS p ON p.ViewName = {name}{owned} AND t.{END_LOAD} > p.LoadID",
            i32::MAX
        );
        (rows, "p.LoadID".to_owned())
    }

    /// Lists the columns that the view shows or tests.
    fn read_columns(&self) -> String {
        let tested = self.constants.iter().map(|(column, _)| &column.name).chain(&self.deleted_column);
        let read = self.columns.iter().chain(tested).chain([self.load_column]);
        read.unique().map(|name| quote(name)).join(", ")
    }

    /// Continues a condition, so that it holds only if the row `t` has the constants of the job in `p`.
    fn and_same_constants(&self) -> String {
        let mut condition = String::new();
        for &(column, all_jobs_have_it) in &self.constants {
            let value = format!("p.{}", constant_column(&column.name));
            // The cast is on the side of `LoadPublished`, so that the server can seek on the table's key.
            let typed = match &column.ty {
                SqlType::NChar(_) => value.clone(),
                text @ SqlType::Char(_) => format!("CAST({value} AS {text})"),
                number => format!("{}({value} AS {number})", self.cast),
            };
            let equal = format!("{} = {typed}{}", column.in_read(), column.collate());
            if all_jobs_have_it {
                condition += &format!(" AND {equal}");
            } else {
                condition += &format!(" AND ({value} IS NULL OR {equal})");
            }
        }
        condition
    }
}
