//! Most small tables have not changed. They are summed up many at a time, which takes three requests
//! for all of them, and those that are equal need no step of their own.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::time::Instant;

use crate::{
    compare::Sums,
    job::Mode,
    server::{Activity, Error},
    sql::{Params, Summing, thrown},
    steps::{Attempt, Fallbacks, Run, TableProgress},
};

/// Fewer tables would gain less than a changed one loses by being summed twice.
const FEWEST: usize = 8;
const TABLES_IN_A_REQUEST: usize = 25;

/// A table's place in the plan, and its progress.
type Candidate<'a> = (usize, &'a mut TableProgress);

pub(super) async fn settle_equal_tables(run: &Arc<Run>, tables: &mut [Option<TableProgress>]) -> Result<()> {
    let is_candidate = |(i, progress): &Candidate| {
        progress.reconciliation.is_none()
            && !progress.waits
            && progress.state.is_settled_if_equal(run.start())
            && run.plan(*i).key_checks().is_empty()
    };
    let admitted = tables.iter_mut().enumerate().filter_map(|(i, progress)| Some((i, progress.as_mut()?)));
    let tables = admitted.filter(is_candidate).collect_vec();
    // A statement that fails would cost a job with `snapshot` its one moment.
    if tables.len() < FEWEST || run.servers.source.holds_snapshot() {
        return Ok(());
    }
    Activity::step("compare the small tables");
    // This must not take the time of work that the last run passed over.
    let until = run.deadline.map(|deadline| Instant::now() + (deadline - Instant::now()) / 4);
    let (mut in_snapshot, mut others): (Vec<_>, Vec<_>) =
        tables.into_iter().partition(|(i, _)| run.plan(*i).reads_snapshot);
    let batches =
        in_snapshot.chunks_mut(TABLES_IN_A_REQUEST).chain(others.chunks_mut(TABLES_IN_A_REQUEST)).collect_vec();
    let in_time = stream::iter(batches)
        .take_while(|_| std::future::ready(until.is_none_or(|at| Instant::now() < at) && !run.pause.holds()));
    in_time
        .map(Ok)
        .try_for_each_concurrent(run.limits.workers, async |tables| match settle(run, tables).await {
            Err(error) if error.downcast_ref().and_then(Error::code) == Some(thrown::LOCK_LOST) => Err(error),
            // Each table's own steps meet the cause again, and retry or report it.
            settled => settled.inspect_err(|error| tracing::debug!("small tables: {error:#}")).or(Ok(())),
        })
        .await
}

async fn settle(run: &Arc<Run>, tables: &mut [Candidate<'_>]) -> Result<()> {
    tracing::debug!("sum up {} small tables", tables.len());
    let attempts = tables.iter().map(|(i, _)| Attempt::new(run, *i, Fallbacks::default())).collect_vec();
    let now = run.start();
    let readers =
        attempts.iter().map(|attempt| (run.servers.readers(attempt.plan()).0, attempt.target())).collect_vec();
    let sums = Sums::of_tables(&readers, Summing::Rows(attempts[0].plan().row_hash)).await?;
    let mut params = Params::default();
    let mut script = String::new();
    let mut equal = Vec::new();
    for ((attempt, (_, progress)), sums) in attempts.iter().zip(tables).zip(sums) {
        if !sums.differing_buckets.is_empty() {
            continue;
        }
        let mut state = progress.state.clone();
        state.found_equal(attempt.reached(&state), sums.source_rows);
        state.checkpoint(Default::default(), attempt.table().was_current_to);
        script += &attempt.fence.save_among(&state, now, &mut params);
        equal.push((attempt.table(), progress, state));
    }
    if !equal.is_empty() {
        run.servers.target.connect().await?.execute(params.finish(script)).await?;
    }
    for (table, progress, state) in equal {
        match state.rules() {
            rules if matches!(rules.mode, Mode::Compare | Mode::Full) => table.tally().read += state.rows(),
            rules => table.tally().audited += rules.audit.map_or(0, |_| state.rows()),
        }
        table.stored(&state, now);
        progress.state = state;
    }
    Ok(())
}
