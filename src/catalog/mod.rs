//! `sys.columns` and its relatives as typed values.

mod databases;
mod describe;
mod join;
mod model;
mod partitions;
mod properties;
mod read;
mod tracking;
mod views;

pub use databases::{DatabaseList, Gap, ListedDatabase, list_databases, list_tables, schema_owners};
pub use describe::{describe, indexes_of_view};
pub use model::{Catalog, Column, Columnstore, Database, Index, KeyConstraint, Special, Table};
pub use partitions::Partitioning;
pub use properties::Properties;
pub use read::count_rows;
pub use tracking::Tracking;
