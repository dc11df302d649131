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

/// With fewer tables than this, the requests that are saved do not make up for summing a changed table twice.
const FEWEST_TABLES: usize = 8;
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
    // If a statement failed, a job with `snapshot` would lose the snapshot that all of its tables have to share.
    if tables.len() < FEWEST_TABLES || run.servers.source.holds_snapshot() {
        return Ok(());
    }
    Activity::step("compare the small tables");
    // The sums get at most a quarter of the time, so that some is left for the work that the last run passed over.
    let until = run.deadline.map(|deadline| Instant::now() + (deadline - Instant::now()) / 4);
    let (mut in_snapshot, mut others): (Vec<_>, Vec<_>) =
        tables.into_iter().partition(|(i, _)| run.plan(*i).reads_snapshot);
    let batches =
        in_snapshot.chunks_mut(TABLES_IN_A_REQUEST).chain(others.chunks_mut(TABLES_IN_A_REQUEST)).collect_vec();
    let may_go_on = || until.is_none_or(|at| Instant::now() < at) && !run.pause.holds();
    let in_time = stream::iter(batches).take_while(|_| std::future::ready(may_go_on()));
    in_time.map(Ok).try_for_each_concurrent(run.limits.workers, async |tables| try_to_settle(run, tables).await).await
}

/// Fails only if the job has lost its lock. After any other error the tables get their own steps, which meet the cause
/// again and retry or report it.
async fn try_to_settle(run: &Arc<Run>, tables: &mut [Candidate<'_>]) -> Result<()> {
    if let Err(error) = settle(run, tables).await {
        if error.downcast_ref().and_then(Error::code) == Some(thrown::LOCK_LOST) {
            return Err(error);
        }
        tracing::debug!("small tables: {error:#}");
    }
    Ok(())
}

/// Sums up these tables on both sides, and stores the state of those that are equal.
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
        let rules = state.rules();
        if matches!(rules.mode, Mode::Compare | Mode::Full) {
            table.tally().read += state.rows();
        } else if rules.audit.is_some() {
            table.tally().audited += state.rows();
        }
        table.stored(&state, now);
        progress.state = state;
    }
    Ok(())
}
