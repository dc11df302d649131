//! The claims of jobs that last ran in format 1 or 2. They are stored only in those jobs' control tables.

use anyhow::Result;

use super::Control;
use crate::{
    catalog::{Catalog, Table},
    server::{Error, Server},
    shape::Records,
    sql::ObjectName,
};

pub fn is_control_table(table: &Table) -> bool {
    ["SyncState", "RunToken", "SourceObject"].iter().all(|name| table.column(name).is_some())
}

/// Adds to `records` the claims in each control table for which `is_foreign` holds.
pub async fn adopt_claims(
    records: &mut Records,
    target: &Server,
    catalog: &Catalog,
    is_foreign: impl Fn(&ObjectName) -> bool,
) -> Result<()> {
    for table in &catalog.tables {
        if table.is_view || !is_control_table(table) || !is_foreign(&table.name) {
            continue;
        }
        match Control::new(&table.name).read_owners(target).await {
            Ok(rows) => records.adopt(&rows, catalog),
            // A job whose control table this login may not read cannot be known until it has run.
            Err(error) if error.downcast_ref().is_some_and(Error::is_denial) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
