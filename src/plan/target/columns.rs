//! Maps columns by name, and finds what the target has to gain to hold them exactly.

use itertools::Itertools;

use super::wire::map_to_wire;
use crate::{
    catalog::{Column, Database, Table},
    plan::guards::{Problem, Refusal},
    sql::{ColumnDef, ColumnMapping, SqlType, ddl, same_name},
};

#[derive(Debug, Default)]
pub struct MappedColumns {
    pub columns: Vec<ColumnMapping>,
    /// Statements that add and widen columns.
    pub changes: Vec<String>,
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
    once_copied: &[String],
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
    for twice in mapped.columns.iter().map(|c| &c.target.name).duplicates() {
        problems.push(format!("two source columns match {twice} in the target; add one to exclude_columns").into());
    }
    for (table, Column { def, generated, has_default, .. }) in
        target.iter().flat_map(|t| t.columns.iter().map(move |c| (t, c)))
    {
        let filled = def.nullable || def.identity || *generated || *has_default;
        if !filled && !columns.iter().any(|c| same_name(&c.def.name, &def.name)) {
            let fix = ddl::alter_column(&table.name, &ColumnDef { nullable: true, ..def.clone() });
            if may_alter
                && database.dialect.alters_nullability()
                && once_copied.iter().any(|name| same_name(name, &def.name))
            {
                mapped.changes.push(fix);
                continue;
            }
            let problem = format!(
                "column {} is NOT NULL without a default in the target, and is not copied from the source; \
                 drop it, give it a default, or",
                def.name
            );
            problems.push(Problem::with_fix(problem, &fix));
        }
    }
    if mapped.columns.is_empty() && problems.is_empty() {
        problems.push("no column is left to copy; check exclude_columns".into());
    }
    if problems.is_empty() { Ok(mapped) } else { Err(Refusal(problems)) }
}

/// The target column and the statement that makes it so; `None` for a column that is left out.
fn map_column(
    column: &Column,
    target: Option<&Table>,
    database: &Database,
    altering: Altering,
) -> Result<Option<(ColumnDef, Option<String>)>, Problem> {
    let (source, may_alter) = (&column.def, altering != Altering::Nothing);
    let name = &source.name;
    let existing = target.and_then(|table| table.column(name));
    if is_left_to_target(column, name, target, may_alter) {
        return Ok(None);
    }
    if let SqlType::Unsupported(what) = &source.ty {
        return Err(format!(
            "column {name} is {what}, which cannot be copied exactly; add it to exclude_columns, or cast it in a view or query"
        ).into());
    }
    let plain = ColumnDef { ty: source.ty.stored(), identity: false, ..source.clone() };
    let Some(table) = target else { return Ok(Some((plain, None))) };
    if let Some(existing) = existing.filter(|existing| existing.trims && !column.trims) {
        return Err(Problem::with_fix(
            format!(
                "column {name} was made under ANSI_PADDING OFF in the target, and would drop trailing spaces or zeros; to mend that,"
            ),
            &ddl::alter_column(&table.name, &existing.def),
        ));
    }
    let has_extras = existing.is_some_and(|c| c.has_extras);
    let Some(existing) = existing.map(|c| &c.def) else {
        // The rows that are already there have no value for it yet.
        let added = ColumnDef { nullable: true, ..plain };
        let add = ddl::add_column(&table.name, &added);
        return match may_alter {
            true => Ok(Some((added, Some(add)))),
            false => Err(Problem::with_fix(
                format!("column {name} is missing in the target; leave it out of the copy, or"),
                &add,
            )),
        };
    };

    if has_extras && !existing.holds(source) {
        return Err(format!(
            "column {name} is {} in the source; widen it in the target by hand, keeping its MASKED or SPARSE setting",
            source.ty
        )
        .into());
    }
    let may_alter = may_alter && !has_extras;
    let mut wanted = existing.clone();
    if !existing.holds(source) {
        wanted.ty = plain.ty.decimal_holding(&existing.ty).unwrap_or(plain.ty);
        if !wanted.holds(source) || wanted.collation.is_some() != source.collation.is_some() {
            wanted.collation = source.collation.clone();
        }
        // A longer `char` would pad the values of others, and a `varchar` keeps each as it is.
        if altering == Altering::WithoutPadding && wanted.collation == existing.collation {
            wanted.ty = wanted.ty.varying_to_hold(&existing.ty).unwrap_or(wanted.ty);
        }
        let padded_alike = match (&wanted.ty, &existing.ty) {
            (SqlType::Char(a), SqlType::Char(b))
            | (SqlType::NChar(a), SqlType::NChar(b))
            | (SqlType::Binary(a), SqlType::Binary(b)) => a.limit() > b.limit() && b.limit().is_some(),
            _ => false,
        } && altering == Altering::Anything;
        if !(may_alter && (wanted.holds(existing) || padded_alike && wanted.collation == existing.collation)) {
            let describe = |def: &ColumnDef| match def.code_page().filter(|_| matches!(def.ty, SqlType::Char(_))) {
                Some(page) => format!("{} in code page {page}", def.ty),
                None => def.ty.to_string(),
            };
            let problem = format!(
                "column {name} is {} in the source, which the target's {} cannot hold exactly; leave it out of the copy, or",
                describe(source),
                describe(existing),
            );
            return Err(Problem::with_fix(problem, &ddl::alter_column(&table.name, &wanted)));
        }
    }
    let in_primary_key = table.indexes.iter().any(|index| index.primary && index.columns.contains(&existing.name));
    wanted.nullable |=
        source.nullable && may_alter && !in_primary_key && !existing.identity && database.dialect.alters_nullability();
    let change = (wanted != *existing).then(|| database.dialect.alter_column(&table.name, &wanted));
    Ok(Some((wanted, change)))
}
