//! All that has to happen to a target and its history, beside the copying of rows.

use super::Change;
use crate::{
    problem::Hazard,
    server::Dialect,
    sql::{ColumnName, build::Build},
    state::{Ask, Fill, Renames},
};

#[derive(Debug, Default)]
pub struct ShapeChanges {
    /// These are made in one transaction, before any row is written.
    pub ddl: Vec<Change>,
    /// These set columns in the rows that are there, in batches.
    pub fills: Vec<Fill>,
    /// Each of these reads the whole table, and so comes after the rows.
    pub builds: Vec<Build>,
    /// These statements abort paused builds. They run before the transaction of `ddl`.
    pub aborts: Vec<String>,
    /// These statements abort the other paused builds. They are needed only if admission adds a change to `ddl`.
    pub aborts_before_ddl: Vec<String>,
    /// These take indexes and views out of the way of `ddl`, in its transaction.
    pub clearing: Vec<Change>,
    /// These define the views, at the end of that transaction. Like the aborts and `clearing`, they change no row, and
    /// so call for no compare.
    pub views: Vec<Change>,
    /// `plan` and `check` tell the user of these.
    pub remarks: Vec<String>,
    /// The target's columns that `ddl` renames.
    pub renames: Renames,
    /// These changes are made only once the other jobs that share the table have asked for them too.
    pub asks: Vec<Ask>,
    pub hazards: Vec<Hazard>,
    /// These columns lose their copied values, so the table is not current to any time until they are copied again.
    pub emptied: Vec<Emptied>,
    /// `ddl` adds a column that the job has written before, so all of its databases have lost those values.
    pub restores_column: bool,
}

/// A column whose values go, since its expression has changed.
#[derive(Debug, Clone)]
pub struct Emptied {
    /// This is its name in the target, after the renames.
    pub column: ColumnName,
    /// This is the hash of the new expression, or empty if there is none.
    pub expression: String,
    pub was_computed: bool,
    /// The column is dropped and added again, which also empties it in the rows of all sources that share the table.
    pub is_dropped: bool,
}

impl ShapeChanges {
    /// Lists the statements that abort the paused builds which are in the way of `ddl`.
    pub fn aborts_before(&self, ddl: &[Change]) -> impl Iterator<Item = &String> {
        let in_the_way: &[_] = if ddl.is_empty() { &[] } else { &self.aborts_before_ddl };
        self.aborts.iter().chain(in_the_way)
    }

    /// Says whether rows can be copied with the target as it is.
    pub fn is_empty(&self) -> bool {
        self.ddl.is_empty() && self.fills.is_empty()
    }

    /// Returns the first of all statements that define the target or its views, builds included.
    pub fn first_statement(&self, dialect: Dialect) -> Option<String> {
        let of_changes = self.in_order().map(|change| change.sql(dialect));
        let of_builds = self.builds.iter().map(|build| build.statement.clone());
        self.aborts.iter().cloned().chain(of_changes).chain(of_builds).next()
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Change> {
        self.clearing.iter().chain(&self.ddl).chain(&self.views)
    }
}
