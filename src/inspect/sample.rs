//! The tables for which `init` writes a job: those of one database, or those of many together.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use futures_util::{StreamExt, stream};

use super::usual_names;
use crate::{
    catalog::{Catalog, Table},
    job::Job,
    problem,
    sql::ObjectName,
    survey::{Servers, SourceDatabase, SourceDatabases},
};

pub struct Sample {
    /// `job` and `servers` have the first readable database as their only source.
    pub job: Job,
    pub servers: Servers,
    /// This has the tables of all databases. Each is described as in the first database that has it.
    pub catalog: Catalog,
    /// These are the databases that were read.
    pub databases: Vec<String>,
    /// Only some of the databases have these tables. The names are in lower case.
    pub rare_tables: HashSet<ObjectName>,
    /// This has the name of each database that cannot be read, with the reason.
    pub unread: Vec<(String, String)>,
}

/// A table, and how many of the databases have it.
struct SeenTable {
    table: Table,
    databases: usize,
}

impl Sample {
    /// Fails unless at least one database can be read.
    pub async fn take(job: &Job) -> Result<Self> {
        let servers = Servers::new(job);
        let SourceDatabases { mut all, at_once, siblings, .. } = SourceDatabases::list(job, &servers).await?;
        all.sort_by(|one, other| one.name.cmp(&other.name));
        let read = async |database: &SourceDatabase| {
            let job = Job { databases: None, ..database.job(job)? };
            let servers = servers.in_database(database.name.as_deref(), &siblings);
            anyhow::Ok((Catalog::read(&servers.source).await?, job, servers))
        };
        let mut readings =
            stream::iter(&all).map(async |database| (database.name.clone(), read(database).await)).buffered(at_once);

        let mut first = None;
        let mut databases = Vec::new();
        let mut failures = Vec::new();
        let mut tables: BTreeMap<ObjectName, SeenTable> = BTreeMap::new();
        while let Some((name, reading)) = readings.next().await {
            match reading {
                Ok((mut catalog, job, servers)) => {
                    for table in std::mem::take(&mut catalog.tables) {
                        let seen = tables
                            .entry(table.name.folded())
                            .or_insert_with(|| SeenTable { table: table.clone(), databases: 0 });
                        add_secrets(&mut seen.table, &table);
                        seen.databases += 1;
                    }
                    first.get_or_insert((catalog, job, servers));
                    if let Some(name) = name {
                        databases.push(name);
                    }
                }
                Err(error) => failures.push((name.unwrap_or_default(), error)),
            }
        }
        let Some((Catalog { database, schemas, foreign_keys, .. }, job, servers)) = first else {
            return Err(match failures.pop() {
                Some((_, error)) => error,
                None => problem::names::all_databases_retired().into(),
            });
        };
        let rare = tables.iter().filter(|(_, seen)| seen.databases < databases.len());
        let rare_tables = rare.map(|(name, _)| name.clone()).collect();
        let tables = tables.into_values().map(|seen| seen.table).collect();
        let catalog = Catalog::new(database, schemas, tables, foreign_keys);
        let unread = failures.into_iter().map(|(name, error)| (name, format!("{error:#}"))).collect();
        Ok(Self { job, servers, catalog, databases, rare_tables, unread })
    }
}

/// A column that looks like a secret has to be excluded, whichever database has it.
fn add_secrets(known: &mut Table, namesake: &Table) {
    for name in usual_names::secrets(namesake) {
        if known.column(name).is_none()
            && let Some(column) = namesake.column(name)
        {
            known.columns.push(column.clone());
        }
    }
}
