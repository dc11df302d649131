//! Columns that have to be set in the rows that a table has already.

use serde::{Deserialize, Serialize};

use crate::sql::{ColumnName, Constants, Key, ObjectName};

/// A pass that sets one column in the job's rows, of the target or of a history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub table: String,
    pub column: ColumnName,
    pub with: Filling,
    /// The pass has set the column up to this key.
    pub after: Option<Key>,
    /// If this is set, the rows are those of a retired database, which has these constants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of_retired: Option<Constants>,
}

impl Fill {
    pub fn new(table: &ObjectName, column: &ColumnName, with: Filling) -> Self {
        Self { table: table.quoted(), column: column.clone(), with, after: None, of_retired: None }
    }
}

/// The value that a fill writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filling {
    /// The rows that have no value get the constant's.
    Constant,
    /// The rows from before the column count as load 1, so a consumer that starts from 0 reads them.
    #[serde(rename = "first_load")]
    LoadOne,
    /// All rows get the number of this load, since any may have changed while the column was not being written.
    ThisLoad,
    /// Only the rows whose load cannot be one of ours get the number of this load.
    ThisLoadIfForeign,
    Null,
}
