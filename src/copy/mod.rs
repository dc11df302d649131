//! `stagecopy copy`: the rows of one query into one table. It keeps no state.

use std::{num::NonZeroUsize, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use crate::{
    catalog::{Catalog, Table, describe},
    control::{Control, adopt_claims, is_control_table, read_records},
    job::{Deletes, Job, Triggers},
    plan::DeleteRules,
    problem::{self, Message, Place, Refusal, source::AsSeen},
    report::{Progress, Report, Status, TableReport, Terminal},
    server::{Error, Pause, Server, retrying},
    shape::{Altering, Destination, map_columns},
    sql::{Compression, ObjectName, Side, TableMapping, UserQuery, ddl, read::Selection, write},
    survey::Servers,
    transfer::{Counts, Feed, Limit, Locking, Reader, TargetTransaction},
};

/// The size of a batch bounds the log that it holds.
const BATCH_BYTES: usize = 256 << 20;

pub struct CopyRequest {
    pub query: UserQuery,
    pub into: ObjectName,
    pub truncate: bool,
    /// With `None`, all rows are committed together.
    pub batch_rows: Option<usize>,
    pub triggers: Option<Triggers>,
    pub as_seen: bool,
    pub terminal: Terminal,
}

struct Prepared {
    destination: Destination,
    /// This script creates the table. It is empty if the table exists.
    creation: String,
    /// This is the query to run.
    query: UserQuery,
}

struct Copying<'a> {
    request: &'a CopyRequest,
    job: &'a Job,
    target: Reader,
    destination: Destination,
    /// This script creates the table with its first rows, so that a failure leaves nothing.
    creation: String,
    progress: Progress,
    committed: Counts,
    /// This is the number of rows in a batch whose commit has been sent and not answered.
    in_doubt: Option<u64>,
}

pub async fn copy(job: &Job, request: &CopyRequest, stop: &CancellationToken) -> Result<Report> {
    let started = Instant::now();
    let servers = Servers::new(job);
    ensure!(
        !Control::of(job).all_tables().iter().any(|own| own.same_as(&request.into)),
        problem::names::copy_into_our_own(&request.into)
    );
    let stopped = || anyhow::Error::from(problem::run::copy_stopped_by_signal());
    let prepared = async {
        Pause::new(job, &servers.source).wait_until_over(request.terminal.pause()).await?;
        retrying(job.limits.retries, &request.into, || prepare(request, &servers)).await
    };
    let Prepared { destination, creation, query } =
        stop.run_until_cancelled(prepared).await.ok_or_else(stopped)?.context("0 rows were committed")?;
    let source = reader(&servers.source, Side::Source, &destination);
    let target = reader(&servers.target, Side::Target, &destination);
    let rows_before =
        if creation.is_empty() { count(job, &target).await.context("0 rows were committed")? } else { 0 };

    let progress = Progress::hidden(&request.into);
    progress.show(&request.terminal);
    let mut copying =
        Copying { request, job, target, destination, creation, progress, committed: Counts::default(), in_doubt: None };
    let feed = source.queries(vec![query.with_max_dop(job.limits.max_dop).into()]);
    let ended = stop.run_until_cancelled(copying.transfer(feed, rows_before)).await.unwrap_or_else(|| Err(stopped()));
    copying.progress.clear();
    let error = match ended {
        Ok(()) => None,
        Err(error) => {
            let problem = Refusal::of(&error).0.remove(0);
            let committed = copying.describe_committed(rows_before).await;
            Some(problem::run::with_progress(problem, &committed).message(&Place::of(job)))
        }
    };

    Ok(report(request, &servers, copying.committed, error, started).await)
}

fn reader(server: &Server, side: Side, destination: &Destination) -> Reader {
    Reader {
        server: server.clone(),
        mapping: destination.mapping.clone(),
        side,
        snapshot: false,
        takes_locks: false,
        seeks: false,
        max_page_rows: NonZeroUsize::MAX,
    }
}

async fn report(
    request: &CopyRequest,
    servers: &Servers,
    committed: Counts,
    error: Option<Message>,
    started: Instant,
) -> Report {
    let status = Status::ok_if(error.is_none());
    let seconds = started.elapsed().as_secs_f64();
    let name = request.into.to_string();
    let Counts { inserted, deleted, .. } = committed;
    let table = TableReport {
        target: name.clone(),
        name,
        status,
        read: inserted,
        inserted,
        deleted,
        seconds,
        error,
        ..TableReport::default()
    };
    Report {
        status,
        run: None,
        tables: vec![table],
        error: None,
        seconds,
        source_cost: servers.source.source_cost().await,
        requests: servers.requests(),
        bytes: servers.bytes(),
    }
}

/// A table that is missing has no rows.
async fn count(job: &Job, target: &Reader) -> Result<u64> {
    let count = || async { target.count(&Selection::default()).await };
    match retrying(job.limits.retries, &target.mapping.target, count).await {
        Err(error) if error.downcast_ref().and_then(Error::code) == Some(Error::NO_SUCH_OBJECT) => Ok(0),
        counted => counted,
    }
}

