//! The columns that a job keeps in the target beside the source's: constants, the load and the mark.

use super::{
    Change, Diff, ShapeChanges,
    desired::{TargetShape, mark_column},
};
use crate::{
    catalog::Table,
    problem::{self, Problem},
    sql::{AddedColumns, ColumnDef, Literal, Size, SqlType},
    state::{Fill, Filling, Shaping},
};

/// Puts the added columns into the mapping, and adds the changes and fills that existing tables need for them.
pub(super) fn follow(desired: &TargetShape, diff: &mut Diff) -> Result<(), Problem> {
    let earlier = diff.earlier.as_ref().map(|layout| &layout.shaping);
    let added = added_columns(desired, earlier, diff.target.as_ref())?;
    for table in diff.target.iter().chain(&diff.histories) {
        add_constants(&added, table, earlier, &mut diff.changes);
    }
    if let Some(table) = &diff.target {
        add_load_and_mark(&added, table, earlier, &mut diff.changes);
    }
    diff.mapping.added = added;
    Ok(())
}

/// Returns the columns that the job adds, as the target will have them.
fn added_columns(
    desired: &TargetShape,
    earlier: Option<&Shaping>,
    target: Option<&Table>,
) -> Result<AddedColumns, Problem> {
    let mut added = AddedColumns { marks: desired.deleted_column.is_some(), ..AddedColumns::default() };
    for (usual, value) in &desired.constants {
        let column = existing_or_usual(target, "constants", usual, |ty| holds(ty, value))?;
        added.constants.push((column, value.clone()));
    }
    if let Some(usual) = &desired.load_column {
        added.load_column = Some(existing_or_usual(target, "load_column", usual, |ty| ty.holds(&SqlType::Int))?);
    }
    // Marks from earlier runs stay true, whatever `deletes` says in this run.
    let has_key = !desired.own_key.is_empty();
    let earlier_mark = earlier
        .and_then(|shaping| shaping.deleted_column.as_deref())
        .filter(|name| has_key && target.is_some_and(|table| table.column(name).is_some()));
    if let Some(usual) = desired.deleted_column.clone().or(earlier_mark.map(mark_column)) {
        let mark = existing_or_usual(target, "deleted_column", &usual, SqlType::is_moment)?;
        if !mark.nullable {
            return Err(problem::columns::mark_is_not_null(&mark.name));
        }
        added.deleted_column = Some(mark);
    }
    Ok(added)
}

/// A column that the target has keeps its type, which has to suit the setting. A new one gets the `usual` definition.
fn existing_or_usual(
    target: Option<&Table>,
    setting: &str,
    usual: &ColumnDef,
    suits: impl Fn(&SqlType) -> bool,
) -> Result<ColumnDef, Problem> {
    match target.and_then(|table| table.column(&usual.name)) {
        None => Ok(usual.clone()),
        Some(column) if suits(&column.def.ty) && !column.generated && !column.def.identity => Ok(column.def.clone()),
        Some(column) => Err(problem::columns::does_not_suit(setting, usual, &column.def.ty)),
    }
}

/// Says whether a type holds a constant exactly. A value that was cut short or recoded could be taken for another
/// job's.
fn holds(ty: &SqlType, value: &Literal) -> bool {
    let fits = |size: &Size, text: &str| size.limit().is_some_and(|limit| text.encode_utf16().count() <= limit.into());
    match (ty, value) {
        (SqlType::Char(size), Literal::Text(text)) => text.is_ascii() && fits(size, text),
        (SqlType::NChar(size), Literal::Text(text)) => fits(size, text),
        (_, Literal::Int(_)) => ty.is_integer(),
        _ => false,
    }
}

/// Gives a table that exists its constants. `earlier` is `None` if none of its rows is known to be the job's.
fn add_constants(added: &AddedColumns, table: &Table, earlier: Option<&Shaping>, changes: &mut ShapeChanges) {
    for (column, _) in &added.constants {
        if table.column(&column.name).is_none() {
            let nullable = ColumnDef { nullable: true, ..column.clone() };
            changes.ddl.push(Change::add_column(&table.name, &nullable));
        }
        if earlier.is_some_and(|shaping| !shaping.constants.contains_key(&column.name)) {
            changes.fills.push(Fill::new(&table.name, &column.name, Filling::Constant));
        }
    }
}

/// Gives a target that exists its load column and its mark. Adding a column that allows NULL touches no row.
fn add_load_and_mark(added: &AddedColumns, table: &Table, earlier: Option<&Shaping>, changes: &mut ShapeChanges) {
    for column in added.deleted_column.iter().chain(&added.load_column) {
        if table.column(&column.name).is_none() {
            changes.ddl.push(Change::add_column(&table.name, column));
        }
    }
    let Some(column) = &added.load_column else { return };
    let is_missing = table.column(&column.name).is_none();
    let was_kept_up = earlier.is_some_and(|shaping| shaping.load_column.is_some());
    if was_kept_up && !is_missing {
        return;
    }
    let filling = if is_missing && earlier.and_then(Shaping::any_load_column).is_none() {
        Filling::LoadOne
    } else if earlier.is_some() {
        Filling::ThisLoad
    } else {
        Filling::ThisLoadIfForeign
    };
    changes.fills.push(Fill::new(&table.name, &column.name, filling));
}
