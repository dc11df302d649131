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
    job::{Job, Settings},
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
    /// It is `None` while nobody holds the job's lock.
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
    /// This is its `every`, by which it may lag beyond `--max-lag`.
    pub period_seconds: i64,
    /// It is `None` for a table with no view.
    pub published: Option<PublishedTo>,
    /// The table or its view is past `--max-lag`, or was never copied.
    pub late: bool,
    pub switched_off: bool,
    /// This counts the source's rows as of the last sweep or load.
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

#[derive(Debug, Clone, Copy, Serialize)]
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
    let in_job = rows.iter().filter_map(|row| Some((row, job.covers(row.database.as_deref(), &row.name)?)));
    let mut runs = RunLog(&control).recent_runs(&target, &catalog).await?;
    let is_running = Lock::is_taken(&target, LockName::of(&target, &job.control_table)).await?;
    let running = if is_running { Some(control.holder(&target).await?) } else { None };
    // A run that was killed cannot say so, but its lock is gone, or in other hands.
    let has_lock = |run: &PastRun| running.as_ref().is_some_and(|holder| holder.started <= run.started);
    let is_dead = runs.first().is_some_and(|run| run.outcome == "running" && !has_lock(run))
        && RunLog(&control).recent_runs(&target, &catalog).await?.first() == runs.first();
    runs.iter_mut().take(usize::from(is_dead)).for_each(|run| run.outcome = "interrupted".to_owned());
    let with_views =
        in_job.clone().filter(|(_, settings)| settings.publishes()).map(|(row, _)| row.id).collect::<Vec<_>>();
    let published = Publication(&control).read(&target, &catalog, &with_views).await?;
    let moment = Moment {
        catalog: &catalog,
        published,
        published_loads: Publication(&control).table(),
        place: Place::of(job),
        has_many_databases: job.databases.is_some(),
        now,
        max_lag,
        is_dead,
    };
    let mut tables: Vec<_> = in_job.map(|(row, settings)| moment.table_status(row, &settings)).collect();

    let logged = RunLog(&control).last_logged(&target, &catalog, tables.len()).await?;
    let mut logged: HashMap<_, _> =
        logged.into_iter().map(|run| ((run.source_database.clone(), run.source_name.to_lowercase()), run)).collect();
    tables
        .iter_mut()
        .for_each(|table| table.last_run = logged.remove(&(table.database.clone(), table.name.to_lowercase())));
    if job.databases.is_some() {
        let known = control.peek_databases(&target, &catalog).await?;
        let never_copied = known.into_iter().filter(|known| known.is_never_copied() && job.is_about(&known.name));
        tables.extend(never_copied.map(|known| moment.never_copied(known)));
    }
    tables.sort_by(|a, b| a.database.cmp(&b.database));
    if let Some(only) = job.only_databases.as_ref().filter(|_| tables.is_empty()) {
        bail!(problem::names::database_never_met(only));
    }

    // A table that no run has ever found has no row.
    for entry in job.entries.iter().filter(|entry| !rows.iter().any(|row| entry.name.matches(&row.name))) {
        let name = entry.name.to_string();
        let late = max_lag.is_some();
        tables.push(TableStatus { name, status: Status::Skipped, late, ..TableStatus::default() });
    }
    let late = tables.iter().filter(|table| table.late).count();
    let error = match late {
        0 if tables.is_empty() && max_lag.is_some() => Some(problem::run::nothing_copied_yet()),
        0 => None,
        _ => Some(problem::run::late(late, tables.len())),
    };
    Ok(Overview {
        status: Status::ok_if(error.is_none()),
        job: job.control_table.to_string(),
        paused: job.pause_when.is_some()
            && Lock::is_taken(&target, LockName::of_pause(&target, &job.control_table)).await?,
        running,
        now,
        tables,
        runs,
        error: error.map(|problem| problem.message(&Place::of(job))),
    })
}

struct Moment<'a> {
    catalog: &'a Catalog,
    published: HashMap<i64, Published>,
    published_loads: ObjectName,
    place: Place,
    has_many_databases: bool,
    now: DateTime<Utc>,
    max_lag: Option<TimeDelta>,
    /// The last run ended without writing its result.
    is_dead: bool,
}

