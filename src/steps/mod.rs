//! What is done to one table in a run. Every chunk can be repeated, so the run after a crash goes on from the stored
//! states.
//!
//! Each module here uses only those listed after it.

pub mod retry;

pub mod table;

pub mod changes;

pub mod reconcile;

mod alter;
mod deletes;
mod sweep;

mod write;

mod conflicts;

mod guards;
pub mod indivisible;

mod attempt;

mod context;

mod progress;
mod tally;

pub use attempt::Attempt;
pub use context::{LastRound, Options, Run};
pub use progress::{Fallbacks, KeysToCheck, Reconciliation, TableProgress};
pub use tally::TableRun;
