//! Empties a column whose expression has changed, in a target and its histories.

use super::{Actual, Change, Diff, Emptied, ShapeChanges, desired::TargetShape};
use crate::{
    catalog::{Database, Table},
    problem::{self, Problem},
    sql::ColumnDef,
    state::{Ask, Fill, Filling},
};

pub(super) fn follow(actual: &Actual, desired: &TargetShape, diff: &mut Diff) -> Result<(), Problem> {
    let Diff { earlier: Some(earlier), target, histories, changes, .. } = diff else { return Ok(()) };
    for column in desired.columns.iter().map(|column| &column.source) {
        let before = earlier.shaping.expression(&column.name);
        let after = desired.shaping.expression(&column.name);
        if before == after {
            continue;
        }
        let name = earlier.shaping.target_name(&column.name);
        if !earlier.columns.contains(&name) && !earlier.left_columns.contains(&name) {
            continue;
        }
        for table in target.iter_mut().chain(histories.iter_mut()) {
            let Some(existing) = table.column(&name).map(|c| c.def.clone()) else { continue };
            let is_alike = existing.holds(column) || column.holds(&existing);
            // Values that were computed before stay, as long as the column can keep its type or be widened.
            if is_alike && before.is_some() {
                continue;
            }
            if table.indexes.iter().any(|index| index.unique && index.has_in_key(&existing.name)) {
                return Err(problem::columns::expression_on_unique(&column.name, &table.name));
            }
            let is_dropped = !is_alike || !can_be_null(&existing, &actual.catalog.database);
            if is_dropped {
                drop_column(table, &existing, changes);
            } else {
                set_to_null(table, &existing, changes);
            }
            if is_dropped && table.name == *actual.name {
                changes.asks.push(Ask::Retype { column: changes.renames.old_name(&name), to: column.ty.to_string() });
            }
            if changes.emptied.iter().all(|emptied| name != emptied.column) {
                let expression = after.cloned().unwrap_or_default();
                changes.emptied.push(Emptied {
                    column: existing.name,
                    expression,
                    was_computed: before.is_some(),
                    is_dropped,
                });
            }
        }
    }
    Ok(())
}

fn can_be_null(column: &ColumnDef, database: &Database) -> bool {
    column.nullable || database.dialect.alters_nullability()
}

/// The column is added again with its new type, like any that the table lacks.
fn drop_column(table: &mut Table, column: &ColumnDef, changes: &mut ShapeChanges) {
    // A case-sensitive target keeps its `A` when `a` is dropped.
    table.columns.retain(|c| c.def.name.as_str() != column.name.as_str());
    changes.ddl.push(Change::DropColumn { table: table.name.clone(), column: column.name.clone() });
}

/// A fill removes the old values before any row is copied, also from the rows that no compare reaches.
fn set_to_null(table: &mut Table, column: &ColumnDef, changes: &mut ShapeChanges) {
    if !column.nullable {
        changes.ddl.push(Change::allow_null(&table.name, column));
    }
    // A case-sensitive target keeps its `A` as it is when `a` is altered.
    for existing in table.columns.iter_mut().filter(|c| c.def.name.as_str() == column.name.as_str()) {
        existing.def.nullable = true;
    }
    changes.fills.push(Fill::new(&table.name, &column.name, Filling::Null));
}
