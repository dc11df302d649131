//! The databases of a server.

use std::collections::HashMap;

use anyhow::{Context, Result};
use chrono::NaiveDateTime;
use serde::Deserialize;

use crate::{server::Server, sql::ObjectName};

/// This is the `EngineEdition` of Azure SQL Database.
const AZURE_DATABASE: u32 = 5;

pub struct DatabaseList {
    pub databases: Vec<ListedDatabase>,
    /// Why databases may be missing from the list, or `None` if it has every database of the server.
    pub gap: Option<Gap>,
}

/// Why `sys.databases` leaves databases out.
#[derive(Debug, Clone, Copy)]
pub enum Gap {
    /// On Azure SQL Database, a user database lists only itself and master.
    OutsideMaster,
    /// The login lacks VIEW ANY DATABASE.
    Permission,
}

#[derive(Debug, Deserialize)]
pub struct ListedDatabase {
    pub name: String,
    pub created: Option<NaiveDateTime>,
    /// The state is `ONLINE` for a database that can be read.
    pub state: String,
    /// The database is one of the server's own, a distribution database, or a snapshot of another database.
    pub is_system: bool,
}

/// The facts that decide whether `sys.databases` shows this connection every database.
#[derive(Deserialize)]
struct Viewpoint {
    edition: Option<u32>,
    is_in_master: bool,
    may_view_all: Option<bool>,
}

impl Viewpoint {
    fn gap(&self) -> Option<Gap> {
        if self.edition == Some(AZURE_DATABASE) {
            if self.is_in_master { None } else { Some(Gap::OutsideMaster) }
        } else if self.may_view_all == Some(false) {
            Some(Gap::Permission)
        } else {
            None
        }
    }
}

pub async fn list_databases(server: &Server) -> Result<DatabaseList> {
    let query = "SELECT CAST(SERVERPROPERTY('EngineEdition') AS int) AS edition, CASE WHEN DB_NAME() = 'master' THEN 1 ELSE 0 END AS is_in_master, \
        HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW ANY DATABASE') AS may_view_all;
        SELECT CAST(name AS nvarchar(128)) AS name, create_date AS created, CAST(state_desc AS nvarchar(60)) AS state, \
        CASE WHEN name IN ('master', 'model', 'msdb', 'tempdb') OR is_distributor = 1 OR source_database_id IS NOT NULL THEN 1 ELSE 0 END AS is_system \
        FROM sys.databases";
    let mut connection = server.connect().await?;
    let mut results = connection.results(query).await.context("cannot list the databases")?;
    let databases = results.pop().unwrap_or_default().records()?;
    let viewpoint: Viewpoint = results.pop().unwrap_or_default().records()?.pop().context("the server sent no row")?;
    let gap = if connection.dialect().hides_definitions() { viewpoint.gap() } else { None };
    Ok(DatabaseList { databases, gap })
}

/// Reads only the names of a database's tables and views, which costs far less than its catalog.
pub async fn list_tables(server: &Server) -> Result<Vec<ObjectName>> {
    let names_in = |view| {
        format!(
            "SELECT CAST(SCHEMA_NAME(schema_id) AS nvarchar(128)) AS [schema], CAST(name AS nvarchar(128)) AS name FROM sys.{view} WHERE is_ms_shipped = 0"
        )
    };
    Ok(server.connect().await?.records(format!("{} UNION ALL {}", names_in("tables"), names_in("views"))).await?)
}

/// Returns the id of each schema's owner, by the schema's name in lower case.
pub async fn schema_owners(server: &Server) -> Result<HashMap<String, i64>> {
    #[derive(Deserialize)]
    struct Schema {
        name: String,
        principal_id: Option<i64>,
    }
    let query = "SELECT CAST(name AS nvarchar(128)) AS name, principal_id FROM sys.schemas";
    let schemas: Vec<Schema> = server.connect().await?.records(query).await?;
    Ok(schemas.into_iter().filter_map(|schema| Some((schema.name.to_lowercase(), schema.principal_id?))).collect())
}
