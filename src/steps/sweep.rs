//! The compare, the key check and the audit. Each writes the rows that differ, and leaves the keys that
//! only the target has to the pending deletes.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;

use super::{attempt::Attempt, guards, progress::Flow, write};
use crate::{
    compare::{Chunk, Comparison, Depth, End, TableSize},
    plan::Age,
    sql::{Key, KeyRange, Side, read::Selection},
    state::{Budget, GoneKeys, State, Step, Sweep, Work},
    transfer::ChangedRow,
};

const WRONG_WINDOW: &str = "a recently stamped row was older than the watermark, \
    so every row was compared; set `clock` to what the stamps are written in, \
    and `overlap` to more than the longest transaction";

/// Goes on with the sweep's pass, to its end or as far as is due.
pub async fn sweep(attempt: &Attempt, state: &mut State, sweep: Sweep, budget: Budget) -> Result<Flow> {
    attempt.step(Step::Sweep(sweep, budget).name());
    let plan = attempt.plan();
    let table = attempt.table();
    let now = attempt.run.start();
    // A compare is owed for rows that no window had to bring, so its differences cannot show that a window was wrong.
    let watermark = if sweep == Sweep::Compare { None } else { state.watermark() };
    let window = watermark.and_then(|watermark| plan.bounds(watermark, &attempt.run.survey.clock));
    let range = state.sweeps(sweep, budget, now);
    let is_small = state.rules().is_small;
    let mut wanted = if let Budget::Rows(rows) = budget { Some(rows) } else { None };
    table.bar.expect(wanted.unwrap_or(plan.rows(state)));
    let depth = if sweep == Sweep::Keys { Depth::Keys } else { Depth::Rows(plan.row_hash) };
    let size = TableSize::of(state.rules());
    let ages = window.map(|window| window.ages()).unwrap_or_default();
    let mut repairs = Repairs::new(attempt, depth, range.clone(), ages, size);
    let audits_every_row = is_small && sweep == Sweep::Audit && range == KeyRange::default();
    // These two reach the state only when the cursor moves, or a retry would count the same rows twice.
    let mut gone = GoneKeys::default();
    let mut compared = 0;
    while let Some(chunk) = repairs.next(wanted).await? {
        if repairs.shows_wrong_window {
            table.note(WRONG_WINDOW.to_owned());
            // One row that a window has missed means that others may be missing too.
            if !audits_every_row {
                state.owes_compare(None);
                return Ok(Flow::GoesOn);
            }
        }
        gone.extend(chunk.extra.iter().map(Key::whole));
        compared += chunk.compared;
        wanted = wanted.map(|rows| rows.saturating_sub(chunk.compared));
        table.bar.add(chunk.compared);
        match sweep {
            Sweep::Compare => table.tally().read += chunk.compared,
            Sweep::Audit => table.tally().audited += chunk.compared,
            Sweep::Keys => {}
        }
        let key = match chunk.end {
            End::Open => continue,
            End::At(key) => Some(key),
            End::Last => None,
        };
        let is_done = key.is_none() || wanted == Some(0);
        state.compared_through(sweep, key, std::mem::take(&mut compared), std::mem::take(&mut gone), now)?;
        if is_done {
            break;
        }
        if attempt.end_chunk(state).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
    Ok(Flow::GoesOn)
}

/// Makes a whole key check due if the target has more rows than the source, by the two catalogs.
pub async fn check_row_counts(attempt: &Attempt, state: &mut State) -> Result<()> {
    let plan = attempt.plan();
    let gained = attempt.table().tally().baseline.gained;
    let check = state.next(Work::Check, attempt.run.start());
    let are_deletes_looked_for =
        matches!(check, Some(Step::Sweep(_, Budget::ToTheEnd))) || !state.pending_deletes().is_empty();
    let needs_key_check_for_deletes =
        plan.is_keyed() && attempt.to.follows_deletes() && !plan.mode.brings_deletes() && !are_deletes_looked_for;
    let target_seems_larger =
        plan.target.as_ref().is_some_and(|target| target.estimated_rows + gained > plan.source.estimated_rows);
    // New rows can make those estimates misleading, so both counts are read again.
    if needs_key_check_for_deletes
        && target_seems_larger
        && [Side::Source, Side::Target].iter().all(|&side| guards::is_in_catalog(attempt, side))
        && guards::surplus(attempt).await? > 0
    {
        state.owes_key_check();
    }
    Ok(())
}

/// A comparison whose differences are written as they are found.
pub struct Repairs<'a> {
    attempt: &'a Attempt,
    comparison: Comparison,
    depth: Depth,
    /// This selects every row, tagged with its age.
    aged: Selection,
    /// A row has differed that an earlier window should have brought.
    shows_wrong_window: bool,
}

