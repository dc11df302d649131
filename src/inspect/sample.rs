//! The tables for which `init` writes a job: those of one database, or those of many together.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use futures_util::{StreamExt, stream};

use super::usual_names;
use crate::{
    catalog::{Catalog, Table},
    job::Job,
    sql::ObjectName,
    survey::{Servers, SourceDatabase, SourceDatabases},
};

pub struct Sample {
    /// These two have only the first database as their source.
    pub job: Job,
    pub servers: Servers,
    /// It has each table as the first database with that table has it.
    pub catalog: Catalog,
    pub databases: Vec<String>,
    /// Only some of the databases have these. The names are in lower case.
    pub rare_tables: HashSet<ObjectName>,
    /// These databases cannot be read, each for this reason.
    pub unread: Vec<(String, String)>,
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
        let mut tables: BTreeMap<ObjectName, (Table, usize)> = BTreeMap::new();
        while let Some((name, reading)) = readings.next().await {
            match reading {
                Ok((mut catalog, job, servers)) => {
                    for table in std::mem::take(&mut catalog.tables) {
                        let (known, holders) = tables.entry(table.name.folded()).or_insert_with(|| (table.clone(), 0));
                        add_secrets(known, &table);
                        *holders += 1;
                    }
                    first.get_or_insert((catalog, job, servers));
                    databases.extend(name);
                }
                Err(error) => failures.push((name.unwrap_or_default(), error)),
            }
        }
        let Some((Catalog { database, schemas, foreign_keys, .. }, job, servers)) = first else {
            return Err(failures
                .pop()
                .map_or(crate::problem::names::all_databases_retired().into(), |(_, error)| error));
        };
        let is_rare = |(_, (_, holders)): &(&ObjectName, &(Table, usize))| *holders < databases.len();
        Ok(Self {
            job,
            servers,
            rare_tables: tables.iter().filter(is_rare).map(|(name, _)| name.clone()).collect(),
            catalog: Catalog::new(
                database,
                schemas,
                tables.into_values().map(|(table, _)| table).collect(),
                foreign_keys,
            ),
            databases,
            unread: failures.into_iter().map(|(name, error)| (name, format!("{error:#}"))).collect(),
        })
    }
}

/// A column that looks like a secret has to be excluded, whichever database has it.
fn add_secrets(known: &mut Table, namesake: &Table) {
    for name in usual_names::secrets(namesake) {
        if known.column(name).is_none() {
            known.columns.extend(namesake.column(name).cloned());
        }
    }
}
