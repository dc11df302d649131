//! The control rows of all of a job's databases, without their states, which would be too many to hold.

use anyhow::Result;
use chrono::NaiveDateTime;
use serde::Deserialize;

use super::Control;
use crate::{catalog::Catalog, server::Server};

#[derive(Debug, Deserialize)]
pub struct RosterRow {
    pub id: i64,
    pub source_database: String,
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
            "SELECT ID AS id, SourceDatabase AS source_database, SourceName AS source_name, CASE WHEN IsDeleted = 1 THEN 1 ELSE 0 END AS is_retired, \
             CASE WHEN LastOutcome = 'unfinished' THEN COALESCE(LastTurnUtc, CurrentToUtc) ELSE LastRunUtc END AS served \
             FROM {} WHERE SourceDatabase IS NOT NULL AND SourceName IS NOT NULL ORDER BY ID",
            self.table.quoted()
        );
        Ok(target.connect().await?.records(query).await?)
    }
}
