//! What is wrong with the source, or with reading it.

use super::{Action, Code, Problem};
use crate::sql::{ObjectName, Side, ddl};

pub fn table_gone() -> Problem {
    let facts =
        "it is gone from the source (dropped, renamed or hidden from this login), so its target is no longer updated";
    retire_or_forget(Problem::new(Code::TableGone, facts))
}

pub fn database_gone() -> Problem {
    let facts = "the database is gone from the source (dropped, renamed or hidden from this login), so its rows are no longer updated";
    retire_or_forget(Problem::new(Code::DatabaseGone, facts))
}

pub fn database_no_longer_matched() -> Problem {
    let facts =
        "the database is gone from the job, since `databases` no longer matches it, so its rows are no longer updated";
    retire_or_forget(Problem::new(Code::DatabaseGone, facts).advise("If that is a slip, set `databases` back"))
}

fn retire_or_forget(problem: Problem) -> Problem {
    problem.command("To stop copying it and keep its rows", Action::Retire).costly_command(
        "To erase its rows as well, after that",
        Action::Forget,
        "first lists what it would erase for good",
    )
}

pub fn database_unavailable(state: &str) -> Problem {
    Problem::new(Code::DatabaseUnavailable, format!("the database is {state}, so its tables stay as they are"))
        .advise("The first run after it is online again copies it")
}

pub fn databases_hidden_outside_master() -> Problem {
    Problem::new(
        Code::DatabasesHidden,
        "Azure SQL Database lists all databases only in master, so the patterns in `databases` would miss some",
    )
    .advise("Take `Database` out of the source's connection string, or list each database by its name")
}

pub fn databases_hidden_from_login() -> Problem {
    Problem::new(
        Code::DatabasesHidden,
        "this login may not see all databases, so the patterns in `databases` would miss some",
    )
    .advise("GRANT VIEW ANY DATABASE to the login, or list each database by its name")
}

pub fn other_source(database: &str, address: &str) -> Problem {
    Problem::new(
        Code::OtherSource,
        format!("its control row belongs to another source, database {database} on {address}"),
    )
    .advise("Check the source's connection string")
    .advise("If this is a second job, give it its own control_table and targets")
    .costly_command(
        "If the source has moved",
        Action::AllowNewSource,
        "makes the target's rows equal to those of the new source",
    )
}

pub fn mixed_servers() -> Problem {
    Problem::new(Code::MixedServers, "only one of the two servers is SQL Server, so they cannot compare rows")
        .advise("Copy between servers of one kind")
}

/// How a command is told to copy what the login sees.
#[derive(Clone, Copy)]
pub enum AsSeen {
    Setting,
    Option,
}

impl AsSeen {
    fn words(self) -> &'static str {
        match self {
            Self::Setting => "set as_seen = true",
            Self::Option => "add --as-seen",
        }
    }
}

pub fn policies_hidden(as_seen: AsSeen) -> Problem {
    Problem::new(Code::HiddenData, "this login cannot see whether a security policy hides rows from it")
        .advise(format!("GRANT VIEW DEFINITION on the source database, or {}", as_seen.words()))
}

pub fn cannot_see_policies(grant: String) -> Problem {
    Problem::new(
        Code::HiddenData,
        "the login cannot see security policies, so it cannot tell whether they hide rows from it",
    )
    .statement("In the source,", grant)
}

pub fn cannot_read(grant: String) -> Problem {
    Problem::new(Code::MissingPermission, "the login lacks SELECT").statement("In the source,", grant)
}

/// `reader` is "view" or "query".
pub fn may_read_hidden_data(table: &ObjectName, reader: &str, as_seen: AsSeen) -> Problem {
    Problem::new(Code::HiddenData, format!("{table} hides data from this login, and the {reader} may read it"))
        .advise(format!("If the {reader} does not read that table, or if that is intended, {}", as_seen.words()))
}

pub fn masked(side: Side, columns: &str) -> Problem {
    Problem::new(Code::HiddenData, format!("the {} masks {columns} for this login", side.word()))
        .advise("GRANT UNMASK, or add those columns to exclude_columns")
        .advise("To copy the masked values, set as_seen = true")
}

pub fn filtered(side: Side) -> Problem {
    Problem::new(Code::HiddenData, format!("row-level security may hide rows of the {} from this login", side.word()))
        .advise("Once the login sees the rows that you want, set as_seen = true")
}

pub fn snapshots_not_allowed(database: &str) -> Problem {
    Problem::new(Code::NoSnapshot, "snapshot = true needs snapshot isolation, which the source does not allow")
        .statement("In the source,", ddl::allow_snapshots(database))
}

pub fn memory_optimized_in_snapshot() -> Problem {
    Problem::new(Code::NoSnapshot, "a memory-optimized table cannot be read in a snapshot with others")
        .advise("Copy it in a job without `snapshot`")
}

pub fn locking_sort(table: &ObjectName, key: &[&str]) -> Problem {
    let facts =
        "no index has the order of its key, and sorting rows with (max) values would lock the source's writers out";
    Problem::new(Code::SlowSort, facts)
        .advise("Allow snapshot isolation in the source, or exclude the (max) columns")
        .statement("Or, in the source,", ddl::create_index(table, key))
}

pub fn repeated_sort(table: &ObjectName, key: &[&str]) -> Problem {
    let facts = "no index has the order of its key, so under snapshot = true it would be sorted again for every page";
    Problem::new(Code::SlowSort, facts)
        .advise("Copy it in a job without `snapshot`, or set key = []")
        .statement("Or, in the source,", ddl::create_index(table, key))
}

/// This problem and the next are added as context to the server's error.
pub fn expressions_refused() -> Problem {
    Problem::new(Code::BadSql, "cannot compute its `expressions`").advise("Correct them in the job file")
}

pub fn own_sql_refused() -> Problem {
    Problem::new(Code::BadSql, "the source cannot evaluate the table's `where` or `expressions`")
        .advise("Nothing was changed in the target")
        .advise("Correct them in the job file")
}

pub fn query_not_plain(why: &str) -> Problem {
    Problem::new(Code::BadSql, format!("some columns of the query have to be cast or left out, but {why}"))
        .advise("Write it as one plain SELECT")
}

pub fn databases_left_behind(databases: &[String]) -> Problem {
    let named = if databases.len() > 3 {
        format!("{} and {} more", databases[0], databases.len() - 1)
    } else {
        databases.join(", ")
    };
    Problem::new(Code::DatabaseGone, format!("the job has copied {named}, and its file no longer has `databases`"))
        .advise("Put `databases` back")
        .advise("To go on with one source, first add the other databases to `except` for one run, which retires them")
}
