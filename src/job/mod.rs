//! Turns a job file into a validated job. It reads that file and environment variables, and does no other I/O.

mod connection;
mod databases;
mod definition;
mod deserialize;
mod file;
mod limits;
mod mistakes;
mod pairs;
mod pattern;
mod per_database;
mod settings;
mod shaping;
mod values;

pub use connection::{Address, Encryption, Endpoint, Login};
pub use databases::Databases;
pub use definition::{Entry, Job};
pub use file::read_text;
pub use limits::{Limits, TimeLimit};
pub use pairs::hide_secrets;
pub use pattern::{DATABASE, Pattern, suggest};
pub use settings::{Deletes, Indexes, Mode, Restored, Settings, Storage, Triggers};
pub use shaping::Constant;
pub use values::{Clock, MaxDelete, Period, Tail};

/// Bad arguments or a bad job file. Nothing was touched.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
