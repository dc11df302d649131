//! Which databases a job with `databases` means now, and in which order.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream};
use itertools::Itertools;

use super::Servers;
use crate::{
    catalog::{Catalog, ListedDatabase, list_databases},
    control::{Control, RosterRow, check_layouts},
    job::{Invalid, Job, suggest},
    report::PerDatabase,
    sql::same_name,
};

pub struct Roll {
    /// The one that has waited longest comes first.
    pub tenants: Vec<Tenant>,
    /// It has at least the schema of the control tables.
    pub target: Catalog,
    /// So many databases are worked on at once.
    pub at_once: usize,
}

pub struct Tenant {
    pub name: String,
    /// These are its control rows that are not retired.
    pub rows: Vec<RosterRow>,
    /// This says why it cannot be read.
    trouble: Option<String>,
    builds_shared: bool,
    workers: usize,
}

impl Tenant {
    /// Returns the job of this database alone, with its share of the workers.
    pub fn job(&self, job: &Job) -> Result<Job> {
        self.trouble.as_ref().map_or(Ok(()), |why| Err(anyhow!("{why}")))?;
        Ok(job.for_database(&self.name, self.workers, self.builds_shared))
    }
}

impl Roll {
    /// A database whose tables are all retired is left out, unless `--database` names it.
    pub async fn call(job: &Job, servers: &Servers) -> Result<Self> {
        let (control, databases) = (Control::of(job), job.databases.as_ref().expect("the job has them"));
        let own_schema = BTreeSet::from([job.control_table.schema.clone()]);
        let (listed, target) =
            tokio::try_join!(list_databases(&servers.home), Catalog::read_schemas(&servers.target, &own_schema))?;
        check_layouts(&control, &target)?;
        let mut rosters = control
            .roster(&servers.target, &target)
            .await?
            .into_iter()
            .into_group_map_by(|row| row.source_database.to_lowercase());

        let is_named = |name: &str| databases.named().any(|named| same_name(named, name));
        let is_target =
            |found: &ListedDatabase| found.name == target.database.name && found.created == target.database.created;
        let found = listed.iter().filter(|found| {
            databases.covers(&found.name) && (is_named(&found.name) || !found.is_system && !is_target(found))
        });
        let found = found.sorted_by_key(|found| &found.name).collect_vec();
        if let Some(twice) = found.iter().duplicates_by(|found| found.name.trim_end().to_lowercase()).next() {
            let why = "differs from another only in letter case, so the two would write the same rows; rename one";
            return Err(Invalid(format!("the database {} {why}", twice.name)).into());
        }
        let online = found.iter().map(|found| {
            (
                found.name.clone(),
                (found.state != "ONLINE")
                    .then(|| format!("the database is {}, so its tables stay as they are", found.state)),
            )
        });
        let gone = rosters.values().map(|rows| &rows[0].source_database).filter(|name| databases.covers(name)).sorted().map(|name| {
            let why = "the database is gone from the source (dropped, renamed or hidden from this login), so its rows are no longer updated";
            (name.clone(), Some(format!("{why}; to stop copying it, use `stagecopy retire --database \"{name}\"`")))
        });
        let unknown = databases.named().map(|name| {
            (
                name.clone(),
                Some(format!(
                    "the source has no such database{}",
                    suggest(name, listed.iter().map(|found| &found.name))
                )),
            )
        });
        let all = online.chain(gone).chain(unknown).unique_by(|(name, _)| name.to_lowercase()).collect_vec();

        let (mut tenants, mut has_builder) = (Vec::new(), false);
        for (name, trouble) in all {
            let (retired, rows): (Vec<_>, Vec<_>) =
                rosters.remove(&name.to_lowercase()).unwrap_or_default().into_iter().partition(|row| row.is_retired);
            let is_active = retired.is_empty() || !rows.is_empty();
            let builds_shared = is_active && trouble.is_none() && !std::mem::replace(&mut has_builder, true);
            let is_asked_for = job.only_databases.iter().any(|only| only.named().any(|named| same_name(named, &name)));
            if job.is_about(&name) && (is_active || is_asked_for) {
                tenants.push(Tenant { name, rows, trouble, builds_shared, workers: 1 });
            }
        }
        if tenants.is_empty() && (job.only_databases.is_some() || found.is_empty()) {
            let (setting, wanted) =
                job.only_databases.as_ref().map_or(("`databases`", databases), |only| ("--database", only));
            let hint = suggest(&wanted.names[0], listed.iter().map(|found| &found.name));
            return Err(
                Invalid(format!("{setting} matches no database of this job that the login can see{hint}")).into()
            );
        }
        // Among new ones, the one that builds the indexes comes after the rows of the others.
        tenants.sort_by_key(|tenant| (tenant.rows.iter().filter_map(|row| row.served).max(), tenant.builds_shared));
        let at_once = tenants.len().clamp(1, job.limits.workers);
        tenants.iter_mut().for_each(|tenant| tenant.workers = job.limits.workers / at_once);
        Ok(Self { tenants, target, at_once })
    }
}

/// Runs a command on the job's one source, or on each of its databases, where one that fails stops no other.
pub async fn each_database<T: PerDatabase>(
    job: &Job,
    servers: &Servers,
    command: impl AsyncFn(&Job, &Servers) -> Result<T>,
) -> Result<T> {
    if job.databases.is_none() {
        return command(job, servers).await;
    }
    let Roll { mut tenants, at_once, .. } = Roll::call(job, servers).await?;
    tenants.sort_by(|a, b| a.name.cmp(&b.name));
    let visit = async |tenant: &Tenant| {
        let servers = servers.in_database(&tenant.name);
        let result = async { command(&tenant.job(job)?, &servers).await }.await;
        servers.source.rest().await;
        result.unwrap_or_else(|error| T::failed(format!("{error:#}"))).in_database(&tenant.name)
    };
    let results: Vec<_> = stream::iter(&tenants).map(visit).buffered(at_once).collect().await;
    let none = "every database of this job is retired; to copy one again, use `stagecopy reload --database NAME`";
    results.into_iter().reduce(T::merge).ok_or_else(|| Invalid(none.to_owned()).into())
}
