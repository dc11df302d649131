//! One change to the definition of a target, of its history or of its view.

use itertools::Itertools;

use crate::{
    server::Dialect,
    sql::{ColumnDef, ColumnName, Compression, ObjectName, Size, SqlType, Statement, build, ddl, view},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    CreateSchema(String),
    CreateTable {
        table: ObjectName,
        columns: Vec<ColumnDef>,
        key: Vec<ColumnDef>,
        storage: Compression,
    },
    /// The table has just been created, and so has no rows to index.
    IndexNewTable {
        table: ObjectName,
        column: ColumnName,
        is_clustered: bool,
    },
    /// The column allows NULL, so no row is touched.
    AddColumn {
        table: ObjectName,
        column: ColumnDef,
    },
    AlterColumn {
        table: ObjectName,
        from: ColumnDef,
        to: ColumnDef,
    },
    RenameColumn {
        table: ObjectName,
        from: ColumnName,
        to: ColumnName,
    },
    DropColumn {
        table: ObjectName,
        column: ColumnName,
    },
    DropKey {
        table: ObjectName,
        constraint: String,
    },
    AddKey {
        table: ObjectName,
        key: Vec<ColumnDef>,
        storage: Compression,
    },
    Truncate(ObjectName),
    /// One source's rows are deleted from a shared table. The statement has that source's constants as parameters.
    DeleteRows(Statement),
    /// One of our indexes is in the way of a change to a column, and is built again afterwards.
    DropIndex {
        table: ObjectName,
        index: String,
    },
    CreateView {
        view: ObjectName,
        query: String,
    },
    /// The view is in the way of a change to its table, on a server that needs that. `AlterView` follows.
    ReleaseView(ObjectName),
    AlterView {
        view: ObjectName,
        query: String,
    },
    DropView(ObjectName),
    /// This change and the next two are to `LoadPublished`. Each does nothing if it was made for another table already.
    CreateLoads(ObjectName),
    AddConstantToLoads {
        loads: ObjectName,
        column: ColumnName,
    },
    IndexLoads {
        loads: ObjectName,
        key: Vec<ColumnName>,
    },
}

/// What a change destroys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Rows,
    Values,
    View,
}

impl Change {
    pub fn add_column(table: &ObjectName, column: &ColumnDef) -> Self {
        Self::AddColumn { table: table.clone(), column: column.clone() }
    }

    pub fn allow_null(table: &ObjectName, column: &ColumnDef) -> Self {
        let to = ColumnDef { nullable: true, ..column.clone() };
        Self::AlterColumn { table: table.clone(), from: column.clone(), to }
    }

    pub fn forbid_null(table: &ObjectName, column: &ColumnDef) -> Self {
        let to = ColumnDef { nullable: false, ..column.clone() };
        Self::AlterColumn { table: table.clone(), from: column.clone(), to }
    }

    pub fn sql(&self, dialect: Dialect) -> String {
        match self {
            Self::CreateSchema(schema) => ddl::ensure_schema(schema),
            Self::CreateTable { table, columns, key, storage } => {
                ddl::create_table(table, columns, &key.iter().collect_vec(), *storage)
            }
            Self::IndexNewTable { table, column, is_clustered: true } => ddl::create_clustered_index(table, column),
            Self::IndexNewTable { table, column, .. } => ddl::create_index(table, &[column]),
            Self::AddColumn { table, column } => ddl::add_column(table, column),
            Self::AlterColumn { table, to, .. } => dialect.alter_column(table, to),
            Self::RenameColumn { table, from, to } => ddl::rename_column(table, from, to),
            Self::DropColumn { table, column } => ddl::drop_column(table, column),
            Self::DropKey { table, constraint } => ddl::drop_constraint(table, constraint),
            Self::AddKey { table, key, storage } => ddl::add_key(table, &key.iter().collect_vec(), *storage)
                .expect("only a key that an index can hold is added"),
            Self::Truncate(table) => ddl::truncate(table),
            Self::DeleteRows(statement) => statement.text.clone(),
            Self::DropIndex { table, index } => build::drop_index(table, index),
            Self::CreateView { view, query } => ddl::define_view("CREATE", view, query),
            Self::ReleaseView(view) | Self::DropView(view) => ddl::drop_view(view),
            Self::AlterView { view, query } => dialect.alter_view(view, query),
            Self::CreateLoads(loads) => view::create_loads(loads),
            Self::AddConstantToLoads { loads, column } => view::add_constant(loads, column),
            Self::IndexLoads { loads, key } => {
                ddl::ensure_index(loads, &key.iter().map(ColumnName::as_str).collect_vec())
            }
        }
    }

    pub fn statement(&self, dialect: Dialect) -> Statement {
        match self {
            Self::DeleteRows(statement) => statement.clone(),
            _ => self.sql(dialect).into(),
        }
    }

    /// Returns the column of this table that is altered, renamed or dropped, by the name that it has until then.
    pub fn column_of(&self, wanted: &ObjectName) -> Option<&ColumnName> {
        match self {
            Self::AlterColumn { table, from: ColumnDef { name, .. }, .. }
            | Self::RenameColumn { table, from: name, .. }
            | Self::DropColumn { table, column: name } => (table == wanted).then_some(name),
            _ => None,
        }
    }

    pub fn loss(&self) -> Option<Loss> {
        match self {
            Self::Truncate(_) | Self::DeleteRows(_) => Some(Loss::Rows),
            Self::DropColumn { .. } => Some(Loss::Values),
            Self::DropView(_) => Some(Loss::View),
            _ => None,
        }
    }

    /// Says whether the change takes the longer the more rows its table has. Any other only writes to the catalog.
    pub fn reads_every_row(&self) -> bool {
        match self {
            Self::AlterColumn { from, to, .. } => {
                let keeps_its_bytes =
                    from.collation == to.collation && (from.ty == to.ty || only_allows_more(&from.ty, &to.ty));
                let forbids_null = from.nullable && !to.nullable;
                !keeps_its_bytes || forbids_null
            }
            // A clustered key is the table itself.
            Self::DropKey { .. } | Self::AddKey { .. } | Self::DeleteRows(_) => true,
            _ => false,
        }
    }

    /// Says whether the change defines something that other targets need too.
    pub fn concerns_others(&self) -> bool {
        matches!(
            self,
            Self::CreateSchema(_) | Self::CreateLoads(_) | Self::AddConstantToLoads { .. } | Self::IndexLoads { .. }
        )
    }
}

/// Says whether both types are of the same varying kind, so that only the length grows. `max` does not count, since its
/// values are stored in another way.
fn only_allows_more(from: &SqlType, to: &SqlType) -> bool {
    use {Size::Var, SqlType::*};
    matches!(
        (from, to),
        (Char(Var(_)), Char(Var(_))) | (NChar(Var(_)), NChar(Var(_))) | (Binary(Var(_)), Binary(Var(_)))
    )
}
