//! Makes the pending deletes, if the guards allow them. The source is first asked for each key again.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{attempt::Attempt, guards, progress::Flow, write};
use crate::{
    compare::{Comparison, Depth, End, TableSize},
    problem::{self, OutOfTime},
    server::Error,
    sql::{Key, Row, read::Selection},
    state::{DeleteSet, State},
};

/// Up to this many keys wait in memory until the comparison reaches a key at which the cursor can be saved.
const HELD_KEYS: usize = 30_000;

/// Deletes the rows of the oldest pending set.
pub async fn delete(attempt: &Attempt, state: &mut State) -> Result<Flow> {
    attempt.step("delete");
    let set = state.pending_deletes()[0].clone();
    match delete_set(attempt, state, set).await {
        Ok(Flow::GoesOn) => {
            state.deleted(None, 0)?;
            Ok(Flow::GoesOn)
        }
        Ok(Flow::TurnIsOver) => Ok(Flow::TurnIsOver),
        Err(error) if error.is::<OutOfTime>() || error.is::<Error>() => Err(error),
        Err(refusal) => {
            state.refused_deletes();
            attempt.save(state).await?;
            Err(refusal)
        }
    }
}

async fn delete_set(attempt: &Attempt, state: &mut State, set: DeleteSet) -> Result<Flow> {
    refuse_if_children_are_held(attempt)?;
    if set.is_marked_rows() {
        match &attempt.to.mapping.added.deleted_column {
            Some(mark) => delete_marked(attempt, state, set, &mark.name).await,
            None => Ok(Flow::GoesOn),
        }
    } else if set.finds.are_listed() {
        delete_listed(attempt, &set).await?;
        Ok(Flow::GoesOn)
    } else {
        delete_in_range(attempt, state, set).await
    }
}

async fn delete_listed(attempt: &Attempt, set: &DeleteSet) -> Result<()> {
    let keys = set.finds.keys.iter().unique().cloned().collect_vec();
    // Another pass, or a child's conflict, may have deleted some of the rows since they were listed.
    let in_target = attempt.target().keys_only().rows_with_keys(&keys).all().await?;
    let gone = write::confirm_gone(attempt, in_target).await?;
    let rows = gone.len() as u64;
    let sample = gone.iter().take(6).map(Key::whole).collect_vec();
    if set.is_all {
        guards::authorize_deletes(attempt, rows, &sample).await?;
    } else {
        guards::authorize_partial_deletes(attempt, rows, &sample).await?;
    }
    if let Some(refusal) = write::delete(attempt, gone).await? {
        bail!(refusal);
    }
    Ok(())
}

/// Compares the keys of the set's range again, and deletes as it goes.
async fn delete_in_range(attempt: &Attempt, state: &mut State, set: DeleteSet) -> Result<Flow> {
    // Rows that this run has deleted already may be among those that were counted, and must not count twice. Asking for
    // one row then still makes the guard measure the loss of the whole table.
    let rows = if attempt.table().tally().lost == 0 { set.finds.rows } else { 1 };
    guards::authorize_partial_deletes(attempt, rows, &set.finds.keys).await?;
    let mut comparison = Comparison::new(attempt.source(), attempt.target(), Depth::Keys, set.range, TableSize::Any)
        .until(attempt.run.deadline);
    let mut batches = Batches::default();
    let mut extra = Vec::new();
    let mut target_lacks_keys = false;
    while let Some(chunk) = comparison.next(None).await? {
        extra.extend(chunk.extra);
        // A key that the target lacks may be one of the extra ones, spelt anew.
        target_lacks_keys |= !chunk.keys.is_empty();
        if chunk.end == End::Open && extra.len() < attempt.rows_for_link(HELD_KEYS) && attempt.run.check_time().is_ok()
        {
            continue;
        }
        let may_be_respelt = attempt.to.mapping.key_columns().any(|c| c.target.ty.compares_loosely());
        let is_in_doubt = may_be_respelt && (target_lacks_keys || chunk.end == End::Open);
        let keys = std::mem::take(&mut extra);
        // A read that takes no locks has missed no row, and has only just been made, so it needs no second look.
        let gone =
            if attempt.plan().takes_locks || is_in_doubt { write::confirm_gone(attempt, keys).await? } else { keys };
        if chunk.end != End::Open {
            target_lacks_keys = false;
        }
        if batches.delete(attempt, state, gone, chunk.end).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
    batches.end()
}

/// Deletes the rows that were marked as deleted, after the job has changed to mirroring deletes.
async fn delete_marked(attempt: &Attempt, state: &mut State, set: DeleteSet, mark: &str) -> Result<Flow> {
    let target = attempt.target().with_marked_rows().keys_only();
    let marked = Selection::with_value(mark);
    guards::authorize_deletes(attempt, target.count_in(&marked, &set.range).await?, &[]).await?;
    let mut rest = set.range;
    let mut batches = Batches::default();
    loop {
        let limit = attempt.live_limit().rows.get();
        let keys = target.connect().await?.rows(target.select(&marked).within(&rest).page(limit)).await?;
        rest.after = if keys.len() == limit { keys.last().map(Key::whole) } else { None };
        let end = rest.after.clone().map_or(End::Last, End::At);
        let gone = write::confirm_gone(attempt, keys).await?;
        if batches.delete(attempt, state, gone, end).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
        if rest.after.is_none() {
            return batches.end();
        }
    }
}

/// Deletes the batches of one set, and moves its cursor. A row that has to stay does not stop the others, but the
/// cursor does not pass it.
#[derive(Default)]
struct Batches {
    /// This says why the first such row had to stay.
    blocked: Option<anyhow::Error>,
    /// This counts the rows since the cursor was last saved.
    unsaved_rows: u64,
}

impl Batches {
    async fn delete(&mut self, attempt: &Attempt, state: &mut State, gone: Vec<Row>, end: End) -> Result<Flow> {
        self.unsaved_rows += gone.len() as u64;
        // The source may have lost more rows since the set was counted.
        guards::authorize_deletes(attempt, gone.len() as u64, &[]).await?;
        let refusal = write::delete(attempt, gone).await?;
        if self.blocked.is_none() {
            self.blocked = refusal.map(Into::into);
        }
        match end {
            End::At(key) if self.blocked.is_none() => {
                state.deleted(Some(key), std::mem::take(&mut self.unsaved_rows))?;
                attempt.end_chunk(state).await
            }
            End::Last => Ok(Flow::GoesOn),
            _ => match attempt.run.check_time() {
                Ok(()) => Ok(Flow::GoesOn),
                Err(out_of_time) => Err(self.blocked.take().unwrap_or(out_of_time.into())),
            },
        }
    }

    fn end(self) -> Result<Flow> {
        self.blocked.map_or(Ok(Flow::GoesOn), Err)
    }
}

/// Fails if a guard holds the deletes of a table that references this one.
fn refuse_if_children_are_held(attempt: &Attempt) -> Result<()> {
    let run = &attempt.run;
    let children = &run.planned(attempt.index).relations.children;
    let held = children.iter().filter(|&&child| run.tables[child].tally().deletes_refused);
    let names = held.map(|&child| &run.planned(child).name).join(", ");
    if names.is_empty() {
        return Ok(());
    }
    guards::obey(attempt, Err(problem::deletes::wait_for_children(&names)))
}
