//! Makes a key that we created in the target follow the keys of its sources, and puts new constants into it.

use itertools::Itertools;

use super::{Actual, Change, Diff, KeyChange, desired::TargetShape};
use crate::{
    catalog::{Index, Table},
    problem::{self, Problem},
    sql::{ColumnDef, ColumnName, TableMapping, ddl, text_literal},
    state::Layout,
};

/// A key constraint that we created.
pub(super) struct OwnKey {
    constraint: String,
    columns: Vec<ColumnName>,
    /// These of its columns are constants, of this job or of another.
    constants: Vec<ColumnName>,
    /// The constraint has to change, so it is dropped before the columns are altered and added again afterwards.
    is_dropped: bool,
}

/// Returns the columns of the target's key as they will be, without its constants.
pub(super) fn columns(actual: &Actual, desired: &TargetShape, diff: &Diff) -> Vec<ColumnDef> {
    let may_loosen = actual.neighbours.has_many_databases() && actual.catalog.database.dialect.alters_nullability();
    let mut columns = Vec::new();
    for part in &desired.key {
        // The column of another source may have been dropped by hand.
        if let Some(column) = diff.column(&part.name) {
            let nullable = column.nullable || (part.is_optional && may_loosen);
            columns.push(ColumnDef { nullable, ..column.clone() });
        }
    }
    columns
}

/// Finds our key, and drops it if it has to change. A column that has left the primary key may then become nullable.
pub(super) fn drop_if_outdated(
    actual: &Actual,
    desired: &TargetShape,
    diff: &mut Diff,
) -> Result<Option<OwnKey>, Problem> {
    let earlier = diff.earlier.as_ref().and_then(Layout::key_in_target);
    let has_moved = earlier.as_ref().is_some_and(|key| !same_columns(key, &desired.own_key_in_target()));
    let is_shared = actual.neighbours.has_other_rows();
    let mut own_key = if actual.is_created && desired.may_alter { OwnKey::find(actual, desired, diff) } else { None };
    if is_shared && (own_key.is_none() || desired.own_key.is_empty()) {
        refuse_key_of_others(actual, desired, diff, has_moved)?;
    }
    diff.has_own_key = own_key.is_some();
    if has_moved {
        diff.key_change = KeyChange::Moves { replaced: own_key.as_ref().map(|key| key.columns.clone()) };
    }
    let Some(key) = &mut own_key else { return Ok(None) };

    let wanted = key.wanted(diff);
    let target = diff.target.as_mut().expect("it has the key");
    let has_other_columns = !same_columns(&key.columns, &wanted.iter().map(|c| c.name.clone()).collect_vec());
    let grows = |new: &ColumnDef| {
        let Some(old) = target.column(&new.name).map(|old| &old.def) else { return false };
        old.ty != new.ty || old.collation != new.collation || (is_shared && new.nullable && !old.nullable)
    };
    key.is_dropped = has_other_columns || wanted.iter().any(grows);
    if has_other_columns && !is_shared {
        diff.key_change = KeyChange::Moves { replaced: Some(key.columns.clone()) };
    } else if key.is_dropped && !has_moved {
        diff.key_change = KeyChange::Grows;
    }
    if key.is_dropped {
        target.indexes.retain(|index| index.constraint.as_ref().is_none_or(|other| other.name != key.constraint));
        diff.changes.ddl.push(Change::DropKey { table: target.name.clone(), constraint: key.constraint.clone() });
    }
    Ok(own_key)
}

/// Gives the target the key that it needs, once it has the columns for that.
pub(super) fn follow(actual: &Actual, own_key: Option<OwnKey>, diff: &mut Diff) -> Result<(), Problem> {
    let target = diff.target.as_ref().expect("a new table has its key");
    match own_key {
        Some(key) if key.is_dropped => key.add(actual, diff),
        Some(key) => {
            // New constants come into the key only after the rows are copied. Until then, the rows of a job that joins
            // the table would collide with those of the others.
            if diff.earlier.is_none() && !actual.neighbours.are_apart_by(&key.columns) {
                refuse_key_without_constants(&diff.mapping, target)?;
            }
            if let Some(script) = key.take_in_constants(actual, diff) {
                diff.changes.builds.push(script.into());
            }
        }
        None => {
            if actual.key_has_moved
                && let Some(earlier) = diff.earlier.as_ref().and_then(Layout::key_in_target)
            {
                refuse_outdated_key(&diff.mapping, target, &earlier)?;
            }
            refuse_key_without_constants(&diff.mapping, target)?;
        }
    }
    Ok(())
}

