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

pub(super) fn follow(desired: &TargetShape, diff: &mut Diff) -> Result<(), Problem> {
    let earlier = diff.earlier.as_ref().map(|layout| &layout.shaping);
    let added = as_held(desired, earlier, diff.target.as_ref())?;
    for table in diff.target.iter().chain(&diff.histories) {
        add_constants(&added, table, earlier, &mut diff.changes);
    }
    if let Some(table) = &diff.target {
        add_load_and_mark(&added, table, earlier, &mut diff.changes);
    }
    diff.mapping.added = added;
    Ok(())
}

/// A column that the target has keeps its type.
fn as_held(desired: &TargetShape, earlier: Option<&Shaping>, target: Option<&Table>) -> Result<AddedColumns, Problem> {
    let held = |name: &str| target.and_then(|table| table.column(name));
    let column = |setting: &str, usual: &ColumnDef, suits: &dyn Fn(&SqlType) -> bool| match held(&usual.name) {
        None => Ok(usual.clone()),
        Some(held) if suits(&held.def.ty) && !held.generated && !held.def.identity => Ok(held.def.clone()),
        Some(held) => Err(problem::columns::does_not_suit(setting, usual, &held.def.ty)),
    };
    let mut added = AddedColumns { marks: desired.deleted_column.is_some(), ..AddedColumns::default() };
    for (usual, value) in &desired.constants {
        added.constants.push((column("constants", usual, &|ty| holds(ty, value))?, value.clone()));
    }
    if let Some(usual) = &desired.load_column {
        added.load_column = Some(column("load_column", usual, &|ty| ty.holds(&SqlType::Int))?);
    }
    // Marks from earlier runs stay true, whatever `deletes` says now.
    let earlier_marks = earlier.and_then(|shaping| shaping.deleted_column.as_deref());
    let earlier_marks = earlier_marks.filter(|name| !desired.own_key.is_empty() && held(name).is_some());
    if let Some(usual) = desired.deleted_column.clone().or(earlier_marks.map(mark_column)) {
        let mark = column("deleted_column", &usual, &SqlType::is_moment)?;
        if !mark.nullable {
            return Err(problem::columns::mark_is_not_null(&mark.name));
        }
        added.deleted_column = Some(mark);
    }
    Ok(added)
}

/// A value that was cut short, or recoded, could be taken for another job's.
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
        let nullable = ColumnDef { nullable: true, ..column.clone() };
        changes.ddl.extend(table.column(&column.name).is_none().then(|| Change::add_column(&table.name, &nullable)));
        let is_new = earlier.is_some_and(|shape| !shape.constants.contains_key(&column.name));
        changes.fills.extend(is_new.then(|| Fill::new(&table.name, &column.name, Filling::Constant)));
    }
}

/// Gives a target that exists its load column and its mark. Adding a column that allows NULL touches no row.
fn add_load_and_mark(added: &AddedColumns, table: &Table, earlier: Option<&Shaping>, changes: &mut ShapeChanges) {
    let is_missing = |column: &&ColumnDef| table.column(&column.name).is_none();
    let missing = added.deleted_column.iter().chain(&added.load_column).filter(is_missing);
    changes.ddl.extend(missing.map(|column| Change::add_column(&table.name, column)));
    let Some(column) = &added.load_column else { return };
    let filling = match earlier {
        _ if is_missing(&column) && earlier.and_then(Shaping::any_load_column).is_none() => Filling::FirstLoad,
        Some(shape) if shape.load_column.is_some() && !is_missing(&column) => return,
        Some(_) => Filling::ThisLoad,
        None => Filling::ThisLoadIfForeign,
    };
    changes.fills.push(Fill::new(&table.name, &column.name, filling));
}
