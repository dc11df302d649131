//! Reads, writes, sums and definitions.

mod bag;
pub mod build;
pub mod collation;
pub mod ddl;
pub mod erase;
mod fragment;
mod query;
pub mod read;
mod slice;
mod sums;
pub mod switch;
pub mod thrown;
pub mod view;
pub mod write;

pub use bag::{Buckets, Duplicates};
pub use fragment::{Condition, Expression, PauseCondition, has_subquery, map_columns_in_filter};
pub use query::{UserQuery, names_in_plain_query};
pub use slice::Slice;
pub use sums::{RowHash, Salt, Summing};
