//! The two ends of a run: taking over the control rows, and writing down how it went.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;
use tokio::{sync::Semaphore, time::Instant};

use super::context::{Options, OutOfTime, Run, TableRun};
use crate::{
    catalog::Catalog,
    control::{Busy, Control, Fence, Lock, Outcome, Readiness, RunLog, check_layouts, create_tables},
    job::{Invalid, Job},
    plan::{Hazard, Planned},
    report::{Report, RunId, Status, TableReport},
    server::{Error, Pause, Server, retrying},
    sql::Side,
    state::{ControlRow, Schedule},
    survey::{Servers, Survey},
};

/// After a signal, or a server that has gone, nobody should have to wait longer for the log.
const PATIENCE: Duration = Duration::from_secs(5);

/// Takes the job's lock.
pub(super) async fn initialize(job: &Job, has_reached_target: &AtomicBool) -> Result<(Servers, Lock)> {
    tracing::debug!("initialize");
    let servers = Servers::new(job);
    let lock = async {
        let lock = Lock::acquire(&servers.target, &job.control_table).await;
        lock.inspect(|_| has_reached_target.store(true, Ordering::Relaxed))
    };
    // The three logins overlap; the other two connections wait in their pools.
    let (lock, source, target) = tokio::join!(lock, servers.source.connect(), servers.target.connect());
    let (mut lock, ..) = (lock?, source?, target?);
    if job.anywhere(|settings| !settings.constants.is_empty()) {
        // A job that shares its targets has to see them as the last one left them.
        lock.begin_claiming(&servers.target).await?;
    }
    Ok((servers, lock))
}

/// Makes the plan, and puts the run's token into the control rows of its tables.
pub(super) async fn select(
    job: &Job,
    options: &Options,
    servers: Servers,
    pause: Pause,
    lock: &mut Lock,
    deadline: Option<Instant>,
) -> Result<Run> {
    tracing::debug!("select workload");
    let (mut survey, target) = (Survey::take(job, &servers, &options.only).await?, &servers.target);
    if !lock.is_claiming() && survey.plan.changes_targets() {
        // Two jobs may have found the same target free.
        lock.begin_claiming(target).await?;
        survey = Survey::take(job, &servers, &options.only).await?;
    }
    let control = survey.control.clone();
    create_tables(&control, target, &survey.target).await?;
    // The signal has to say so when a history is switched off.
    let [progress, _] = Readiness(&control).objects();
    let had_loads =
        survey.rows.iter().flat_map(|row| &row.state).any(|state| state.layout().shape.any_load_column().is_some());
    let signals_readiness = job.marks_loads() || had_loads && survey.target.table(&progress).is_some();
    if signals_readiness {
        Readiness(&control).create(target, &survey.target).await?;
    }
    survey.register(target).await?;

    let mut claimed = Vec::new();
    for table in &survey.plan.tables {
        // A damaged row, or one of another source, stays as it is, and its table is refused.
        let row = survey.rows.find(&table.name).filter(|row| !row.switched_off && row.damage.is_none());
        if let Some(row) = row.filter(|row| options.allow_new_source && !row.belongs_to(&survey.identity)) {
            let accepted = row.reload.iter().flatten().cloned().chain([Hazard::Restored.name()]).collect_vec();
            control.ask_for_reload(target, row, &accepted).await?;
        }
        claimed.push(row.filter(|row| options.allow_new_source || row.belongs_to(&survey.identity)));
    }
    let from = claimed.iter().flatten().filter_map(|row| row.processed_to).min();
    let load = RunLog(&control).open(target, &survey.target, from, survey.clock.now).await?;
    let ids = claimed.iter().flatten().map(|row| row.id).collect_vec();
    control.claim(target, &ids, &load, survey.clock.now.naive_local(), &survey.identity).await?;
    let fence = |row: &ControlRow| Fence::new(&control, row.id, &load.token, signals_readiness);
    let tables = survey
        .plan
        .tables
        .iter()
        .zip(&claimed)
        .map(|(planned, &row)| TableRun::new(planned, row, row.map(fence)))
        .collect();
    // Only now can no earlier run change them any more.
    survey.rows = control.read(target).await?;

    if job.snapshot && survey.source.database.allows_snapshot {
        // The watermark was read before this, so the next run misses nothing that the snapshot does not show.
        servers.source.hold_snapshot().await?;
    }
    let runnable = survey.plan.tables.iter().enumerate().filter(|(_, table)| table.plan().is_some());
    Ok(Run {
        options: options.clone(),
        limits: job.limits,
        deadline,
        signals_readiness,
        by_target: runnable.map(|(i, table)| (table.target.clone(), i)).collect(),
        families: survey.plan.tables.iter().map(|table| (table.family, Default::default())).collect(),
        streams: Semaphore::new(job.limits.workers),
        servers,
        pause,
        survey,
        load,
        tables,
    })
}

