//! Commits rows together with the key that they reach.

use anyhow::Result;
use tokio::sync::Mutex;

use crate::{
    sql::Key,
    state::{GoneKeys, State},
    steps::{attempt::Attempt, tally::Effect},
    transfer::{Locking, TargetTransaction},
};

/// The state that keeps the place of the rows which are being written.
pub enum Cursor<'a> {
    /// The rows are one range of a first load. Its streams share the state, and store their places one at a time.
    Load { state: &'a Mutex<State>, range: usize, locking: Locking },
    /// The rows are the current part of the state's window.
    Window(&'a mut State),
}

/// A batch that is about to be committed.
#[derive(Clone)]
pub struct Batch {
    pub rows: u64,
    pub last_key: Key,
    pub is_the_last: bool,
}

pub async fn commit_through(
    attempt: &Attempt,
    mut transaction: TargetTransaction,
    batch: Batch,
    cursor: Option<&mut Cursor<'_>>,
) -> Result<()> {
    let Batch { rows, last_key, is_the_last } = batch;
    let now = attempt.run.start();
    match cursor {
        Some(&mut Cursor::Load { state, range, .. }) => {
            // All rows are written before the state is locked, because its holder must not wait for another stream's
            // row locks.
            transaction.flush().await?;
            let transition = |state: &mut State| state.loaded_through(range, last_key, rows);
            attempt.commit_with(&mut *state.lock().await, transaction, Effect::FirstLoad, transition).await
        }
        // Most windows are one batch, and would only pay for a cursor that is forgotten at once.
        Some(Cursor::Window(state)) if !is_the_last => {
            let transition = |state: &mut State| state.copied_through(last_key, GoneKeys::default(), now);
            attempt.commit_with(state, transaction, Effect::Change, transition).await
        }
        _ => attempt.commit(transaction, Effect::Change).await,
    }
}