impl<'a> Repairs<'a> {
    pub fn new(attempt: &'a Attempt, depth: Depth, range: KeyRange, aged: Selection, size: TableSize) -> Self {
        let aged = attempt.deferral().tag(aged);
        let comparison = Comparison::tagged(attempt.source(), attempt.target(), depth, range, size, aged.clone());
        Self { attempt, comparison: comparison.until(attempt.run.deadline), depth, aged, shows_wrong_window: false }
    }

    /// Makes all repairs as the current part of the state's window, whose cursor moves with them.
    pub async fn repair_in_window(mut self, state: &mut State) -> Result<Flow> {
        while let Some(chunk) = self.next(None).await? {
            if let End::At(key) = chunk.end {
                state.copied_through(key, GoneKeys::default(), self.attempt.run.start())?;
                if self.attempt.end_chunk(state).await? == Flow::TurnIsOver {
                    return Ok(Flow::TurnIsOver);
                }
            }
        }
        Ok(Flow::GoesOn)
    }

    /// Repairs the rows of the next chunk, and returns the chunk.
    async fn next(&mut self, wanted: Option<u64>) -> Result<Option<Chunk>> {
        let Some(mut chunk) = self.comparison.next(wanted).await? else { return Ok(None) };
        self.repair(std::mem::take(&mut chunk.changes)).await?;
        let attempt = self.attempt;
        let mapping = &self.attempt.to.mapping;
        let mut feed = attempt.source().lookup(&self.aged, &mapping.key, &chunk.keys);
        while let Some(rows) = attempt.next_batch(&mut feed).await? {
            if self.depth == Depth::Keys {
                attempt.table().add_read(rows.len() as u64);
            }
            let mut changes = rows.into_iter().map(|row| ChangedRow::missing(row, mapping.columns.len())).collect_vec();
            find_differing_columns(attempt, &mut changes).await?;
            self.repair(changes).await?;
        }
        Ok(Some(chunk))
    }

    async fn repair(&mut self, changes: Vec<ChangedRow>) -> Result<()> {
        let restamped = |change: &ChangedRow| self.attempt.plan().has_new_stamp(change.columns.as_deref());
        self.shows_wrong_window |= changes.iter().any(|change| change.age == Age::JustBehind && restamped(change));
        self.attempt.defer(changes.iter().filter(|change| change.is_deferred()).count() as u64);
        let rows = changes.into_iter().filter(|change| !change.is_deferred()).map(|change| change.row).collect_vec();
        write::repair(self.attempt, rows.into()).await
    }
}

/// Looks up the rows for which it matters whether the target has them, and how they differ there. A deferred row
/// waits only if it is missing, and a row that is just behind shows a wrong window only if its stamp differs.
async fn find_differing_columns(attempt: &Attempt, changes: &mut [ChangedRow]) -> Result<()> {
    let mapping = &attempt.to.mapping;
    let in_doubt = changes.iter().filter(|change| matches!(change.age, Age::JustBehind | Age::Deferred));
    let keys = in_doubt.map(|change| mapping.key_of(&change.row)).collect_vec();
    let in_target = attempt.target().rows_with_keys(&keys).all().await?;
    if in_target.is_empty() {
        return Ok(());
    }
    let in_target: HashMap<_, _> = in_target.into_iter().map(|row| (mapping.key_of(&row), row)).collect();
    for change in changes {
        let old = in_target.get(&mapping.key_of(&change.row));
        change.columns = old.map(|old| (0..old.len()).filter(|&c| old[c] != change.row[c]).collect());
    }
    Ok(())
}
