//! The source's clocks: its time, its rowversion counter, and its oldest open transaction.

use anyhow::Result;
use chrono::{DateTime, FixedOffset, NaiveDateTime};
use serde::Deserialize;
use uuid::Uuid;

use super::{Error, Server, scalar};

#[derive(Debug, Clone, Copy)]
pub struct ClockReading {
    pub now: DateTime<FixedOffset>,
    /// Every lower rowversion is committed.
    pub rowversion: i64,
    /// No row has a rowversion above this.
    pub last_rowversion: i64,
    /// This is the current version of Change Tracking. It is read only if a table is tracked.
    pub tracking_version: Option<i64>,
    pub open: OpenTransactions,
    /// An id that changes when the database is restored. Azure SQL Database does not show it.
    pub recovery_fork: Option<Uuid>,
    /// When the database was created. An Azure restore makes a new database.
    pub created: Option<NaiveDateTime>,
}

impl ClockReading {
    /// The server's offset from UTC, in seconds.
    pub fn offset(&self) -> i32 {
        self.now.offset().local_minus_utc()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenTransactions {
    /// The login may not see other logins' transactions.
    Hidden,
    None,
    Oldest(OpenTransaction),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct OpenTransaction {
    /// When the transaction began, in the server's local time and under the UTC offset that the server had then.
    pub began: NaiveDateTime,
    /// A distributed transaction may have no session.
    pub session_id: Option<i64>,
}

#[derive(Deserialize)]
struct Clocks {
    present: DateTime<FixedOffset>,
    lowest_active: i64,
    last_used: i64,
    created: Option<NaiveDateTime>,
    may_see_transactions: bool,
}

/// The numbers of the errors by which the various editions deny access to the management views.
const DENIED: [u32; 5] = [229, 262, 297, 300, 371];

impl Server {
    /// The time is read before the open transactions. So a transaction that was open at that time, and is not in the
    /// second answer, has ended before any row is read.
    pub async fn read_clock(&self) -> Result<ClockReading> {
        let mut connection = self.connect().await?;
        let dialect = connection.dialect();
        let [lowest, last] = dialect.rowversions();
        let clocks: Clocks = connection
            .record(format!(
                "SELECT SYSDATETIMEOFFSET() AS present, CAST({lowest} AS bigint) AS lowest_active, CAST({last} AS bigint) AS last_used, \
                 (SELECT create_date FROM sys.databases WHERE name = DB_NAME()) AS created, \
                 CASE WHEN {} THEN 1 ELSE 0 END AS may_see_transactions",
                dialect.may_see_transactions()
            ))
            .await?;
        let open = match connection.records(dialect.oldest_transaction()).await {
            // A login always sees its own transactions, so an answer alone proves nothing.
            Ok(_) if !clocks.may_see_transactions => OpenTransactions::Hidden,
            Ok(mut oldest) => oldest.pop().map_or(OpenTransactions::None, OpenTransactions::Oldest),
            Err(Error::Server { code, .. }) if DENIED.contains(&code) => OpenTransactions::Hidden,
            Err(error) => return Err(error.into()),
        };
        drop(connection);
        let recovery_fork = if dialect.has_recovery_forks() { self.recovery_fork().await? } else { None };
        Ok(ClockReading {
            now: clocks.present,
            rowversion: clocks.lowest_active,
            last_rowversion: clocks.last_used,
            tracking_version: None,
            open,
            recovery_fork,
            created: clocks.created,
        })
    }

    pub async fn read_time(&self) -> Result<DateTime<FixedOffset>> {
        Ok(self.connect().await?.value("SELECT SYSDATETIMEOFFSET()").await?)
    }

    async fn recovery_fork(&self) -> Result<Option<Uuid>> {
        let query = "SELECT CAST(recovery_fork_guid AS nchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()";
        match self.connect().await?.maybe_row(query).await {
            Ok(Some(row)) => Ok(scalar(&row[0])?),
            Ok(None) => Ok(None),
            Err(Error::Server { code, .. }) if !Error::is_transient_code(code) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
