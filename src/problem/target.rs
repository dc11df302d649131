//! A target that cannot be written as it is, or cannot be changed.

use std::fmt::Display;

use itertools::Itertools;

use super::{Code, Problem};
use crate::sql::{ColumnName, ObjectName, SqlType};

pub fn missing(target: &ObjectName) -> Problem {
    Problem::new(Code::TargetMustChange, format!("the target has no table {target}"))
        .advise("Create it, or set create = true")
}

/// There is no `statement` if the change would lose values.
pub fn must_change(statement: Option<&str>) -> Problem {
    let problem = Problem::new(Code::TargetMustChange, "the target has to change, and create = false")
        .advise("Set create = true");
    match statement {
        Some(statement) => problem.statement("Or, in the target,", statement),
        None => problem.advise("If a setting has changed by mistake, set it back"),
    }
}

pub fn has_triggers(triggers: &[String]) -> Problem {
    Problem::new(
        Code::TargetTrigger,
        format!("the target has the trigger {}, which may change what is written", triggers.join(", ")),
    )
    .advise("Set triggers = \"disable\" or \"fire\", or for `copy` give one of the two with --triggers")
}

pub fn is_a_view(target: &ObjectName) -> Problem {
    Problem::new(Code::TargetUnfit, format!("the target {target} is a view")).advise("Name a table")
}

pub fn is_special(target: &ObjectName, kind: impl Display) -> Problem {
    Problem::new(Code::TargetUnfit, format!("the target {target} is {kind}, which cannot be bulk-loaded"))
        .advise("Name an ordinary table as the target")
}

pub fn ignores_duplicates(columns: &[ColumnName]) -> Problem {
    Problem::new(
        Code::TargetUnfit,
        format!(
            "the target's index on {} has IGNORE_DUP_KEY, which drops rows without an error",
            columns.iter().join(", ")
        ),
    )
    .advise("Turn that option off")
}

pub fn read_only() -> Problem {
    Problem::new(Code::TargetUnfit, "the database is read-only")
        .advise("Connect to the primary, without ApplicationIntent=ReadOnly")
}

pub fn no_history_table(name: &ObjectName, columns: [&str; 2]) -> Problem {
    Problem::new(Code::TargetUnfit, format!("{name} exists, but is no table with {}", columns.join(" and ")))
        .advise("Set `history` to another name")
}

/// This problem and the next two are added as context to the server's error.
pub fn change_refused(statement: &str, around_key: Option<String>) -> Problem {
    let problem = Problem::new(Code::ChangeRefused, format!("cannot run `{}`", statement.trim_end()))
        .advise("Remove the cause that the server names, and the next run tries again");
    match around_key {
        Some(statements) => problem.statement("If the primary key is in the way,", statements),
        None => problem,
    }
}

pub fn paused_build_stays() -> Problem {
    Problem::new(Code::ChangeRefused, "cannot give up a paused index build")
        .advise("Remove the cause that the server names, and the next run tries again")
}

pub fn cannot_claim() -> Problem {
    Problem::new(Code::MissingPermission, "cannot put the job's claim on the target")
        .advise("The login needs ALTER on the target, and on its history")
}

pub fn lacks_permission(permission: &str, grant: String) -> Problem {
    Problem::new(Code::MissingPermission, format!("the login lacks {permission}")).statement("In the target,", grant)
}

pub fn cannot_see_foreign_keys(grant: String) -> Problem {
    Problem::new(Code::MissingPermission, "the login cannot see all foreign keys, so no row can be deleted safely")
        .statement("In the target,", grant)
}

pub fn columnstore_cannot_hold(column: &str, ty: &SqlType) -> Problem {
    Problem::new(
        Code::StorageUnfit,
        format!("a columnstore on this server cannot hold the column {column}, which is {ty}"),
    )
    .advise("Set storage = \"page\", or exclude the column")
}

pub fn no_columnstore(tier: &str) -> Problem {
    Problem::new(Code::StorageUnfit, format!("the target is {tier}, which has no columnstore"))
        .advise("Set another `storage`, or move the target to a tier that has one")
}

pub fn foreign_clustered_index(target: &ObjectName) -> Problem {
    Problem::new(
        Code::StorageUnfit,
        format!("`storage` would replace the clustered index of {target}, which stagecopy did not make"),
    )
    .advise("Take `storage` out, or drop that index")
}

pub fn truncate_referenced(children: &str) -> Problem {
    Problem::new(Code::CannotTruncate, format!("{children} references this table, so it cannot be emptied"))
        .advise("Put the table into a job, whose runs keep it equal")
}

pub fn truncate_claimed(control_table: &str) -> Problem {
    Problem::new(
        Code::CannotTruncate,
        format!("the job of {control_table} keeps rows in this table, and --truncate would delete them"),
    )
    .advise("Copy into another table")
}
