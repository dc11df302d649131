//! What a database holds.

use std::collections::{BTreeMap, HashMap};

use chrono::NaiveDateTime;

use super::Tracking;
use crate::{
    server::Dialect,
    sql::{ColumnDef, ColumnName, Compression, ForeignKey, IndexDef, ObjectName, build::Builder, same_name},
};

#[derive(Debug, Default)]
pub struct Catalog {
    pub database: Database,
    pub schemas: Vec<String>,
    /// The tables and views, sorted by name.
    pub tables: Vec<Table>,
    /// The enabled foreign keys.
    pub foreign_keys: Vec<ForeignKey>,
    /// The positions in `tables`, by name in lower case. Of names that differ only in letter case, the first counts.
    positions: HashMap<ObjectName, usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Database {
    pub server: String,
    pub name: String,
    pub created: Option<NaiveDateTime>,
    pub code_page: u32,
    pub allows_snapshot: bool,
    /// READ COMMITTED reads row versions, and takes no locks.
    pub has_read_committed_snapshot: bool,
    /// This is true on a readable secondary.
    pub read_only: bool,
    /// The login may not see other logins' open transactions. This is not in the catalog, and is set from the reading
    /// of the source's clock.
    pub hides_transactions: bool,
    /// The login has VIEW DEFINITION. Without it, the catalog leaves out security policies and other tables' foreign
    /// keys.
    pub shows_everything: bool,
    /// This is the current version of Change Tracking, if any table is tracked.
    pub tracking_version: Option<i64>,
    pub builder: Builder,
    pub columnstore: Columnstore,
    /// The recovery model is FULL, so a bulk load writes every row to the log.
    pub logs_every_row: bool,
    pub dialect: Dialect,
}

/// What a database's release and tier allow of a clustered columnstore.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Columnstore {
    #[default]
    Whole,
    /// SQL Server 2016 allows no (max) column in a columnstore.
    WithoutLongValues,
    /// The named tier of Azure SQL Database has no columnstores.
    Missing(String),
}

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub id: i64,
    pub name: ObjectName,
    pub is_view: bool,
    /// When a table was created, or a view last altered, in the server's local time.
    pub defined: Option<NaiveDateTime>,
    pub special: Option<Special>,
    pub columns: Vec<Column>,
    /// The source's own columns that the job's `expressions` have replaced, if their type can tell when a row changed.
    /// Each is named by [`plain_alias`].
    pub plain_columns: Vec<ColumnDef>,
    /// Only enabled indexes with key columns are listed, and the primary key comes first.
    pub indexes: Vec<Index>,
    /// The names of the enabled triggers.
    pub triggers: Vec<String>,
    /// Row-level security filters what logins see.
    pub filtered: bool,
    pub estimated_rows: u64,
    pub tracking: Option<Tracking>,
    pub is_heap: bool,
    pub compression: Compression,
    /// The names of the indexes with no key columns: columnstore, XML and spatial ones.
    pub other_indexes: Vec<String>,
    /// The names of the indexes whose resumable build is paused.
    pub paused_builds: Vec<String>,
    pub partitioned_on: Option<ColumnName>,
    /// Our own extended properties, by name.
    pub properties: BTreeMap<String, String>,
}

/// A kind of table that can be read, but takes no ordinary writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Special {
    #[strum(to_string = "a graph table")]
    Graph,
    #[strum(to_string = "memory-optimized")]
    MemoryOptimized,
    #[strum(to_string = "the history of a temporal table")]
    TemporalHistory,
}

#[derive(Debug, Clone)]
pub struct Column {
    /// A table never uses an id twice, and a column keeps its id when it is renamed.
    pub id: i64,
    pub def: ColumnDef,
    /// The server writes the column: it is computed, a rowversion or part of a period.
    pub generated: bool,
    /// The column is the start of a temporal table's period: the UTC time at which the last transaction on the row
    /// began.
    pub starts_period: bool,
    pub has_default: bool,
    /// This login reads masked values.
    pub masked: bool,
    /// The column is sparse or has a mask, and `ALTER COLUMN` would take that away.
    pub has_extras: bool,
    /// The column was created under `ANSI_PADDING OFF`, and drops trailing spaces or zeros.
    pub trims: bool,
}

#[derive(Debug, Clone)]
pub struct KeyConstraint {
    pub name: String,
    pub system_named: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Index {
    pub name: String,
    /// The definition as it was read from the catalog. It stays the same when a plan renames `columns`.
    pub def: IndexDef,
    pub compression: Compression,
    /// The key columns, in their order.
    pub columns: Vec<ColumnName>,
    /// The PRIMARY KEY or UNIQUE constraint that owns the index.
    pub constraint: Option<KeyConstraint>,
    pub unique: bool,
    pub primary: bool,
    pub filtered: bool,
    pub clustered: bool,
    /// At least one key column is descending.
    pub descending: bool,
    /// The index can be read in the order of its columns. A hash index cannot, nor one whose columns run in both
    /// directions, nor one that is partitioned on any but its first column.
    pub ordered: bool,
    /// The index has `IGNORE_DUP_KEY`, so it drops duplicates without an error.
    pub ignores_duplicates: bool,
}

/// These methods take names as the catalog spells them, since in a case-sensitive database an index on `a` is not an
/// index on `A`.
impl Index {
    pub fn has_in_key(&self, column: &ColumnName) -> bool {
        self.columns.iter().any(|name| name.as_str() == column.as_str())
    }

