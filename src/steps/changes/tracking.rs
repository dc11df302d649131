//! Mode `change_tracking`: the server lists the keys that changed, and each row's presence decides
//! whether it is written or deleted.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

use super::{Reads, Sides, reads::take_up};
use crate::{
    catalog::Tracking,
    sql::{Key, KeyRange, read::Selection},
    state::{AppendMarks, GoneKeys, State, Watermark, Window},
    steps::{attempt::Attempt, progress::Flow, write},
    transfer::{Feed, Limit, MAX_LIVE_ROWS, Reader},
};

pub fn choose(watermark: &Watermark) -> Reads {
    let version = version(watermark);
    Reads {
        summary: format!("after version {version}"),
        parts: vec![(Selection::tracked_since(version), KeyRange::default())],
    }
}

fn version(watermark: &Watermark) -> i64 {
    watermark.tracking_version.expect("admission has checked the watermark")
}

/// Feeds the keys that have changed. Each call of CHANGETABLE works through all changes, so they are read in one
/// statement, and not in pages.
fn changed_keys(source: &Reader, watermark: &Watermark, after: Option<Key>) -> Feed {
    Reader { seeks: false, ..source.keys_only() }
        .rows(&Selection::tracked_since(version(watermark)), &KeyRange::after(after))
}

pub async fn copy(attempt: &Attempt, state: &mut State) -> Result<Flow> {
    let (watermark, window) = take_up(attempt, state, None);
    let now = attempt.run.start();
    attempt.step(format_args!("tracked changes after version {}", version(&watermark)));
    state.enters_window(Window { parts: 1, ..window.clone() });
    let mut keys = changed_keys(&attempt.source(), &watermark, window.after);
    while let Some(batch) = attempt.next_batch(&mut keys).await? {
        let mut batch = batch.iter().map(Key::whole).collect_vec();
        let mut feed = attempt.source().rows_with_keys(&batch);
        let mut present = HashSet::new();
        while let Some(rows) = attempt.next_batch(&mut feed).await? {
            present.extend(rows.iter().map(|row| attempt.to.mapping.key_of(row)));
            write::upsert_rows(attempt, rows).await?;
        }
        let gone = only_in_target(&attempt.target(), &batch, &present).await?;
        state.copied_through(batch.pop().expect("a batch has rows"), gone, now)?;
        if !keys.has_ended() && attempt.end_chunk(state).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }

    // The clean-up may have taken changes off the list while it was read.
    let tracking = Tracking::read(&attempt.run.servers.source, attempt.plan().source.id).await?;
    let reached = attempt.reached(state);
    let gap = match tracking {
        Some(tracking) => tracking.gap_after(version(&watermark), reached.tracking_version),
        None => Some("its change tracking was switched off"),
    };
    match gap {
        None => state.copied(window.leads_to, AppendMarks::default(), now),
        Some(why) => {
            attempt.table().note(format!("{why}, so every row is compared"));
            state.owes_compare(Some(reached));
        }
    }
    Ok(Flow::GoesOn)
}

/// Counts the listed keys that only the target has.
pub async fn count_deletes(Sides { source, target, .. }: &Sides<'_>, watermark: &Watermark) -> Result<u64> {
    let mut keys = changed_keys(source, watermark, None);
    let mut deletes = 0;
    while keys.has_more().await? {
        let batch = keys.take(Limit::of(MAX_LIVE_ROWS, usize::MAX)).await?.iter().map(Key::whole).collect_vec();
        let present = source.keys_only().rows_with_keys(&batch).all().await?.iter().map(Key::whole).collect();
        deletes += only_in_target(target, &batch, &present).await?.rows;
    }
    Ok(deletes)
}

/// Finds those of `keys` that the target has and that are not `present` in the source. They are returned as the target
/// spells them.
async fn only_in_target(target: &Reader, keys: &[Key], present: &HashSet<Key>) -> Result<GoneKeys> {
    let absent = keys.iter().filter(|key| !present.contains(key)).cloned().collect_vec();
    let held = target.keys_only().rows_with_keys(&absent).all().await?;
    let mut gone = GoneKeys::default();
    gone.extend(held.iter().map(Key::whole).filter(|key| !present.contains(key)));
    Ok(gone)
}
