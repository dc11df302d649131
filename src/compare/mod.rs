//! Finds the rows in which the two sides differ, range by range. It writes nothing.

mod bag;
mod comparison;
mod digest;
mod listing;
mod ranges;
mod sums;

pub use bag::{Matching, Surplus};
pub use comparison::{Chunk, Comparison, Depth, End};
pub use digest::compare_bags;
pub use ranges::TableSize;
pub use sums::Sums;
