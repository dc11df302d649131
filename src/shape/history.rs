//! The table that receives a target's earlier versions.

use itertools::Itertools;

use super::{Actual, Altering, Change, Diff, desired::TargetShape, map_columns};
use crate::{
    catalog::{Column, Database, Table},
    problem::{self, Refusal},
    sql::{
        ColumnDef, ColumnName, Compression, END_LOAD, ENDED_BY, HistoryTable, ObjectName, Size, SqlType, TableMapping,
    },
};

pub(super) fn follow(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<(), Refusal> {
    let Some(name) = &desired.history else { return Ok(()) };
    let mut followed = diff.histories.iter().find(|table| table.name.same_as(name)).cloned();
    if let Some(table) = &mut followed {
        // `added_columns::follow` has planned the changes that give an existing history the constants.
        table.columns.extend(diff.mapping.added.constants.iter().map(|(column, _)| Column::from(column.clone())));
    }
    let existing = followed.as_ref().or(actual.catalog.table(name));
    let table = existing.map_or(name, |table| &table.name).clone();
    let mut once_copied = diff.columns_written_before();
    once_copied.retain(|name| diff.target.as_ref().is_some_and(|target| target.column(name).is_some()));
    let (columns, changes) = fit(&table, existing, &diff.mapping, &once_copied, &actual.catalog.database)?;
    if existing.is_none() {
        diff.changes.ddl.extend(actual.ensure_schema(&table));
    }
    diff.changes.ddl.extend(changes);
    diff.mapping.added.history = Some(HistoryTable { table, columns });
    Ok(())
}

/// Returns the target's columns that the history receives, and the changes that create or alter it.
/// A column in `once_copied` may not be copied any more, but an old version still has to have its value in it.
fn fit(
    name: &ObjectName,
    existing: Option<&Table>,
    mapping: &TableMapping,
    once_copied: &[ColumnName],
    database: &Database,
) -> Result<(Vec<ColumnName>, Vec<Change>), Refusal> {
    // An old version has no value in a column that came later.
    let as_version = |column: &ColumnDef| ColumnDef { nullable: true, identity: false, ..column.clone() };
    let kept = mapping.columns.iter().map(|c| &c.target).chain(mapping.added.columns()).map(as_version).collect_vec();
    let is_kept_too = |old: &&ColumnName| {
        existing.is_some_and(|table| table.column(old).is_some()) && kept.iter().all(|column| **old != column.name)
    };
    let names = kept.iter().map(|column| &column.name).chain(once_copied.iter().filter(is_kept_too));
    let names = names.unique().cloned().collect_vec();
    let ending =
        [ColumnDef::not_null(END_LOAD, SqlType::Int), ColumnDef::not_null(ENDED_BY, SqlType::Char(Size::Var(6)))];
    if let Some(taken) = ending.iter().find(|own| mapping.target_position(&own.name).is_some()) {
        return Err(problem::columns::name_of_the_history(&taken.name).into());
    }
    let Some(table) = existing else {
        let columns = [kept, ending.to_vec()].concat();
        let create = Change::CreateTable { table: name.clone(), columns, key: Vec::new(), storage: Compression::None };
        // The index is clustered, since the server guesses that a view needs 30% of the versions, and would rather scan
        // a heap than look so many up.
        let index = Change::IndexNewTable { table: name.clone(), column: END_LOAD.into(), is_clustered: true };
        return Ok((names, vec![create, index]));
    };
    if table.is_view || ending.iter().any(|column| table.column(&column.name).is_none()) {
        return Err(problem::target::no_history_table(name, [END_LOAD, ENDED_BY]).into());
    }
    Ok((names, alterations(name, table, kept, mapping, database)?))
}

/// Returns the changes that let an existing history hold the `kept` columns.
fn alterations(
    name: &ObjectName,
    history: &Table,
    kept: Vec<ColumnDef>,
    mapping: &TableMapping,
    database: &Database,
) -> Result<Vec<Change>, Refusal> {
    // The job's added columns are never altered, since their types and collations do not come from the source.
    let (added, copied): (Vec<_>, Vec<_>) = kept.into_iter().partition(|column| mapping.added.has_column(&column.name));
    let mut rest = history.clone();
    rest.columns.retain(|c| !mapping.added.has_column(&c.def.name) && c.def.name != END_LOAD && c.def.name != ENDED_BY);
    let copied = copied.into_iter().map(Column::from).collect_vec();
    let mapped = match map_columns(&copied.iter().collect_vec(), Some(&rest), &[], database, Altering::Anything) {
        Ok(mapped) => mapped,
        Err(Refusal(problems)) => {
            let problems = problems.into_iter().map(|problem| problem::columns::in_history(problem, name));
            return Err(Refusal(problems.collect()));
        }
    };
    let missing = added.iter().filter(|column| history.column(&column.name).is_none());
    Ok(missing.map(|column| Change::add_column(name, column)).chain(mapped.changes).collect())
}
