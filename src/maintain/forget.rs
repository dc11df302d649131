//! `stagecopy forget`: erases what the job has copied from tables or databases that it no longer copies.
//!
//! It erases all that the command line names, or nothing.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use itertools::Itertools;

use super::{
    eraser::Eraser,
    result::{Forgotten, ForgottenTable},
    selection::Selection,
};
use crate::{
    catalog::{Catalog, list_databases, list_tables},
    control::{Asker, Control, Forgetting, KnownDatabase, Lock, create_tables, refuse_foreign_tables},
    job::{Invalid, Job, Pattern},
    problem::{self, Action, Place, Problem, Redaction},
    report::{Status, Terminal},
    server::{Server, retrying},
    shape::Leaving,
    sql::{ObjectName, Side, same_name},
    state::{ControlRow, ControlRows},
};

pub struct ForgetRequest<'a> {
    pub tables: &'a [Pattern],
    /// Without this, nothing is changed.
    pub is_confirmed: bool,
    pub wait: Duration,
    /// It is called only if the source has to be asked, since that may be gone with its password.
    pub with_source: &'a (dyn Fn() -> Result<Job, Invalid> + Sync),
    pub terminal: Terminal,
}

/// A database, or with `None` the job's one source, and one of its tables, or with `None` all of them.
type Subject = (Option<String>, Option<ObjectName>);

pub async fn forget(job: &Job<()>, request: &ForgetRequest<'_>) -> Result<Forgotten> {
    let target = Server::new(&job.target, Side::Target, &job.limits);
    let control = Control::of(job);
    let _lock = match request.is_confirmed {
        true => Some(Lock::acquire(&target, &control, Asker::new("forget", request.wait)).await?),
        false => None,
    };
    let catalog = Catalog::read(&target).await?;
    refuse_foreign_tables(&control, &catalog)?;
    let rows = control.peek(&target, &catalog).await?;
    let mut known = Vec::new();
    let mut names = Vec::new();
    if job.databases.is_some() {
        known = control.peek_databases(&target, &catalog).await?;
        names.extend(known.iter().map(|known| known.name.clone()));
        names.extend(control.logged_databases(&target, &catalog).await?);
    }
    let Selection { databases, is_whole, rows: meant } = Selection::new(job, &rows, names, request.tables)?;
    let leaving = Leaving::new(job, &rows, meant, if is_whole { databases } else { Vec::new() });
    let eraser = Eraser { leaving: &leaving, target: &target, terminal: &request.terminal };

    let mut refusals = not_retired(&leaving, &known);
    if refusals.is_empty() {
        refusals = still_in_source(&leaving, request).await?;
    }
    if !refusals.is_empty() {
        return Ok(refused(job, refusals));
    }
    let estimate = eraser.estimate(&catalog).await?;
    if !estimate.refusals.is_empty() {
        let by_id: HashMap<_, _> = leaving.rows.iter().map(|row| (row.id, subject(job, row))).collect();
        return Ok(refused(job, estimate.refusals.into_iter().map(|(id, why)| (by_id[&id].clone(), why)).collect()));
    }

    let mut tables = Vec::new();
    for row in &leaving.rows {
        let (rows, versions) = estimate.counts.get(&row.id).copied().unwrap_or_default();
        tables.push(ForgottenTable { rows, versions, ..line(subject(job, row)) });
    }
    let has_no_row =
        |name: &&String| !leaving.rows.iter().flat_map(|row| &row.database).any(|its| same_name(its, name));
    tables.extend(leaving.databases.iter().filter(has_no_row).map(|name| line((Some(name.clone()), None))));
    if request.is_confirmed {
        create_tables(&control, &target, &catalog).await?;
        erase(&eraser, &control, &catalog, &rows, &known).await?;
    }
    let asked = Place::of(job).tables(request.tables.iter().map(|pattern| pattern.0.clone()));
    let asked = asked.databases(job.only_databases.iter().flat_map(|only| only.names.clone()));
    Ok(Forgotten {
        status: Status::Ok,
        erased: request.is_confirmed,
        tables,
        dropped: estimate.dropped.iter().map(ObjectName::to_string).collect(),
        notes: notes(&leaving),
        command: (!request.is_confirmed).then(|| asked.command(Action::ForgetNow)),
    })
}

async fn erase(
    eraser: &Eraser<'_>,
    control: &Control,
    catalog: &Catalog,
    rows: &ControlRows,
    known: &[KnownDatabase],
) -> Result<()> {
    let Eraser { leaving, target, .. } = *eraser;
    let tables = leaving.whole_tables();
    let retries = leaving.job.limits.retries;
    let forgotten =
        tables.iter().flat_map(|table| [table.to_string(), table.quoted()]).chain(leaving.databases.clone());
    let kept = rows.iter().filter(|row| !leaving.has(row)).map(|row| row.name.to_string());
    let kept = kept.chain(known.iter().map(|known| known.name.clone()));
    let redaction = Redaction::new(forgotten.collect(), kept.collect());
    let forgetting =
        Forgetting { control, target, catalog, leaving: &leaving.rows, databases: &leaving.databases, redaction };
    // A name that stays in `except` would pass for a slip, unless the job remembers that it has matched.
    let unnamed = tables.iter().filter(|table| !is_excepted(leaving.job, table)).cloned().collect_vec();

    retrying(retries, "forget", || forgetting.begin()).await?;
    eraser.erase().await?;
    retrying(retries, "forget", || forgetting.clear_log()).await?;
    retrying(retries, "forget", || forgetting.clear_other_rows(rows)).await?;
    retrying(retries, "forget", || forgetting.clear_names(&unnamed)).await?;
    retrying(retries, "forget", || forgetting.end()).await
}

