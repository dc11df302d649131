//! What a target should look like, the changes that take it there, and what a write means in it. No I/O.
//!
//! [`desired`] says what should be, from the settings and the sources' shapes. [`diff`] compares that with what is.
//! It does so in steps. The function of each step is named `follow`, since it adds the changes that make one part of
//! the target follow the desired shape.
//!
//! | type | what it describes | where it is stored |
//! |---|---|---|
//! | `TargetShape` | what the target should be | nowhere: each plan computes it |
//! | `SourceShape` | the copied columns, the key and the indexes of one source table | in the target's record |
//! | `Names` | the names that a job's columns have in the target today | in the target's record |
//! | `Layout`, with its `Shaping` | the source and the settings that a table's last run went by | in its control row |

mod actual;
mod added_columns;
mod builds;
mod change;
mod changes;
mod columns;
mod desired;
mod destination;
mod diff;
mod erasure;
mod expressions;
mod history;
mod indexes;
mod key;
mod neighbours;
mod records;
mod renames;
mod source;
mod storage;
mod update;
mod views;
mod wire;

pub use actual::{Actual, Diff, KeyChange};
pub use change::{Change, Loss};
pub use changes::{Emptied, ShapeChanges};
pub use columns::{Altering, is_left_to_target, map_columns};
pub use desired::{Shapes, desired};
pub use destination::Destination;
pub use diff::diff;
pub use erasure::{Erasure, Holding, Leaving, RecordEnd};
pub use key::statements_to_replace_key;
pub use neighbours::Neighbours;
pub use records::Records;
pub use source::{Source, ordered_shapes};
pub use update::{ClaimedTable, RecordUpdate, RecordVersion};
pub use wire::with_text_as_bytes;
