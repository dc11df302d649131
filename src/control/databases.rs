//! What a job knows of all its databases. That is `ProcessingNames`, and their control rows without the states, which
//! would be too many to hold.
//!
//! `ProcessingNames` has what no control row can say: that a database was met and never copied, that it is retired as a
//! whole, and that a name in `except` has matched.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::NaiveDateTime;
use itertools::Itertools;
use serde::Deserialize;

use super::Control;
use crate::{
    catalog::Catalog,
    server::{Server, scalar},
    sql::{ObjectName, Params},
    state::{ShapeId, SourceIdentity},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DatabaseStanding {
    Active,
    Retired,
    /// It is retired for as long as the job file leaves it out.
    Excepted,
}

#[derive(Debug, Default)]
pub struct KnownDatabase {
    pub name: String,
    /// It is `None` until a release that records it has met the database.
    pub standing: Option<DatabaseStanding>,
    /// This says why it has no control row yet.
    pub last_error: Option<String>,
    pub tables: Vec<KnownTable>,
}

impl KnownDatabase {
    pub fn active_tables(&self) -> impl Iterator<Item = &KnownTable> {
        self.tables.iter().filter(|table| !table.is_retired)
    }

    /// A database whose tables were retired one by one is not retired itself, and gets any new table. Formats before 5
    /// did not tell the two cases apart.
    pub fn is_retired(&self) -> bool {
        let is_retired_as_a_whole = match self.standing {
            Some(standing) => standing != DatabaseStanding::Active,
            None => !self.tables.is_empty(),
        };
        is_retired_as_a_whole && self.active_tables().next().is_none()
    }

    pub fn is_never_copied(&self) -> bool {
        self.standing == Some(DatabaseStanding::Active) && self.tables.is_empty()
    }
}

#[derive(Debug, Clone)]
pub struct KnownTable {
    pub control_id: i64,
    pub name: ObjectName,
    pub is_retired: bool,
    /// A run has admitted it.
    pub has_state: bool,
    pub shape: ShapeId,
    /// It owes a compare, as it does when it comes back into the job.
    pub is_reloading: bool,
    /// This is when a run last got to the table.
    pub served: Option<NaiveDateTime>,
}

#[derive(Deserialize)]
struct TableRow {
    id: i64,
    source_database: Option<String>,
    /// It stands in for the database in a row that no job with `databases` has yet run on.
    source_identity: Option<String>,
    source_name: String,
    is_retired: bool,
    has_state: bool,
    shape: Option<String>,
    is_reloading: bool,
    served: Option<NaiveDateTime>,
}

#[derive(Deserialize)]
struct DatabaseRow {
    name: String,
    standing: DatabaseStanding,
    last_error: Option<String>,
}

impl Control {
    /// Works like [`Self::read_databases`], for control tables that may be missing, or of an earlier format.
    pub async fn peek_databases(&self, target: &Server, catalog: &Catalog) -> Result<Vec<KnownDatabase>> {
        let Some(table) = catalog.table(&self.table).filter(|table| table.column("SourceDatabase").is_some()) else {
            return Ok(Vec::new());
        };
        let shape = if table.column("SourceShape").is_some() { "SourceShape" } else { "CAST(NULL AS nvarchar(16))" };
        let names = catalog.table(&self.names).is_some().then_some(&self.names);
        self.select_databases(target, shape, names).await
    }

    pub async fn read_databases(&self, target: &Server) -> Result<Vec<KnownDatabase>> {
        self.select_databases(target, "SourceShape", Some(&self.names)).await
    }

    /// `shape` is the expression for a row's source shape. `names` is `ProcessingNames`, if the target has that table.
    async fn select_databases(
        &self,
        target: &Server,
        shape: &str,
        names: Option<&ObjectName>,
    ) -> Result<Vec<KnownDatabase>> {
        let mut query = format!(
            "SELECT ID AS id, SourceDatabase AS source_database, CASE WHEN SourceDatabase IS NULL THEN \
             SourceIdentity END AS source_identity, SourceName AS source_name, \
             CASE WHEN IsDeleted = 1 THEN 1 ELSE 0 END AS is_retired, CASE WHEN SyncState IS NULL THEN 0 ELSE 1 END \
             AS has_state, {shape} AS shape, CASE WHEN Reload IS NULL THEN 0 ELSE 1 END AS is_reloading, \
             CASE WHEN LastOutcome = 'unfinished' THEN COALESCE(LastTurnUtc, \
             CurrentToUtc) ELSE LastRunUtc END AS served FROM {} WHERE SourceName IS NOT NULL ORDER BY ID;",
            self.table.quoted()
        );
        if let Some(names) = names {
            query += &format!(
                "SELECT SourceDatabase AS name, CAST(Standing AS nvarchar(10)) AS standing, LastError AS last_error \
                 FROM {} WHERE SourceDatabase IS NOT NULL;",
                names.quoted()
            );
        }
        let mut results = target.connect().await?.results(query).await?.into_iter();
        let mut known = BTreeMap::new();
        for row in results.next().unwrap_or_default().records::<TableRow>()? {
            let identity = row.source_identity.and_then(|json| serde_json::from_str::<SourceIdentity>(&json).ok());
            let Some(database) = row.source_database.or(identity.map(|identity| identity.database)) else { continue };
            let name = row.source_name.parse().unwrap_or(ObjectName::new("dbo", row.source_name));
            let TableRow { id: control_id, is_retired, has_state, shape, is_reloading, served, .. } = row;
            let shape = ShapeId(shape.unwrap_or_default());
            entry(&mut known, database).tables.push(KnownTable {
                control_id,
                name,
                is_retired,
                has_state,
                shape,
                is_reloading,
                served,
            });
        }
        for DatabaseRow { name, standing, last_error } in results.next().unwrap_or_default().records()? {
            let database = entry(&mut known, name);
            database.standing = Some(standing);
            database.last_error = last_error;
        }
        Ok(known.into_values().collect())
    }

    /// Stores the standings of these databases. `None` deletes a database's row.
    pub async fn set_standings(&self, target: &Server, standings: &[(String, Option<DatabaseStanding>)]) -> Result<()> {
        let table = self.names.quoted();
        for standings in standings.chunks(500) {
            let mut params = Params::default();
            let mut script = String::new();
            for (name, standing) in standings {
                let name = params.bind(name.as_str());
                // The target's collation may take the names of two databases for one.
                let own = format!("LOWER(SourceDatabase) = LOWER({name}) COLLATE Latin1_General_BIN2");
                script += &match standing.map(<&str>::from) {
                    Some(standing) => format!(
                        "UPDATE {table} SET Standing = '{standing}' WHERE {own};
                         IF @@ROWCOUNT = 0 INSERT INTO {table} (SourceDatabase, Standing) \
                         VALUES ({name}, '{standing}');\n"
                    ),
                    None => format!("DELETE FROM {table} WHERE {own};\n"),
                };
            }
            target.connect().await?.execute(params.finish(script)).await?;
        }
        Ok(())
    }

    /// Stores why this database has no control row, for `status`.
    pub async fn record_never_copied(&self, target: &Server, why: &str) -> Result<()> {
        let mut params = Params::default();
        let why = params.bind(why);
        let database = params.bind(self.source_database());
        let text = format!("UPDATE {} SET LastError = {why} WHERE SourceDatabase = {database}", self.names.quoted());
        Ok(target.connect().await?.execute(params.finish(text)).await?)
    }

    /// Lists the tables that a name in `except` has ever matched.
    pub async fn excepted_tables(&self, target: &Server, catalog: &Catalog) -> Result<Vec<ObjectName>> {
        if catalog.table(&self.names).is_none() {
            return Ok(Vec::new());
        }
        let query = format!("SELECT SourceName FROM {} WHERE SourceName IS NOT NULL", self.names.quoted());
        let names: Vec<String> =
            target.connect().await?.rows(query).await?.iter().map(|row| scalar(&row[0])).try_collect()?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub async fn record_excepted_tables(&self, target: &Server, tables: &[ObjectName]) -> Result<()> {
        let names = self.names.quoted();
        for tables in tables.chunks(500) {
            let mut params = Params::default();
            let mut script = String::new();
            for table in tables {
                let name = params.bind(table.quoted());
                script += &format!(
                    "IF NOT EXISTS (SELECT 1 FROM {names} WHERE SourceName = {name}) \
                     INSERT INTO {names} (SourceName, Standing) VALUES ({name}, 'excepted');\n"
                );
            }
            target.connect().await?.execute(params.finish(script)).await?;
        }
        Ok(())
    }
}

fn entry(known: &mut BTreeMap<String, KnownDatabase>, name: String) -> &mut KnownDatabase {
    known.entry(name.to_lowercase()).or_insert_with(|| KnownDatabase { name, ..KnownDatabase::default() })
}
