//! `stagecopy status`: how far behind each table is. It asks only the target, so it works while
//! the source is down.

use std::collections::HashMap;

use anyhow::{Result, bail};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::{
    catalog::Catalog,
    control::{
        Control, Holder, KnownDatabase, Lock, LockName, LoggedRun, PastRun, Publication, Published, RunLog,
        refuse_foreign_tables,
    },
    job::{Entry, Job, Settings},
    problem::{self, Message, Place, Problem, with_code},
    report::{Status, is_a_line},
    server::Server,
    sql::{ObjectName, Side},
    state::{ControlRow, State, Step, Sweep},
};

#[derive(Debug, Serialize)]
pub struct Overview {
    pub status: Status,
    /// The control table's name tells this job from others.
    pub job: String,
    /// A run is waiting for `pause_when` to end.
    pub paused: bool,
    /// This is the command that holds the job's lock, if any does.
    pub running: Option<Holder>,
    /// This is the target's time.
    #[serde(skip)]
    pub now: DateTime<Utc>,
    pub tables: Vec<TableStatus>,
    pub runs: Vec<PastRun>,
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub name: String,
    /// The last run's result.
    pub status: Status,
    pub current_to: Option<DateTime<Utc>>,
    pub lag_seconds: Option<i64>,
    /// This is the table's `every`, by which the table may lag beyond `--max-lag`.
    pub period_seconds: i64,
    /// This says how far the table's view has been published. It is `None` for a table with no view.
    pub published: Option<PublishedTo>,
    /// The table or its view is past `--max-lag`, or was never copied.
    pub late: bool,
    pub switched_off: bool,
    /// This is about how many rows the source had at the last sweep or load.
    pub rows: u64,
    pub last_run: Option<LoggedRun>,
    pub loading: bool,
    /// A comparison of all rows is owed, or was interrupted.
    pub comparing: bool,
    /// These are the steps that the last run left undone.
    pub owes: Vec<&'static str>,
    /// How much of the audit's pass is done.
    pub audit_percent: Option<u64>,
    /// This is the age of the audit's period.
    pub audit_age_seconds: Option<i64>,
    pub audit_overdue: bool,
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
    /// What the last run noted.
    pub notes: Vec<String>,
}

is_a_line!(TableStatus);

/// The load that a published view shows, and the time to which that load is current.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct PublishedTo {
    pub load_id: Option<i64>,
    pub current_to: Option<DateTime<Utc>>,
    pub lag_seconds: Option<i64>,
}

pub async fn status(job: &Job<()>, max_lag: Option<TimeDelta>) -> Result<Overview> {
    let target = Server::new(&job.target, Side::Target, &job.limits);
    let control = Control::of(job);
    let catalog = Catalog::read(&target).await?;
    let now = target.read_time().await?.to_utc();
    refuse_foreign_tables(&control, &catalog)?;
    let rows = control.peek(&target, &catalog).await?;
    let in_job: Vec<_> =
        rows.iter().filter_map(|row| Some((row, job.covers(row.database.as_deref(), &row.name)?))).collect();
    let Runs { recent, running, was_last_killed } = read_runs(job, &control, &target, &catalog).await?;
    let with_views: Vec<_> =
        in_job.iter().filter(|(_, settings)| settings.publishes()).map(|(row, _)| row.id).collect();
    let facts = JobFacts {
        catalog: &catalog,
        published: Publication(&control).read(&target, &catalog, &with_views).await?,
        published_loads: Publication(&control).table(),
        place: Place::of(job),
        has_many_databases: job.databases.is_some(),
        now,
        max_lag,
        was_last_run_killed: was_last_killed,
    };
    let mut tables: Vec<_> = in_job.iter().map(|(row, settings)| facts.table_status(row, settings)).collect();
    let logged = RunLog(&control).last_logged(&target, &catalog, tables.len()).await?;
    add_last_runs(&mut tables, logged);
    if job.databases.is_some() {
        let known = control.peek_databases(&target, &catalog).await?;
        let never_copied = known.into_iter().filter(|known| known.is_never_copied() && job.is_about(&known.name));
        tables.extend(never_copied.map(|known| facts.never_copied(known)));
    }
    tables.sort_by(|a, b| a.database.cmp(&b.database));
    if tables.is_empty()
        && let Some(only) = &job.only_databases
    {
        bail!(problem::names::database_never_met(only));
    }
    // A table that no run has ever found has no control row.
    let never_found = job.entries.iter().filter(|entry| !rows.iter().any(|row| entry.name.matches(&row.name)));
    tables.extend(never_found.map(|entry| facts.never_found(entry)));

    let error = lateness(&tables, max_lag);
    Ok(Overview {
        status: Status::ok_if(error.is_none()),
        job: job.control_table.to_string(),
        paused: job.pause_when.is_some()
            && Lock::is_taken(&target, LockName::of_pause(&target, &job.control_table)).await?,
        running,
        now,
        tables,
        runs: recent,
        error: error.map(|problem| problem.message(&Place::of(job))),
    })
}

