//! Writes rows that the target may or may not have, by way of a work table.

use std::collections::HashSet;

use anyhow::Result;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::cursor::{Batch, Cursor, commit_through};
use crate::{
    server::Recovery,
    sql::{Key, Row, write::WorkTable},
    state::{GoneKeys, State},
    steps::{attempt::Attempt, conflicts, progress::Flow},
    transfer::{ChangedRow, Feed, Limit},
};

/// Writes the rows that a mode chose, which may be tagged with their age.
pub async fn upsert(attempt: &Attempt, mut feed: Feed, mut cursor: Cursor<'_>) -> Result<Flow> {
    while feed.has_more().await? {
        let is_window = matches!(cursor, Cursor::Window(_));
        let streams =
            if is_window && !attempt.fallbacks.resolves_conflicts { attempt.more_streams() } else { Vec::new() };
        let mut batches = take_batches(attempt, &mut feed, streams.len() + 1).await?;
        let read = batches.iter().map(Vec::len).sum::<usize>() as u64;
        match &mut cursor {
            Cursor::Window(state) if batches.len() > 1 => upsert_side_by_side(attempt, state, batches).await?,
            cursor => {
                let rows = without_deferred(attempt, batches.remove(0)).await?;
                upsert_batch(attempt, rows, Bookmark::InCursor { cursor, is_the_last: feed.has_ended() }).await?;
            }
        }
        attempt.table().add_read(read);
        if !feed.has_ended() && attempt.after_chunk()? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
    Ok(Flow::GoesOn)
}

/// Takes at least one batch. Several together take no more memory than two.
async fn take_batches(attempt: &Attempt, feed: &mut Feed, most: usize) -> Result<Vec<Vec<Row>>> {
    let whole = attempt.live_limit();
    let limit = Limit { bytes: whole.bytes.min(2 * whole.bytes / most), ..whole };
    let mut batches = vec![feed.take(limit).await?];
    while batches.len() < most
        && attempt.run.check_time().is_ok()
        && !attempt.run.pause.holds()
        && feed.has_more().await?
    {
        batches.push(feed.take(limit).await?);
    }
    Ok(batches)
}

/// Writes the batches at the same time. The cursor moves once all have committed. Writing a row twice changes nothing,
/// so a crash before that is harmless.
async fn upsert_side_by_side(attempt: &Attempt, state: &mut State, batches: Vec<Vec<Row>>) -> Result<()> {
    let last_row = batches.iter().flatten().next_back().expect("a batch has rows");
    let last_key = attempt.to.mapping.key_of(last_row);
    try_join_all(batches.into_iter().map(|rows| upsert_tagged(attempt, rows))).await?;
    state.copied_through(last_key, GoneKeys::default(), attempt.run.start())?;
    attempt.table().tally().finished_chunks += 1;
    attempt.save(state).await
}

/// Writes one batch of rows that may be tagged with their age. The caller keeps its place itself.
pub async fn upsert_tagged(attempt: &Attempt, rows: Vec<Row>) -> Result<()> {
    upsert_batch(attempt, without_deferred(attempt, rows).await?, Bookmark::KeptByCaller).await
}

/// Writes one batch of untagged rows that a mode chose. The mode keeps its place itself.
pub async fn upsert_rows(attempt: &Attempt, rows: Vec<Row>) -> Result<()> {
    let read = rows.len() as u64;
    upsert_batch(attempt, rows, Bookmark::KeptByCaller).await?;
    attempt.table().add_read(read);
    Ok(())
}

/// Writes rows that a sweep found.
pub async fn repair(attempt: &Attempt, mut feed: Feed) -> Result<()> {
    while let Some(rows) = attempt.next_batch(&mut feed).await? {
        upsert_batch(attempt, rows, Bookmark::KeptByCaller).await?;
    }
    Ok(())
}

/// Takes the tags off, and leaves out the rows that wait for the next run. A row that the target already has does not
/// wait.
async fn without_deferred(attempt: &Attempt, rows: Vec<Row>) -> Result<Vec<Row>> {
    let mapping = &attempt.to.mapping;
    let mut rows = rows.into_iter().map(|row| ChangedRow::missing(row, mapping.columns.len())).collect_vec();
    let deferred = rows.iter().filter(|change| change.is_deferred());
    let deferred_keys = deferred.map(|change| mapping.key_of(&change.row)).collect_vec();
    let in_target = attempt.target().keys_only().rows_with_keys(&deferred_keys).all().await?;
    let in_target: HashSet<_> = in_target.iter().map(Key::whole).collect();
    let is_deferred =
        |change: &mut ChangedRow| change.is_deferred() && !in_target.contains(&mapping.key_of(&change.row));
    attempt.defer(rows.extract_if(.., is_deferred).count() as u64);
    Ok(rows.into_iter().map(|change| change.row).collect())
}

/// Says who notes how far the rows have been written.
enum Bookmark<'a, 'state> {
    KeptByCaller,
    InCursor { cursor: &'a mut Cursor<'state>, is_the_last: bool },
}

async fn upsert_batch(attempt: &Attempt, rows: Vec<Row>, bookmark: Bookmark<'_, '_>) -> Result<()> {
    let (cursor, is_the_last) = match bookmark {
        Bookmark::KeptByCaller => (None, true),
        Bookmark::InCursor { cursor, is_the_last } => (Some(cursor), is_the_last),
    };
    let to = &attempt.to;
    let work = WorkTable::for_batch(&attempt.to.mapping, rows.len());
    let keys = rows.iter().map(|row| to.mapping.key_of(row)).collect_vec();
    let Some(last_key) = keys.last().cloned() else { return Ok(()) };
    let _right_to_write = attempt.right_to_write().await;
    let batch = async {
        attempt.step("create work table");
        let mut transaction = attempt.begin(&[&work]).await?;
        attempt.step(format_args!("bulk-copy modified rows ({})", rows.len()));
        let staged = transaction.stage(&work, &mut rows.into()).await?;
        attempt.step("update, and drop the work table");
        transaction.write(to, work.bounds() + &to.upsert(&work)).await?;
        commit_through(attempt, transaction, Batch { rows: staged, last_key, is_the_last }, cursor).await
    };
    match batch.await {
        // Resolving the conflict does not move the cursor. The next batch does.
        Err(error) if attempt.fallbacks.resolves_conflicts && Recovery::of(&error) == Recovery::ResolveConflict => {
            conflicts::resolve(attempt, &to.mapping.key, keys).await
        }
        result => result,
    }
}
