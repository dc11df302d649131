//! The control rows of all of a job's databases, without their states, which would be too many to hold.

use anyhow::Result;
use chrono::NaiveDateTime;
use serde::Deserialize;

use super::Control;
use crate::{catalog::Catalog, server::Server, state::SourceIdentity};

#[derive(Debug, Deserialize)]
pub struct RosterRow {
    pub id: i64,
    pub source_database: String,
    /// It stands in for the database in a row that no job with `databases` has yet run on.
    source_identity: Option<String>,
    pub source_name: String,
    pub is_retired: bool,
    /// This is when a run last got to the table.
    pub served: Option<NaiveDateTime>,
}

impl Control {
    pub async fn roster(&self, target: &Server, catalog: &Catalog) -> Result<Vec<RosterRow>> {
        if catalog.table(&self.table).is_none_or(|table| table.column("SourceDatabase").is_none()) {
            return Ok(Vec::new());
        }
        let query = format!(
            "SELECT ID AS id, COALESCE(SourceDatabase, N'') AS source_database, \
             CASE WHEN SourceDatabase IS NULL THEN SourceIdentity END AS source_identity, SourceName AS source_name, CASE WHEN IsDeleted = 1 THEN 1 ELSE 0 END AS is_retired, \
             CASE WHEN LastOutcome = 'unfinished' THEN COALESCE(LastTurnUtc, CurrentToUtc) ELSE LastRunUtc END AS served \
             FROM {} WHERE SourceName IS NOT NULL ORDER BY ID",
            self.table.quoted()
        );
        let rows = target.connect().await?.records(query).await?.into_iter().filter_map(|mut row: RosterRow| {
            if let Some(json) = row.source_identity.take() {
                row.source_database = serde_json::from_str::<SourceIdentity>(&json).ok()?.database;
            }
            Some(row).filter(|row| !row.source_database.is_empty())
        });
        Ok(rows.collect())
    }
}