impl Moment<'_> {
    fn table_status(&self, row: &ControlRow, settings: &Settings) -> TableStatus {
        let state = row.state.clone().unwrap_or_default();
        let active = !row.switched_off;
        let has_lost_rows = active && self.has_lost_rows(&state);
        let current_to = row.current_to.filter(|_| !has_lost_rows && (row.state.is_some() || row.damage.is_none()));
        let age = |time: Option<DateTime<Utc>>| time.map(|at| (self.now - at).max(TimeDelta::zero()));
        let view_damage = self.view_damage(row, &state).filter(|_| active && settings.publishes());
        let published = settings.publishes().then(|| {
            let row = self.published.get(&row.id).filter(|_| view_damage.is_none());
            let current_to = row.and_then(|row| Some(row.current_to?.and_utc())).min(current_to);
            PublishedTo {
                load_id: row.and_then(|row| row.load),
                current_to,
                lag_seconds: age(current_to).map(|lag| lag.num_seconds()),
            }
        });
        let lag = age(current_to);
        let worst = age(published.map_or(current_to, |view| view.current_to));
        let last_run = if row.has_waited() { state.watermark().map(|watermark| watermark.end) } else { row.last_run };
        let owes = last_run.iter().flat_map(|&then| state.steps(then)).map(Step::name).filter(|_| active).collect();
        let is_unfinished = row.last_run.is_none_or(|then| !state.is_current(then));
        let database = row.database.clone().filter(|_| self.has_many_databases);
        let place = self.place.table(&row.name).databases(database.clone());
        let (status, error) = match (&row.damage, row.last_outcome.as_deref()) {
            _ if !active && !row.is_half_forgotten() => (Status::Skipped, None),
            (Some(damage), _) => (Status::Failed, Some(damage.message(&place))),
            _ if has_lost_rows => (Status::Failed, Some(problem::run::target_emptied().message(&place))),
            (_, last) if last == Some("interrupted") || self.is_dead && row.is_held && is_unfinished => {
                (Status::Unfinished, Some(problem::run::killed().message(&place)))
            }
            (_, last) if row.last_error.is_some() => (
                last.and_then(|word| word.parse().ok()).unwrap_or(Status::Failed),
                row.last_error.as_deref().map(Message::stored),
            ),
            _ if view_damage.is_some() => (Status::Failed, view_damage.map(|damage| damage.message(&place))),
            _ if row.has_waited() => (Status::Waiting, None),
            _ => (if current_to.is_some() { Status::Ok } else { Status::Skipped }, None),
        };
        let audit = state.audited_to().zip(settings.audit());
        TableStatus {
            database,
            name: row.name.to_string(),
            status,
            period_seconds: settings.every().num_seconds(),
            current_to,
            lag_seconds: lag.map(|lag| lag.num_seconds()),
            published,
            late: active && self.max_lag.is_some_and(|max| worst.is_none_or(|lag| lag > max + settings.every())),
            switched_off: !active,
            rows: state.rows(),
            last_run: None,
            loading: !state.load_ranges().is_empty(),
            comparing: state.is_comparing() || row.reload.is_some(),
            owes,
            audit_percent: audit.map(|_| {
                state.cursor(Sweep::Audit).map_or(100, |(_, compared)| (compared * 100 / state.rows().max(1)).min(99))
            }),
            audit_age_seconds: audit.map(|(since, _)| (self.now - since).num_seconds().max(0)),
            // A run that had the time would have ended the pass.
            audit_overdue: active
                && audit.zip(last_run).is_some_and(|((since, period), last_run)| last_run - since > period),
            error,
            notes: if active { row.notes.clone() } else { Vec::new() },
        }
    }

    /// One line stands for all tables of the database, since no run has got to list them.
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

    /// A login that only monitors may not see the target, which is then taken to be there.
    fn has_lost_rows(&self, state: &State) -> bool {
        let (Ok(name), database) = (state.layout().target.parse(), &self.catalog.database) else { return false };
        let is_empty =
            |table: &crate::catalog::Table| database.dialect.has_exact_catalog() && table.estimated_rows == 0;
        // While deletes are pending, the count still has rows that may be gone by now.
        state.rows() > 0
            && state.pending_deletes().is_empty()
            && self.catalog.table(&name).map_or(database.shows_everything, is_empty)
    }
}
