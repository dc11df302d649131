//! Mode `compare` for a table with no key, which the code calls a bag. This file walks the table's ranges, and
//! `bag/range.rs` makes one range equal.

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

/// Where the target has no index on the column, each range costs it a scan. So there are at most about this many
/// ranges.
const SCANNED_RANGES: u64 = 8;

const CHANGES_TOO_FAST: &str = "it changes faster than it can be compared, so all of its rows were replaced; a `key`, \
     or an index in the source, avoids that";

pub async fn copy(attempt: &Attempt, state: &mut State, target_is_empty: bool) -> Result<Flow> {
    state.began_bag(attempt.reached(state));
    let Attempt { run, index, fallbacks, .. } = attempt;
    // The one connection of a snapshot cannot fetch a row's parent while it is reading rows.
    if !(fallbacks.resolves_conflicts && run.servers.source.holds_snapshot()) {
        match indivisible::attempt(run, *index, Indivisible::Scan, by_ranges(attempt, state, target_is_empty)).await {
            Ok(Some(flow)) => return Ok(flow),
            Ok(None) => attempt.table().note(CHANGES_TOO_FAST.to_owned()),
            // A unique index of the target may refuse a new row for as long as the old one is there.
            Err(error) if fallbacks.resolves_conflicts && Recovery::of(&error) == Recovery::ResolveConflict => {}
            Err(error) => return Err(error),
        }
    }
    let rows = indivisible::attempt(run, *index, Indivisible::Replace, write::replace(attempt, None)).await?;
    state.replaced(attempt.reached(state), rows);
    Ok(Flow::GoesOn)
}

/// Returns `None` if a range that cannot be made smaller keeps changing while it is compared.
async fn by_ranges(attempt: &Attempt, state: &mut State, target_is_empty: bool) -> Result<Option<Flow>> {
    let plan = attempt.plan();
    let column = plan.range_column();
    let mut window = window_along(attempt, state, column);
    let smallest = plan.load_batch_rows(attempt.run.limits.batch_rows) as u64;
    let mut range_rows = match column {
        Some(column) if plan.target_seeks(column) => smallest,
        _ => (5 * smallest).max(plan.rows(state) / SCANNED_RANGES),
    };
    attempt.table().bar.expect(plan.rows(state).saturating_sub(window.rows));
    loop {
        let is_cut = plan.rows(state) > range_rows || window.after.is_some();
        let through = match column {
            Some(column) if is_cut => end_of_range(attempt, column, window.after.clone(), range_rows).await?,
            _ => None,
        };
        let range = KeyRange { after: window.after.clone(), through };
        let is_whole = range == KeyRange::default();
        let part = RangeOfBag {
            attempt,
            in_source: rows_in(attempt, Side::Source, column, &range),
            in_target: rows_in(attempt, Side::Target, column, &range),
            is_whole,
            expected_rows: if is_whole { plan.rows(state) } else { range_rows },
            is_first_load: target_is_empty,
        };
        let compared = if target_is_empty { part.load(state).await? } else { part.compare(state).await? };
        match compared {
            Compared::Equal { rows } => window.rows += rows,
            Compared::Paused => return Ok(Some(Flow::TurnIsOver)),
            Compared::KeepsChanging if column.is_some() && range_rows > smallest => {
                range_rows = smallest;
                continue;
            }
            Compared::KeepsChanging => return Ok(None),
        }
        let Some(through) = range.through else {
            state.replaced(window.leads_to, window.rows);
            return Ok(Some(Flow::GoesOn));
        };
        let mut rest = KeyRange::after(window.after.take());
        rest.advance(through)?;
        window.after = rest.after;
        state.enters_window(window.clone());
        indivisible::note_progress(&attempt.run, attempt.index).await?;
        if attempt.end_chunk(state).await? == Flow::TurnIsOver {
            return Ok(Some(Flow::TurnIsOver));
        }
    }
}

/// Returns the pass that is under way, or a new one. A bag's window has the position of its range column in `part`,
/// since a cursor holds only for the column that it was made for.
fn window_along(attempt: &Attempt, state: &State, column: Option<usize>) -> Window {
    let (_, window) = take_up(attempt, state, None);
    if window.parts > 0 && Some(window.part) == column {
        return window;
    }
    let leads_to = attempt.reached(state);
    Window { leads_to, last_key: None, parts: 1, part: column.unwrap_or(0), after: None, rows: 0 }
}

/// Selects the rows whose value of `column` is in the range, or all rows if there is no such column.
fn rows_in(attempt: &Attempt, side: Side, column: Option<usize>, range: &KeyRange) -> Selection {
    match column {
        Some(column) => Selection::between(attempt.plan().mapping(), side, column, range),
        None => Selection::default(),
    }
}

/// Finds the column's value in the row that comes `rows` rows after `after`. Returns `None` if the source has fewer.
async fn end_of_range(attempt: &Attempt, column: usize, after: Option<Key>, rows: u64) -> Result<Option<Key>> {
    let source = attempt.source();
    let by_column = source.with_mapping(TableMapping { key: vec![column], ..(*source.mapping).clone() });
    let with_value = Selection::with_value(&source.mapping.columns[column].source.name);
    by_column.key(by_column.select(&with_value).within(&KeyRange::after(after)).nth_key(rows)).await
}
