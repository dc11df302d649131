//! Hands the schedule's tasks to the workers, until all are done or the time is up.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::OptionFuture;
use itertools::izip;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use crate::{
    problem::{self, OutOfTime},
    report::{Status, TableReport},
    server::Activity,
    state::{Entry, Relations, Schedule, Task, Work},
    steps::{Reconciliation, Run, TableProgress, retry},
};

/// Under `run --every`, each kind of work on a table gets the round's period, and at least this.
const SHORTEST_SLICE: Duration = Duration::from_secs(1);

pub(super) fn schedule(run: &Run, progress: &[Option<TableProgress>]) -> Schedule {
    let tables = izip!(&run.survey.plan.tables, &run.tables, progress.iter().map(Option::as_ref));
    let entries = tables.map(|(planned, table, progress)| Entry {
        relations: planned.relations.clone(),
        state: progress.map(|progress| progress.state.clone()),
        has_failed: progress.is_none() && !planned.is_switched_off(),
        waits: progress.is_some_and(|progress| progress.waits),
        has_slow_change: progress
            .and_then(|progress| progress.reconciliation.as_ref())
            .is_some_and(Reconciliation::reads_every_row),
        is_shown: run.survey.is_shown(planned),
        passed_over: table.passed_over.clone(),
        waiting_since: run.survey.rows.find(&planned.name).and_then(|row| row.current_to.max(row.last_turn)),
    });
    Schedule::new(entries.collect(), run.start())
}

/// What a worker hands back at the end of its turn.
struct Turn {
    task: Task,
    result: Result<()>,
    progress: TableProgress,
    /// The task has used up the time that it may take in this round.
    has_had_its_slice: bool,
}

/// A worker takes its table's progress out of `idle` for the length of a turn.
pub(super) async fn work_through(
    run: &Arc<Run>,
    schedule: &mut Schedule,
    mut idle: Vec<Option<TableProgress>>,
) -> Result<()> {
    let mut workers = JoinSet::new();
    loop {
        end_skipped_tables(run, schedule);
        while workers.len() < run.limits.workers
            && run.check_time().is_ok()
            && !run.pause.holds()
            && let Some(task) = schedule.next()
        {
            let progress = idle[task.table].take().expect("a table has one turn at a time");
            let activity = Activity::begin("start").on_table(&run.planned(task.table).name);
            workers.spawn(activity.during(take_turn(run.clone(), progress, task)).in_current_span());
        }
        if workers.is_empty() && run.pause.holds() && !schedule.is_done() && run.check_time().is_ok() {
            let deadline = OptionFuture::from(run.deadline.map(sleep_until));
            tokio::select! {
                () = run.pause.ended() => continue,
                Some(()) = deadline => continue,
            }
        }
        let Some(ended) = workers.join_next().await else {
            // Resolving a conflict may have written to any table of a family, so any waiting table may be needed.
            wake_needed(run, schedule, 0..run.tables.len());
            // The pause may have ended since no task was handed out.
            if schedule.is_done() || run.check_time().is_err() {
                return Ok(run.check_time()?);
            }
            continue;
        };
        end_turn(run, schedule, &mut idle, ended?)?;
    }
}

/// Ends the tables that the schedule has skipped, because a parent that they need was not copied.
fn end_skipped_tables(run: &Run, schedule: &mut Schedule) {
    for (table, parent) in schedule.skipped.drain(..) {
        let why = problem::run::parent_not_copied(&run.planned(parent).name).message(&run.place_of(table));
        let is_put_off = run.tables[parent].tally().status == Status::Unfinished;
        run.tables[table].end(if is_put_off { Status::Unfinished } else { Status::Skipped }, why);
    }
}

async fn take_turn(run: Arc<Run>, mut progress: TableProgress, task: Task) -> Turn {
    let slice_ends = slice(&run, &progress, task).map(|slice| Instant::now() + slice);
    let result = work(&run, &mut progress, task, slice_ends).await;
    Turn { task, result, progress, has_had_its_slice: slice_ends.is_some_and(|at| Instant::now() >= at) }
}

/// Puts the table's progress back into `idle`, and tells the schedule how the turn went.
fn end_turn(run: &Run, schedule: &mut Schedule, idle: &mut [Option<TableProgress>], turn: Turn) -> Result<()> {
    let Turn { task, result, progress, has_had_its_slice } = turn;
    let state = &idle[task.table].insert(progress).state;
    let has_failed = result.as_ref().is_err_and(|error| !error.is::<OutOfTime>());
    if let Err(error) = result {
        retry::fail(run, task.table, error)?;
    }
    if has_had_its_slice && state.next(task.work, run.start()).is_some() {
        schedule.rest(task);
    }
    let Relations { references, referenced_by, .. } = &run.planned(task.table).relations;
    wake_needed(run, schedule, references.iter().chain(referenced_by).copied());
    schedule.ended(task, if has_failed { None } else { Some(state.clone()) });
    Ok(())
}

/// Returns how long a task may take in a round of `run --every`. Under `snapshot` only a round that makes every table
/// current can publish, so the work that it needs for that goes on to its end.
fn slice(run: &Run, progress: &TableProgress, task: Task) -> Option<Duration> {
    let can_wait = matches!(task.work, Work::Audit | Work::Build | Work::Prune) || !run.servers.source.holds_snapshot();
    // A first load has no view to hold back yet.
    let is_first_load = !progress.state.is_loaded();
    let period = run.limits.round?;
    (can_wait || is_first_load).then_some(period.max(SHORTEST_SLICE))
}

/// Wakes those of these tables that are waiting for their `every`, and that the run has come to need.
pub(super) fn wake_needed(run: &Run, schedule: &mut Schedule, tables: impl Iterator<Item = usize>) {
    for i in tables {
        if schedule.waits(i) && is_needed(run, i) {
            schedule.wake(i);
        }
    }
}

/// Says whether the table may have parents of rows that the run has written, or children of rows that it has deleted.
pub(super) fn is_needed(run: &Run, table: usize) -> bool {
    let Relations { references, referenced_by, .. } = &run.planned(table).relations;
    let has_written = |&i: &usize| run.tables[i].tally().has_written();
    let has_lost_rows = |&i: &usize| run.tables[i].tally().lost > 0;
    referenced_by.iter().chain([&table]).any(has_written) || references.iter().chain([&table]).any(has_lost_rows)
}

/// Carries out one task, shows it on the terminal, and logs the table's rows if the task has made it current.
async fn work(run: &Arc<Run>, progress: &mut TableProgress, task: Task, slice_ends: Option<Instant>) -> Result<()> {
    let table = &run.tables[task.table];
    let started = Instant::now();
    let was_current = table.tally().status == Status::Ok;
    table.bar.show(&run.options.terminal);
    let result = retry::take_turn(run, progress, task, slice_ends).await;
    table.bar.clear();
    table.tally().seconds += started.elapsed().as_secs_f64();

    let report = table.report(run.planned(task.table));
    if report.status == Status::Ok && !was_current && (!run.is_terse || report.has_written()) {
        let TableReport { name, read, inserted, updated, deleted, seconds, .. } = report;
        tracing::info!(
            "{name}: read {read}, inserted {inserted}, updated {updated}, deleted {deleted}, in {seconds:.1}s"
        );
    }
    result
}
