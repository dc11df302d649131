//! Tries a table's step again, in the way that its failure calls for.

use std::{num::NonZeroUsize, sync::Arc};

use anyhow::Result;
use backon::BackoffBuilder;
use tokio::time::Instant;

use super::{attempt::Attempt, conflicts, context::Run, progress::TableProgress, table};
use crate::{
    problem::{Code, OutOfTime, Refusal},
    report::Status,
    server::{Error, Recovery, retry_delays},
    state::{Task, Work},
};

/// When the link breaks, batches are cut to this many rows, and at each further break to a quarter.
const SMALLER_BATCH: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// Makes attempts until one succeeds, or neither a retry nor a fallback is left. An attempt that
/// got somewhere renews the retries, so a link that keeps breaking cannot stop a large table.
pub async fn take_turn(
    run: &Arc<Run>,
    progress: &mut TableProgress,
    task: Task,
    slice_ends: Option<Instant>,
) -> Result<()> {
    let table = task.table;
    let name = &run.planned(table).name;
    let finished_chunks = || run.tables[table].tally().finished_chunks;
    let mut backoff = retry_delays(run.limits.retries).build();
    // A conflict in one task says nothing about the next. Deletes often meet conflicts and are few, so they resolve
    // conflicts from the first attempt.
    progress.fallbacks.resolves_conflicts = matches!(task.work, Work::Deletes | Work::CatchUp);
    loop {
        let before = finished_chunks();
        let attempt = Attempt::new(run, table, progress.fallbacks).in_turn(task.turn, slice_ends);
        let Err(error) = table::work(attempt, progress, task).await else { return Ok(()) };
        progress.attempt = None;
        let fallbacks = &mut progress.fallbacks;
        fallbacks.one_stream = true;
        let error = cause_in_shared_target(run, table, error).await;
        match Recovery::of(&error) {
            Recovery::Retry => {
                let chunks = finished_chunks() - before;
                if chunks > 0 {
                    backoff = retry_delays(run.limits.retries).build();
                    fallbacks.max_rows = larger_batches(fallbacks.max_rows, chunks);
                } else if matches!(error.downcast_ref(), Some(Error::Lost(_))) {
                    fallbacks.max_rows = Some(smaller_batches(fallbacks.max_rows));
                }
                let Some(pause) = backoff.next() else { return Err(error) };
                tracing::warn!("{name}: {error:#}; trying again in {:.1}s", pause.as_secs_f32());
                tokio::time::sleep(pause).await;
            }
            Recovery::ResolveConflict if !fallbacks.resolves_conflicts => fallbacks.resolves_conflicts = true,
            Recovery::ReadTextAsBytes if !fallbacks.text_as_bytes => fallbacks.text_as_bytes = true,
            _ => return Err(error),
        }
        tracing::debug!("{name}: {error:#}; trying again with {fallbacks:?}");
        run.check_time()?;
    }
}

/// Where many batches got through, larger ones will too. `None` means that there is no limit.
fn larger_batches(max_rows: Option<NonZeroUsize>, chunks: u64) -> Option<NonZeroUsize> {
    let factor = NonZeroUsize::new((chunks as usize / 4).min(16)).unwrap_or(NonZeroUsize::MIN);
    max_rows?.checked_mul(factor)
}

fn smaller_batches(max_rows: Option<NonZeroUsize>) -> NonZeroUsize {
    match max_rows {
        Some(rows) => NonZeroUsize::new(rows.get() / 4).unwrap_or(NonZeroUsize::MIN),
        None => SMALLER_BATCH,
    }
}

/// A read fails or waits while another job or database alters a shared target. If that has happened, this returns it as
/// the cause, in place of `error`.
pub async fn cause_in_shared_target(run: &Run, table: usize, error: anyhow::Error) -> anyhow::Error {
    let Some(lock) = run.tables[table].tally().target_lock.clone() else { return error };
    let has_clear_cause = error.downcast_ref().is_some_and(|error: &Error| {
        (error.code().is_none() && error.is_transient()) || error.ends_run() || error.puts_off()
    });
    if has_clear_cause || error.is::<OutOfTime>() {
        return error;
    }
    let probe = async {
        let mut connection = run.servers.target.connect().await?;
        connection.begin(&lock.for_writing()).await?;
        connection.commit("").await
    };
    match probe.await {
        Err(cause) if cause.puts_off() => cause.into(),
        _ => error,
    }
}

/// Marks a table as failed, unless it is only left for later. Returns the error if every other table would meet it too.
pub fn fail(run: &Run, table: usize, error: anyhow::Error) -> Result<()> {
    if error.is::<OutOfTime>() {
        return Ok(());
    }
    let refusal = match conflicts::explain_duplicate(run, table, &error, &[]) {
        Some(problem) => problem.into(),
        None => Refusal::of(&error),
    };
    refuse(run, table, &refusal);
    if error.downcast_ref().is_some_and(Error::ends_run) { Err(error) } else { Ok(()) }
}

pub fn refuse(run: &Run, table: usize, refusal: &Refusal) {
    let message = refusal.message(&run.place_of(table));
    let status =
        if matches!(message.code, Code::TableLocked | Code::TargetBusy) { Status::Unfinished } else { Status::Failed };
    run.tables[table].tally().needs_another_pass |= message.code == Code::TargetBusy;
    run.tables[table].end(status, message);
}
