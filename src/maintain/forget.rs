//! `stagecopy forget`: erases what the job has copied from tables or databases that it no longer copies.
//!
//! It erases all that the command line names, or nothing.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;

use super::{
    eraser::{Counts, Eraser, Estimate},
    result::{Forgotten, ForgottenTable},
    selection::Selection,
};
use crate::{
    catalog::{Catalog, list_databases, list_tables},
    control::{Control, Forgetting, KnownDatabase, Lock, LockRequest, create_tables, refuse_foreign_tables},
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
    /// Loads the job with its source. It is called only if the source has to be asked, since the source and its
    /// password may be gone.
    pub with_source: &'a (dyn Fn() -> Result<Job, Invalid> + Sync),
    pub terminal: Terminal,
}

/// What one line of the result is about.
#[derive(Clone)]
struct Subject {
    /// It is `None` for the job's one source.
    database: Option<String>,
    /// It is `None` for all tables of the database.
    table: Option<ObjectName>,
}

impl Subject {
    fn of_row(job: &Job<()>, row: &ControlRow) -> Self {
        let database = if job.databases.is_some() { row.database.clone() } else { None };
        Self { database, table: Some(row.name.clone()) }
    }

    fn of_database(name: &str) -> Self {
        Self { database: Some(name.to_owned()), table: None }
    }

    fn line(self) -> ForgottenTable {
        let name = self.table.map_or("*.*".to_owned(), |table| table.to_string());
        ForgottenTable { database: self.database, name, ..ForgottenTable::default() }
    }
}

pub async fn forget(job: &Job<()>, request: &ForgetRequest<'_>) -> Result<Forgotten> {
    let target = Server::new(&job.target, Side::Target, &job.limits);
    let control = Control::of(job);
    let lock_request = LockRequest::new("forget", request.wait);
    let _lock = if request.is_confirmed { Some(Lock::acquire(&target, &control, lock_request).await?) } else { None };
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
        let by_id: HashMap<_, _> = leaving.rows.iter().map(|row| (row.id, Subject::of_row(job, row))).collect();
        return Ok(refused(job, estimate.refusals.into_iter().map(|(id, why)| (by_id[&id].clone(), why)).collect()));
    }

    if request.is_confirmed {
        create_tables(&control, &target, &catalog).await?;
        erase(&eraser, &control, &catalog, &rows, &known).await?;
    }
    Ok(forgotten(request, &leaving, &estimate))
}

/// Makes the result that says what was erased, or what would be.
fn forgotten(request: &ForgetRequest, leaving: &Leaving, estimate: &Estimate) -> Forgotten {
    let job = leaving.job;
    let mut tables = Vec::new();
    for row in &leaving.rows {
        let Counts { rows, versions } = estimate.counts.get(&row.id).copied().unwrap_or_default();
        tables.push(ForgottenTable { rows, versions, ..Subject::of_row(job, row).line() });
    }
    for name in &leaving.databases {
        let has_row = leaving.rows.iter().any(|row| row.database.as_ref().is_some_and(|its| same_name(its, name)));
        if !has_row {
            tables.push(Subject::of_database(name).line());
        }
    }
    let asked_tables = request.tables.iter().map(|pattern| pattern.0.clone());
    let asked_databases = job.only_databases.as_ref().map(|only| only.names.clone()).unwrap_or_default();
    let asked = Place::of(job).tables(asked_tables).databases(asked_databases);
    Forgotten {
        status: Status::Ok,
        erased: request.is_confirmed,
        tables,
        dropped: estimate.dropped.iter().map(ObjectName::to_string).collect(),
        notes: notes(leaving),
        command: (!request.is_confirmed).then(|| asked.command(Action::ForgetNow)),
    }
}

/// Erases the rows, and then the traces of their tables and databases in the control tables.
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
    // A name that stays in `except` would look misspelt, unless the job remembers that it has matched.
    let unnamed = tables.iter().filter(|table| !is_excepted(leaving.job, table)).cloned().collect_vec();

    retrying(retries, "forget", || forgetting.begin()).await?;
    eraser.erase().await?;
    retrying(retries, "forget", || forgetting.clear_log()).await?;
    retrying(retries, "forget", || forgetting.clear_other_rows(rows)).await?;
    retrying(retries, "forget", || forgetting.clear_names(&unnamed)).await?;
    retrying(retries, "forget", || forgetting.end()).await
}