fn subject(job: &Job<()>, row: &ControlRow) -> Subject {
    (row.database.clone().filter(|_| job.databases.is_some()), Some(row.name.clone()))
}

fn line((database, table): Subject) -> ForgottenTable {
    let name = table.map_or("*.*".to_owned(), |table| table.to_string());
    ForgottenTable { database, name, ..ForgottenTable::default() }
}

fn refused(job: &Job<()>, refusals: Vec<(Subject, Problem)>) -> Forgotten {
    let failed = |(subject, why): (Subject, Problem)| {
        let place = Place::of(job).databases(subject.0.clone()).tables(subject.1.clone());
        ForgottenTable { status: Status::Failed, error: Some(why.message(&place)), ..line(subject) }
    };
    let tables = refusals.into_iter().map(failed).collect();
    Forgotten { status: Status::Failed, erased: false, tables, dropped: Vec::new(), notes: Vec::new(), command: None }
}

fn not_retired(leaving: &Leaving, known: &[KnownDatabase]) -> Vec<(Subject, Problem)> {
    let subjects = if leaving.databases.is_empty() {
        leaving.rows.iter().filter(|row| !row.switched_off).map(|row| subject(leaving.job, row)).collect_vec()
    } else {
        let active = known.iter().filter(|known| leaving.databases.contains(&known.name) && !known.is_retired());
        active.map(|known| (Some(known.name.clone()), None)).collect()
    };
    subjects.into_iter().map(|subject| (subject, problem::forget::not_retired())).collect()
}

/// Finds what the next run would copy again.
async fn still_in_source(leaving: &Leaving<'_>, request: &ForgetRequest<'_>) -> Result<Vec<(Subject, Problem)>> {
    let job = leaving.job;
    let is_covered = |name: &&String| job.databases.as_ref().is_some_and(|databases| databases.covers(name));
    let databases = leaving.databases.iter().filter(is_covered).collect_vec();
    // A job with no [[table]] copies what its control table lists.
    let is_matched = |row: &&&ControlRow| !job.entries.is_empty() && job.settings_of(&row.name).is_some();
    let mut tables = leaving.rows.iter().filter(is_matched).map(|row| subject(job, row)).collect_vec();
    tables.retain(|(database, _)| leaving.databases.is_empty() && database.iter().all(|name| is_covered(&name)));
    if databases.is_empty() && tables.is_empty() {
        return Ok(Vec::new());
    }

    let source = Server::new(&(request.with_source)()?.source, Side::Source, &job.limits);
    let list = if job.databases.is_some() { Some(list_databases(&source).await?) } else { None };
    let is_listed = |name: &str| list.iter().flat_map(|list| &list.databases).any(|found| same_name(&found.name, name));
    let has_gap = list.as_ref().is_some_and(|list| list.gap.is_some());
    let mut refusals = Vec::new();
    for name in databases {
        if is_listed(name) {
            refusals.push(((Some(name.clone()), None), problem::forget::database_in_source()));
        } else if has_gap {
            refusals.push(((Some(name.clone()), None), problem::forget::database_may_be_in_source()));
        }
    }
    for (database, tables) in tables.into_iter().into_group_map().into_iter().sorted() {
        let there = match &database {
            None => list_tables(&source).await?,
            Some(name) if is_listed(name) || has_gap => list_tables(&source.in_database(name)).await?,
            Some(_) => continue,
        };
        for table in tables.into_iter().flatten().filter(|table| there.iter().any(|name| name.same_as(table))) {
            refusals.push(((database.clone(), Some(table)), problem::forget::table_in_source()));
        }
    }
    Ok(refusals)
}

fn is_excepted(job: &Job<()>, table: &ObjectName) -> bool {
    job.excepted_tables().any(|name| name.matches(table))
}

fn notes(leaving: &Leaving) -> Vec<String> {
    let job = leaving.job;
    let mut named = Vec::new();
    for (name, databases) in leaving.databases.iter().cartesian_product(&job.databases) {
        if databases.excepted().any(|its| same_name(its, name)) {
            named.push((name.clone(), "`except`"));
        } else if databases.spells_out(name) {
            named.push((name.clone(), "`databases`"));
        }
    }
    for table in leaving.whole_tables() {
        if is_excepted(job, &table) {
            named.push((table.to_string(), "`except`"));
        } else if leaving.databases.is_empty() && job.entries.iter().any(|entry| entry.name.0.same_as(&table)) {
            named.push((table.to_string(), "a [[table]]"));
        }
    }
    let note =
        |(name, setting): (String, &str)| problem::forget::still_named(&name, setting).wording(&Place::of(job)).line();
    named.into_iter().map(note).collect()
}
