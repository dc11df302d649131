//! Finds and copies a table's changes. Each mode has a file with two functions: `choose` says which rows the mode
//! reads, and `copy` copies them and updates the state.

mod append;
mod bag;
mod first_load;
mod overlap;
mod reads;
mod tail;
mod tracking;
mod window;

use anyhow::Result;
pub use reads::{Reads, Sides};
pub use tracking::count_deletes;
pub(super) use window::catch_up;

use super::{attempt::Attempt, indivisible, progress::Flow, sweep, write};
use crate::{
    plan::PlannedMode,
    sql::Key,
    state::{Indivisible, State, Step},
};

/// `last_key` is the highest key in the target.
pub async fn choose(sides: &Sides<'_>, state: &State, last_key: Option<Key>) -> Result<Reads> {
    let watermark = state.watermark().expect("a loaded table has one");
    match sides.plan.mode {
        PlannedMode::ChangeTracking { .. } => Ok(tracking::choose(watermark)),
        PlannedMode::RowVersion(_) | PlannedMode::Timestamp(_) => Ok(window::choose(sides, watermark, last_key)),
        PlannedMode::Append => Ok(append::choose(sides, last_key)),
        PlannedMode::Tail { column, size } => tail::choose(sides, watermark, column, size).await,
        PlannedMode::Compare | PlannedMode::Full => Ok(Reads::all("every row")),
    }
}

pub(super) async fn copy(attempt: &Attempt, state: &mut State, step: Step, last_key: Option<Key>) -> Result<Flow> {
    if attempt.plan().is_bag() {
        return Box::pin(bag::copy(attempt, state, last_key.is_none())).await;
    }
    let flow = match (step, &attempt.plan().mode) {
        (Step::Load, _) => return first_load::load(attempt, state, last_key.is_none()).await,
        (Step::Replace, _) | (_, PlannedMode::Compare | PlannedMode::Full) => {
            let replace = write::replace_table(attempt, last_key.is_none());
            let replaced = indivisible::attempt(&attempt.run, attempt.index, Indivisible::Replace, replace).await?;
            let reached = attempt.reached(state);
            if replaced.left_deletes {
                state.replaced_but_for_deletes(reached, replaced.rows);
            } else {
                state.replaced(reached, replaced.rows);
            }
            return Ok(Flow::GoesOn);
        }
        (_, PlannedMode::ChangeTracking { .. }) => tracking::copy(attempt, state).await?,
        (_, PlannedMode::RowVersion(_) | PlannedMode::Timestamp(_)) => window::copy(attempt, state, last_key).await?,
        (_, PlannedMode::Append) => append::copy(attempt, state, last_key).await?,
        (_, &PlannedMode::Tail { column, size }) => {
            let copy = tail::copy(attempt, state, column, size);
            indivisible::attempt(&attempt.run, attempt.index, Indivisible::Tail, copy).await?;
            Flow::GoesOn
        }
    };
    if flow == Flow::GoesOn {
        sweep::check_row_counts(attempt, state).await?;
    }
    Ok(flow)
}
