//! The databases of a server.

use anyhow::{Context, Result};
use chrono::NaiveDateTime;
use serde::Deserialize;

use crate::server::Server;

#[derive(Debug, Deserialize)]
pub struct ListedDatabase {
    pub name: String,
    pub created: Option<NaiveDateTime>,
    /// It is `ONLINE` for one that can be read.
    pub state: String,
    /// It is one of the server's own, a distributor's, or a snapshot of another.
    pub is_system: bool,
}

pub async fn list_databases(server: &Server) -> Result<Vec<ListedDatabase>> {
    let query = "SELECT CAST(name AS nvarchar(128)) AS name, create_date AS created, CAST(state_desc AS nvarchar(60)) AS state, \
        CASE WHEN name IN ('master', 'model', 'msdb', 'tempdb') OR is_distributor = 1 OR source_database_id IS NOT NULL THEN 1 ELSE 0 END AS is_system \
        FROM sys.databases";
    server.connect().await?.records(query).await.context("cannot list the databases")
}
