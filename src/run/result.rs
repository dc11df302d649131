//! How a run went, in one database or in all.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;

use super::{request::RunRequest, workers};
use crate::{
    control::{Ready, Uncopied},
    plan::Planned,
    problem::{self, Message, OutOfTime},
    report::{Status, TableReport},
    server::{Error, SourceCost, retrying},
    sql::ObjectName,
    state::Schedule,
    steps::{Run, indivisible},
};

/// The longest wait for the log after an error. The user may have sent a signal, or the server may be gone.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// What the run did in one database, or in all.
#[derive(Default)]
pub(super) struct RunResult {
    pub tables: Vec<TableReport>,
    /// The tables for which `LoadReady` may move.
    pub ready: Vec<Ready>,
    /// The shared targets that still lack the rows of some database.
    pub uncopied: Vec<Uncopied>,
    /// The error that has stopped the work before its end.
    pub error: Option<anyhow::Error>,
    /// The command line has named only some tables or databases.
    pub is_partial: bool,
    /// The tables' results are in the log already.
    pub is_written: bool,
    pub source_cost: SourceCost,
    /// The number of requests to the source databases.
    pub requests: u64,
    /// Others have changed these targets, or are doing so. Their tables have to be planned again.
    pub put_off: Vec<ObjectName>,
}

impl RunResult {
    pub async fn of(request: RunRequest<'_>, run: &Run, mut schedule: Option<Schedule>, ended: Result<()>) -> Self {
        let mut error = ended.err();
        if error.as_ref().is_some_and(|error| error.is::<OutOfTime>())
            && let Err(unrecorded) = record(request, error.as_ref(), || indivisible::count_cut_offs(run)).await
        {
            error = Some(unrecorded);
        }
        if let Some(schedule) = &mut schedule {
            settle_waiting_tables(run, schedule);
        }
        explain_unfinished_tables(request, run, error.as_ref());
        let may_publish = error.as_ref().is_none_or(|error| error.is::<OutOfTime>());
        let moving = match &schedule {
            Some(schedule) if may_publish => views_that_move(request, run, schedule),
            _ => HashSet::new(),
        };

        let plan = &run.survey.plan;
        let mut result = Self { error, is_partial: plan.tables.len() < plan.tables_in_job, ..Self::default() };
        for (i, (planned, table)) in plan.tables.iter().zip(&run.tables).enumerate() {
            let mut report = table.report(planned);
            let tally = table.tally();
            if planned.is_published() && tally.status != Status::Waiting {
                report.published = Some(moving.contains(&i));
            }
            // An unfinished table may still be current to a later time than before, since a compare can span runs.
            let has_moved = tally.status.is_done() || tally.status == Status::Unfinished && tally.has_moved_on;
            if has_moved
                && run.signals_readiness
                && let Some(fence) = &table.fence
            {
                result.ready.push(Ready { control_id: fence.id(), target: planned.target.to_string() });
            }
            if tally.needs_another_pass {
                result.put_off.push(planned.target.clone());
            }
            result.tables.push(report);
        }
        result.source_cost = run.servers.source.source_cost().await;
        result
    }

    /// Adds what an earlier pass over the same database has done.
    pub fn after(mut self, earlier: Self) -> Self {
        if self.tables.is_empty() {
            return Self {
                error: self.error,
                put_off: Vec::new(),
                requests: self.requests + earlier.requests,
                ..earlier
            };
        }
        let mut by_name: HashMap<_, _> = earlier.tables.into_iter().map(|table| (table.name.clone(), table)).collect();
        for table in &mut self.tables {
            if let Some(earlier) = by_name.remove(&table.name) {
                table.add(earlier);
            }
        }
        self.source_cost += earlier.source_cost;
        self.requests += earlier.requests;
        self
    }

    /// Adds the result of another database.
    pub fn add(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.ready.extend(other.ready);
        self.is_partial |= other.is_partial;
        self.source_cost += other.source_cost;
        self.requests += other.requests;
    }
}