    /// Says whether its key is these columns, in this order.
    pub fn has_key(&self, columns: &[ColumnName]) -> bool {
        self.columns.iter().map(ColumnName::as_str).eq(columns.iter().map(ColumnName::as_str))
    }
}

impl Column {
    /// Only the source's own columns have an id.
    pub fn is_added_by_expression(&self) -> bool {
        self.id == 0
    }
}

impl Catalog {
    pub fn new(
        database: Database,
        schemas: Vec<String>,
        mut tables: Vec<Table>,
        foreign_keys: Vec<ForeignKey>,
    ) -> Self {
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        let positions = tables.iter().enumerate().rev().map(|(i, table)| (table.name.folded(), i)).collect();
        Self { database, schemas, tables, foreign_keys, positions }
    }

    /// Finds a table in any letter case. The exact spelling wins, since a case-sensitive database can have both.
    pub fn table(&self, name: &ObjectName) -> Option<&Table> {
        let exact = self.tables.binary_search_by(|table| table.name.cmp(name)).ok();
        let position = exact.or_else(|| self.positions.get(&name.folded()).copied())?;
        Some(&self.tables[position])
    }

    /// Puts a better description of a table in the place of the one that was read.
    pub fn replace(&mut self, table: Table) {
        if let Ok(i) = self.tables.binary_search_by(|known| known.name.cmp(&table.name)) {
            self.tables[i] = table;
        }
    }

    /// Finds a table that hides data from this login. A view or a query that reads such a table hides the data too,
    /// with no sign of that in the catalog.
    pub fn table_that_hides_data(&self) -> Option<&Table> {
        self.tables.iter().find(|table| table.filtered || table.columns.iter().any(|c| c.masked))
    }

    pub fn has_schema(&self, schema: &str) -> bool {
        self.schemas.iter().any(|known| same_name(known, schema))
    }
}

impl Database {
    /// Says whether both are the same database. Cloned machines share a server name, so the time at which the database
    /// was created has to agree too.
    pub fn is(&self, other: &Self) -> bool {
        self.server == other.server && self.name == other.name && self.created == other.created
    }
}

impl Table {
    /// The exact spelling wins, since a case-sensitive database can have both `a` and `A`.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|c| c.def.name.as_str() == name);
        exact.or_else(|| self.columns.iter().find(|c| c.def.name == name))
    }

    /// The column as the source stores it, whatever expression is copied in its place.
    pub fn stored_column(&self, name: &str) -> Option<&ColumnDef> {
        let column = self.column(name)?;
        let alias = plain_alias(column.id);
        Some(self.plain_columns.iter().find(|plain| plain.name == alias).unwrap_or(&column.def))
    }

    /// The name that the source has for a column from [`Self::stored_column`].
    pub fn name_of<'a>(&'a self, stored: &'a ColumnDef) -> &'a ColumnName {
        self.columns.iter().find(|c| plain_alias(c.id) == stored.name).map_or(&stored.name, |c| &c.def.name)
    }

    /// `old` has to be spelt exactly, since a case-sensitive database can have both `a` and `A`.
    pub fn rename_column(&mut self, old: &ColumnName, new: &ColumnName) {
        let in_indexes = self.indexes.iter_mut().flat_map(|index| &mut index.columns);
        let names = self.columns.iter_mut().map(|c| &mut c.def.name).chain(in_indexes).chain(&mut self.partitioned_on);
        for name in names {
            if name.as_str() == old.as_str() {
                name.clone_from(new);
            }
        }
    }

    /// Returns the columns of the primary key, or else of a unique constraint, or none.
    pub fn constrained_key(&self) -> &[ColumnName] {
        self.indexes.iter().find(|index| index.constraint.is_some()).map_or(&[], |index| &index.columns)
    }

    /// Says whether no two rows can agree in all of these columns.
    pub fn is_unique_on(&self, columns: &[ColumnName]) -> bool {
        let listed = |name: &ColumnName| columns.contains(name);
        self.indexes.iter().any(|index| index.unique && !index.filtered && index.columns.iter().all(listed))
    }

    /// Says whether `TOP ... ORDER BY` these columns is a seek.
    pub fn is_ordered_by(&self, columns: &[&str]) -> bool {
        let in_order = |index: &Index| {
            let covers = index.unique || index.columns.len() >= columns.len();
            // A memory-optimized index cannot be read backwards.
            let reversed = index.descending && self.special == Some(Special::MemoryOptimized);
            covers && !reversed && index.columns.iter().zip(columns).all(|(a, b)| a == b)
        };
        self.indexes.iter().any(|index| index.ordered && !index.filtered && in_order(index))
    }

    pub fn has_index_led_by(&self, column: &str) -> bool {
        self.has_index_on(&[column])
    }

    /// Says whether the key of an index begins with these columns.
    pub fn has_index_on(&self, columns: &[&str]) -> bool {
        let begins = |key: &[ColumnName]| key.len() >= columns.len() && key.iter().zip(columns).all(|(a, b)| a == b);
        self.indexes.iter().any(|index| !index.filtered && begins(&index.columns))
    }
}

/// The name under which the source's own column stays known when an expression has taken its name.
pub(super) fn plain_alias(column_id: i64) -> ColumnName {
    format!("stagecopy plain {column_id}").into()
}

impl From<ColumnDef> for Column {
    fn from(def: ColumnDef) -> Self {
        Self {
            id: 0,
            def,
            generated: false,
            starts_period: false,
            has_default: false,
            masked: false,
            has_extras: false,
            trims: false,
        }
    }
}
