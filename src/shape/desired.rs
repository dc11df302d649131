//! What a target should look like. That follows from the settings and the sources' shapes alone. It does not depend on
//! what the target is at present, or on which database asks.

use std::{cmp::Reverse, collections::BTreeSet};

use itertools::Itertools;

use super::Source;
use crate::{
    catalog::Column,
    job::{Constant, Indexes, Settings, Storage},
    problem::{self, Problem},
    sql::{ColumnDef, ColumnName, Compression, Literal, ObjectName, Size, SqlType},
    state::{Shaping, SourceIndex, SourceShape},
};

/// The constants and the parameters of a read together have to stay within a request's limit on parameters.
const MAX_CONSTANTS: usize = 8;

/// The shapes of all sources that have rows in a target.
#[derive(Default)]
pub struct Shapes {
    /// These are the job's own shapes, in the order of the first database that has each. They use the source's names.
    pub of_job: Vec<SourceShape>,
    /// These are the shapes of other jobs. They use the target's names.
    pub of_others: Vec<SourceShape>,
    /// More of the job's databases may come, and each may lack any column.
    pub has_many_databases: bool,
}

/// The least that a target has to be. The target may have more columns and wider ones, such as those of other sources.
pub struct TargetShape {
    pub shaping: Shaping,
    pub columns: Vec<CopiedColumn>,
    /// Some source of the job still has these columns.
    pub sources: BTreeSet<ColumnName>,
    pub constants: Vec<(ColumnDef, Literal)>,
    pub load_column: Option<ColumnDef>,
    /// This is `None` unless deleted rows are marked.
    pub deleted_column: Option<ColumnDef>,
    /// These are the source's names of the columns by which this database tells its rows apart.
    pub own_key: Vec<ColumnName>,
    /// The target's key has the key columns of all its sources, so that it is unique for each source. In the key
    /// constraint, the constants come before these columns.
    pub key: Vec<KeyColumn>,
    pub history: Option<ObjectName>,
    pub view: Option<ObjectName>,
    /// A source has lost these columns, and none has them any more. No view shows their old values.
    pub stale_columns: BTreeSet<ColumnName>,
    pub indexes: FromSource<Vec<SourceIndex>>,
    pub storage: FromSource<Compression>,
    /// Without this, the target has to be right as it is.
    pub may_alter: bool,
}

pub struct CopiedColumn {
    /// This is the column under its name in the source.
    pub source: ColumnDef,
    /// This is the column under its name in the target. It allows NULL if another source may lack it.
    pub wanted: Column,
}

pub struct KeyColumn {
    pub name: ColumnName,
    /// The key of some source lacks this column.
    pub is_optional: bool,
}

/// A setting that may follow the first of the job's databases.
#[derive(Debug, Clone, PartialEq)]
pub enum FromSource<T> {
    /// The job file does not have the setting.
    Unset,
    /// The first database has not run since the setting was made, so all stays as it is.
    NotKnownYet,
    Wanted(T),
}

impl<T> FromSource<T> {
    pub fn wanted(&self) -> Option<&T> {
        if let Self::Wanted(value) = self { Some(value) } else { None }
    }
}

impl TargetShape {
    pub fn own_key_in_target(&self) -> Vec<ColumnName> {
        self.own_key.iter().map(|name| self.shaping.target_name(name)).collect()
    }

    pub fn storage_of_new_table(&self) -> Compression {
        self.storage.wanted().copied().unwrap_or_default()
    }
}

