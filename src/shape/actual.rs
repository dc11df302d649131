//! A target as a run finds it, and as it will be.

use super::{Change, Neighbours, ShapeChanges};
use crate::{
    catalog::{Catalog, Table},
    sql::{ColumnDef, ColumnName, ObjectName, TableMapping},
    state::{Layout, Reporting, State, View},
};

/// A target as a run finds it, with all that is on record about it.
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
    /// The state and `earlier` are `None` for a target that this source meets for the first time.
    pub state: Option<&'a State>,
    /// This is the last run's layout, under the names that the target's columns have at present.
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

    /// Returns the indexes, the storage and the view that the job has kept on the target so far. If the control row has
    /// lost its state, the job's claim in the record still has them.
    pub(super) fn earlier_reporting(&self) -> Option<&Reporting> {
        self.earlier.map(|layout| &layout.reporting).or(self.neighbours.own_claim().map(|claim| &claim.reporting))
    }
}

/// The changes that a target needs, and what it is like after them.
#[derive(Default)]
pub struct Diff {
    pub changes: ShapeChanges,
    /// The mapping lacks all that concerns only the source, such as `where`.
    pub mapping: TableMapping,
    /// This is the target with its new column names and its new key, but without the columns that are added.
    /// It is `None` if the target is yet to be created.
    pub target: Option<Table>,
    /// These are the histories with their new column names, but without the columns that are added.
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

    /// Lists the target's columns that earlier runs of this source have written, under their new names.
    pub(super) fn columns_written_before(&self) -> Vec<ColumnName> {
        match &self.earlier {
            Some(layout) => layout.own_columns().cloned().collect(),
            None => Vec::new(),
        }
    }

    /// Finds a column that this source copies, or else one that the target has for others.
    pub(super) fn column(&self, name: &str) -> Option<&ColumnDef> {
        match self.mapping.target_position(name) {
            Some(position) => Some(&self.mapping.columns[position].target),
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
        /// These are the columns that our key constraint had. It is `None` if the target has no constraint of ours.
        replaced: Option<Vec<ColumnName>>,
    },
    /// Our constraint is made anew, around a wider column or for the sake of another source.
    Grows,
}
