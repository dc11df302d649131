//! Reads a whole catalog in one request, and a second if it has masked columns.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    Catalog, Table,
    join::{Joined, ViewRows},
    views::{FILTERED_TABLES, MASKED_FOR_US, PAUSED_BUILDS, TRACKED_TABLES, queries},
};
use crate::{
    server::{Connection, Error, ResultSet, Server},
    sql::Params,
};

impl Catalog {
    pub async fn read(server: &Server) -> Result<Self> {
        Ok(Self::read_part(server, None).await?.catalog)
    }

    /// Reads only these schemas, since a database may have thousands. If a foreign key leads out of them, the whole
    /// catalog is read.
    pub async fn read_schemas(server: &Server, schemas: &BTreeSet<String>) -> Result<Self> {
        let part = Self::read_part(server, Some(schemas)).await?;
        if part.has_all_foreign_keys { Ok(part.catalog) } else { Self::read(server).await }
    }

    /// Reads these schemas, or with `None` all schemas.
    pub async fn read_schemas_or_all(server: &Server, schemas: Option<&BTreeSet<String>>) -> Result<Self> {
        match schemas {
            Some(schemas) => Self::read_schemas(server, schemas).await,
            None => Self::read(server).await,
        }
    }

    async fn read_part(server: &Server, schemas: Option<&BTreeSet<String>>) -> Result<Joined> {
        let (mut connection, results) = read_views(server, schemas).await.context("cannot read the catalog")?;
        let mut rows = ViewRows::new(results, connection.dialect())?;
        if rows.has_masks() {
            rows.masked.extend(connection.records(MASKED_FOR_US).await?);
        }
        rows.join()
    }
}

/// A read of the `sys` views waits for any table whose definition is being changed, as by an index build. After five
/// seconds of that, the views are read uncommitted. This is harmless for a table of the job, since the table's rows
/// stay locked.
async fn read_views(
    server: &Server,
    schemas: Option<&BTreeSet<String>>,
) -> Result<(Connection, Vec<ResultSet>), Error> {
    let mut connection = server.connect().await?;
    let optional = if connection.dialect().has_policies_and_tracking() {
        format!("{FILTERED_TABLES};{TRACKED_TABLES};{PAUSED_BUILDS}")
    } else {
        ["SELECT 0 WHERE 1 = 0"; 3].join("; ")
    };
    let mut params = Params::default();
    let queries = queries(bind_schemas(schemas, &mut params).as_deref()) + &optional;
    let committed = params.clone().finish(format!("SET LOCK_TIMEOUT 5000; {queries}; SET LOCK_TIMEOUT 30000;"));
    let results = match connection.results(committed).await {
        Err(error) if error.code() == Some(Error::LOCK_TIMEOUT) => {
            // A connection is not used again after a failure. The new one stays out of the pool, where its isolation
            // level would apply to other statements.
            connection = server.connect().await?;
            connection.reserve();
            let uncommitted = params.finish(format!("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; {queries}"));
            connection.results(uncommitted).await
        }
        results => results,
    };
    Ok((connection, results?))
}

/// Binds the names of the schemas, and returns a SQL list of them in lower case.
pub(super) fn bind_schemas(schemas: Option<&BTreeSet<String>>, params: &mut Params) -> Option<String> {
    schemas.map(|names| names.iter().map(|name| format!("LOWER({})", params.bind(name.as_str()))).join(", "))
}

/// Reads a table's number of rows from the catalog, which costs no scan.
pub async fn count_rows(server: &Server, table: &Table) -> Result<u64> {
    let query = format!(
        "SELECT CAST(COALESCE(SUM(rows), 0) AS bigint) FROM sys.partitions WHERE object_id = {} AND index_id < 2",
        table.id
    );
    Ok(server.connect().await?.value(query).await?)
}
