//! Mode `tail`: the newest slice of a table is loaded again.

use anyhow::Result;
use chrono::{TimeDelta, Timelike};

use super::{Reads, Sides, reads::take_up};
use crate::{
    job::Tail,
    sql::{Key, KeyRange, Literal, Side, Slice, SqlType},
    state::{AppendMarks, State, Watermark},
    steps::{attempt::Attempt, write},
};

pub async fn choose(sides: &Sides<'_>, watermark: &Watermark, column: usize, size: Tail) -> Result<Reads> {
    let slice = newest_slice(sides, watermark, column, size).await?;
    let rows = Slice::inside(slice.as_ref(), sides.plan.mapping(), Side::Source);
    let summary = slice.map_or_else(|| "every row".to_owned(), |slice| format!("from {}", slice.from));
    Ok(Reads { summary, parts: vec![(rows, KeyRange::default())] })
}

pub async fn copy(attempt: &Attempt, state: &mut State, column: usize, size: Tail) -> Result<()> {
    let (watermark, window) = take_up(attempt, state, None);
    let slice = newest_slice(&Sides::of(attempt), &watermark, column, size).await?;
    let switched = match &slice {
        Some(slice) => write::switch_partitions(attempt, slice).await?,
        None => false,
    };
    if !switched && write::replace_if_changed(attempt, slice.as_ref()).await?.left_deletes {
        // The key check finds the rows that were not deleted.
        state.owes_key_check();
    }
    if let Some(slice) = &slice
        && !attempt.plan().is_keyed()
    {
        check_older_rows(attempt, state, slice).await?;
    }
    state.copied(window.leads_to, AppendMarks::default(), attempt.run.start());
    Ok(())
}

/// The slice is measured from the last run, so rows that have aged out of it since still get their
/// last changes. `None` is the whole table.
async fn newest_slice(sides: &Sides<'_>, watermark: &Watermark, column: usize, size: Tail) -> Result<Option<Slice>> {
    let from = match size {
        Tail::Period(period) => Some(start_of_period(sides, watermark, column, period)),
        Tail::Rows(rows) => start_of_rows(sides, column, rows).await?,
    };
    Ok(from.map(|from| Slice { column, from, inclusive: true }))
}

fn start_of_period(sides: &Sides<'_>, watermark: &Watermark, column: usize, period: TimeDelta) -> Literal {
    let Sides { source, clock, .. } = sides;
    // The column may be in local time or in UTC, so the earlier reading is taken.
    let offset = TimeDelta::seconds(clock.offset().min(0).into());
    let from = watermark.safe.min(clock.now.to_utc()).naive_utc() - period + offset;
    match source.mapping.columns[column].source.ty {
        SqlType::Date => from.date().to_string().into(),
        _ => from.with_second(0).and_then(|minute| minute.with_nanosecond(0)).unwrap_or(from).into(),
    }
}

/// Finds the value at which the newest `rows` rows begin, on the side where that is lower.
async fn start_of_rows(sides: &Sides<'_>, column: usize, rows: u64) -> Result<Option<Literal>> {
    let Sides { source, target, .. } = sides;
    let in_target = target.key(target.read().nth_highest(column, rows, None)).await?;
    let Some(in_target) = only_value(in_target) else { return Ok(None) };
    let lower_in_source = source.key(source.read().nth_highest(column, rows, Some(&in_target))).await?;
    Ok(Some(only_value(lower_in_source).unwrap_or(in_target)))
}

fn only_value(key: Option<Key>) -> Option<Literal> {
    key?.0.pop()
}

/// Without a key the older rows can only be checked as a whole: by their number in every run, and
/// by their values once in each audit period. If they differ, the table is reloaded.
async fn check_older_rows(attempt: &Attempt, state: &mut State, slice: &Slice) -> Result<()> {
    let now = attempt.run.start();
    let mapping = &attempt.to.mapping;
    let last = state.audited_to().unwrap_or(now);
    let rules = state.rules();
    let audit_is_due = |rows| rules.audit.is_some_and(|period| rows <= rules.least_rows || now - last >= period.0);
    let equal = write::equal_rows(
        attempt,
        &slice.outside(mapping, Side::Source),
        &slice.outside(mapping, Side::Target),
        audit_is_due,
    )
    .await?;
    if equal.is_none() {
        attempt.table().note(
            "rows before the tail had changed, so the whole table was reloaded; a `key` or a longer `tail` avoids that"
                .to_owned(),
        );
        write::replace(attempt, None).await?;
    }
    if equal.is_none_or(audit_is_due) {
        state.audited_whole(now);
    }
    Ok(())
}
