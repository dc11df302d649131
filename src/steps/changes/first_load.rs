//! The first load: an empty table is filled by key ranges, each with its own checkpoint.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use tokio::{sync::Mutex, task::JoinSet};

use crate::{
    plan::PlannedMode,
    problem::OutOfTime,
    server::Activity,
    sql::{Key, KeyRange, Literal, read::Selection},
    state::{AppendMarks, State},
    steps::{
        attempt::Attempt,
        progress::Flow,
        write::{self, Cursor},
    },
    transfer::Locking,
};

/// A sample of this many rows has a few hundred pages, which puts the boundaries within a few percent.
const SAMPLE_ROWS: u64 = 20_000;

pub async fn load(attempt: &Attempt, state: &mut State, target_is_empty: bool) -> Result<Flow> {
    if state.load_ranges().is_empty() {
        let source = attempt.source();
        let mut marks = AppendMarks::default();
        if let PlannedMode::Append = attempt.plan().mode {
            marks.highest = source.key(source.read().last_key()).await?;
        }
        let reached = attempt.reached(state);
        let ranges = split(attempt).await?;
        state.began_load(reached, marks, ranges);
        attempt.save(state).await?;
    } else {
        attempt.step("resume the first load");
    }
    // The streams share the state until the last of them has ended.
    let shared = Arc::new(Mutex::new(state.clone()));
    let copied = copy_ranges(attempt, &shared, target_is_empty).await;
    state.clone_from(&*shared.lock().await);
    if copied? == Flow::TurnIsOver {
        return Ok(Flow::TurnIsOver);
    }
    state.loaded(attempt.reached(state));
    Ok(Flow::GoesOn)
}

/// Cuts the table into ranges of equal size by counting along the key, so that its type and skew do not matter.
async fn split(attempt: &Attempt) -> Result<Vec<KeyRange>> {
    let source = attempt.source();
    let limits = attempt.run.limits;
    let mut ranges = vec![KeyRange::default()];
    let estimate = attempt.plan().source.estimated_rows;
    let batch = attempt.plan().load_batch_rows(limits.batch_rows) as u64;
    if !source.seeks {
        // Each range would sort the whole source again.
        return Ok(ranges);
    }
    // Only the balance of the ranges depends on the number of rows, so the catalog's estimate will do, and saves a
    // scan.
    let rows = if estimate > batch && source.mapping.filter.is_none() {
        estimate
    } else if source.key(source.read().nth_key(batch + 1)).await?.is_some() {
        source.count(&Selection::default()).await?
    } else {
        return Ok(ranges);
    };
    attempt.table().bar.expect(rows);
    let pieces = if attempt.to.takes_parallel_writers() { limits.workers } else { 1 };
    let guessed = if pieces > 1 && rows == estimate { guess_boundaries(attempt, pieces).await? } else { Vec::new() };
    let piece_rows = rows.div_ceil(pieces as u64).max(1);
    for last in 0..pieces - 1 {
        let boundary = if guessed.is_empty() {
            source.key(source.read().within(&ranges[last]).nth_key(piece_rows)).await?
        } else {
            guessed.get(last).cloned()
        };
        let Some(boundary) = boundary else { break };
        ranges[last].through = Some(boundary.clone());
        ranges.push(KeyRange::after(Some(boundary)));
    }
    Ok(ranges)
}

/// Guesses the boundaries, since counting to one reads all rows before it. That is possible where the keys are numbers
/// with few gaps, or where the table is large enough for a sample of its pages. Otherwise the result is empty.
async fn guess_boundaries(attempt: &Attempt, pieces: usize) -> Result<Vec<Key>> {
    let source = attempt.source();
    let rows = attempt.plan().source.estimated_rows;
    let has_integer_key = source.mapping.key.len() == 1 && source.mapping.key_columns().all(|c| c.wire.is_integer());
    if has_integer_key {
        let first = source.key(source.read().nth_key(1)).await?;
        let last = source.key(source.read().last_key()).await?;
        if let (Some(Key(first)), Some(Key(last))) = (first, last)
            && let [Literal::Int(first)] = first[..]
            && let [Literal::Int(last)] = last[..]
            && last.abs_diff(first) < rows + rows / 8
        {
            let boundary = |piece| Key(vec![Literal::Int(first + (last - first) / pieces as i64 * piece as i64)]);
            return Ok((1..pieces).map(boundary).dedup().collect());
        }
    }
    let has_pages =
        attempt.run.survey.source.database.dialect.has_table_samples() && attempt.plan().source.special.is_none();
    let expressions = &attempt.plan().settings.expressions;
    let is_key_stored = source.mapping.key_columns().all(|c| expressions.get(&c.source.name).is_none());
    if rows <= 10 * SAMPLE_ROWS || !has_pages || !is_key_stored {
        return Ok(Vec::new());
    }
    let sample = source.connect().await?.rows(source.read().sampled_keys(SAMPLE_ROWS)).await?;
    Ok((1..pieces).filter_map(|piece| sample.get(sample.len() * piece / pieces)).map(Key::whole).dedup().collect())
}

async fn copy_ranges(attempt: &Attempt, state: &Arc<Mutex<State>>, target_is_empty: bool) -> Result<Flow> {
    let ranges = state.lock().await.load_ranges().to_vec();
    let count = ranges.len();
    let one_at_a_time = attempt.fallbacks.resolves_conflicts || !attempt.to.takes_parallel_writers();
    // A table lock allows minimal logging, but most tables would make the streams queue for it. On a shared table it
    // would keep all other jobs and databases out.
    let may_lock_table = !attempt.plan().is_shared() && (count == 1 || one_at_a_time || attempt.to.shares_bulk_lock);
    let locking = if may_lock_table { Locking::Table } else { Locking::Rows };
    let _no_escalation = match locking {
        Locking::Table => None,
        Locking::Rows if count > 1 => attempt.prevent_escalation().await?,
        Locking::Rows => attempt.prevent_escalation_if_large().await?,
    };
    let mut streams = JoinSet::new();
    let mut ended = Ok(Flow::GoesOn);
    for (range, keys) in ranges.into_iter().enumerate() {
        let attempt = attempt.clone();
        let state = state.clone();
        // Resolving a conflict in one range can put rows into the next.
        let known_empty = target_is_empty && !(one_at_a_time && range > 0);
        streams.spawn(Activity::pass_on(async move {
            let _stream = attempt.run.streams.acquire().await?;
            if attempt.run.pause.holds() {
                return Ok(Flow::TurnIsOver);
            }
            let rows = attempt.deferral().tag(Selection::default());
            let cursor = Cursor::Load { state: &state, range, locking };
            if known_empty {
                write::insert(&attempt, &rows, keys, cursor).await
            } else {
                write::insert_or_upsert(&attempt, &rows, keys, cursor).await
            }
        }));
        // Streams that run side by side are waited for once the last has been started.
        let is_last = range + 1 == count;
        if !one_at_a_time && !is_last {
            continue;
        }
        while let Some(stream) = streams.join_next().await {
            match stream? {
                Ok(Flow::GoesOn) => {}
                Err(error) if !error.is::<OutOfTime>() => return Err(error),
                stopped if one_at_a_time => return stopped,
                // The other streams still commit the batches that they have open.
                stopped => ended = stopped,
            }
        }
    }
    ended
}
