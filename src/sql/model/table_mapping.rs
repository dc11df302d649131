//! A source table and its target, as the statements between them see it.

use itertools::Itertools;

use super::{
    AddedColumns, ColumnDef, ColumnMapping, ColumnName, Constants, END_LOAD, Key, ObjectName, Row, Side, SqlType, quote,
};

#[derive(Debug, Clone, Default)]
pub struct TableMapping {
    pub source: ObjectName,
    pub target: ObjectName,
    /// The user's `where`.
    pub filter: Option<String>,
    /// Source columns that reads may name: the copied ones and the stamps.
    pub visible: Vec<ColumnName>,
    /// The user's `expressions`, each with the name of the column that it stands for.
    pub expressions: Vec<(ColumnName, String)>,
    /// The most cores that a read of the source may use. 0 leaves that to the server.
    pub max_dop: usize,
    pub added: AddedColumns,
    pub columns: Vec<ColumnMapping>,
    /// The positions of the key in `columns`. The list is empty for a table with no key.
    pub key: Vec<usize>,
}

impl TableMapping {
    pub fn key_of(&self, row: &Row) -> Key {
        Key::of(row, &self.key)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &ColumnMapping> {
        self.key.iter().map(|&c| &self.columns[c])
    }

    pub fn key_names(&self) -> String {
        self.key_columns().map(|c| &c.source.name).join(", ")
    }

    /// The same tables with only their key columns.
    pub fn keys_only(&self) -> Self {
        Self { columns: self.key_columns().cloned().collect(), key: (0..self.key.len()).collect(), ..self.clone() }
    }

    /// The same tables, where reads of the target take the marked rows too.
    pub fn with_marked_rows(&self) -> Self {
        let mut mapping = self.clone();
        mapping.added.deleted_column = None;
        mapping
    }

    /// A mapping for the job's rows in `table`, which is the target or one of its histories. It takes marked rows too,
    /// and selects only by the constants for which `has_constant` is true.
    pub fn rows_in(&self, table: &ObjectName, has_constant: impl Fn(&ColumnName) -> bool) -> Self {
        let mut mapping = Self { target: table.clone(), ..self.with_marked_rows() };
        mapping.added.constants.retain(|(column, _)| has_constant(&column.name));
        mapping
    }

    /// Works like [`Self::rows_in`], but selects by the values in `constants` in place of the job's own.
    pub fn rows_with(&self, table: &ObjectName, constants: &Constants) -> Self {
        let mut mapping = self.rows_in(table, |name| constants.contains_key(name));
        for (column, value) in &mut mapping.added.constants {
            value.clone_from(&constants[&column.name]);
        }
        mapping
    }

    /// The same rows of a history, in the order of the loads that ended them.
    pub fn by_end_load(self) -> Self {
        let column = ColumnDef::not_null(END_LOAD, SqlType::Int);
        Self { columns: vec![ColumnMapping::plain(&column)], key: vec![0], ..self }
    }

    /// The columns of the target's key: the constants, and then the source's key. A table with no key has none.
    pub fn target_key(&self) -> Vec<&ColumnDef> {
        if self.key.is_empty() {
            return Vec::new();
        }
        let constants = self.added.constants.iter().map(|(column, _)| column);
        constants.chain(self.key_columns().map(|c| &c.target)).collect()
    }

    /// Where a source column is in a row, if it is copied.
    pub fn source_position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|c| c.source.name == name)
    }

    /// Takes a foreign key from or to the target, and leaves out the pairs of columns in which the target has a
    /// constant. Reads add the constants by themselves.
    pub fn without_constants(&self, key: &ForeignKey) -> ForeignKey {
        let target_columns = if key.child == self.target { &key.child_columns } else { &key.parent_columns };
        let varying = |names: &[ColumnName]| {
            let pairs = names.iter().zip(target_columns);
            pairs.filter(|(_, in_target)| !self.added.is_constant(in_target)).map(|(name, _)| name.clone()).collect()
        };
        ForeignKey {
            child_columns: varying(&key.child_columns),
            parent_columns: varying(&key.parent_columns),
            ..key.clone()
        }
    }

    /// Where these target columns are in a row, if there are any and all of them are copied.
    pub fn positions(&self, names: &[ColumnName]) -> Option<Vec<usize>> {
        if names.is_empty() {
            return None;
        }
        names.iter().map(|name| self.target_position(name)).collect()
    }

    /// Where a target column is in a row, if it is copied.
    pub fn target_position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|c| c.target.name == name)
    }

    pub fn has_long_values(&self) -> bool {
        self.columns.iter().any(ColumnMapping::is_long)
    }

    pub fn has_identity(&self) -> bool {
        self.columns.iter().any(|c| c.target.identity)
    }

    pub fn target_columns(&self) -> Vec<String> {
        self.columns.iter().map(|c| quote(&c.target.name)).collect()
    }

    pub(in crate::sql) fn select_list(&self, side: Side) -> String {
        self.columns.iter().map(|c| c.read(side)).join(", ")
    }

    /// Works like [`Self::select_list`], and names the columns as a work table does: `c0`, `c1` and so on.
    pub(in crate::sql) fn numbered_select_list(&self, side: Side) -> String {
        self.columns.iter().enumerate().map(|(i, c)| format!("{} AS c{i}", c.read(side))).join(", ")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub child: ObjectName,
    pub child_columns: Vec<ColumnName>,
    pub parent: ObjectName,
    pub parent_columns: Vec<ColumnName>,
    pub trusted: bool,
    /// The `ON DELETE` and `ON UPDATE` actions, as `sys.foreign_keys` numbers them.
    pub actions: [u8; 2],
}

impl ForeignKey {
    /// The join condition between two aliases.
    pub(in crate::sql) fn joins(&self, child: &str, parent: &str) -> String {
        let pairs = self.child_columns.iter().zip(&self.parent_columns);
        pairs.map(|(c, p)| format!("{child}.{} = {parent}.{}", quote(c), quote(p))).join(" AND ")
    }
}
