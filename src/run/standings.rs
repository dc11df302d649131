//! Databases that join a job or leave it, and those that are not copied yet.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use crate::{
    control::{Control, DatabaseStanding, KnownDatabase, Retired, Retirement, Uncopied},
    job::Job,
    problem::{self, Place},
    report::{Status, TableReport},
    sql::same_name,
    survey::{Servers, SourceDatabases},
};

/// Records the standing of each database, retires those that are new in `except`, and takes up those that have left it.
/// Returns a line for each table that it has retired. Every step can be repeated if the run is cut off.
pub(super) async fn record(job: &Job, servers: &Servers, databases: &mut SourceDatabases) -> Result<Vec<TableReport>> {
    let control = Control::of(job);
    let target = &servers.target;
    let is_excepted = |standing| standing == Some(DatabaseStanding::Excepted);
    let returning =
        databases.moves.iter().filter(|moved| is_excepted(moved.from) && !is_excepted(moved.to)).collect_vec();
    let ids = returning.iter().flat_map(|moved| &moved.tables).map(|table| table.control_id).collect_vec();
    control.take_up_excepted(target, &ids).await?;
    let standings = databases.moves.iter().map(|moved| (moved.name.clone(), moved.to)).collect_vec();
    control.set_standings(target, &standings).await?;

    let leaving = databases
        .moves
        .iter()
        .filter(|moved| is_excepted(moved.to) && moved.tables.iter().any(|table| !table.is_retired));
    let leaving = leaving.map(|moved| moved.name.as_str()).collect_vec();
    let retired = if leaving.is_empty() { Vec::new() } else { retire(job, servers, &leaving).await? };
    if !returning.is_empty() || !leaving.is_empty() {
        *databases = SourceDatabases::list(job, servers).await?;
    }
    Ok(retired)
}

async fn retire(job: &Job, servers: &Servers, names: &[&str]) -> Result<Vec<TableReport>> {
    let control = Control::of(job);
    let target = &servers.target;
    let rows = control.read(target).await?;
    let is_leaving = |name: &String| names.iter().any(|leaving| same_name(leaving, name));
    let leaving = rows.iter().filter(|row| !row.switched_off && row.database.as_ref().is_some_and(is_leaving));
    let leaving = leaving.sorted_by_key(|row| &row.database).collect_vec();
    Retirement { control: &control, target, rows: &rows }.retire(&leaving, Retired::ByExcept).await?;

    let note = problem::notes::just_excepted().wording(&Place::of(job)).line();
    let reports = leaving.iter().map(|row| TableReport {
        database: row.database.clone(),
        name: row.name.to_string(),
        status: Status::Skipped,
        notes: vec![note.clone()],
        ..TableReport::default()
    });
    Ok(reports.collect())
}

/// Lists each shared target that lacks the rows of a database, or has the stale rows of one that is coming back into
/// the job. Each target comes with the first such database.
pub(super) fn uncopied_targets(job: &Job, known: &[KnownDatabase]) -> Vec<Uncopied> {
    let mut lacking = BTreeMap::new();
    let never_copied = known.iter().find(|database| database.is_never_copied());
    for database in known {
        for table in database.active_tables() {
            let missing = if table.has_state && !table.is_reloading { never_copied } else { Some(database) };
            if let Some(missing) = missing {
                lacking.entry(&table.name).or_insert(&missing.name);
            }
        }
    }
    let shared = lacking.into_iter().filter_map(|(table, database)| {
        let settings = job.settings_of(table).filter(|settings| !settings.has_target_per_database())?;
        Some(Uncopied { target: settings.target_of(table), database: database.clone() })
    });
    shared.collect()
}
