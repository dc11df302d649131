//! Compresses a target, or makes it a columnstore, and takes that back.

use itertools::Itertools;

use super::ShapeChanges;
use crate::{
    catalog::{Columnstore, Database, Table},
    problem::{self, Problem, Refusal},
    sql::{
        ColumnDef, Compression, Size, SqlType,
        build::{self, BuildMode, COLUMNSTORE},
        ddl,
    },
};

/// Fails if the server has no columnstore, or none that can hold all of these columns.
pub fn refuse_columnstore<'a>(
    database: &Database,
    mut columns: impl Iterator<Item = &'a ColumnDef>,
) -> Result<(), Problem> {
    use SqlType::*;
    if let Columnstore::Missing(tier) = &database.columnstore {
        return Err(problem::target::no_columnstore(tier));
    }
    let is_unfit = |column: &&ColumnDef| match column.ty {
        Char(Size::Legacy) | NChar(Size::Legacy) | Binary(Size::Legacy) => true,
        Xml | Geography | Geometry | HierarchyId => true,
        Char(Size::Max) | NChar(Size::Max) | Binary(Size::Max) => {
            database.columnstore == Columnstore::WithoutLongValues
        }
        _ => false,
    };
    match columns.find(is_unfit) {
        Some(column) => Err(problem::target::columnstore_cannot_hold(&column.name, &column.ty)),
        None => Ok(()),
    }
}

/// A target that exists, and may need another storage.
pub struct Rebuilding<'a> {
    pub table: &'a Table,
    pub database: &'a Database,
    /// The table's key constraint is one that we created.
    pub has_own_key: bool,
    /// The table allows no better build mode than this.
    pub best_mode: BuildMode,
}

impl Rebuilding<'_> {
    /// Adds the build that gives the table the `wanted` storage, unless the table has that already.
    pub fn add_build(&self, wanted: Compression, changes: &mut ShapeChanges) -> Result<(), Refusal> {
        let Self { table, database, .. } = *self;
        if table.compression == wanted {
            return Ok(());
        }
        if table.compression == Compression::Columnstore || wanted == Compression::Columnstore {
            changes.builds.push(self.convert(wanted)?.into());
        } else {
            let clustered = table.indexes.iter().find(|index| index.clustered).map(|index| index.name.as_str());
            let build_modes = table
                .columns
                .iter()
                .map(|c| if c.generated { BuildMode::Online } else { BuildMode::for_column(&c.def) });
            let best_mode = build_modes.fold(self.best_mode, BuildMode::min);
            changes.builds.push(database.builder.rebuild(&table.name, clustered, wanted, best_mode));
        }
        changes.remarks.push(format!("the target is {}, and is rebuilt to be {wanted}", table.compression));
        Ok(())
    }

    /// Writes the script that makes the table a columnstore, or takes that back. A table has only one clustered index,
    /// so the key and the columnstore trade places.
    fn convert(&self, wanted: Compression) -> Result<String, Refusal> {
        let table = self.table;
        let name = &self.table.name;
        let key = if self.has_own_key { table.indexes.iter().find(|index| index.constraint.is_some()) } else { None };
        let is_ours = match wanted {
            Compression::Columnstore => {
                table.indexes.iter().all(|index| !index.clustered) || key.is_some_and(|key| key.clustered)
            }
            _ => table.other_indexes.iter().any(|index| index == COLUMNSTORE),
        };
        if !is_ours {
            return Err(problem::target::foreign_clustered_index(name).into());
        }
        let change = match wanted {
            Compression::Columnstore => build::create_columnstore(name),
            _ => build::drop_index(name, COLUMNSTORE),
        };
        let Some((key, constraint)) = key.and_then(|key| Some((key, key.constraint.as_ref()?))) else {
            if matches!(wanted, Compression::Row | Compression::Page) {
                return Ok(change + &self.database.builder.rebuild(name, None, wanted, BuildMode::Offline).statement);
            }
            return Ok(change);
        };
        let columns = key.def.columns().filter_map(|name| Some(&table.column(name)?.def)).collect_vec();
        let add = ddl::add_key(name, &columns, wanted).unwrap_or_default();
        Ok(ddl::drop_constraint(name, &constraint.name) + &change + &add)
    }
}
