//! Rows from a query into a table: feeds, direct loads and work tables.

mod bulk;
mod changed_row;
mod feed;
mod pages;
mod queue;
mod reader;
mod transaction;

pub use changed_row::ChangedRow;
pub use feed::{Feed, Limit};
pub use pages::PAGE_ROWS;
pub use reader::Reader;
pub use transaction::{Counts, Locking, MAX_LIVE_ROWS, TargetTransaction};
