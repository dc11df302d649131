//! Hands the schedule's tasks to the workers, until all are done or the time is up.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    attempt::Fallbacks,
    context::{OutOfTime, Run},
    retry, table,
};
use crate::{
    report::Status,
    state::{Entry, Schedule, Task, Work},
};

pub(super) fn schedule(run: &Run) -> Schedule {
    let entries = run.survey.plan.tables.iter().zip(&run.tables).map(|(planned, table)| Entry {
        relations: planned.relations.clone(),
        state: table.destination().map(|_| table.state().clone()),
        has_failed: table.destination().is_none() && !planned.is_switched_off(),
        passed_over: table.passed_over.clone(),
        waiting_since: run.survey.rows.find(&planned.name).and_then(|row| row.current_to.max(row.last_turn)),
    });
    Schedule::new(entries.collect(), run.start())
}

pub(super) async fn work_through(run: &Arc<Run>, schedule: &mut Schedule) -> Result<()> {
    let (mut fallbacks, mut workers) = (vec![Fallbacks::default(); run.tables.len()], JoinSet::new());
    loop {
        for (table, parent) in schedule.skipped.drain(..) {
            let why = format!("it depends on {}, which was not copied", run.planned(parent).name);
            run.tables[table].end(Status::Skipped, Some(why));
        }
        while workers.len() < run.limits.workers
            && run.check_time().is_ok()
            && !run.pause.holds()
            && let Some(task) = schedule.next()
        {
            let (run, mut fallbacks) = (run.clone(), fallbacks[task.table]);
            workers.spawn(async move { (task, work(&run, task, &mut fallbacks).await, fallbacks) });
        }
        if workers.is_empty() && run.pause.holds() && !schedule.is_done() && run.check_time().is_ok() {
            let deadline = OptionFuture::from(run.deadline.map(sleep_until));
            tokio::select! {
                () = run.pause.ended() => continue,
                Some(()) = deadline => continue,
            }
        }
        let Some(ended) = workers.join_next().await else {
            // The pause may have ended since no task was handed out.
            if schedule.is_done() || run.check_time().is_err() {
                return Ok(run.check_time()?);
            }
            continue;
        };
        let (task, result, used) = ended?;
        fallbacks[task.table] = used;
        let goes_on = result.as_ref().err().is_none_or(|error| error.is::<OutOfTime>());
        result.or_else(|error| retry::fail(run, task.table, error))?;
        schedule.ended(task, goes_on.then(|| run.tables[task.table].state().clone()));
    }
}

async fn work(run: &Arc<Run>, task: Task, fallbacks: &mut Fallbacks) -> Result<()> {
    let (table, started) = (&run.tables[task.table], Instant::now());
    let was_current = table.result().status == Status::Ok;
    // A conflict in one task says nothing about the next. Deletes meet them often, and are few.
    fallbacks.resolves_conflicts = matches!(task.work, Work::Deletes | Work::CatchUp);
    table.progress.show(&run.options.progress);
    let result = retry::with_fallbacks(run, task.table, fallbacks, |attempt| table::work(attempt, task)).await;
    table.progress.clear();
    table.report(|report| {
        report.seconds += started.elapsed().as_secs_f64();
        if report.status == Status::Ok && !was_current {
            let (name, read, inserted, updated, deleted) =
                (&report.name, report.read, report.inserted, report.updated, report.deleted);
            tracing::info!(
                "{name}: read {read}, inserted {inserted}, updated {updated}, deleted {deleted}, in {:.1}s",
                report.seconds
            );
        }
    });
    result
}
