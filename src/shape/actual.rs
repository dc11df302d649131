//! A target as a run finds it, and as it will be.

use super::{Change, Neighbours, ShapeChanges};
use crate::{
    catalog::{Catalog, Table},
    sql::{ColumnDef, ColumnName, ObjectName, TableMapping},
    state::{Layout, Reporting, State, View},
};

pub struct Actual<'a> {
    pub catalog: &'a Catalog,
    pub name: &'a ObjectName,
    /// These tables hold versions of the target's rows, and follow its columns.
    pub histories: &'a [Table],
    /// This is the name of `LoadPublished`.
    pub loads: &'a ObjectName,
    pub neighbours: &'a Neighbours<'a>,
    /// A job of ours created the target.
    pub is_created: bool,
    /// These two are `None` for a target that this source meets for the first time.
    pub state: Option<&'a State>,
    /// It has the names that the columns have now.
    pub earlier: Option<&'a Layout>,
    /// The last run has published this view over another `target`.
    pub view_of_another_target: Option<&'a View>,
    /// An index of the source enforces its key, and none enforces the key of the last run.
    pub key_has_moved: bool,
}

impl Actual<'_> {
    pub fn target(&self) -> Option<&Table> {
        self.catalog.table(self.name)
    }

    pub(super) fn ensure_schema(&self, table: &ObjectName) -> Option<Change> {
        (!self.catalog.has_schema(&table.schema)).then(|| Change::CreateSchema(table.schema.clone()))
    }

    /// Returns what the job has kept on the target so far. A control row that has lost its state no longer knows, but the
    /// record does.
    pub(super) fn earlier_reporting(&self) -> Option<&Reporting> {
        self.earlier.map(|layout| &layout.reporting).or(self.neighbours.own_claim().map(|claim| &claim.reporting))
    }
}

/// The changes that a target needs, and what it is like after them.
#[derive(Default)]
pub struct Diff {
    pub changes: ShapeChanges,
    /// It lacks all that concerns only the source, such as `where`.
    pub mapping: TableMapping,
    /// It has its new column names and its new key, but no column that is added.
    pub target: Option<Table>,
    /// These have their new column names, but no column that is added.
    pub histories: Vec<Table>,
    /// This is the last run's layout, under the new names.
    pub earlier: Option<Layout>,
    /// These are the columns of the target's key, after its constants.
    pub key: Vec<ColumnDef>,
    pub key_change: KeyChange,
    /// The target's key constraint is one that we created.
    pub has_own_key: bool,
    pub reporting: Reporting,
}

impl Diff {
    pub(super) fn key_with_constants(&self) -> impl Iterator<Item = &ColumnDef> {
        self.mapping.added.constants.iter().map(|(column, _)| column).chain(&self.key)
    }

    /// Finds a column that this source copies, or else one that the target has for others.
    pub(super) fn column(&self, name: &str) -> Option<&ColumnDef> {
        match self.mapping.target_position(name) {
            Some(c) => Some(&self.mapping.columns[c].target),
            None => Some(&self.target.as_ref()?.column(name)?.def),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum KeyChange {
    #[default]
    None,
    /// The source's key is on other columns than in the last run, which may not identify its rows in the target.
    Moves {
        /// These are the columns of our constraint that it had, if there is one.
        replaced: Option<Vec<ColumnName>>,
    },
    /// Our constraint is made anew, around a wider column or for the sake of another source.
    Grows,
}
