//! Control tables that cannot be used.

use super::{Action, Code, Problem};
use crate::sql::ObjectName;

pub fn not_ours(table: &ObjectName, missing: &str) -> Problem {
    Problem::new(Code::ControlTableUnfit, format!("{table} exists, but lacks {missing}, so it is not stagecopy's"))
        .advise("Set control_table to a name in another schema")
}

pub fn unreadable(table: &ObjectName, why: &str) -> Problem {
    Problem::new(Code::ControlTableUnfit, format!("cannot read {table}: {why}"))
        .advise("Give its columns the types that the manual lists")
}

pub fn newer_format(table: &ObjectName, row: i64, format: i64, newest: i64) -> Problem {
    Problem::new(
        Code::ControlTableUnfit,
        format!("row {row} of {table} has format {format}, and this stagecopy reads up to {newest}"),
    )
    .advise("Upgrade stagecopy")
}

/// This problem and the next are added as context to the server's error.
pub fn cannot_create_tables() -> Problem {
    Problem::new(Code::MissingPermission, "cannot create the control tables")
        .advise("The login needs CREATE TABLE, and ALTER on their schema")
}

pub fn cannot_create_signal(table: &ObjectName, view: &ObjectName) -> Problem {
    Problem::new(Code::MissingPermission, format!("cannot create {table} and {view}"))
        .advise("The login needs CREATE TABLE, CREATE VIEW, and ALTER on the schema")
}

pub fn state_damaged() -> Problem {
    Problem::new(Code::ControlRowDamaged, "SyncState is damaged").costly_command(
        "To mend it",
        Action::Reload,
        "has the next run compare every row; a history keeps its versions, but vouches only for later loads",
    )
}

pub fn source_damaged() -> Problem {
    Problem::new(Code::ControlRowDamaged, "SourceIdentity is damaged")
        .command("To give the row to this job's source", Action::Reload)
}

pub fn value_unreadable(why: &str) -> Problem {
    Problem::new(Code::ControlRowDamaged, why).advise("Correct that value in the row")
}

pub fn in_row(problem: Problem, table: &ObjectName, row: i64) -> Problem {
    problem.with_facts(|facts| format!("its row in {table} (ID {row}) cannot be used: {facts}"))
}

pub fn row_gone() -> Problem {
    Problem::new(Code::ControlRowDamaged, "its control row is gone")
        .advise("The next run adds it again, and compares every row")
}
