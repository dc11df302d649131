//! The end of a run: its log, its lock and its report.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::{
    request::RunRequest,
    result::{PATIENCE, RunResult, mark_unpublished, record},
};
use crate::{
    catalog::Catalog,
    control::{Closing, Control, Load, Lock, LockRequest, RunLog, create_tables, refuse_foreign_tables},
    job::Job,
    problem::{Code, Message, OutOfTime, Place},
    report::{Report, RunId, SeenMessage, Status, TableReport},
    server::Server,
    state::ControlRow,
    survey::Servers,
};

/// Writes the log, gives the lock up, and returns the result.
pub(super) async fn close(
    request: RunRequest<'_>,
    servers: &Servers,
    load: &Load,
    lock: Lock,
    result: RunResult,
) -> Report {
    let RunRequest { job, options, .. } = request;
    let RunResult { tables, ready, uncopied, error, source_cost, is_partial, is_written, requests, .. } = result;
    let failure = error.as_ref().filter(|error| !error.is::<OutOfTime>());
    let mut report = Report {
        status: if failure.is_some() { Status::Failed } else { status_of(&tables) },
        run: Some(run_id(request, servers, load)),
        error: failure.map(|error| Message::of(error, &Place::of(job))),
        seconds: 0.0,
        requests: 0,
        bytes: 0,
        source_cost,
        tables,
    };
    let outcome = match report.status {
        Status::Failed if request.stop.is_cancelled() => "interrupted",
        Status::Ok if is_partial => "partial",
        status => status.word(),
    };
    // This is the last round, if the present one is a round that has nothing new to say.
    let repeated_round = options.last_round.as_ref().filter(|last| !report.is_news(&last.seen_messages));
    let closing = Closing {
        outcome,
        source_cost,
        ready: &ready,
        uncopied: &uncopied,
        replaces: repeated_round.and_then(|last| last.quiet_load),
        is_cut_off: is_written && error.is_some(),
    };
    let unwritten: &mut [TableReport] = if is_written { &mut [] } else { &mut report.tables };
    if let Err(unrecorded) = write_log(request, &servers.target, load, unwritten, &closing, error.as_ref()).await {
        mark_unpublished(unwritten);
        report.status = Status::Failed;
        report.error.get_or_insert(Message::of(&unrecorded, &Place::of(job)));
    } else if error.is_none() && repeated_round.is_none() {
        prune_log(job, &servers.target).await;
    }
    if job.limits.round.is_some() {
        tokio::time::timeout(PATIENCE, lock.release()).await.ok();
    }
    Report {
        seconds: request.started.elapsed().as_secs_f64(),
        requests: servers.requests() + requests,
        bytes: servers.bytes(),
        ..report
    }
}

fn run_id(RunRequest { job, options, .. }: RunRequest<'_>, servers: &Servers, load: &Load) -> RunId {
    let describe = |server: &Server| format!("{} on {}", server.endpoint().database, server.endpoint().address);
    let source = match &job.databases {
        Some(databases) => format!("{} on {}", databases.summary(), job.source.address),
        None => describe(&servers.source),
    };
    RunId {
        job: options.job_file.clone(),
        source,
        target: describe(&servers.target),
        started: load.began,
        load_id: load.id,
    }
}

/// Closes the load, with the results of these tables. `error` is what has stopped the work, if anything has.
async fn write_log(
    request: RunRequest<'_>,
    target: &Server,
    load: &Load,
    tables: &[TableReport],
    closing: &Closing<'_>,
    error: Option<&anyhow::Error>,
) -> Result<()> {
    let control = Control::of(request.job);
    let log = RunLog(&control);
    let outcomes = tables.iter().map(|table| table.outcome(request.known_messages())).collect_vec();
    record(request, error, || log.close(target, load, &outcomes, closing)).await
}

/// A failure or a timeout here does not fail the run, since a later run prunes what is left.
async fn prune_log(job: &Job, target: &Server) {
    let Some(retention) = job.limits.log_retention else { return };
    let control = Control::of(job);
    let log = RunLog(&control);
    if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(3), log.prune_log(target, retention)).await {
        tracing::error!("cannot prune the log: {error:#}");
    }
}

fn status_of(tables: &[TableReport]) -> Status {
    if tables.iter().any(|table| table.error.is_some() && table.status != Status::Unfinished) {
        Status::Failed
    } else if tables.iter().any(|table| table.status == Status::Unfinished) {
        Status::Unfinished
    } else {
        Status::Ok
    }
}

/// Writes down a run that never got to its tables, so that `status` does not show the one before it.
pub(super) async fn record_failure(request: RunRequest<'_>, target: &Server, error: &anyhow::Error) {
    let RunRequest { job, options, .. } = request;
    let control = Control::of(job);
    let message = Message::of(error, &Place::of(job));
    let record = async {
        let _lock = Lock::acquire(target, &control, LockRequest::new("run", Duration::ZERO)).await?;
        let catalog = Catalog::read_schemas(target, &[job.control_table.schema.clone()].into()).await?;
        refuse_foreign_tables(&control, &catalog)?;
        let rows = control.peek(target, &catalog).await?;
        let is_named =
            |row: &ControlRow| options.only.is_empty() || options.only.iter().any(|name| name.matches(&row.name));
        let is_due = |row: &&ControlRow| {
            !row.switched_off && job.covers(row.database.as_deref(), &row.name).is_some() && is_named(row)
        };
        let due = rows.iter().filter(is_due).collect_vec();
        // A mistake that concerns no table of the job leaves nothing behind.
        if message.code.is_bad_input() && due.is_empty() {
            return Ok(());
        }
        create_tables(&control, target, &catalog).await?;
        RunLog(&control).record_failure(target, &catalog, &due, &message).await
    };
    let is_known = request.known_messages().is_some_and(|known| known.contains(&SeenMessage::of_run(error)));
    if message.code != Code::JobBusy
        && !is_known
        && let Ok(Err(error)) = tokio::time::timeout(PATIENCE, record).await
    {
        tracing::debug!("cannot record the run: {error:#}");
    }
}
