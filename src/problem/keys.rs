//! A key that is missing, does not identify one row, or has changed.

use super::{Code, Problem};
use crate::sql::{Key, ObjectName, SqlType};

pub fn unsortable(column: &str, ty: &SqlType) -> Problem {
    Problem::new(Code::BadKey, format!("key column {column} is {ty}, which cannot be sorted"))
        .advise("Choose another `key`")
}

pub fn listed_twice(column: &str) -> Problem {
    Problem::new(Code::BadKey, format!("`key` lists {column} twice")).advise("List each column once")
}

/// `cause` says why the key of the last run is of no use now.
pub fn lost(cause: &Problem) -> Problem {
    Problem::new(Code::BadKey, format!("the table has no other key than that of the last run, and {cause}"))
        .advise("Set a `key`, or set key = [] to compare whole rows")
}

pub fn not_unique_in_source(columns: &str, at: &Key) -> Problem {
    Problem::new(Code::BadKey, format!("the key ({columns}) is NULL or not unique in the source, at {at}"))
        .advise("State another `key`, or set key = [] to compare whole rows")
}

pub fn merged_by_collation(columns: &str, at: &Key) -> Problem {
    Problem::new(Code::BadKey, format!("the source has several keys that the target's collation takes for {at}"))
        .advise(format!("Give ({columns}) the source's collation in the target"))
}

pub fn not_unique_in_target(columns: &str, at: &Key) -> Problem {
    Problem::new(Code::BadKey, format!("the key ({columns}) is NULL or not unique in the target, at {at}"))
        .advise("Delete those rows in the target, and the next run copies them anew")
}

pub fn needed_by_mode(mode: impl std::fmt::Display) -> Problem {
    Problem::new(Code::NeedsKey, format!("mode {mode} needs a key, and the table has none"))
        .advise("Set `key`, or use mode compare")
}

pub fn needed_to_keep_rows() -> Problem {
    Problem::new(
        Code::NeedsKey,
        "without a key an update cannot be told from a delete, so deletes = \"keep\" cannot hold",
    )
    .advise("Set a `key`, or set deletes = \"mirror\"")
}

pub fn needed_to_follow_rows() -> Problem {
    let facts = "without a key no row can be followed, so `load_column`, `history`, `publish` and deletes = \"mark\" cannot hold";
    Problem::new(Code::NeedsKey, facts).advise("Set a `key`, or set them to \"off\" and \"mirror\" for this table")
}

pub fn needed_by_children(children: &str) -> Problem {
    Problem::new(
        Code::NeedsKey,
        format!("{children} references this table, so its rows cannot be deleted and written anew"),
    )
    .advise("Set a `key`")
}

/// Adds why the table's column `ID` was not taken for its key.
pub fn despite_plain_id(problem: Problem) -> Problem {
    problem.with_facts(|facts| format!("{facts} (its column ID has duplicates or NULLs)"))
}

/// `own` is empty for a source that has no key.
pub fn differs_in_shared_table(own: &str, existing: &str, target: &ObjectName) -> Problem {
    let own = if own.is_empty() { "has no key".to_owned() } else { format!("has the key ({own})") };
    Problem::new(Code::KeyMoved, format!("this source {own}, and the shared table {target} has the key ({existing})"))
        .advise("Give this source's table the same key, or state one with `key`")
        .advise("Or copy it with a job that has another `target`")
}

pub fn moved_beyond_shared_rows(columns: &str) -> Problem {
    let facts = format!(
        "the source's key has moved to ({columns}), which does not identify its rows in the target, and other tables may reference those"
    );
    Problem::new(Code::KeyMoved, facts).advise("Fill those columns in the target, or give the table another `target`")
}

pub fn outdated_in_target(earlier: &str, now: &str, statements: String) -> Problem {
    Problem::new(
        Code::KeyMoved,
        format!("the source's key has moved from ({earlier}) to ({now}), and the target's primary key has not"),
    )
    .statement("In the target,", statements)
}
