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

pub fn refuse_columnstore<'a>(
    database: &Database,
    mut columns: impl Iterator<Item = &'a ColumnDef>,
) -> Result<(), Problem> {
    use SqlType::*;
    if let Columnstore::Missing(tier) = &database.columnstore {
        return Err(problem::target::no_columnstore(tier));
    }
    let is_unfit = |column: &&ColumnDef| match column.ty {
        Char(Size::Legacy) | NChar(Size::Legacy) | Binary(Size::Legacy) | Xml | Geography | Geometry | HierarchyId => {
            true
        }
        Char(Size::Max) | NChar(Size::Max) | Binary(Size::Max) => {
            database.columnstore == Columnstore::WithoutLongValues
        }
        _ => false,
    };
    columns
        .find(is_unfit)
        .map_or(Ok(()), |column| Err(problem::target::columnstore_cannot_hold(&column.name, &column.ty)))
}

pub struct Rebuilding<'a> {
    pub table: &'a Table,
    pub database: &'a Database,
    /// The table's key constraint is one that we created.
    pub has_own_key: bool,
    /// The table allows no better build mode than this.
    pub best: BuildMode,
}

impl Rebuilding<'_> {
    pub fn to(&self, wanted: Compression, changes: &mut ShapeChanges) -> Result<(), Refusal> {
        let Self { table, database, .. } = *self;
        let clustered = table.indexes.iter().find(|index| index.clustered);

        if table.compression == wanted {
            return Ok(());
        }
        let build_modes =
            table.columns.iter().map(|c| if c.generated { BuildMode::Online } else { BuildMode::for_column(&c.def) });
        let best = build_modes.fold(self.best, BuildMode::min);
        changes.builds.push(match [table.compression, wanted].contains(&Compression::Columnstore) {
            true => self.convert(wanted)?.into(),
            false => database.builder.rebuild(&table.name, clustered.map(|index| index.name.as_str()), wanted, best),
        });
        changes.remarks.push(format!("the target is {}, and is rebuilt to be {wanted}", table.compression));
        Ok(())
    }

    /// A table has one clustered index, so the key and the columnstore trade places.
    fn convert(&self, wanted: Compression) -> Result<String, Refusal> {
        let table = self.table;
        let name = &self.table.name;
        let key = table.indexes.iter().find(|index| index.constraint.is_some()).filter(|_| self.has_own_key);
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
            let compress = matches!(wanted, Compression::Row | Compression::Page);
            let rebuild =
                compress.then(|| self.database.builder.rebuild(name, None, wanted, BuildMode::Offline).statement);
            return Ok(change + &rebuild.unwrap_or_default());
        };
        let columns = key.def.columns().filter_map(|name| Some(&table.column(name)?.def)).collect_vec();
        let add = ddl::add_key(name, &columns, wanted).unwrap_or_default();
        Ok(ddl::drop_constraint(name, &constraint.name) + &change + &add)
    }
}
