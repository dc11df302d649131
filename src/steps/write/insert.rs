//! Bulk-copies rows whose keys the target does not have straight into it.

use anyhow::Result;

use super::{
    cursor::{Batch, Cursor, commit_through},
    upsert,
};
use crate::{
    plan::Age,
    server::Recovery,
    shape::Destination,
    sql::{KeyRange, read::Selection},
    steps::{attempt::Attempt, progress::Flow},
    transfer::{Feed, Limit, Locking, TargetTransaction},
};

/// Copies the selected rows of a range, a batch at a time. If the server refuses a batch, the remaining rows go by way
/// of the work table.
pub async fn insert(attempt: &Attempt, rows: &Selection, mut range: KeyRange, mut cursor: Cursor<'_>) -> Result<Flow> {
    attempt.step("bulk-copy new rows");
    let mut feed = attempt.source().rows(rows, &range);
    if rows.tag.is_some() {
        feed = without_deferred(attempt, feed);
    }
    let (limit, locking) = match cursor {
        Cursor::Load { locking, .. } => (attempt.load_limit(), locking),
        // Outside a first load the table has readers, and a larger batch would lock them out.
        _ => (attempt.live_limit(), Locking::Rows),
    };
    let unmarked = bulk_destination(attempt, &range, &cursor).await?;
    let to = unmarked.as_ref().unwrap_or(&attempt.to);
    let mut is_first = true;
    while feed.has_more().await? {
        if !is_first && attempt.after_chunk()? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
        is_first = false;
        match insert_batch(attempt, to, &mut feed, limit, locking, &mut cursor).await {
            Ok(batch) => {
                attempt.table().add_read(batch.rows);
                range.after = Some(batch.last_key);
                // Waiting for the next row would keep a slow read going.
                if attempt.run.pause.holds() {
                    return Ok(Flow::TurnIsOver);
                }
            }
            Err(error) if work_table_may_help(attempt, &error) => {
                attempt.step(format_args!("{error:#}; the remaining rows take the work table"));
                drop(feed);
                return upsert(attempt, attempt.source().rows(rows, &range), cursor).await;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Flow::GoesOn)
}

/// Takes the tag off each row, and leaves out the rows that wait for the next run.
fn without_deferred(attempt: &Attempt, feed: Feed) -> Feed {
    let attempt = attempt.clone();
    feed.filtered(move |row| {
        let is_deferred = Age::from_tag(row.pop().as_ref()) == Age::Deferred;
        if is_deferred {
            attempt.defer(1);
        }
        !is_deferred
    })
}

/// A row that is marked as deleted would have to be brought back, which a plain bulk load cannot do. If only that keeps
/// a first load from using one, and the range has no such row, this returns a destination that ignores the marks.
async fn bulk_destination(attempt: &Attempt, range: &KeyRange, cursor: &Cursor<'_>) -> Result<Option<Destination>> {
    let unmarked = attempt.to.with_mapping(attempt.to.mapping.with_marked_rows());
    let would_gain = matches!(cursor, Cursor::Load { .. }) && unmarked.takes_bulk() && !attempt.to.takes_bulk();
    if !would_gain {
        return Ok(None);
    }
    let target = attempt.target().with_marked_rows();
    let is_empty = target.row(target.read().within(range).any_row()).await?.is_none();
    Ok(is_empty.then_some(unmarked))
}

/// Inserts one batch, and commits it with the cursor.
async fn insert_batch(
    attempt: &Attempt,
    to: &Destination,
    feed: &mut Feed,
    limit: Limit,
    locking: Locking,
    cursor: &mut Cursor<'_>,
) -> Result<Batch> {
    let target = &attempt.run.servers.target;
    let _right_to_write = attempt.right_to_write().await;
    let is_too_small_for_bulk = matches!(cursor, Cursor::Window(_)) && feed.is_a_handful();
    let to = if is_too_small_for_bulk { &to.without_bulk() } else { to };
    let (transaction, rows, last_key) =
        TargetTransaction::insert(target, &attempt.opening_script(), to, feed, limit, locking).await?;
    let batch = Batch { rows, last_key, is_the_last: feed.has_ended() };
    commit_through(attempt, transaction, batch.clone(), Some(cursor)).await?;
    Ok(batch)
}

/// Works like [`insert`] for a range that was interrupted, into which other steps may have put rows since.
pub async fn insert_or_upsert(
    attempt: &Attempt,
    rows: &Selection,
    range: KeyRange,
    cursor: Cursor<'_>,
) -> Result<Flow> {
    let target = attempt.target();
    match target.row(target.read().within(&range).any_row()).await? {
        None => insert(attempt, rows, range, cursor).await,
        Some(_) => upsert(attempt, attempt.source().rows(rows, &range), cursor).await,
    }
}

/// Only after the server's own refusal is it certain that the batch was rolled back.
fn work_table_may_help(attempt: &Attempt, error: &anyhow::Error) -> bool {
    match Recovery::of(error) {
        Recovery::ResolveConflict => attempt.fallbacks.resolves_conflicts,
        _ => Recovery::is_plain_refusal(error),
    }
}