struct Runs {
    /// These are the last few runs, the newest first.
    recent: Vec<PastRun>,
    running: Option<Holder>,
    /// The last run ended without writing its result.
    was_last_killed: bool,
}

async fn read_runs(job: &Job<()>, control: &Control, target: &Server, catalog: &Catalog) -> Result<Runs> {
    let log = RunLog(control);
    let mut recent = log.recent_runs(target, catalog).await?;
    let is_running = Lock::is_taken(target, LockName::of(target, &job.control_table)).await?;
    let running = if is_running { Some(control.holder(target).await?) } else { None };
    // A run that was killed stays "running" in the log, but its lock is free, or a later command holds it.
    let has_lock = |run: &PastRun| running.as_ref().is_some_and(|holder| holder.started <= run.started);
    let seems_killed = recent.first().is_some_and(|run| run.outcome == "running" && !has_lock(run));
    // The run may also have ended well since the log was read, so the log is read again.
    let was_last_killed = seems_killed && log.recent_runs(target, catalog).await?.first() == recent.first();
    if was_last_killed {
        recent[0].outcome = "interrupted".to_owned();
    }
    Ok(Runs { recent, running, was_last_killed })
}

/// Gives each table its newest entry in the log of runs.
fn add_last_runs(tables: &mut [TableStatus], logged: Vec<LoggedRun>) {
    let mut by_table: HashMap<_, _> =
        logged.into_iter().map(|run| ((run.source_database.clone(), run.source_name.to_lowercase()), run)).collect();
    for table in tables {
        table.last_run = by_table.remove(&(table.database.clone(), table.name.to_lowercase()));
    }
}

/// Returns the problem with which `--max-lag` fails, if it does.
fn lateness(tables: &[TableStatus], max_lag: Option<TimeDelta>) -> Option<Problem> {
    let late = tables.iter().filter(|table| table.late).count();
    if late > 0 {
        Some(problem::run::late(late, tables.len()))
    } else if tables.is_empty() && max_lag.is_some() {
        Some(problem::run::nothing_copied_yet())
    } else {
        None
    }
}

/// What is known of the job as a whole. With a table's control row, it yields that table's status.
struct JobFacts<'a> {
    catalog: &'a Catalog,
    /// This has the rows of `LoadPublished`, by the ids of their control rows.
    published: HashMap<i64, Published>,
    /// This is the name of the table `LoadPublished`.
    published_loads: ObjectName,
    place: Place,
    has_many_databases: bool,
    now: DateTime<Utc>,
    max_lag: Option<TimeDelta>,
    was_last_run_killed: bool,
}

