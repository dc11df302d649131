//! The steps of one table. `-v` logs them by these names.
//!
//! | step | where |
//! |---|---|
//! | initialize, select workload | once for the run, in `workload` |
//! | reconcile | `reconcile`, if the target has to be altered |
//! | start, finish | here |
//! | bulk-copy new rows | `changes`, through `write::insert` |
//! | create work table, bulk-copy modified rows, update, drop | `changes`, through `write::upsert` |
//! | check keys, audit | `sweep` |
//! | delete | `deletes`, after the table's children |

use anyhow::Result;

use super::{
    alter,
    attempt::Attempt,
    changes, deletes,
    progress::{Flow, KeysToCheck, TableProgress},
    reconcile, sweep,
};
use crate::{
    server::Activity,
    sql::{Key, Side, read::Selection},
    state::{State, Step, Task, Turn, Work},
    survey::check_keys,
};

/// Does the steps that the table's state asks of this kind of work, for as long as the turn lasts.
pub async fn work(mut attempt: Attempt, progress: &mut TableProgress, task: Task) -> Result<()> {
    if let Some(owed) = &progress.reconciliation {
        attempt.step("reconcile");
        Activity::step("alter the target");
        reconcile::reconcile(&attempt.run, attempt.index, owed, &progress.state).await?;
        progress.reconciliation = None;
    }
    if let Some(fence) = &progress.attempt {
        attempt.fence = fence.clone();
    }
    if task.work == Work::CatchUp {
        Activity::step(Step::Changes.name());
        return changes::catch_up(&attempt, &progress.state).await;
    }
    // The changes rely on the target's highest key, and after a failure only the stored state is certain.
    let starts = task.work == Work::Changes || progress.attempt.is_none();
    let last_key = if starts { Some(start(&mut attempt, progress).await?) } else { None };
    let attempt = &attempt;
    let state = &mut progress.state;
    let lost_before = attempt.table().tally().lost;
    attempt.begin_turn(state, task.work).await?;
    do_steps(attempt, state, task, last_key).await?;
    if attempt.table().tally().lost > lost_before {
        attempt.renew_sentinel(state).await?;
        note_if_drained(attempt, state).await?;
    }
    finish(attempt, state, task).await
}

/// `last_key` is `None` unless the turn has begun with a look at the target. It is `Some(None)` if the target was
/// empty.
async fn do_steps(attempt: &Attempt, state: &mut State, task: Task, mut last_key: Option<Option<Key>>) -> Result<()> {
    while let Some(step) = attempt.next(state, task) {
        Activity::step(step.name());
        // The large futures are boxed, since each frame above them would hold a copy.
        let flow = match step {
            Step::Fill => alter::fill(attempt, state).await?,
            Step::Load | Step::Replace | Step::CompareBag | Step::Changes => match last_key.take() {
                Some(last_key) => Box::pin(changes::copy(attempt, state, step, last_key)).await?,
                None => {
                    last_key = Some(attempt.look_at_target(state).await?);
                    continue;
                }
            },
            Step::Sweep(kind, budget) => Box::pin(sweep::sweep(attempt, state, kind, budget)).await?,
            Step::Deletes => Box::pin(deletes::delete(attempt, state)).await?,
            Step::Build => {
                alter::build(attempt, state).await?;
                Flow::GoesOn
            }
            Step::Prune => alter::prune(attempt, state).await?,
        };
        last_key = None;
        if flow == Flow::TurnIsOver
            || task.turn != Turn::Whole
            || attempt.run.pause.holds()
            || attempt.next(state, task).is_none()
        {
            break;
        }
        attempt.save(state).await?;
        attempt.run.check_time()?;
    }
    Ok(())
}

/// Notes that the deletes have emptied the table. Change Tracking has no pass that counts the rows, so `status` would
/// otherwise take the table for one that was emptied by hand.
async fn note_if_drained(attempt: &Attempt, state: &mut State) -> Result<()> {
    if attempt.plan().mode.brings_deletes() && !attempt.target().has_rows(&Selection::default()).await? {
        attempt.table().tally().baseline.gained = 0;
        state.deleted_last_row();
    }
    Ok(())
}

/// Begins an attempt, and returns the target's highest key unless it is empty.
async fn start(attempt: &mut Attempt, progress: &mut TableProgress) -> Result<Option<Key>> {
    attempt.step("start");
    let servers = &attempt.run.servers;
    let (fence, stored, last_key) = attempt.fence.start(&servers.target, attempt.target().read().last_key()).await?;
    let sides: &[_] = match progress.keys_to_check {
        KeysToCheck::Both => &[Side::Source, Side::Target],
        KeysToCheck::Target => &[Side::Target],
        KeysToCheck::Neither => &[],
    };
    check_keys(servers, attempt.plan(), sides).await?;
    progress.keys_to_check = KeysToCheck::Neither;
    {
        let baseline = &mut attempt.table().tally().baseline;
        baseline.gained = baseline.gained.max(stored.baseline().gained);
    }
    // After an attempt that ended well, the state in memory may be ahead of the stored one, and is kept.
    if progress.attempt.is_none() {
        progress.state = stored;
    }
    progress.attempt = Some(fence.clone());
    attempt.fence = fence;
    attempt.note_last_key(&mut progress.state, last_key.as_ref().map(Key::whole)).await
}

async fn finish(attempt: &Attempt, state: &mut State, task: Task) -> Result<()> {
    let is_current = state.is_current(attempt.run.start());
    let is_small = state.rules().is_small && state.pending_deletes().is_empty();
    if is_current && (task.work != Work::Audit || is_small) {
        attempt.step("finish");
    }
    let is_quiet = task.work == Work::Changes && task.turn == Turn::Whole && attempt.table().tally().is_quiet();
    if is_small && is_quiet && !is_current {
        // The key check saves the state soon, and this much work is cheap to repeat.
        return Ok(());
    }
    attempt.save(state).await
}
