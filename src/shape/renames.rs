//! Gives the columns of a target and its histories the names that the job asks for.

use itertools::Itertools;

use super::{Actual, Change, Diff, ShapeChanges, desired::TargetShape};
use crate::{
    catalog::Table,
    problem::{self, Problem},
    sql::ColumnName,
    state::{Ask, Renames},
};

/// The histories get their new names even if the target is missing.
pub(super) fn follow(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<(), Problem> {
    let added = of_added_columns(actual, desired);
    let copied = of_claimed_columns(actual, desired).into_iter().chain(of_columns_from_before(actual, desired));
    // No column is renamed twice, and no two columns get the same name.
    let copied = copied.unique_by(|(old, _)| old.clone()).unique_by(|(_, new)| new.clone());
    let mut renames = Renames(copied.chain(added.clone()).collect());
    if let Some(target) = actual.target() {
        renames = possible(&renames, target);
        if let Some((old, new)) =
            added.iter().find(|(old, _)| target.column(old).is_some() && renames.of(old).is_none())
        {
            return Err(problem::columns::new_name_taken(old, new));
        }
    }

    for table in diff.target.iter_mut().chain(&mut diff.histories) {
        rename(table, &possible(&renames, table), &mut diff.changes);
    }
    if let Some(layout) = &mut diff.earlier {
        layout.follow(&renames);
    }
    diff.changes.asks.extend(renames.0.iter().cloned().map(|(column, to)| Ask::Rename { column, to }));
    diff.changes.renames = renames;
    Ok(())
}

/// Lists the renames of the load column and of the mark.
fn of_added_columns(actual: &Actual, desired: &TargetShape) -> Vec<(ColumnName, ColumnName)> {
    let names = actual.neighbours.names();
    let mut renames = Vec::new();
    for (old, new) in [(&names.load_column, &desired.load_column), (&names.deleted_column, &desired.deleted_column)] {
        if let (Some(old), Some(new)) = (old, new)
            && *old != new.name
        {
            renames.push((old.clone(), new.name.clone()));
        }
    }
    renames
}

/// Lists the renames of the columns that the job has copied before. Whichever of the job's databases goes first renames
/// a column for all, even if that database lacks the column.
fn of_claimed_columns(actual: &Actual, desired: &TargetShape) -> Vec<(ColumnName, ColumnName)> {
    let wanted_name = |source: &ColumnName| match desired.sources.get(source) {
        Some(as_spelled) => desired.shaping.target_name(as_spelled),
        None => desired.shaping.target_name(source),
    };
    let names = &actual.neighbours.names().columns;
    let mut renames = Vec::new();
    for (source, present) in names.iter().filter(|(source, present)| wanted_name(source) != **present) {
        // Two source columns have the same target column if a source has renamed its column, and `rename` maps the new
        // name to the old one. The first that is still copied decides, unless one of them wants the present name.
        let copied = names.iter().filter(|(other, name)| *name == present && desired.sources.contains(*other));
        let copied = copied.map(|(other, _)| other).collect_vec();
        let decides_the_name = match copied.first() {
            Some(&first) => first == source && copied.iter().all(|other| wanted_name(other) != *present),
            None => actual.neighbours.has_many_databases(),
        };
        if decides_the_name {
            renames.push((present.clone(), wanted_name(source)));
        }
    }
    renames
}

/// Lists the renames in a target that we meet for the first time. A column there that has a source column's name is
/// taken for that column, unless the target has the new name too, or needs the old name for another column.
fn of_columns_from_before(actual: &Actual, desired: &TargetShape) -> Vec<(ColumnName, ColumnName)> {
    let Some(target) = actual.target() else { return Vec::new() };
    if actual.earlier.is_some() {
        return Vec::new();
    }
    let is_needed = |name: &ColumnName| desired.columns.iter().any(|column| *name == column.wanted.def.name);
    let mut renames = Vec::new();
    for column in &desired.columns {
        let old = &column.source.name;
        let new = &column.wanted.def.name;
        if old != new && target.column(old).is_some() && target.column(new).is_none() && !is_needed(old) {
            renames.push((old.clone(), new.clone()));
        }
    }
    renames
}

/// Keeps the renames whose column the table has, and whose new name is free or becomes so.
fn possible(renames: &Renames, table: &Table) -> Renames {
    let mut kept = Renames(renames.0.iter().filter(|(old, _)| table.column(old).is_some()).cloned().collect());
    while let Some(i) = kept.0.iter().position(|(_, new)| table.column(new).is_some() && kept.of(new).is_none()) {
        kept.0.remove(i);
    }
    kept
}

fn rename(table: &mut Table, renames: &Renames, changes: &mut ShapeChanges) {
    let mut steps = renames.0.clone();
    // Columns may trade names. Then each gets a temporary name first.
    if renames.0.iter().any(|(_, new)| renames.of(new).is_some()) {
        let temporary = |i| ColumnName::from(format!("stagecopy rename {i}"));
        let to_temporary = renames.0.iter().enumerate().map(|(i, (old, _))| (old.clone(), temporary(i)));
        let to_new = renames.0.iter().enumerate().map(|(i, (_, new))| (temporary(i), new.clone()));
        steps = to_temporary.chain(to_new).collect_vec();
    }
    for (old, new) in steps {
        let old = table.column(&old).expect("the rename is possible").def.name.clone();
        table.rename_column(&old, &new);
        changes.ddl.push(Change::RenameColumn { table: table.name.clone(), from: old, to: new });
    }
}