impl JobFacts<'_> {
    fn table_status(&self, row: &ControlRow, settings: &Settings) -> TableStatus {
        let state = row.state.clone().unwrap_or_default();
        let is_active = !row.switched_off;
        let current_to = self.current_to(row, &state);
        let view_damage = if is_active && settings.publishes() { self.view_damage(row, &state) } else { None };
        let published = if !settings.publishes() {
            None
        } else if view_damage.is_some() {
            Some(PublishedTo::default())
        } else {
            Some(self.published_to(row, current_to))
        };
        let shown_to = published.map_or(current_to, |view| view.current_to);
        // For a table that has waited for its `every`, the run that counts is the last one that copied it.
        let last_run = if row.has_waited() { state.watermark().map(|watermark| watermark.end) } else { row.last_run };
        let owes = match last_run {
            Some(then) if is_active => state.steps(then).map(Step::name).collect(),
            _ => Vec::new(),
        };
        let (status, error) = self.last_result(row, &state, view_damage);
        let audit = state.audited_to().zip(settings.audit());
        TableStatus {
            database: self.database_of(row),
            name: row.name.to_string(),
            status,
            period_seconds: settings.every().num_seconds(),
            current_to,
            lag_seconds: self.lag(current_to).map(|lag| lag.num_seconds()),
            published,
            late: is_active && self.is_late(shown_to, settings),
            switched_off: row.switched_off,
            rows: state.rows(),
            last_run: None,
            loading: !state.load_ranges().is_empty(),
            comparing: state.is_comparing() || row.reload.is_some(),
            owes,
            audit_percent: if audit.is_some() { Some(audit_percent(&state)) } else { None },
            audit_age_seconds: audit.map(|(since, _)| (self.now - since).num_seconds().max(0)),
            // A run that began after the end of the period would have finished the audit, if it had had the time.
            audit_overdue: is_active
                && audit.zip(last_run).is_some_and(|((since, period), last_run)| last_run - since > period),
            error,
            notes: if is_active { row.notes.clone() } else { Vec::new() },
        }
    }

    /// Returns the status of a table, and its error. The first reason that applies is the one that is shown.
    fn last_result(&self, row: &ControlRow, state: &State, view_damage: Option<Problem>) -> (Status, Option<Message>) {
        let place = self.place.table(&row.name).databases(self.database_of(row));
        let last_outcome = row.last_outcome.as_deref();
        let is_unfinished = row.last_run.is_none_or(|then| !state.is_current(then));
        let was_cut_off = self.was_last_run_killed && row.is_held && is_unfinished;
        if row.switched_off && !row.is_half_forgotten() {
            (Status::Skipped, None)
        } else if let Some(damage) = &row.damage {
            (Status::Failed, Some(damage.message(&place)))
        } else if self.has_lost_rows(row, state) {
            (Status::Failed, Some(problem::run::target_emptied().message(&place)))
        } else if last_outcome == Some("interrupted") || was_cut_off {
            (Status::Unfinished, Some(problem::run::killed().message(&place)))
        } else if let Some(error) = &row.last_error {
            let status = last_outcome.and_then(|word| word.parse().ok()).unwrap_or(Status::Failed);
            (status, Some(Message::stored(error)))
        } else if let Some(damage) = view_damage {
            (Status::Failed, Some(damage.message(&place)))
        } else if row.has_waited() {
            (Status::Waiting, None)
        } else if self.current_to(row, state).is_some() {
            (Status::Ok, None)
        } else {
            (Status::Skipped, None)
        }
    }

    /// The stored time does not count if the target has lost its rows, or if a damaged control row has no state.
    fn current_to(&self, row: &ControlRow, state: &State) -> Option<DateTime<Utc>> {
        let has_lost_state = row.state.is_none() && row.damage.is_some();
        if has_lost_state || self.has_lost_rows(row, state) { None } else { row.current_to }
    }

    /// A view is never more current than its table.
    fn published_to(&self, row: &ControlRow, table_current_to: Option<DateTime<Utc>>) -> PublishedTo {
        let published = self.published.get(&row.id);
        let view_current_to = published.and_then(|published| published.current_to).map(|at| at.and_utc());
        let current_to = view_current_to.min(table_current_to);
        PublishedTo {
            load_id: published.and_then(|published| published.load),
            current_to,
            lag_seconds: self.lag(current_to).map(|lag| lag.num_seconds()),
        }
    }

    fn lag(&self, current_to: Option<DateTime<Utc>>) -> Option<TimeDelta> {
        current_to.map(|at| (self.now - at).max(TimeDelta::zero()))
    }

    fn is_late(&self, current_to: Option<DateTime<Utc>>, settings: &Settings) -> bool {
        let Some(max_lag) = self.max_lag else { return false };
        self.lag(current_to).is_none_or(|lag| lag > max_lag + settings.every())
    }

    fn database_of(&self, row: &ControlRow) -> Option<String> {
        if self.has_many_databases { row.database.clone() } else { None }
    }

    fn never_found(&self, entry: &Entry) -> TableStatus {
        TableStatus {
            name: entry.name.to_string(),
            status: Status::Skipped,
            late: self.max_lag.is_some(),
            ..TableStatus::default()
        }
    }

    /// One line stands for all tables of the database, since no run has listed them yet.
    fn never_copied(&self, database: KnownDatabase) -> TableStatus {
        TableStatus {
            database: Some(database.name),
            name: "*.*".to_owned(),
            status: if database.last_error.is_some() { Status::Failed } else { Status::Skipped },
            late: self.max_lag.is_some(),
            error: database.last_error.as_deref().map(Message::stored),
            ..TableStatus::default()
        }
    }

    fn view_damage(&self, row: &ControlRow, state: &State) -> Option<Problem> {
        let view = &state.layout().reporting.view.as_ref()?.name;
        if self.catalog.database.shows_everything && self.catalog.table(view).is_none() {
            return Some(problem::reports::view_gone(view));
        }
        self.published.get(&row.id)?.is_doubled.then(|| problem::reports::load_doubled(&self.published_loads))
    }

    /// Says whether the target of an active table is gone or empty, although its state says that it has rows.
    fn has_lost_rows(&self, row: &ControlRow, state: &State) -> bool {
        // While deletes are pending, the state's count includes rows that may be gone already.
        if row.switched_off || state.rows() == 0 || !state.pending_deletes().is_empty() {
            return false;
        }
        let Ok(target) = state.layout().target.parse() else { return false };
        let database = &self.catalog.database;
        match self.catalog.table(&target) {
            Some(table) => database.dialect.has_exact_catalog() && table.estimated_rows == 0,
            // A login that only monitors may be unable to see the target, which is then taken to be there.
            None => database.shows_everything,
        }
    }
}

/// An audit that is under way shows at most 99%, and one that has ended shows 100%.
fn audit_percent(state: &State) -> u64 {
    match state.cursor(Sweep::Audit) {
        Some((_, compared)) => (compared * 100 / state.rows().max(1)).min(99),
        None => 100,
    }
}
