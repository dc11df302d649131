//! Counts how often the time limit cuts off a step that cannot be split. Such a step fails in the end with a message,
//! instead of being begun and cut off in every run.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::context::Run;
use crate::{
    problem::{self, OutOfTime, Problem},
    report::Status,
    state::{CutOffs, Indivisible},
};

/// Does `work`, unless earlier runs have shown that it does not fit into this one.
pub async fn attempt<T>(
    run: &Run,
    table: usize,
    step: Indivisible,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let earlier = earlier_cut_offs(run, table);
    let table_run = &run.tables[table];
    if let Some(earlier) = earlier
        && let Some(limit) = run.time_limit()
    {
        ensure!(!earlier.rule_out(step, run.start(), limit), too_long(step, limit));
    }
    table_run.tally().indivisible = run.has_most_of_its_time().then_some(step);
    let done = work.await;
    // Work that is cut off is usually dropped, and never gets here.
    if !done.as_ref().is_err_and(|error| error.is::<OutOfTime>()) {
        table_run.tally().indivisible = None;
    }
    if done.is_ok() && earlier.is_some() {
        forget_cut_offs(run, table).await?;
    }
    done
}

/// Notes that the step has committed a part of its work after all, so that being cut off does not count against it.
pub async fn note_progress(run: &Run, table: usize) -> Result<()> {
    let was_under_way = run.tables[table].tally().indivisible.take().is_some();
    if was_under_way && earlier_cut_offs(run, table).is_some() {
        forget_cut_offs(run, table).await?;
    }
    Ok(())
}

async fn forget_cut_offs(run: &Run, table: usize) -> Result<()> {
    if let Some(fence) = &run.tables[table].fence {
        run.servers.target.connect().await?.execute(fence.save_cut_offs(None)).await?;
    }
    Ok(())
}

/// Counts the steps that the run's time limit has cut off, and fails the tables for which that was the last attempt.
pub async fn count_cut_offs(run: &Run) -> Result<()> {
    let Some(limit) = run.time_limit() else { return Ok(()) };
    for (i, table) in run.tables.iter().enumerate() {
        let Some(step) = table.tally().indivisible else { continue };
        let Some(fence) = &table.fence else { continue };
        let cut_offs = CutOffs::with_one_more(earlier_cut_offs(run, i), step, run.start(), limit);
        run.servers.target.connect().await?.execute(fence.save_cut_offs(Some(&cut_offs))).await?;
        if cut_offs.rule_out(step, run.start(), limit) {
            table.end(Status::Failed, too_long(step, limit).message(&run.place_of(i)));
        }
    }
    Ok(())
}

fn earlier_cut_offs(run: &Run, table: usize) -> Option<CutOffs> {
    run.survey.rows.find(&run.planned(table).name)?.cut_offs
}

fn too_long(step: Indivisible, limit: Duration) -> Problem {
    match step {
        Indivisible::Reconcile => problem::run::change_too_long(limit),
        Indivisible::Replace => problem::run::replacing_too_long(limit),
        Indivisible::Scan => problem::run::scan_too_long(limit),
        Indivisible::Tail => problem::run::tail_too_long(limit),
    }
}
