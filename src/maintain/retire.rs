//! `stagecopy retire`: the job stops copying a table. It needs only the target, since the source may be gone.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::{
    result::{Maintained, Maintenance},
    selection::Selection,
};
use crate::{
    catalog::Catalog,
    control::{
        Control, DatabaseStanding, Lock, LockRequest, Retired, Retirement, create_tables, refuse_foreign_tables,
    },
    job::{Job, Pattern},
    problem::{self, Place},
    server::Server,
    sql::{ObjectName, Side, same_name},
};

pub async fn retire(job: &Job<()>, tables: &[Pattern], wait: Duration) -> Result<Maintenance> {
    let target = Server::new(&job.target, Side::Target, &job.limits);
    let control = Control::of(job);
    let _lock = Lock::acquire(&target, &control, LockRequest::new("retire", wait)).await?;
    let catalog = Catalog::read_schemas(&target, &[job.control_table.schema.clone()].into()).await?;
    refuse_foreign_tables(&control, &catalog)?;
    let rows = control.peek(&target, &catalog).await?;
    let known = if job.databases.is_some() { control.peek_databases(&target, &catalog).await? } else { Vec::new() };
    let names = known.iter().map(|known| known.name.clone()).collect();
    let Selection { databases, is_whole, rows: leaving } = Selection::new(job, &rows, names, tables)?;
    create_tables(&control, &target, &catalog).await?;

    // A database whose last table is retired by its name stays in the job, and gets any new table.
    let standing = if is_whole { DatabaseStanding::Retired } else { DatabaseStanding::Active };
    let is_retired = |name: &str| known.iter().any(|known| same_name(&known.name, name) && known.is_retired());
    let standings = databases.iter().filter(|name| is_whole || !is_retired(name));
    control.set_standings(&target, &standings.map(|name| (name.clone(), Some(standing))).collect_vec()).await?;
    let retirement = Retirement { control: &control, target: &target, rows: &rows };
    retirement.retire(&leaving, Retired::ByCommand).await?;

    let line = |database: Option<String>, table: Option<&ObjectName>| {
        let undo = place_of_undo(job, is_whole, database.clone(), table);
        let name = table.map_or("*.*".to_owned(), ObjectName::to_string);
        let done = Some(problem::notes::just_retired().wording(&undo).line());
        Maintained { database, name, done, ..Maintained::default() }
    };
    let mut lines = Vec::new();
    for row in &leaving {
        let database = if job.databases.is_some() { row.database.clone() } else { None };
        lines.push(line(database, Some(&row.name)));
    }
    if is_whole {
        let never_copied = known.iter().filter(|known| known.tables.is_empty() && databases.contains(&known.name));
        lines.extend(never_copied.map(|known| line(Some(known.name.clone()), None)));
    }
    Ok(lines.into())
}

/// Returns what the command that undoes this one has to name, so that it is about the same tables and databases.
fn place_of_undo(job: &Job<()>, is_whole: bool, database: Option<String>, table: Option<&ObjectName>) -> Place {
    let place = Place::of(job);
    match table {
        Some(table) if database.is_none() || !is_whole && job.only_databases.is_none() => place.table(table),
        Some(table) if !is_whole => place.table(table).databases(database),
        _ => place.databases(database),
    }
}
