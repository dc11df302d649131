//! Which column of a target holds what for one job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Layout, Renames};
use crate::sql::ColumnName;

/// A column is known by what it holds: a source column, the load or the mark. Its name can change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// Each source column that the job has written, and its present name in the target.
    pub columns: BTreeMap<ColumnName, ColumnName>,
    /// The names of the load column and of the mark stay when their settings are switched off.
    pub load_column: Option<ColumnName>,
    pub deleted_column: Option<ColumnName>,
}

impl Names {
    pub fn of(layout: &Layout) -> Self {
        let mut columns = BTreeMap::new();
        for name in layout.columns.iter().chain(&layout.left_columns) {
            columns.entry(layout.shaping.source_name(name)).or_insert_with(|| name.clone());
        }
        Self {
            columns,
            load_column: layout.shaping.any_load_column().cloned(),
            deleted_column: layout.shaping.deleted_column.clone(),
        }
    }

    pub fn of_source(&self, source: &ColumnName) -> ColumnName {
        self.columns.get(source).unwrap_or(source).clone()
    }

    /// Lists the columns that hold none of the source's data.
    pub fn bookkeeping(&self) -> impl Iterator<Item = &ColumnName> {
        self.load_column.iter().chain(&self.deleted_column)
    }

    pub fn uses(&self, column: &str) -> bool {
        self.columns.values().chain(self.bookkeeping()).any(|name| *name == column)
    }

    pub fn follow(&mut self, renames: &Renames) {
        for name in self.columns.values_mut().chain(&mut self.load_column).chain(&mut self.deleted_column) {
            *name = renames.new_name(name);
        }
    }

    /// Adds the names that one of the job's databases has. They replace those that were here for the same columns.
    pub fn extend(&mut self, other: Self) {
        self.columns.extend(other.columns);
        self.load_column = other.load_column.or(self.load_column.take());
        self.deleted_column = other.deleted_column.or(self.deleted_column.take());
    }

    /// Returns how these names differ from earlier ones.
    pub fn changes_since(&self, earlier: &Self) -> Renames {
        let copied = earlier.columns.iter().map(|(source, old)| (Some(old), self.columns.get(source)));
        let added = [
            (earlier.load_column.as_ref(), self.load_column.as_ref()),
            (earlier.deleted_column.as_ref(), self.deleted_column.as_ref()),
        ];
        let pairs = copied.chain(added).filter_map(|(old, new)| old.zip(new));
        Renames(pairs.filter(|(old, new)| old != new).map(|(old, new)| (old.clone(), new.clone())).collect())
    }
}
