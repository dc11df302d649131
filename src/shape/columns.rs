//! Maps columns by name, and finds what the target has to gain to hold them exactly.

use itertools::Itertools;

use super::{Change, wire::map_to_wire};
use crate::{
    catalog::{Column, Database, Table},
    problem::{self, Problem, Refusal},
    sql::{ColumnDef, ColumnMapping, ColumnName, SqlType},
};

#[derive(Debug, Default)]
pub struct MappedColumns {
    pub columns: Vec<ColumnMapping>,
    /// These add and widen columns.
    pub changes: Vec<Change>,
}

/// Which changes to the target's columns are allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Altering {
    Nothing,
    /// Other jobs have rows in the table, whose values a longer `char` would pad.
    WithoutPadding,
    Anything,
}

/// Says whether a source column is not copied, since the target generates it or does without it.
pub fn is_left_to_target(column: &Column, name: &str, target: Option<&Table>, may_alter: bool) -> bool {
    let Some(table) = target else { return false };
    match table.column(name) {
        Some(existing) => existing.generated,
        None => column.generated && !may_alter,
    }
}

/// `target` is `None` for a table that is yet to be created. `once_copied` names the target's
/// columns that earlier runs have filled. Every problem is named at once.
pub fn map_columns(
    columns: &[&Column],
    target: Option<&Table>,
    once_copied: &[ColumnName],
    database: &Database,
    altering: Altering,
) -> Result<MappedColumns, Refusal> {
    let may_alter = altering != Altering::Nothing;
    let mut mapped = MappedColumns::default();
    let mut problems: Vec<Problem> = Vec::new();
    for column in columns {
        match map_column(column, target, database, altering) {
            Ok(Some((def, change))) => {
                mapped.columns.push(map_to_wire(column.def.clone(), def, database));
                mapped.changes.extend(change);
            }
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
    }
    // A case-sensitive target takes `a` and `A` as two columns.
    for twice in mapped.columns.iter().map(|c| c.target.name.as_str()).duplicates() {
        problems.push(problem::columns::two_match_one(twice));
    }
    if let Some(table) = target {
        for Column { def, generated, has_default, .. } in &table.columns {
            let needs_no_value = def.nullable || def.identity || *generated || *has_default;
            if needs_no_value || columns.iter().any(|c| c.def.name == def.name) {
                continue;
            }
            if may_alter && database.dialect.alters_nullability() && once_copied.contains(&def.name) {
                mapped.changes.push(Change::allow_null(&table.name, def));
            } else {
                problems.push(problem::columns::not_null_and_not_copied(&table.name, def));
            }
        }
    }
    if mapped.columns.is_empty() && problems.is_empty() {
        problems.push(problem::columns::none_left());
    }
    if problems.is_empty() { Ok(mapped) } else { Err(Refusal(problems)) }
}

/// Returns the target column and the change that makes it so, or `None` for a column that is left out.
fn map_column(
    column: &Column,
    target: Option<&Table>,
    database: &Database,
    altering: Altering,
) -> Result<Option<(ColumnDef, Option<Change>)>, Problem> {
    let source = &column.def;
    let may_alter = altering != Altering::Nothing;
    let name = &source.name;
    let existing = target.and_then(|table| table.column(name));
    if is_left_to_target(column, name, target, may_alter) {
        return Ok(None);
    }
    if let SqlType::Unsupported(what) = &source.ty {
        return Err(problem::columns::unsupported(name, what));
    }
    let plain = ColumnDef { ty: source.ty.stored(), identity: false, ..source.clone() };
    let Some(table) = target else { return Ok(Some((plain, None))) };
    let Some(existing) = existing else {
        // The rows that are already there have no value for it yet.
        let added = ColumnDef { nullable: true, ..plain };
        if !may_alter {
            return Err(problem::columns::missing_in_target(&table.name, &added));
        }
        let add = Change::add_column(&table.name, &added);
        return Ok(Some((added, Some(add))));
    };

    let wanted = fit_existing(column, &plain, existing, table, database, altering)?;
    let change = (wanted != existing.def).then(|| Change::AlterColumn {
        table: table.name.clone(),
        from: existing.def.clone(),
        to: wanted.clone(),
    });
    Ok(Some((wanted, change)))
}

/// Returns what a column of the target has to become, to hold the values of the source's `column`.
/// `plain` is the source's column as a new table would have it.
fn fit_existing(
    column: &Column,
    plain: &ColumnDef,
    existing: &Column,
    table: &Table,
    database: &Database,
    altering: Altering,
) -> Result<ColumnDef, Problem> {
    let source = &column.def;
    let target = &existing.def;
    if existing.trims && !column.trims {
        return Err(problem::columns::trims(&table.name, target));
    }
    let may_alter = altering != Altering::Nothing && !existing.has_extras;
    let mut wanted = target.clone();
    if !target.holds(source) {
        if existing.has_extras {
            return Err(problem::columns::too_narrow_with_extras(source));
        }
        let is_shared = altering == Altering::WithoutPadding;
        let wider =
            target.widened_for(plain).ok_or_else(|| problem::columns::no_common_type(source, target, is_shared))?;
        if !may_alter {
            return Err(problem::columns::too_narrow(&table.name, source, target, &wider));
        }
        // A longer `char` or `binary` pads the old values, as the source has done when its column grew.
        let as_in_source = ColumnDef { ty: plain.ty.clone(), ..target.clone() };
        let takes_type_of_source =
            altering == Altering::Anything && is_longer(&as_in_source, target) && as_in_source.holds(source);
        wanted = if takes_type_of_source { as_in_source } else { wider };
    }
    let in_primary_key = table.indexes.iter().any(|index| index.primary && index.has_in_key(&target.name));
    let may_allow_null = may_alter && !in_primary_key && !target.identity && database.dialect.alters_nullability();
    if source.nullable && may_allow_null {
        wanted.nullable = true;
    }
    Ok(wanted)
}

/// Says whether a column is of the same text or binary kind as another, and has a higher limit on its length.
fn is_longer(column: &ColumnDef, other: &ColumnDef) -> bool {
    match (&column.ty, &other.ty) {
        (SqlType::Char(a), SqlType::Char(b))
        | (SqlType::NChar(a), SqlType::NChar(b))
        | (SqlType::Binary(a), SqlType::Binary(b)) => a.limit() > b.limit() && b.limit().is_some(),
        _ => false,
    }
}
