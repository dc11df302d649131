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
    let existing = target.and_then(|table| table.column(name));
    existing.map_or(column.generated && !may_alter && target.is_some(), |c| c.generated)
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
    for (table, Column { def, generated, has_default, .. }) in
        target.iter().flat_map(|t| t.columns.iter().map(move |c| (t, c)))
    {
        let filled = def.nullable || def.identity || *generated || *has_default;
        if !filled && !columns.iter().any(|c| c.def.name == def.name) {
            if may_alter && database.dialect.alters_nullability() && once_copied.contains(&def.name) {
                mapped.changes.push(Change::allow_null(&table.name, def));
                continue;
            }
            problems.push(problem::columns::not_null_and_not_copied(&table.name, def));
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
    if let Some(existing) = existing.filter(|existing| existing.trims && !column.trims) {
        return Err(problem::columns::trims(&table.name, &existing.def));
    }
    let has_extras = existing.is_some_and(|c| c.has_extras);
    let Some(existing) = existing.map(|c| &c.def) else {
        // The rows that are already there have no value for it yet.
        let added = ColumnDef { nullable: true, ..plain };
        if !may_alter {
            return Err(problem::columns::missing_in_target(&table.name, &added));
        }
        let add = Change::add_column(&table.name, &added);
        return Ok(Some((added, Some(add))));
    };

    if has_extras && !existing.holds(source) {
        return Err(problem::columns::too_narrow_with_extras(source));
    }
    let may_alter = may_alter && !has_extras;
    let mut wanted = existing.clone();
    if !existing.holds(source) {
        let is_shared = altering == Altering::WithoutPadding;
        let wider = existing
            .widened_for(&plain)
            .ok_or_else(|| problem::columns::no_common_type(source, existing, is_shared))?;
        if !may_alter {
            return Err(problem::columns::too_narrow(&table.name, source, existing, &wider));
        }
        let as_in_source = ColumnDef { ty: plain.ty, ..existing.clone() };
        wanted = if altering == Altering::Anything && is_longer(&as_in_source, existing) && as_in_source.holds(source) {
            as_in_source
        } else {
            wider
        };
    }
    let in_primary_key = table.indexes.iter().any(|index| index.primary && index.has_in_key(&existing.name));
    wanted.nullable |=
        source.nullable && may_alter && !in_primary_key && !existing.identity && database.dialect.alters_nullability();
    let change = (wanted != *existing).then(|| Change::AlterColumn {
        table: table.name.clone(),
        from: existing.clone(),
        to: wanted.clone(),
    });
    Ok(Some((wanted, change)))
}

/// Says whether a column is a longer `char` or `binary` than another. It pads the old values, as the source has done.
fn is_longer(column: &ColumnDef, other: &ColumnDef) -> bool {
    match (&column.ty, &other.ty) {
        (SqlType::Char(a), SqlType::Char(b))
        | (SqlType::NChar(a), SqlType::NChar(b))
        | (SqlType::Binary(a), SqlType::Binary(b)) => a.limit() > b.limit() && b.limit().is_some(),
        _ => false,
    }
}
