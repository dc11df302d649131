//! Connections, queries, bulk streams, and what each server can do. The only user of
//! tiberius's client.

mod activity;
mod bulk;
mod clock;
mod connection;
mod dialect;
mod entra;
mod error;
mod login;
mod meter;
mod pause;
mod pool;
mod records;
mod retry;
mod silence;
mod traffic;

pub use activity::{Activity, Blocker, Work};
pub use bulk::{BulkOptions, BulkTable};
pub use clock::{ClockReading, OpenTransaction, OpenTransactions};
pub use connection::Connection;
pub use dialect::Dialect;
pub use error::{Error, Recovery, UnfitQuery};
pub use meter::{Meter, SourceCost};
pub use pause::Pause;
pub use pool::Server;
pub use records::{ResultSet, scalar};
pub use retry::{retry_delays, retrying};
pub use traffic::Traffic;