/// Checks that the copy may be made, and maps the query's columns to the table's.
async fn prepare(request: &CopyRequest, servers: &Servers) -> Result<Prepared> {
    let (columns, catalog) =
        tokio::try_join!(describe(&servers.source, &request.query.text), Catalog::read(&servers.target))?;
    if !request.as_seen {
        let source = Catalog::read(&servers.source).await?;
        ensure!(source.database.shows_everything, problem::source::policies_hidden(AsSeen::Option));
        if let Some(table) = source.table_that_hides_data() {
            bail!(problem::source::may_read_hidden_data(&table.name, "query", AsSeen::Option));
        }
    }
    let table = catalog.table(&request.into);
    if let Some(table) = table
        && request.truncate
    {
        refuse_a_jobs_table(&servers.target, &catalog, table).await?;
    }
    let mapped = map_columns(&columns.iter().collect_vec(), table, &[], &catalog.database, Altering::Nothing)?;
    let name = table.map_or(&request.into, |table| &table.name).clone();
    let mapping =
        TableMapping { source: name.clone(), target: name, columns: mapped.columns, ..TableMapping::default() };
    let query =
        request.query.with_wire_types(&mapping, columns.len()).map_err(|why| problem::source::query_not_plain(&why))?;
    let columns = mapping.columns.iter().map(|c| c.target.clone()).collect_vec();
    let creation = match table {
        None => {
            ddl::ensure_schema(&mapping.target.schema)
                + &ddl::create_table(&mapping.target, &columns, &[], Compression::None)
        }
        Some(_) => String::new(),
    };
    let destination = Destination::new(mapping, table, &catalog, request.triggers, Deletes::Mirror)?;
    let children = destination
        .referenced_by
        .iter()
        .map(|key| &key.child)
        .filter(|&child| *child != destination.mapping.target)
        .join(", ");
    ensure!(!request.truncate || children.is_empty(), problem::target::truncate_referenced(&children));
    Ok(Prepared { destination, creation, query })
}

/// Fails if any job keeps rows or state in this table.
async fn refuse_a_jobs_table(target: &Server, catalog: &Catalog, table: &Table) -> Result<()> {
    // A copy of a control table has its columns, but no primary key.
    let is_in_use = |control: &&Table| is_control_table(control) && control.indexes.iter().any(|index| index.primary);
    for control in catalog.tables.iter().filter(is_in_use) {
        let is_its_own = Control::new(&control.name).all_tables().iter().any(|own| own.same_as(&table.name));
        ensure!(!is_its_own, problem::target::truncate_claimed(&control.name.to_string()));
    }
    let mut records = read_records(target, catalog).await?;
    if table.properties.is_empty() {
        adopt_claims(&mut records, target, catalog, |_| true).await?;
    }
    if let Some(job) = records.owner_of(&table.name) {
        bail!(problem::target::truncate_claimed(&job.to_string()));
    }
    Ok(())
}

impl Copying<'_> {
    async fn transfer(&mut self, mut feed: Feed, rows_before: u64) -> Result<()> {
        let server = self.target.server.clone();
        let to = self.destination.clone();
        if self.request.truncate && rows_before > 0 {
            DeleteRules::refuse_cascade(to.may_cascade())?;
            // The old rows stay readable while the new ones arrive, and the query may even read them.
            let work = write::WorkTable::new(&to.mapping, 0);
            let mut transaction = TargetTransaction::begin(&server, &[&work]).await?;
            let rows = transaction.stage(&work, &mut feed).await?;
            transaction.defer(to.with_triggers_disabled(&write::delete_all(&to.mapping.target)) + &to.insert(&work));
            return self.commit(transaction, rows).await;
        }
        let limit = self.request.batch_rows.map_or(Limit::NONE, |rows| Limit::of(rows, BATCH_BYTES));
        let locking = if rows_before == 0 { Locking::Table } else { Locking::Rows };
        while feed.has_more().await? || !self.creation.is_empty() {
            let creation = std::mem::take(&mut self.creation);
            let (transaction, rows, _) =
                TargetTransaction::insert(&server, &creation, &to, &mut feed, limit, locking).await?;
            self.commit(transaction, rows).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, mut transaction: TargetTransaction, rows: u64) -> Result<()> {
        transaction.flush().await?;
        self.in_doubt = Some(rows);
        self.committed += transaction.commit("").await?;
        self.in_doubt = None;
        self.progress.add(rows);
        Ok(())
    }

    /// Says how many rows are committed. If a commit went unanswered, the table's size shows whether it took effect.
    async fn describe_committed(&mut self, rows_before: u64) -> String {
        if let Some(batch) = self.in_doubt {
            let without_batch = rows_before + self.committed.inserted;
            let with_batch = if self.request.truncate { batch } else { without_batch + batch };
            match count(self.job, &self.target).await {
                Ok(rows) if rows == with_batch && with_batch != without_batch => {
                    self.committed += Counts {
                        inserted: batch,
                        updated: 0,
                        deleted: if self.request.truncate { rows_before } else { 0 },
                    };
                }
                Ok(rows) if rows == without_batch && with_batch != without_batch => {}
                _ => {
                    return format!(
                        "{} rows were committed, and the server did not say whether {batch} more were",
                        self.committed.inserted
                    );
                }
            }
        }
        format!("{} rows were committed", self.committed.inserted)
    }
}
