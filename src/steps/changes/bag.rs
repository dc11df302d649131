//! Mode `compare` for a table with no key: its ranges, one after the other. `bag/range.rs` makes one of them equal.

mod range;

use anyhow::Result;

use self::range::{Compared, RangeOfBag};
use super::reads::take_up;
use crate::{
    server::Recovery,
    sql::{Key, KeyRange, Side, TableMapping, read::Selection},
    state::{Indivisible, State, Window},
    steps::{attempt::Attempt, indivisible, progress::Flow, write},
};

/// Where the target has no index on the column, each range costs it a scan. So there are at most about so many.
const SCANNED_RANGES: u64 = 8;

pub async fn copy(attempt: &Attempt, state: &mut State, target_is_empty: bool) -> Result<Flow> {
    state.began_bag(attempt.reached(state));
    let Attempt { run, index, fallbacks, .. } = attempt;
    // The one connection of a snapshot cannot fetch a row's parent while it is reading rows.
    if !(fallbacks.resolves_conflicts && run.servers.source.holds_snapshot()) {
        match indivisible::attempt(run, *index, Indivisible::Scan, by_ranges(attempt, state, target_is_empty)).await {
            Ok(Some(flow)) => return Ok(flow),
            Ok(None) => attempt.table().note(
                "it changes faster than it can be compared, so all of its rows were replaced; a `key`, or an index in the source, avoids that".to_owned(),
            ),
            // A unique index of the target may refuse a new row for as long as the old one is there.
            Err(error) if fallbacks.resolves_conflicts && Recovery::of(&error) == Recovery::ResolveConflict => {}
            Err(error) => return Err(error),
        }
    }
    let rows = indivisible::attempt(run, *index, Indivisible::Replace, write::replace(attempt, None)).await?;
    state.replaced(attempt.reached(state), rows);
    Ok(Flow::GoesOn)
}

/// Returns `None` if a range that cannot be made smaller will not hold still.
async fn by_ranges(attempt: &Attempt, state: &mut State, target_is_empty: bool) -> Result<Option<Flow>> {
    let plan = attempt.plan();
    let column = attempt.plan().range_column();
    // A cursor holds only for the column that it was made for.
    let (_, mut window) = take_up(attempt, state, None);
    if window.parts == 0 || Some(window.part) != column {
        window = Window {
            leads_to: attempt.reached(state),
            last_key: None,
            parts: 1,
            part: column.unwrap_or(0),
            after: None,
            rows: 0,
        };
    }
    let smallest = plan.load_batch_rows(attempt.run.limits.batch_rows) as u64;
    let mut range_rows = match column {
        Some(column) if plan.target_seeks(column) => smallest,
        _ => (5 * smallest).max(plan.rows(state) / SCANNED_RANGES),
    };
    attempt.table().bar.expect(plan.rows(state).saturating_sub(window.rows));
    loop {
        let through = match column.filter(|_| plan.rows(state) > range_rows || window.after.is_some()) {
            Some(column) => end_of_range(attempt, column, window.after.clone(), range_rows).await?,
            None => None,
        };
        let range = KeyRange { after: window.after.clone(), through };
        let rows = |side| {
            column.map_or_else(Selection::default, |column| Selection::between(plan.mapping(), side, column, &range))
        };
        let is_whole = range == KeyRange::default();
        let expected_rows = if is_whole { plan.rows(state) } else { range_rows };
        let part = RangeOfBag {
            attempt,
            in_source: rows(Side::Source),
            in_target: rows(Side::Target),
            is_whole,
            expected_rows,
            is_first_load: target_is_empty,
        };
        match if target_is_empty { part.load(state).await? } else { part.compare(state).await? } {
            Compared::Equal { rows } => window.rows += rows,
            Compared::Paused => return Ok(Some(Flow::TurnIsOver)),
            Compared::Restless if column.is_some() && range_rows > smallest => {
                range_rows = smallest;
                continue;
            }
            Compared::Restless => return Ok(None),
        }
        let Some(through) = range.through else {
            state.replaced(window.leads_to, window.rows);
            return Ok(Some(Flow::GoesOn));
        };
        let mut rest = KeyRange::after(window.after.take());
        rest.advance(through)?;
        window.after = rest.after;
        state.enters(window.clone());
        indivisible::got_on(&attempt.run, attempt.index).await?;
        if attempt.end_chunk(state).await? == Flow::TurnIsOver {
            return Ok(Some(Flow::TurnIsOver));
        }
    }
}

/// Finds the value that the column has so many rows on, unless the source has fewer.
async fn end_of_range(attempt: &Attempt, column: usize, after: Option<Key>, rows: u64) -> Result<Option<Key>> {
    let source = attempt.source();
    let by_column = source.with_mapping(TableMapping { key: vec![column], ..(*source.mapping).clone() });
    let with_value = Selection::with_value(&source.mapping.columns[column].source.name);
    by_column.key(by_column.select(&with_value).within(&KeyRange::after(after)).nth_key(rows)).await
}