/// A view moves only when its table's result is written. This corrects the reports of tables for which that has failed.
pub(super) fn mark_unpublished(tables: &mut [TableReport]) {
    for table in tables {
        if table.published.is_some() {
            table.published = Some(false);
        }
    }
}

/// Sets the final status of the tables that have an `every`. Such a table is `Waiting` if the run had no need of it. It
/// is `Unfinished` if related tables came to need it, and the run did not get to that.
fn settle_waiting_tables(run: &Run, schedule: &mut Schedule) {
    workers::wake_needed(run, schedule, 0..run.tables.len());
    for (i, table) in run.tables.iter().enumerate() {
        // A table with `every` would leave its children without their parents until its next turn.
        let is_behind =
            !run.planned(i).settings.every().is_zero() && !schedule.has_caught_up(i) && workers::is_needed(run, i);
        let mut tally = table.tally();
        tally.status = match tally.status {
            Status::Unfinished if schedule.waits(i) => Status::Waiting,
            Status::Ok if is_behind => Status::Unfinished,
            status => status,
        };
    }
}

/// Gives each unfinished table a reason. `error` is what has ended the work on the database, if anything has.
fn explain_unfinished_tables(request: RunRequest<'_>, run: &Run, error: Option<&anyhow::Error>) {
    let (status, why) = match error {
        Some(error) if error.is::<OutOfTime>() => (Status::Unfinished, Message::of(error, &run.place)),
        _ if request.stop.is_cancelled() => {
            (Status::Unfinished, problem::run::signal_before_table().message(&run.place))
        }
        None if run.limits.round.is_some() => (Status::Unfinished, problem::run::round_is_over().message(&run.place)),
        // The other databases go on, so the run has no error of its own to show.
        Some(error) if request.job.databases.is_some() => (Status::Failed, Message::of(error, &run.place)),
        _ => (Status::Skipped, problem::run::stopped_before_table().message(&run.place)),
    };
    for table in &run.tables {
        let mut tally = table.tally();
        if tally.status == Status::Unfinished && tally.error.is_none() {
            tally.status = status;
            tally.error = Some(why.clone());
        }
    }
}

/// Returns the tables whose views move to this load. All views that show a load move together, or none does. A view
/// that has never shown a load holds back no other, and joins the others when its table is ready.
fn views_that_move(request: RunRequest<'_>, run: &Run, schedule: &Schedule) -> HashSet<usize> {
    let plan = &run.survey.plan;
    let published = plan.tables.iter().positions(Planned::is_published).collect_vec();
    // Under `snapshot` all tables have to show the same moment of the source, which a table with an error does not.
    let is_of_the_moment = |i: usize| !request.job.snapshot || run.tables[i].tally().error.is_none();
    let is_ready = |i: usize| is_of_the_moment(i) && (!plan.tables[i].is_published() || schedule.may_publish(i));
    let is_new_view = |i: usize| plan.tables[i].is_published() && !run.survey.is_shown(&plan.tables[i]);
    if published.len() == plan.published_in_job && (0..run.tables.len()).all(|i| is_ready(i) || is_new_view(i)) {
        published.into_iter().filter(|&i| is_ready(i)).collect()
    } else {
        HashSet::new()
    }
}

/// Writes to the log. If an `error` has stopped the work, the write gets only a short time. It then gets no retry
/// either, unless that error is the time limit.
pub(super) async fn record<T, F: Future<Output = Result<T>>>(
    request: RunRequest<'_>,
    error: Option<&anyhow::Error>,
    write: impl FnMut() -> F,
) -> Result<T> {
    let limits = request.job.limits;
    let retries = if error.is_none_or(|error| error.is::<OutOfTime>()) { limits.retries } else { 0 };
    let patience = if error.is_none() { limits.timeout } else { PATIENCE };
    let recorded = tokio::time::timeout(patience, retrying(retries, "history", write)).await;
    recorded
        .unwrap_or(Err(Error::Silent(patience).into()))
        .map_err(|error| error.context("cannot record the run's result"))
}
