//! The end of a run: its log, its lock and its report.

use std::time::Duration;

use itertools::Itertools;

use super::{
    request::RunRequest,
    result::{PATIENCE, RunResult, record},
};
use crate::{
    catalog::Catalog,
    control::{Asker, Closing, Control, Load, Lock, RunLog, create_tables, refuse_foreign_tables},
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
    let database = |server: &Server| format!("{} on {}", server.endpoint().database, server.endpoint().address);
    let source = job.databases.as_ref().map(|databases| format!("{} on {}", databases.summary(), job.source.address));
    let mut report = Report {
        status: if failure.is_some() { Status::Failed } else { status_of(&tables) },
        run: Some(RunId {
            job: options.job_file.clone(),
            source: source.unwrap_or_else(|| database(&servers.source)),
            target: database(&servers.target),
            started: load.began,
            load_id: load.id,
        }),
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
    let quiet_after = options.last_round.as_ref().filter(|last| !report.is_news(&last.seen_messages));
    let closing = Closing {
        outcome,
        source_cost,
        ready: &ready,
        uncopied: &uncopied,
        replaces: quiet_after.and_then(|last| last.quiet_load),
        is_cut_off: is_written && error.is_some(),
    };
    let control = Control::of(job);
    let target = &servers.target;
    let unwritten = report.tables.iter().filter(|_| !is_written);
    let log = RunLog(&control);
    let outcomes = unwritten.map(|table| table.outcome(request.known_messages())).collect_vec();
    if let Err(unrecorded) = record(request, error.as_ref(), || log.close(target, load, &outcomes, &closing)).await {
        (report.status, report.error) =
            (Status::Failed, report.error.or(Some(Message::of(&unrecorded, &Place::of(job)))));
        report
            .tables
            .iter_mut()
            .filter(|_| !is_written)
            .for_each(|table| table.published = table.published.and(Some(false)));
    } else if let Some(retention) = job.limits.log_retention.filter(|_| error.is_none() && quiet_after.is_none())
        && let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(3), log.prune_log(target, retention)).await
    {
        // What is left goes with a later run.
        tracing::error!("cannot prune the log: {error:#}");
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

fn status_of(tables: &[TableReport]) -> Status {
    match tables.iter().any(|table| table.error.is_some() && table.status != Status::Unfinished) {
        true => Status::Failed,
        false if tables.iter().any(|table| table.status == Status::Unfinished) => Status::Unfinished,
        false => Status::Ok,
    }
}

/// Writes down a run that never got to its tables, so that `status` does not show the one before it.
pub(super) async fn record_failure(
    request @ RunRequest { job, options, .. }: RunRequest<'_>,
    target: &Server,
    error: &anyhow::Error,
) {
    let control = Control::of(job);
    let message = Message::of(error, &Place::of(job));
    let record = async {
        let _lock = Lock::acquire(target, &control, Asker::new("run", Duration::ZERO)).await?;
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
