//! How far a table has got. Only the worker whose turn it is has this, and nobody else can change it.

use std::num::NonZeroUsize;

use crate::{control::Fence, shape::Change, sql::Statement, state::State};

pub struct TableProgress {
    /// This state may be ahead of the stored one.
    pub state: State,
    /// This is the fence of the attempt that has read the state. A failure ends that attempt.
    pub attempt: Option<Fence>,
    /// The table's first turn has to begin with this.
    pub reconciliation: Option<Reconciliation>,
    /// The table's `every` is not over, and nothing about the table has changed, so it may be left out of this run.
    pub waits: bool,
    pub keys_to_check: KeysToCheck,
    pub fallbacks: Fallbacks,
}

/// The sides on which the key has yet to be checked for duplicates. A key that no index enforces is checked once in a
/// run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeysToCheck {
    Both,
    Target,
    Neither,
}

/// What an attempt does beyond the usual, because an earlier one failed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fallbacks {
    /// Each transaction is the only one in its family of tables, and may fetch rows for any of them.
    pub resolves_conflicts: bool,
    /// Text is read as bytes, since the driver could not decode it.
    pub text_as_bytes: bool,
    /// Updates and deletes go one batch at a time, since an attempt has failed, perhaps by a deadlock among its own.
    pub one_stream: bool,
    /// The link broke before a batch got through, so pages and batches have at most this many rows.
    pub max_rows: Option<NonZeroUsize>,
}

/// What has to be committed, together with its state, before a table that has passed its guards gets a row.
#[derive(Debug)]
pub struct Reconciliation {
    pub changes: Vec<Change>,
    /// This gives the table its row in `LoadPublished`, or takes that away.
    pub publication: Option<Statement>,
}

impl Reconciliation {
    pub fn reads_every_row(&self) -> bool {
        self.changes.iter().any(Change::reads_every_row)
    }
}

/// How a step has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    GoesOn,
    /// The step has stopped after a chunk, so that other tables get their turns, or because `pause_when` holds.
    TurnIsOver,
}
