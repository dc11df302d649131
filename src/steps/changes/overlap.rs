//! The rows of a window that the last run has read too. A row is skipped only if the hash of all its values is that of
//! the target's row, and never because of its stamp.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

use crate::{
    compare::{Depth, End, TableSize},
    sql::{Key, KeyRange, Side, read::Selection},
    state::{Finds, State},
    steps::{attempt::Attempt, progress::Flow, sweep::Repairs, write},
};

/// Looking a row up by its key costs about as much as summing up so many.
const LOOKUP_COST: u64 = 10;

/// `rows` selects the overlap.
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
    let mut repairs =
        Repairs::new(attempt, Depth::Rows(attempt.plan().row_hash), range, Selection::default(), TableSize::Any);
    while let Some(chunk) = repairs.next(None).await? {
        if let End::At(key) = chunk.end {
            state.copied_through(key, Finds::default(), attempt.run.start())?;
            if attempt.end_chunk(state).await? == Flow::TurnIsOver {
                return Ok(Flow::TurnIsOver);
            }
        }
    }
    Ok(Flow::GoesOn)
}

async fn look_up(attempt: &Attempt, state: &mut State, rows: Selection, range: KeyRange) -> Result<Flow> {
    let mapping = &attempt.to.mapping;
    let source = attempt.source();
    let target = attempt.target().keys_only();
    let hash = |side| Some(attempt.plan().row_hash.of_row(mapping, side));
    let mut hashed = source.keys_only().rows(&Selection { tag: hash(Side::Source), ..rows }, &range);
    let in_target = Selection { tag: hash(Side::Target), ..Selection::default() };
    let aged = attempt.cut().tag(Selection::default());
    while let Some(batch) = attempt.next_batch(&mut hashed).await? {
        let keys = batch.iter().map(|row| target.mapping.key_of(row)).collect_vec();
        let held: HashSet<_> =
            target.lookup(&in_target, &target.mapping.key, &keys).all().await?.iter().map(Key::whole).collect();
        let differing = batch.iter().zip(&keys).filter(|(row, _)| !held.contains(&Key::whole(row)));
        let mut feed = source.lookup(&aged, &mapping.key, &differing.map(|(_, key)| key.clone()).collect_vec());
        while let Some(rows) = attempt.next_batch(&mut feed).await? {
            write::upsert_tagged(attempt, rows).await?;
        }
        attempt.table().add_read(batch.len() as u64);
        if !hashed.has_ended() {
            state.copied_through(
                keys.last().expect("a batch has rows").clone(),
                Finds::default(),
                attempt.run.start(),
            )?;
            if attempt.end_chunk(state).await? == Flow::TurnIsOver {
                return Ok(Flow::TurnIsOver);
            }
        }
    }
    Ok(Flow::GoesOn)
}