fn refused(job: &Job<()>, refusals: Vec<(Subject, Problem)>) -> Forgotten {
    let failed = |(subject, why): (Subject, Problem)| {
        let place = Place::of(job).databases(subject.database.clone()).tables(subject.table.clone());
        ForgottenTable { status: Status::Failed, error: Some(why.message(&place)), ..subject.line() }
    };
    let tables = refusals.into_iter().map(failed).collect();
    Forgotten { status: Status::Failed, erased: false, tables, dropped: Vec::new(), notes: Vec::new(), command: None }
}

fn not_retired(leaving: &Leaving, known: &[KnownDatabase]) -> Vec<(Subject, Problem)> {
    let subjects = if leaving.databases.is_empty() {
        leaving.rows.iter().filter(|row| !row.switched_off).map(|row| Subject::of_row(leaving.job, row)).collect_vec()
    } else {
        let active = known.iter().filter(|known| leaving.databases.contains(&known.name) && !known.is_retired());
        active.map(|known| Subject::of_database(&known.name)).collect()
    };
    subjects.into_iter().map(|subject| (subject, problem::forget::not_retired())).collect()
}

/// Finds what the next run would copy again.
async fn still_in_source(leaving: &Leaving<'_>, request: &ForgetRequest<'_>) -> Result<Vec<(Subject, Problem)>> {
    let job = leaving.job;
    let is_covered = |name: &str| job.databases.as_ref().is_some_and(|databases| databases.covers(name));
    let databases = leaving.databases.iter().filter(|name| is_covered(name)).collect_vec();
    let mut tables: BTreeMap<Option<String>, Vec<ObjectName>> = BTreeMap::new();
    // A job with no [[table]] copies only what its control table lists, so it would not copy a forgotten table again.
    if leaving.databases.is_empty() && !job.entries.is_empty() {
        for row in &leaving.rows {
            let database = Subject::of_row(job, row).database;
            if job.settings_of(&row.name).is_some() && database.as_deref().is_none_or(is_covered) {
                tables.entry(database).or_default().push(row.name.clone());
            }
        }
    }
    if databases.is_empty() && tables.is_empty() {
        return Ok(Vec::new());
    }

    let source = Server::new(&(request.with_source)()?.source, Side::Source, &job.limits);
    let list = if job.databases.is_some() { Some(list_databases(&source).await?) } else { None };
    let listed = list.as_ref().map_or(&[][..], |list| &list.databases);
    let is_listed = |name: &str| listed.iter().any(|found| same_name(&found.name, name));
    let has_gap = list.as_ref().is_some_and(|list| list.gap.is_some());
    let mut refusals = Vec::new();
    for name in databases {
        if is_listed(name) {
            refusals.push((Subject::of_database(name), problem::forget::database_in_source()));
        } else if has_gap {
            refusals.push((Subject::of_database(name), problem::forget::database_may_be_in_source()));
        }
    }
    for (database, tables) in tables {
        let in_source = match &database {
            None => list_tables(&source).await?,
            Some(name) if is_listed(name) || has_gap => list_tables(&source.in_database(name)).await?,
            Some(_) => continue,
        };
        for table in tables.into_iter().filter(|table| in_source.iter().any(|name| name.same_as(table))) {
            let subject = Subject { database: database.clone(), table: Some(table) };
            refusals.push((subject, problem::forget::table_in_source()));
        }
    }
    Ok(refusals)
}

fn is_excepted(job: &Job<()>, table: &ObjectName) -> bool {
    job.excepted_tables().any(|name| name.matches(table))
}

/// Points out the forgotten databases and tables that the job file still names.
fn notes(leaving: &Leaving) -> Vec<String> {
    let job = leaving.job;
    let mut named = Vec::new();
    if let Some(databases) = &job.databases {
        for name in &leaving.databases {
            if databases.excepted().any(|its| same_name(its, name)) {
                named.push((name.clone(), "`except`"));
            } else if databases.lists_by_name(name) {
                named.push((name.clone(), "`databases`"));
            }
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
