//! An index, and how rows are stored.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{ColumnName, quote};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IndexDef {
    /// The key columns, each with whether it is descending.
    pub keys: Vec<(ColumnName, bool)>,
    pub included: Vec<ColumnName>,
    /// The condition of a filtered index, as the server prints it.
    pub filter: Option<String>,
}

/// The names have to be spelt alike, so that a target's record follows a column that is renamed only in its letter
/// case.
impl PartialEq for IndexDef {
    fn eq(&self, other: &Self) -> bool {
        let Self { keys, included, filter } = self;
        let is_spelt_alike = self.columns().map(ColumnName::as_str).eq(other.columns().map(ColumnName::as_str));
        is_spelt_alike && *keys == other.keys && *included == other.included && *filter == other.filter
    }
}

impl IndexDef {
    pub fn ascending<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { keys: columns.into_iter().map(|name| (name.into(), false)).collect(), ..Self::default() }
    }

    pub fn columns(&self) -> impl Iterator<Item = &ColumnName> {
        self.keys.iter().map(|(name, _)| name).chain(&self.included)
    }

    pub fn depends_on(&self, column: &ColumnName) -> bool {
        let tests_column = |filter: &str| filter.to_lowercase().contains(&quote(column).to_lowercase());
        self.columns().contains(column) || self.filter.as_deref().is_some_and(tests_column)
    }

    /// Says whether this index does all that `other` would.
    pub fn covers(&self, other: &Self) -> bool {
        self.keys == other.keys
            && other.included.iter().all(|name| self.columns().contains(name))
            && self.filter == other.filter
    }

    /// What follows the table's name in `CREATE INDEX`.
    pub fn clause(&self) -> String {
        let key = |(name, descending): &(ColumnName, bool)| quote(name) + if *descending { " DESC" } else { "" };
        let mut clause = format!("({})", self.keys.iter().map(key).join(", "));
        if !self.included.is_empty() {
            clause += &format!(" INCLUDE ({})", self.included.iter().map(|name| quote(name)).join(", "));
        }
        if let Some(filter) = &self.filter {
            clause += &format!(" WHERE {filter}");
        }
        clause
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    #[strum(to_string = "plain")]
    None,
    #[strum(to_string = "row-compressed")]
    Row,
    #[strum(to_string = "page-compressed")]
    Page,
    #[strum(to_string = "a columnstore")]
    Columnstore,
}

impl Compression {
    /// Writes the option of a table or an index. A columnstore is an index of its own, so it has no such option.
    pub(in crate::sql) fn option(self) -> String {
        let level = match self {
            Self::None | Self::Columnstore => "NONE",
            Self::Row => "ROW",
            Self::Page => "PAGE",
        };
        format!("DATA_COMPRESSION = {level}")
    }

    /// Ends the definition of a new table or key.
    pub(in crate::sql) fn clause(self) -> String {
        if matches!(self, Self::Row | Self::Page) { format!(" WITH ({})", self.option()) } else { String::new() }
    }
}
