//! Bulk-copies rows whose keys the target does not have straight into it.

use anyhow::Result;

use super::{
    cursor::{Batch, Cursor, commit_through},
    upsert,
};
use crate::{
    plan::Age,
    server::Recovery,
    sql::{KeyRange, read::Selection},
    steps::{attempt::Attempt, progress::Flow},
    transfer::{Locking, TargetTransaction},
};

/// If the server refuses a batch, the remaining rows go by way of the work table.
pub async fn insert(attempt: &Attempt, rows: &Selection, mut range: KeyRange, mut cursor: Cursor<'_>) -> Result<Flow> {
    attempt.step("bulk-copy new rows");
    let mut feed = attempt.source().rows(rows, &range);
    if rows.tag.is_some() {
        let attempt = attempt.clone();
        feed = feed.sifted(move |row| {
            let is_deferred = Age::from_tag(row.pop().as_ref()) == Age::Deferred;
            is_deferred.then(|| attempt.defer(1)).is_none()
        });
    }
    let (limit, locking) = match cursor {
        Cursor::Load { locking, .. } => (attempt.load_limit(), locking),
        // Outside a first load the table has readers, and a larger batch would lock them out.
        _ => (attempt.live_limit(), Locking::Rows),
    };
    // A marked row would have to be brought back, so only a range that has none takes a plain bulk load.
    let unmarked = attempt.to.with_mapping(attempt.to.mapping.with_marked_rows());
    let target = attempt.target().with_marked_rows();
    let would_gain = matches!(cursor, Cursor::Load { .. }) && unmarked.takes_bulk() && !attempt.to.takes_bulk();
    let to = if would_gain && target.row(target.read().within(&range).any_row()).await?.is_none() {
        &unmarked
    } else {
        &*attempt.to
    };
    let mut is_first = true;
    while feed.has_more().await? {
        if !std::mem::take(&mut is_first) && attempt.after_chunk()? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
        let written = async {
            let target = &attempt.run.servers.target;
            let _turn = attempt.right_to_write().await;
            let staged = (matches!(cursor, Cursor::Window(_)) && feed.is_a_handful()).then(|| to.without_bulk());
            let to = staged.as_ref().unwrap_or(to);
            let (transaction, rows, last_key) =
                TargetTransaction::insert(target, &attempt.guard(), to, &mut feed, limit, locking).await?;
            let batch = Batch { rows, last_key, is_the_last: feed.has_ended() };
            commit_through(attempt, transaction, batch.clone(), Some(&mut cursor)).await?;
            anyhow::Ok(batch)
        };
        match written.await {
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