impl OwnKey {
    /// Looks for our key in a table that we created. We give our constraints no names, so ours has a name that the
    /// server made up. And it is on the columns that the sources had as their keys.
    fn find(actual: &Actual, desired: &TargetShape, diff: &Diff) -> Option<Self> {
        let index = diff.target.as_ref()?.indexes.iter().find(|index| index.constraint.is_some())?;
        let constraint = index.constraint.as_ref().filter(|constraint| constraint.system_named)?;
        let columns = index.columns.clone();
        let was_constant =
            |name| diff.earlier.as_ref().is_some_and(|layout| layout.shaping.constants.contains_key(name));
        let (constants, mut rest): (Vec<_>, Vec<_>) = columns.iter().partition(|name| is_constant(actual, diff, name));
        rest.retain(|name| !was_constant(name));

        let own = match &diff.earlier {
            Some(layout) => layout.key_in_target(),
            // A job that joins a table must not move the key of the rows that are there.
            None => Some(desired.own_key_in_target()),
        };
        let of_others =
            actual.neighbours.recorded_keys().map(|name| diff.changes.renames.new_name(&name)).collect_vec();
        let is_ours = match own {
            None => true,
            Some(own) if actual.neighbours.has_other_rows() => {
                rest.iter().all(|name| own.contains(name) || of_others.contains(name))
            }
            Some(own) => same_columns(&own, &rest.into_iter().cloned().collect_vec()),
        };
        let constants = constants.into_iter().cloned().collect();
        is_ours.then(|| Self { constraint: constraint.name.clone(), columns, constants, is_dropped: false })
    }

    /// Returns the columns that the key has to have before a row is written. New constants are not among them, since
    /// they are not filled by then.
    fn wanted(&self, diff: &Diff) -> Vec<ColumnDef> {
        if diff.key.is_empty() {
            return Vec::new();
        }
        self.constants.iter().filter_map(|name| diff.column(name)).chain(&diff.key).cloned().collect()
    }

    /// Adds the key again after it was dropped, if an index can hold its columns.
    fn add(&self, actual: &Actual, diff: &mut Diff) {
        // The rows of other sources may have no value in a column of the new key.
        if !actual.neighbours.has_other_rows() && actual.catalog.database.dialect.alters_nullability() {
            for (&position, in_key) in diff.mapping.key.iter().zip(&mut diff.key) {
                let column = &mut diff.mapping.columns[position];
                if column.target.nullable && !column.source.nullable {
                    diff.changes.ddl.push(Change::forbid_null(actual.name, &column.target));
                    column.target.nullable = false;
                    in_key.nullable = false;
                }
            }
        }
        let key = self.wanted(diff);
        if ddl::key_bytes(&key).is_some() {
            let target = diff.target.as_mut().expect("it had the key");
            let columns = key.iter().map(|column| column.name.clone()).collect();
            target.indexes.insert(0, Index { columns, unique: true, ordered: true, ..Index::default() });
            diff.changes.ddl.push(Change::AddKey { table: actual.name.clone(), key, storage: target.compression });
        }
    }

    /// Writes the script that puts the job's new constants into the key, if it lacks any.
    fn take_in_constants(&self, actual: &Actual, diff: &Diff) -> Option<String> {
        // Where the key has constants already, other rows than this job's may have no value for a new one.
        let forbids_null = self.constants.is_empty() && actual.catalog.database.dialect.alters_nullability();
        let mut new = Vec::new();
        for (column, _) in &diff.mapping.added.constants {
            if !self.constants.contains(&column.name) {
                new.push(ColumnDef { nullable: !forbids_null, ..column.clone() });
            }
        }
        if new.is_empty() || diff.key.is_empty() {
            return None;
        }
        let mut script = ddl::drop_constraint(actual.name, &self.constraint);
        if forbids_null {
            script.extend(new.iter().map(|column| ddl::alter_column(actual.name, column)));
        }
        let storage = diff.target.as_ref()?.compression;
        let add = ddl::add_key(actual.name, &new.iter().chain(&self.wanted(diff)).collect_vec(), storage)?;
        // A key may name a column only in a later batch than the one that made it NOT NULL.
        Some(script + &format!("EXEC ({});\n", text_literal(add.trim_end())))
    }
}

