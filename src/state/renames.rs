//! Columns that get other names.

use serde::{Deserialize, Serialize};

use crate::sql::ColumnName;

/// Old and new names of columns, all of which change at once.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Renames(pub Vec<(ColumnName, ColumnName)>);

impl Renames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns `None` for a column that keeps its name.
    pub fn of(&self, name: &str) -> Option<&ColumnName> {
        self.0.iter().find(|(old, _)| *old == name).map(|(_, new)| new)
    }

    pub fn new_name(&self, old: &ColumnName) -> ColumnName {
        self.of(old).unwrap_or(old).clone()
    }

    pub fn old_name(&self, new: &ColumnName) -> ColumnName {
        self.0.iter().find(|(_, other)| other == new).map_or(new, |(old, _)| old).clone()
    }

    /// Adds renames that were made after these.
    pub fn then(&mut self, later: &Self) {
        let is_renamed_first_time = |(old, _): &&(ColumnName, ColumnName)| self.0.iter().all(|(_, new)| new != old);
        let of_other_columns: Vec<_> = later.0.iter().filter(is_renamed_first_time).cloned().collect();
        for (_, new) in &mut self.0 {
            *new = later.new_name(new);
        }
        self.0.extend(of_other_columns);
    }
}
