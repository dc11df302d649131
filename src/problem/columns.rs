//! Columns that cannot be copied exactly, or that must not get out.

use super::{Code, Problem};
use crate::sql::{ColumnDef, ObjectName, SqlType, ddl};

pub fn unsupported(column: &str, ty: &str) -> Problem {
    Problem::new(Code::UnsupportedType, format!("column {column} is {ty}, which cannot be copied exactly"))
        .advise("Add it to exclude_columns, or cast it in a view or query")
}

fn cannot_hold(source: &ColumnDef, existing: &ColumnDef) -> String {
    let describe = |def: &ColumnDef| match (&def.ty, def.code_page()) {
        (SqlType::Char(_), Some(page)) => format!("{} in code page {page}", def.ty),
        _ => def.ty.to_string(),
    };
    format!(
        "column {} is {} in the source, which the target's {} cannot hold exactly",
        source.name,
        describe(source),
        describe(existing)
    )
}

/// `wider` holds the values of both columns, so the statement changes no value.
pub fn too_narrow(table: &ObjectName, source: &ColumnDef, existing: &ColumnDef, wider: &ColumnDef) -> Problem {
    Problem::new(Code::TypeConflict, cannot_hold(source, existing))
        .advise("Leave it out of the copy")
        .statement("Or, to widen it in the target,", ddl::alter_column(table, wider))
}

/// No statement is printed, since any would change the values that the target has.
pub fn no_common_type(source: &ColumnDef, existing: &ColumnDef, is_shared: bool) -> Problem {
    let problem =
        Problem::new(Code::TypeConflict, cannot_hold(source, existing) + ", and no type holds the values of both");
    if is_shared {
        problem.advise(format!(
            "Give this source's column the type {}, as the others have it, or add it to exclude_columns",
            existing.ty
        ))
    } else {
        problem
            .advise("To keep the old values, rename the target's column with sp_rename, so that the source's can be added beside it")
            .advise("Or leave the column out of the copy")
    }
}

pub fn too_narrow_with_extras(source: &ColumnDef) -> Problem {
    Problem::new(
        Code::TypeConflict,
        format!("column {} is {} in the source, which the target's cannot hold exactly", source.name, source.ty),
    )
    .advise("Widen it in the target by hand, keeping its MASKED or SPARSE setting")
}

pub fn trims(table: &ObjectName, existing: &ColumnDef) -> Problem {
    let facts = format!(
        "column {} was made under ANSI_PADDING OFF in the target, and would drop trailing spaces or zeros",
        existing.name
    );
    Problem::new(Code::ColumnUnfit, facts).statement("In the target,", ddl::alter_column(table, existing))
}

pub fn not_null_and_not_copied(table: &ObjectName, existing: &ColumnDef) -> Problem {
    let facts = format!(
        "column {} is NOT NULL without a default in the target, and is not copied from the source",
        existing.name
    );
    Problem::new(Code::ColumnUnfit, facts).advise("Give it a default").statement(
        "Or, to let it be NULL,",
        ddl::alter_column(table, &ColumnDef { nullable: true, ..existing.clone() }),
    )
}

pub fn missing_in_target(table: &ObjectName, column: &ColumnDef) -> Problem {
    Problem::new(Code::TargetMustChange, format!("column {} is missing in the target", column.name))
        .advise("Leave it out of the copy")
        .statement("Or, to add it,", ddl::add_column(table, column))
}

pub fn none_left() -> Problem {
    Problem::new(Code::ColumnUnfit, "no column is left to copy").advise("Check `columns` and `exclude_columns`")
}

pub fn does_not_suit(setting: &str, usual: &ColumnDef, existing: &SqlType) -> Problem {
    Problem::new(
        Code::ColumnUnfit,
        format!("the target's column {} ({existing}) does not suit `{setting}`", usual.name),
    )
    .advise(format!("Choose another name, or make that column a plain {}", usual.ty))
}

pub fn mark_is_not_null(column: &str) -> Problem {
    Problem::new(
        Code::ColumnUnfit,
        format!("the target's column {column} has to allow NULL, which a live row has there"),
    )
    .advise("Alter the column, or name another in `deleted_column`")
}

pub fn expression_on_unique(column: &str, table: &ObjectName) -> Problem {
    Problem::new(
        Code::ColumnUnfit,
        format!("the expression for {column} changes the values of a key or unique index in {table}"),
    )
    .advise("Take the expression out, give the table another `target`, or drop that index")
}

pub fn two_match_one(column: &str) -> Problem {
    Problem::new(Code::NameClash, format!("two source columns match {column} in the target"))
        .advise("Add one of them to exclude_columns")
}

pub fn two_of_one_name(column: &str) -> Problem {
    Problem::new(Code::NameClash, format!("two columns would be named {column} in the target"))
        .advise("Use `rename` on one, or choose another name")
}

pub fn new_name_taken(old: &str, new: &str) -> Problem {
    Problem::new(Code::NameClash, format!("{old} is to be named {new}, and the target has such a column"))
        .advise("Choose another name, or take that column out of the way")
}

pub fn name_of_the_history(column: &str) -> Problem {
    Problem::new(Code::NameClash, format!("a history has its own column {column}"))
        .advise("Use `rename` on the source's column")
}

pub fn excluded_column_renamed(excluded: &str, suspects: &str) -> Problem {
    Problem::new(Code::ExcludedRenamed, format!("the excluded column {excluded} seems to have become {suspects}, which was not read"))
        .advise("Add the new name to exclude_columns")
        .advise(format!(
            "To copy it instead, stop excluding {excluded} from this table: list the table in `except`, and give it a [[table]] of its own"
        ))
}

pub fn masked_column_renamed(masked: &str, now: &str) -> Problem {
    Problem::new(
        Code::ExcludedRenamed,
        format!("the column {masked}, which has an expression, is now named {now}, and was not read"),
    )
    .advise(format!("Set the expression for {now}, or add that name to exclude_columns"))
    .advise("To copy its plain values instead, take the expression out")
}

pub fn in_history(problem: Problem, history: &ObjectName) -> Problem {
    problem.with_facts(|facts| format!("in its history {history}: {facts}"))
}
