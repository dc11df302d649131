//! Gives the columns of a target and its histories the names that the job asks for.

use itertools::Itertools;

use super::{Actual, Change, Diff, ShapeChanges, desired::TargetShape};
use crate::{
    catalog::Table,
    problem::{self, Problem},
    sql::ColumnName,
    state::{Ask, Renames},
};

/// Where the target is missing, its history has to follow still.
pub(super) fn follow(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<(), Problem> {
    let names = actual.neighbours.names();
    let added = [(&names.load_column, &desired.load_column), (&names.deleted_column, &desired.deleted_column)];
    let added = added.into_iter().filter_map(|(old, new)| Some((old.clone()?, new.as_ref()?.name.clone())));
    let added = added.filter(|(old, new)| old != new).collect_vec();

    let copied = of_claimed_columns(actual, desired).into_iter().chain(of_columns_from_before(actual, desired));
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

/// Whichever of the job's databases goes first renames for all, even if it lacks the column.
fn of_claimed_columns(actual: &Actual, desired: &TargetShape) -> Vec<(ColumnName, ColumnName)> {
    let wanted_name = |source: &ColumnName| match desired.sources.get(source) {
        Some(as_spelled) => desired.shaping.target_name(as_spelled),
        None => desired.shaping.target_name(source),
    };
    let names = &actual.neighbours.names().columns;
    let mut renames = Vec::new();
    for (source, present) in names.iter().filter(|(source, present)| wanted_name(source) != **present) {
        // Two source columns share one if a source has renamed its column, and `rename` carries on in the old one.
        let copied = names.iter().filter(|(other, name)| *name == present && desired.sources.contains(*other));
        let copied = copied.map(|(other, _)| other).collect_vec();
        let has_the_say = match copied.first() {
            Some(&first) => first == source && copied.iter().all(|other| wanted_name(other) != *present),
            None => actual.neighbours.has_many_databases(),
        };
        if has_the_say {
            renames.push((present.clone(), wanted_name(source)));
        }
    }
    renames
}

/// In a target that is new to us, a column under the source's name is that column, unless the target has both names or needs both.
fn of_columns_from_before(actual: &Actual, desired: &TargetShape) -> Vec<(ColumnName, ColumnName)> {
    let Some(target) = actual.target().filter(|_| actual.earlier.is_none()) else { return Vec::new() };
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
    // Columns may trade names, so all step aside first.
    if renames.0.iter().any(|(_, new)| renames.of(new).is_some()) {
        let aside = |i| ColumnName::from(format!("stagecopy rename {i}"));
        let first = renames.0.iter().enumerate().map(|(i, (old, _))| (old.clone(), aside(i)));
        steps = first.chain(renames.0.iter().enumerate().map(|(i, (_, new))| (aside(i), new.clone()))).collect_vec();
    }
    for (old, new) in steps {
        let old = table.column(&old).expect("the rename is possible").def.name.clone();
        table.rename_column(&old, &new);
        changes.ddl.push(Change::RenameColumn { table: table.name.clone(), from: old, to: new });
    }
}
