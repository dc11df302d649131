//! The changes that take a target from what it is to what it should be.

use itertools::Itertools;

use super::{
    Actual, Altering, Change, Diff, ShapeChanges, added_columns, builds,
    desired::{FromSource, TargetShape},
    expressions, history, key, map_columns, renames, views,
    wire::fit_key,
};
use crate::{
    problem::{self, Refusal},
    sql::{AddedColumns, ColumnName, TableMapping, ddl},
    state::Reporting,
};

/// Fails if no change can make the target right. Each step sees the tables as the steps before it leave them.
pub fn diff(actual: &Actual, desired: &TargetShape) -> Result<Diff, Refusal> {
    let mut diff = Diff {
        target: actual.target().cloned(),
        histories: actual.histories.to_vec(),
        earlier: actual.earlier.cloned(),
        mapping: TableMapping { target: actual.name.clone(), ..TableMapping::default() },
        ..Diff::default()
    };
    renames::follow(actual, desired, &mut diff)?;
    expressions::follow(actual, desired, &mut diff)?;
    added_columns::follow(desired, &mut diff)?;
    refuse_names_used_twice(desired, &diff.mapping.added)?;
    follow_columns_and_key(actual, desired, &mut diff)?;
    history::follow(actual, desired, &mut diff)?;

    let dialect = actual.catalog.database.dialect;
    if !desired.may_alter
        && let Some(change) = diff.changes.ddl.first()
    {
        return Err(must_change(change.sql(dialect), &diff.changes));
    }
    let storage = builds::follow_storage(actual, desired, &mut diff)?;
    let view = views::own(actual, desired, &diff)?;
    diff.reporting = Reporting { indexes: Vec::new(), storage, view };
    builds::follow_indexes(actual, desired, &mut diff);
    views::follow(actual, desired, &mut diff)?;
    builds::follow_paused(actual, desired, &mut diff);

    let asks_for_more =
        desired.storage != FromSource::Unset || desired.indexes != FromSource::Unset || desired.view.is_some();
    if !desired.may_alter
        && asks_for_more
        && let Some(statement) = diff.changes.first_statement(dialect)
    {
        return Err(must_change(statement, &diff.changes));
    }
    Ok(diff)
}

/// Returns the refusal for `create = false`. It offers the statement only if none of the changes loses anything.
fn must_change(statement: String, changes: &ShapeChanges) -> Refusal {
    let is_harmless = changes.emptied.is_empty() && changes.in_order().all(|change| change.loss().is_none());
    problem::target::must_change(is_harmless.then_some(&statement)).into()
}

/// A case-sensitive source may have two names that differ only in case. Those are refused only if the job shapes the
/// table.
fn refuse_names_used_twice(desired: &TargetShape, added: &AddedColumns) -> Result<(), Refusal> {
    if desired.shaping.is_plain() && added.is_empty() {
        return Ok(());
    }
    let columns = desired.columns.iter().map(|column| &column.wanted.def).chain(added.columns());
    match columns.map(|column| &column.name).duplicates().next() {
        Some(twice) => Err(problem::columns::two_of_one_name(twice).into()),
        None => Ok(()),
    }
}

fn follow_columns_and_key(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<(), Refusal> {
    // The columns are mapped twice. The first mapping tells whether the key has to be dropped, and the second sees the
    // target without that key.
    map_columns_and_key(actual, desired, diff)?;
    if diff.target.is_none() {
        create_target(actual, desired, diff);
        return Ok(());
    }
    let own_key = key::drop_if_outdated(actual, desired, diff)?;
    let alterations = map_columns_and_key(actual, desired, diff)?;
    let is_restored = |change: &Change| {
        let Change::AddColumn { column, .. } = change else { return false };
        actual.neighbours.own_claim().is_some_and(|claim| claim.uses(&column.name))
    };
    diff.changes.restores_column = alterations.iter().any(is_restored);
    diff.changes.ddl.extend(alterations);
    key::follow(actual, own_key, diff)?;

    let Some(target) = &mut diff.target else { return Ok(()) };
    let added = &diff.mapping.added;
    if let Some(load) = &added.load_column
        && desired.may_alter
        && !target.has_index_led_by(&load.name)
    {
        diff.changes.builds.push(ddl::create_index(actual.name, &[&load.name]).into());
    }
    // Among one source's rows, an index on the constants and the key is an index on the key.
    for index in &mut target.indexes {
        index.columns.retain(|name| !added.is_constant(name));
    }
    target.indexes.retain(|index| !index.columns.is_empty());
    Ok(())
}

fn create_target(actual: &Actual, desired: &TargetShape, diff: &mut Diff) {
    let Diff { mapping, changes, .. } = diff;
    let table = actual.name.clone();
    let columns = mapping.columns.iter().map(|c| &c.target).chain(mapping.added.columns()).cloned().collect();
    let key = mapping.target_key().into_iter().cloned().collect();
    changes.ddl.extend(actual.ensure_schema(&table));
    changes.ddl.push(Change::CreateTable {
        table: table.clone(),
        columns,
        key,
        storage: desired.storage_of_new_table(),
    });
    if let Some(load) = &mapping.added.load_column {
        changes.ddl.push(Change::IndexNewTable { table, column: load.name.clone(), is_clustered: false });
    }
}

/// Gives `diff` the columns and the key as they will be, and returns the changes that add and widen columns.
fn map_columns_and_key(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<Vec<Change>, Refusal> {
    let neighbours = actual.neighbours;
    let database = &actual.catalog.database;
    let mut target = diff.target.clone();
    let mut once_copied = diff.columns_written_before();
    if let Some(target) = &mut target {
        target.columns.retain(|c| !diff.mapping.added.has_column(&c.def.name));
        if neighbours.has_many_databases() {
            let not_null = target.columns.iter().filter(|c| !c.def.nullable).map(|c| c.def.name.clone());
            once_copied.extend(not_null.filter(|name| neighbours.is_claimed(&diff.changes.renames.old_name(name))));
        }
    }
    let altering = if !desired.may_alter {
        Altering::Nothing
    } else if neighbours.has_other_rows() {
        Altering::WithoutPadding
    } else {
        Altering::Anything
    };
    let wanted = desired.columns.iter().map(|column| &column.wanted).collect_vec();
    let mut mapped = map_columns(&wanted, target.as_ref(), &once_copied, database, altering)?;
    // The columns were mapped under their names in the target, so each gets its name in the source back. This search
    // and the one for the key go by the exact spelling, since a case-sensitive source can have both `a` and `A`.
    for column in &mut mapped.columns {
        let copied =
            desired.columns.iter().find(|copied| copied.wanted.def.name.as_str() == column.source.name.as_str());
        column.source.name.clone_from(&copied.expect("it was mapped").source.name);
    }
    let position = |name: &ColumnName| {
        mapped.columns.iter().position(|c| c.source.name.as_str() == name.as_str()).expect("the key is copied")
    };
    diff.mapping.key = desired.own_key.iter().map(position).collect();
    diff.mapping.columns = mapped.columns;
    fit_key(&mut diff.mapping, database);
    diff.key = key::columns(actual, desired, diff);
    Ok(mapped.changes)
}
