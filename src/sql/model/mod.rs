//! Names, types, values and keys, and how a table's columns map to its target's.

mod added_columns;
mod column;
mod column_mapping;
mod column_name;
mod index;
mod key;
mod name;
mod params;
mod table_mapping;
mod types;
mod value;

pub use added_columns::{AddedColumns, END_LOAD, ENDED_BY, HistoryTable};
pub use column::{Collation, ColumnDef};
pub use column_mapping::{ColumnMapping, Side};
pub use column_name::{ColumnName, Constants};
pub use index::{Compression, IndexDef};
pub use key::{Key, KeyRange, Stuck};
pub use name::{ObjectName, quote, same_name, text_literal, unquote};
pub use params::{Params, Statement, within_datetime};
pub use table_mapping::{ForeignKey, TableMapping};
pub use types::{Size, SqlType};
pub use value::{Literal, Row, Value, row_bytes};
