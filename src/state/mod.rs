//! What is remembered of a table between runs, and what follows from it. No I/O.
//!
//! `lifecycle` has the states and their transitions, `next` says what a table needs, and `schedule`
//! whose turn it is. A state is stored as JSON, and is part of the control table's format.

mod control_rows;
mod cut_offs;
mod deletes;
mod earlier_formats;
mod fill;
mod layout;
mod lifecycle;
mod load_times;
#[cfg(test)]
mod model_tests;
mod names;
mod next;
mod pass;
mod property;
mod record;
mod renames;
mod reporting;
mod rules;
mod schedule;
mod source_shape;
mod stored;
#[cfg(test)]
mod tests;
mod watermark;

pub use control_rows::{ControlRow, ControlRows, SourceIdentity};
pub use cut_offs::{CutOffs, Indivisible};
pub use deletes::{Baseline, DeleteSet, GoneKeys};
pub use fill::{Fill, Filling};
pub use layout::{HistoryRange, Layout, SentinelRow, Shaping, SourceTable};
pub use lifecycle::{AppendMarks, State, Window};
pub use names::Names;
pub use next::Step;
pub use pass::{Budget, Sweep};
pub use property::{Property, RecordPlace};
pub use record::{Ask, Claim, Owner, Record, Scope};
pub use renames::Renames;
pub use reporting::{Reporting, View};
pub use rules::{Rules, Time, Work};
pub use schedule::{Entry, Relations, Schedule, Task, Turn};
pub use source_shape::{ShapeHolder, ShapeId, SourceIndex, SourceShape};
pub use watermark::Watermark;
#[cfg(test)]
pub use watermark::tests::clock;
