//! The overlap: the rows of a window that the last run has read too. A row is skipped only if the hash of all its
//! values equals that of the target's row, and never because of its stamp.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

use crate::{
    compare::{Depth, TableSize},
    sql::{Key, KeyRange, Side, read::Selection},
    state::{GoneKeys, State},
    steps::{attempt::Attempt, progress::Flow, sweep::Repairs, write},
};

/// Looking one row up by its key costs about as much as summing up this many rows.
const LOOKUP_COST: u64 = 10;

/// Copies those rows of the overlap that differ. `rows` selects the overlap. If that is a large share of the table,
/// comparing the whole range is cheaper than looking each row up.
pub async fn recheck(attempt: &Attempt, state: &mut State, rows: Selection, range: KeyRange) -> Result<Flow> {
    attempt.step("check the overlap by hashes");
    let table_rows = attempt.plan().rows(state);
    if !state.rules().is_small && state.rows_of_last_window() * LOOKUP_COST >= table_rows {
        let overlap = attempt.source().count_in(&rows, &range).await?;
        if overlap * LOOKUP_COST >= table_rows {
            attempt.table().tally().read += overlap;
            return compare_all(attempt, state, range).await;
        }
    }
    look_up(attempt, state, rows, range).await
}

async fn compare_all(attempt: &Attempt, state: &mut State, range: KeyRange) -> Result<Flow> {
    let depth = Depth::Rows(attempt.plan().row_hash);
    Repairs::new(attempt, depth, range, Selection::default(), TableSize::Any).repair_in_window(state).await
}

async fn look_up(attempt: &Attempt, state: &mut State, rows: Selection, range: KeyRange) -> Result<Flow> {
    let mapping = &attempt.to.mapping;
    let source = attempt.source();
    let target = attempt.target().keys_only();
    let hash = |side| Some(attempt.plan().row_hash.of_row(mapping, side));
    let mut hashed = source.keys_only().rows(&Selection { tag: hash(Side::Source), ..rows }, &range);
    let in_target = Selection { tag: hash(Side::Target), ..Selection::default() };
    let aged = attempt.deferral().tag(Selection::default());
    while let Some(batch) = attempt.next_batch(&mut hashed).await? {
        let keys = batch.iter().map(|row| target.mapping.key_of(row)).collect_vec();
        // The rows of both sides consist of the key and the hash.
        let held = target.lookup(&in_target, &target.mapping.key, &keys).all().await?;
        let held: HashSet<_> = held.iter().map(Key::whole).collect();
        let differing = batch.iter().zip(&keys).filter(|(row, _)| !held.contains(&Key::whole(row)));
        let differing_keys = differing.map(|(_, key)| key.clone()).collect_vec();
        let mut feed = source.lookup(&aged, &mapping.key, &differing_keys);
        while let Some(rows) = attempt.next_batch(&mut feed).await? {
            write::upsert_tagged(attempt, rows).await?;
        }
        attempt.table().add_read(batch.len() as u64);
        if !hashed.has_ended() {
            let last_key = keys.last().expect("a batch has rows").clone();
            state.copied_through(last_key, GoneKeys::default(), attempt.run.start())?;
            if attempt.end_chunk(state).await? == Flow::TurnIsOver {
                return Ok(Flow::TurnIsOver);
            }
        }
    }
    Ok(Flow::GoesOn)
}
