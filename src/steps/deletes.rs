//! Makes the pending deletes. The source is asked for each key again, and the guards have their say.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{attempt::Attempt, guards, progress::Flow, write};
use crate::{
    compare::{Comparison, Depth, End, TableSize},
    problem::{self, OutOfTime},
    server::Error,
    sql::{Key, Row, read::Selection},
    state::{Found, State},
};

/// So many keys wait in memory for the end of their stretch.
const HELD_KEYS: usize = 30_000;

/// Deletes the rows of the oldest pending set.
pub async fn delete(attempt: &Attempt, state: &mut State) -> Result<Flow> {
    attempt.step("delete");
    let set = state.pending_deletes()[0].clone();
    let deleted = async {
        wait_for_children(attempt)?;
        match &attempt.to.mapping.added.deleted_column {
            Some(mark) if set.is_marked_rows() => delete_marked(attempt, state, set, &mark.name).await,
            None if set.is_marked_rows() => Ok(Flow::GoesOn),
            _ if set.finds.are_listed() => delete_listed(attempt, &set).await.map(|()| Flow::GoesOn),
            _ => delete_in_range(attempt, state, set).await,
        }
    };
    match deleted.await {
        Ok(Flow::GoesOn) => Ok(state.deleted(None, 0).map(|()| Flow::GoesOn)?),
        Ok(Flow::TurnIsOver) => Ok(Flow::TurnIsOver),
        Err(error) if error.is::<OutOfTime>() || error.is::<Error>() => Err(error),
        Err(refusal) => {
            state.refused_deletes();
            attempt.save(state).await.and(Err(refusal))
        }
    }
}

async fn delete_listed(attempt: &Attempt, set: &Found) -> Result<()> {
    // Another pass, or a child's conflict, may have deleted some of them since.
    let held = attempt
        .target()
        .keys_only()
        .rows_with_keys(&set.finds.keys.iter().unique().cloned().collect_vec())
        .all()
        .await?;
    let gone = write::confirm_gone(attempt, held).await?;
    let rows = gone.len() as u64;
    let sample = gone.iter().take(6).map(Key::whole).collect_vec();
    match set.is_all {
        true => guards::authorize_deletes(attempt, rows, &sample).await?,
        false => guards::authorize_partial_deletes(attempt, rows, &sample).await?,
    }
    write::delete(attempt, gone).await?.map_or(Ok(()), |why| bail!(why))
}

/// Compares the keys of the set's range again, and deletes as it goes.
async fn delete_in_range(attempt: &Attempt, state: &mut State, set: Found) -> Result<Flow> {
    // What this run has deleted may be among the rows that were counted.
    let rows = if attempt.table().tally().lost == 0 { set.finds.rows } else { 1 };
    guards::authorize_partial_deletes(attempt, rows, &set.finds.keys).await?;
    let mut comparison = Comparison::new(attempt.source(), attempt.target(), Depth::Keys, set.range, TableSize::Any)
        .until(attempt.run.deadline);
    let mut batches = Batches::default();
    let mut extra = Vec::new();
    let mut is_in_doubt = false;
    while let Some(chunk) = comparison.next(None).await? {
        extra.extend(chunk.extra);
        // A key that the target lacks may be one of the extra ones, spelt anew.
        is_in_doubt |= !chunk.keys.is_empty();
        if chunk.end == End::Open
            && extra.len() < attempt.limit(HELD_KEYS, 0).rows.get()
            && attempt.run.check_time().is_ok()
        {
            continue;
        }
        let may_be_respelt = attempt.to.mapping.key_columns().any(|c| c.target.ty.compares_loosely());
        let is_certain = !attempt.plan().takes_locks && !(may_be_respelt && (is_in_doubt || chunk.end == End::Open));
        // A read that takes no locks has missed no row, and has only just been made.
        let keys = std::mem::take(&mut extra);
        let gone = if is_certain { keys } else { write::confirm_gone(attempt, keys).await? };
        is_in_doubt &= chunk.end == End::Open;
        if batches.delete(attempt, state, gone, chunk.end).await? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
    batches.end()
}

/// Deletes the rows that were marked, now that deletes are mirrored.
async fn delete_marked(attempt: &Attempt, state: &mut State, set: Found, mark: &str) -> Result<Flow> {
    let target = attempt.target().with_marked_rows().keys_only();
    let marked = Selection::with_value(mark);
    guards::authorize_deletes(attempt, target.count_in(&marked, &set.range).await?, &[]).await?;
    let mut rest = set.range;
    let mut batches = Batches::default();
    loop {
        let limit = attempt.live_limit().rows.get();
        let keys = target.connect().await?.rows(target.select(&marked).within(&rest).page(limit)).await?;
        rest.after = keys.last().filter(|_| keys.len() == limit).map(Key::whole);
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

/// A row that has to stay does not stop the others, but the cursor does not pass it.
#[derive(Default)]
struct Batches {
    blocked: Option<anyhow::Error>,
    unsaved: u64,
}

impl Batches {
    async fn delete(&mut self, attempt: &Attempt, state: &mut State, gone: Vec<Row>, end: End) -> Result<Flow> {
        self.unsaved += gone.len() as u64;
        // The source may have lost more since they were counted.
        guards::authorize_deletes(attempt, gone.len() as u64, &[]).await?;
        self.blocked = self.blocked.take().or(write::delete(attempt, gone).await?.map(Into::into));
        match end {
            End::At(key) if self.blocked.is_none() => {
                state.deleted(Some(key), std::mem::take(&mut self.unsaved))?;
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
fn wait_for_children(attempt: &Attempt) -> Result<()> {
    let run = &attempt.run;
    let held =
        run.planned(attempt.index).relations.children.iter().filter(|&&child| run.tables[child].tally().deletes_held);
    match held.map(|&child| &run.planned(child).name).join(", ") {
        held if held.is_empty() => Ok(()),
        held => guards::obey(attempt, Err(problem::deletes::wait_for_children(&held))),
    }
}
