//! Modes `timestamp` and `rowversion`: the rows that changed since the watermark.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::time::Instant;

use super::{Reads, Sides, overlap, reads::take_up};
use crate::{
    sql::{Key, KeyRange, read::Selection},
    state::{AppendMarks, State, Watermark, Window},
    steps::{
        attempt::Attempt,
        progress::Flow,
        write::{self, Cursor},
    },
};

/// The state is saved after a part that took longer than this. A quicker part is cheaper to repeat.
const WORTH_SAVING: Duration = Duration::from_millis(500);

/// The first part lies above the target's highest key, so its rows are provably new.
pub fn choose(Sides { plan, clock, .. }: &Sides, watermark: &Watermark, last_key: Option<Key>) -> Reads {
    let bounds = plan.bounds(watermark, clock).expect("admission has checked the watermark");
    let new = (plan.deferral(clock).tag(bounds.rows()), KeyRange::after(last_key.clone()));
    let held = KeyRange { after: None, through: last_key };
    let modified = plan.window_reads(&bounds).into_iter().map(|rows| (plan.deferral(clock).tag(rows), held.clone()));
    Reads { summary: bounds.to_string(), parts: [new].into_iter().chain(modified).collect() }
}

/// How a part of a window is copied.
#[derive(Clone, Copy)]
enum Way {
    Insert,
    /// Its rows are likely to be in the target already, so only their hashes are read at first.
    Recheck,
    Upsert,
}

/// One read of a window.
struct Part {
    way: Way,
    rows: Selection,
    range: KeyRange,
}

/// If the last run has read any rows, the overlap gets parts of its own. They come before those for the rest of the
/// window, since a row that is stamped anew moves from the overlap into that rest.
fn parts(attempt: &Attempt, state: &State, watermark: &Watermark, reads: Reads) -> Vec<Part> {
    let mut reads = reads.parts.into_iter();
    let (rows, range) = reads.next().expect("the new rows come first");
    let mut parts = vec![Part { way: Way::Insert, rows, range }];
    let modified = reads.collect_vec();
    let bounds = attempt.plan().bounds(watermark, &attempt.run.survey.clock);
    match bounds.and_then(|bounds| bounds.without_overlap(watermark)) {
        Some(fresh) if state.rows_of_last_window() > 0 => {
            for (way, is_fresh) in [(Way::Recheck, false), (Way::Upsert, true)] {
                for (rows, range) in &modified {
                    parts.push(Part { way, rows: fresh.narrow(rows.clone(), is_fresh), range: range.clone() });
                }
            }
        }
        _ => parts.extend(modified.into_iter().map(|(rows, range)| Part { way: Way::Upsert, rows, range })),
    }
    parts
}

pub async fn copy(attempt: &Attempt, state: &mut State, last_key: Option<Key>) -> Result<Flow> {
    let (watermark, mut window) = take_up(attempt, state, last_key);
    let reads = choose(&Sides::of(attempt), &watermark, window.last_key.clone());
    attempt.step(format_args!("window {}", reads.summary));
    let parts = parts(attempt, state, &watermark, reads);
    let is_resumed = window.parts > 0;
    let mut began: Option<Instant> = None;
    if window.parts != parts.len() {
        // The pass is new, or an index on a stamp has come or gone since it began.
        window.parts = parts.len();
        window.part = 0;
        window.after = None;
    }
    for (part, Part { way, rows, mut range }) in parts.into_iter().enumerate().skip(window.part) {
        range.after = window.after.take().or(range.after);
        state.enters_window(Window { part, after: range.after.clone(), ..window.clone() });
        let last_began = began.replace(Instant::now());
        let ends_chunk = last_began.is_some_and(|at| at.elapsed() > WORTH_SAVING || attempt.run.check_time().is_err());
        if ends_chunk && attempt.end_chunk(state).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
        let flow = match way {
            Way::Insert if is_resumed => write::insert_or_upsert(attempt, &rows, range, Cursor::Window(state)).await?,
            Way::Insert => write::insert(attempt, &rows, range, Cursor::Window(state)).await?,
            Way::Recheck => Box::pin(overlap::recheck(attempt, state, rows, range)).await?,
            Way::Upsert => write::upsert(attempt, attempt.source().rows(&rows, &range), Cursor::Window(state)).await?,
        };
        if flow == Flow::TurnIsOver {
            return Ok(flow);
        }
    }
    state.copied(window.leads_to, AppendMarks::default(), attempt.run.start());
    state.had_in_window(attempt.table().tally().read);
    Ok(Flow::GoesOn)
}

/// Copies the rows that were inserted since the run began, or were uncommitted then. A child table
/// was read later than this one, and may have brought rows that reference them.
pub async fn catch_up(attempt: &Attempt, state: &State) -> Result<()> {
    let run = &attempt.run;
    let plan = attempt.plan();
    let children = &run.planned(attempt.index).relations.loose_children;
    let is_needed = plan.is_keyed() && children.iter().any(|&child| run.tables[child].tally().has_written());
    if !is_needed {
        return Ok(());
    }
    let Some(new_rows) = plan.inserted_since(&attempt.reached(state), &run.survey.clock) else { return Ok(()) };
    attempt.step("catch up with its children");
    let inserted = attempt.table().tally().written.inserted;
    write::repair(attempt, attempt.source().rows(&new_rows, &KeyRange::default())).await?;
    let mut tally = attempt.table().tally();
    tally.deferred = tally.deferred.saturating_sub(tally.written.inserted - inserted);
    Ok(())
}