fn is_constant(actual: &Actual, diff: &Diff, name: &ColumnName) -> bool {
    diff.mapping.added.is_constant(name)
        || actual.neighbours.with_rows().any(|claim| claim.constants.contains_key(name))
}

/// Fails if a shared table has a key that cannot follow this source's, and that the source's rows could break.
fn refuse_key_of_others(actual: &Actual, desired: &TargetShape, diff: &Diff, has_moved: bool) -> Result<(), Problem> {
    let own = desired.own_key_in_target();
    let constrained = diff.target.as_ref().map_or(&[][..], Table::constrained_key);
    let existing = constrained.iter().filter(|name| !is_constant(actual, diff, name)).collect_vec();
    let sources_differ = desired.key.iter().any(|part| part.is_optional || own.is_empty());
    let holds_for_own = existing.is_empty() || (!own.is_empty() && own.iter().all(|name| existing.contains(&name)));
    if (has_moved || sources_differ) && !holds_for_own {
        return Err(problem::keys::differs_in_shared_table(
            &own.iter().join(", "),
            &existing.iter().join(", "),
            actual.name,
        ));
    }
    Ok(())
}

/// Fails if the target has the key that the source has given up, as a primary key that is not ours.
fn refuse_outdated_key(mapping: &TableMapping, target: &Table, earlier_key: &[ColumnName]) -> Result<(), Problem> {
    let is_outdated = |index: &&Index| {
        let columns = index.columns.iter().filter(|name| !mapping.added.is_constant(name));
        index.primary && same_columns(&columns.cloned().collect_vec(), earlier_key)
    };
    let Some(index) = target.indexes.iter().find(is_outdated) else { return Ok(()) };
    let statements = statements_to_replace_key(mapping, target, index, &[]);
    Err(problem::keys::outdated_in_target(&earlier_key.iter().join(", "), &mapping.key_names(), statements))
}

/// Fails if the target's primary key would let only one job have each key.
fn refuse_key_without_constants(mapping: &TableMapping, target: &Table) -> Result<(), Problem> {
    let is_too_narrow = |index: &&Index| {
        index.primary
            && mapping.positions(&index.columns).is_some()
            && mapping.added.constants.iter().any(|(c, _)| !index.columns.contains(&c.name))
    };
    let Some(index) = target.indexes.iter().find(is_too_narrow) else { return Ok(()) };
    let wanted = mapping.target_key().iter().map(|column| &column.name).join(", ");
    Err(problem::sharing::key_lacks_constants(&index.columns, &wanted))
}

/// Returns the statements with which a user replaces a key that is not ours: they drop it, make `changes`, and add the
/// new key. If the target still lacks a column of the new key, they do not add one.
pub fn statements_to_replace_key(mapping: &TableMapping, target: &Table, index: &Index, changes: &[String]) -> String {
    let table = &mapping.target;
    let key = mapping.target_key().into_iter().map(|c| ColumnDef { nullable: false, ..c.clone() }).collect_vec();
    let mut statements = Vec::new();
    if let Some(constraint) = &index.constraint {
        statements.push(ddl::drop_constraint(table, &constraint.name));
    }
    statements.extend_from_slice(changes);
    if key.iter().all(|column| target.column(&column.name).is_some()) {
        for column in &key {
            if target.column(&column.name).is_some_and(|existing| existing.def.nullable) {
                statements.push(ddl::alter_column(table, column));
            }
        }
        statements.extend(ddl::add_key(table, &key.iter().collect_vec(), target.compression));
    }
    statements.iter().map(|statement| statement.trim_end()).join(" ")
}

fn same_columns(one: &[ColumnName], other: &[ColumnName]) -> bool {
    one.len() == other.len() && one.iter().all(|name| other.contains(name))
}