/// `source` is the database that is about to write. Its shape is among `shapes`.
pub fn desired(settings: &Settings, source: &Source, shapes: &Shapes) -> Result<TargetShape, Problem> {
    let shaping = Shaping::of(settings, &source.table.name, &Shaping::default());
    let of_job = shapes.of_job.iter().map(|shape| shape.with_names(|name| shaping.target_name(name))).collect_vec();
    let all = of_job.iter().chain(&shapes.of_others).collect_vec();
    let key = key_of_all(&all);
    let copied = |column: &&Column| {
        let mut wanted = (*column).clone();
        wanted.def.name = settings.target_name(&column.def.name).clone();
        let is_in_every_row = key.iter().any(|part| part.name == wanted.def.name && !part.is_optional);
        wanted.def.nullable |= shapes.has_many_databases && !is_in_every_row;
        CopiedColumn { source: column.def.clone(), wanted }
    };
    let first = &shapes.of_job[0];
    let active = shapes.of_job.iter().filter(|shape| !shape.is_retired);
    let desired = TargetShape {
        columns: source.columns.iter().map(copied).collect(),
        sources: active.flat_map(|shape| shape.columns.clone()).collect(),
        constants: constants(settings)?,
        load_column: settings.load_column().map(|name| ColumnDef::nullable(name, SqlType::Int)),
        deleted_column: settings.deleted_column().map(mark_column),
        own_key: source.key.to_vec(),
        key,
        history: settings.history_of(&source.table.name),
        view: settings.view_of(&source.table.name),
        stale_columns: stale_columns(&all),
        indexes: indexes(settings, first),
        storage: storage(settings, first),
        may_alter: settings.creates(),
        shaping,
    };
    let follows_rows = desired.load_column.is_some() || desired.deleted_column.is_some() || desired.view.is_some();
    if source.key.is_empty() && follows_rows {
        return Err(problem::keys::needed_to_follow_rows());
    }
    Ok(desired)
}

pub(super) fn mark_column(name: &str) -> ColumnDef {
    ColumnDef::nullable(name, SqlType::DateTime2(3))
}

/// Lists the columns that are in the key of any source, beginning with those of the longest key. Keys tend to grow at
/// their end, and then every source can seek its rows.
fn key_of_all(shapes: &[&SourceShape]) -> Vec<KeyColumn> {
    let keys = shapes.iter().map(|shape| &shape.key).filter(|key| !key.is_empty());
    let keys = keys.sorted_by_key(|&key| (Reverse(key.len()), key)).collect_vec();
    let column =
        |name: &ColumnName| KeyColumn { name: name.clone(), is_optional: keys.iter().any(|key| !key.contains(name)) };
    keys.iter().copied().flatten().unique().map(column).collect()
}

fn stale_columns(shapes: &[&SourceShape]) -> BTreeSet<ColumnName> {
    let is_copied = |name: &ColumnName| shapes.iter().any(|shape| !shape.is_retired && shape.columns.contains(name));
    let lost = shapes.iter().filter(|shape| !shape.is_retired).flat_map(|shape| &shape.lost);
    lost.filter(|name| !is_copied(name)).cloned().collect()
}

fn constants(settings: &Settings) -> Result<Vec<(ColumnDef, Literal)>, Problem> {
    if settings.constants.iter().count() > MAX_CONSTANTS {
        return Err(problem::sharing::too_many_constants(MAX_CONSTANTS));
    }
    let mut constants = Vec::new();
    for (name, value) in settings.constants() {
        let ty = match &value {
            Literal::Int(_) => SqlType::BigInt,
            Literal::Text(text) if text.encode_utf16().count() > Constant::MAX_CHARS.into() => {
                return Err(problem::sharing::constant_too_long(name, Constant::MAX_CHARS));
            }
            _ => SqlType::NChar(Size::Var(Constant::MAX_CHARS)),
        };
        constants.push((ColumnDef::not_null(name, ty), value));
    }
    Ok(constants)
}

fn indexes(settings: &Settings, first: &SourceShape) -> FromSource<Vec<SourceIndex>> {
    if settings.indexes != Some(Indexes::Source) {
        return FromSource::Unset;
    }
    let Some(mut indexes) = first.indexes.clone() else { return FromSource::NotKnownYet };
    for index in &mut indexes {
        index.compression = match settings.storage {
            Some(Storage::Source) => index.compression,
            Some(Storage::Page) => Compression::Page,
            _ => Compression::None,
        };
    }
    FromSource::Wanted(indexes)
}

fn storage(settings: &Settings, first: &SourceShape) -> FromSource<Compression> {
    match settings.storage {
        None => FromSource::Unset,
        Some(Storage::Plain) => FromSource::Wanted(Compression::None),
        Some(Storage::Page) => FromSource::Wanted(Compression::Page),
        Some(Storage::Columnstore) => FromSource::Wanted(Compression::Columnstore),
        Some(Storage::Source) => first.compression.map_or(FromSource::NotKnownYet, FromSource::Wanted),
    }
}