/// Writes down a run that never got to its tables, so that `status` does not show the one before it.
pub(super) async fn record_failure(job: &Job, options: &Options, error: &anyhow::Error) {
    let (target, control) = (Server::new(&job.target, Side::Target, &job.limits), Control::new(&job.control_table));
    let record = async {
        let _lock = Lock::acquire(&target, &job.control_table).await?;
        let catalog = Catalog::read(&target).await?;
        check_layouts(&control, &catalog)?;
        let rows = control.peek(&target, &catalog).await?;
        let is_named =
            |row: &ControlRow| options.only.is_empty() || options.only.iter().any(|name| name.matches(&row.name));
        let is_due = |row: &&ControlRow| !row.switched_off && job.settings_of(&row.name).is_some() && is_named(row);
        let due = rows.iter().filter(is_due).collect_vec();
        // A mistake that concerns no table of the job leaves nothing behind.
        if error.is::<Invalid>() && due.is_empty() {
            return Ok(());
        }
        create_tables(&control, &target, &catalog).await?;
        RunLog(&control).record_failure(&target, &catalog, &due, &format!("{error:#}"), error.is::<OutOfTime>()).await
    };
    if !error.is::<Busy>()
        && let Ok(Err(error)) = tokio::time::timeout(PATIENCE, record).await
    {
        tracing::debug!("cannot record the run: {error:#}");
    }
}

/// All views move together, or none. Only a run that has ended well shows one moment of the source.
fn may_publish(run: &Run, schedule: &Schedule, status: Status) -> bool {
    let plan = &run.survey.plan;
    let published = plan.tables.iter().positions(Planned::is_published).collect_vec();
    let is_one_moment = plan.runnable().any(|(_, plan)| plan.is_one_moment);
    published.len() == plan.published_in_job
        && published.iter().all(|&i| schedule.may_publish(i))
        && (status == Status::Ok || !is_one_moment)
}

/// Writes the log, and returns the result.
pub(super) async fn finish(
    run: &Run,
    schedule: Option<&Schedule>,
    ended: Result<()>,
    interrupted: bool,
    started: Instant,
) -> Report {
    let mut tables = run.tables.iter().map(TableRun::result).collect_vec();
    let out_of_time = ended.as_ref().is_err_and(|error| error.is::<OutOfTime>());
    for table in tables.iter_mut().filter(|table| table.status == Status::Unfinished) {
        (table.status, table.error) = match out_of_time {
            true => (Status::Unfinished, ended.as_ref().err().map(|error| format!("{error:#}"))),
            false if interrupted => {
                (Status::Unfinished, Some("a signal stopped the run before this table was done".to_owned()))
            }
            false => (Status::Skipped, Some("the run stopped before this table was done".to_owned())),
        };
    }
    let is_bad = |table: &TableReport| table.error.is_some() && table.status != Status::Unfinished;
    let status = match tables.iter().any(is_bad) || ended.is_err() && !out_of_time {
        true => Status::Failed,
        false if tables.iter().any(|table| table.status == Status::Unfinished) => Status::Unfinished,
        false => Status::Ok,
    };
    let outcome = match status {
        Status::Failed if interrupted => "interrupted",
        Status::Ok if tables.len() < run.survey.plan.tables_in_job => "partial",
        status => status.word(),
    };
    let is_published =
        (ended.is_ok() || out_of_time) && schedule.is_some_and(|schedule| may_publish(run, schedule, status));
    for (report, planned) in tables.iter_mut().zip(&run.survey.plan.tables) {
        report.published = planned.is_published().then_some(is_published);
    }
    let outcomes = tables.iter().zip(&run.tables).map(|(report, table)| {
        // A pass that spans runs moves the table's time, although no run makes it current.
        let has_moved = report.status == Status::Ok || report.status == Status::Unfinished && table.has_moved_on();
        let (is_ready, is_published) = (run.signals_readiness && has_moved, report.published == Some(true));
        Outcome { is_ready, is_published, ..report.outcome(table.fence.as_ref().map(Fence::id)) }
    });
    let outcomes = outcomes.collect_vec();

    let retries = if ended.is_ok() || out_of_time { run.limits.retries } else { 0 };
    let patience = if ended.is_ok() { run.limits.timeout } else { PATIENCE };
    let receipt = run.servers.source.receipt().await;
    let history = RunLog(&run.survey.control);
    let record =
        retrying(retries, "history", || history.close(&run.servers.target, &run.load, &outcomes, outcome, receipt));
    let recorded = tokio::time::timeout(patience, record).await.unwrap_or(Err(Error::Silent(patience).into()));
    let ended = if out_of_time { Ok(()) } else { ended };
    let error = ended.and(recorded.map_err(|error| error.context("cannot write the history"))).err();
    if let Some(retention) = run.limits.log_retention.filter(|_| error.is_none() && !out_of_time)
        && let Ok(Err(error)) =
            tokio::time::timeout(Duration::from_secs(3), history.prune_log(&run.servers.target, retention)).await
    {
        // What is left goes with a later run.
        tracing::error!("cannot prune the log: {error:#}");
    }
    let database = |server: &Server| format!("{} on {}", server.endpoint().database, server.endpoint().address);
    Report {
        status: if error.is_some() { Status::Failed } else { status },
        run: Some(RunId {
            job: run.options.job_file.clone(),
            source: database(&run.servers.source),
            target: database(&run.servers.target),
            started: run.start(),
            load_id: run.load.id,
        }),
        receipt,
        bytes: run.servers.bytes(),
        error: error.map(|error| format!("{error:#}")),
        seconds: started.elapsed().as_secs_f64(),
        requests: run.servers.requests(),
        tables,
    }
}
