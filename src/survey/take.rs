//! Reads both catalogs and the control rows, and makes the plan from them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Servers, planner::Planner, target::TargetReading};
use crate::{
    catalog::{Catalog, Tracking},
    control::{Control, Publication, Published, refuse_foreign_tables},
    job::{Job, Pattern, Settings, suggest},
    plan::{Plan, Planned, TablePlan, Unmatched},
    problem,
    server::{ClockReading, OpenTransactions, Server},
    sql::ObjectName,
    state::{ControlRow, ControlRows, HistoryRange, SourceIdentity, State, Watermark},
};

/// What a command knows of one source database and the target before it changes anything, with the plan for them.
pub struct Survey {
    pub clock: ClockReading,
    pub source: Catalog,
    pub target: Arc<Catalog>,
    /// If this is set, `target` may lack the tables of all other schemas.
    schemas: Option<BTreeSet<String>>,
    pub identity: SourceIdentity,
    pub control: Control,
    pub rows: ControlRows,
    /// What each published view shows, by the id of its table's control row.
    pub published: HashMap<i64, Published>,
    pub plan: Plan,
    /// `except` names these tables, and it is not yet on record that they were there.
    newly_excepted: Vec<ObjectName>,
}

impl Survey {
    pub async fn take(job: &Job, servers: &Servers, only: &[Pattern]) -> Result<Self> {
        Self::take_as_if(job, servers, only, |row| row).await
    }

    /// Plans as if `changed` had been applied to each control row.
    pub async fn take_as_if(
        job: &Job,
        servers: &Servers,
        only: &[Pattern],
        changed: impl Fn(ControlRow) -> ControlRow,
    ) -> Result<Self> {
        let control = Control::of(job);
        let Readings { clock, mut source, target, rows, schemas } = Readings::take(job, servers).await?;
        let TargetReading { catalog: target, records, changing } = target;
        let rows = ControlRows::new(rows.table.clone(), rows.iter().cloned().map(changed).collect());
        let identity = SourceIdentity::new(&job.source, &source.database);
        let with_views = rows.iter().filter(|row| may_have_view(job, row)).map(|row| row.id).collect_vec();
        let published = Publication(&control).read(&servers.target, &target, &with_views).await?;

        let planner = Planner {
            job,
            servers,
            only,
            control: &control,
            identity: &identity,
            source: &mut source,
            target: &target,
            rows: &rows,
            records,
        };
        let mut plan = planner.plan().await?;
        plan.put_off(&changing);
        let newly_excepted = Vec::new();
        let mut survey =
            Self { clock, source, target, schemas, identity, control, rows, published, plan, newly_excepted };
        survey.heed_unmatched_names(job, servers, only).await?;
        Ok(survey)
    }

    /// Holds tables back while the job file has a table name that has never matched, in any database.
    async fn heed_unmatched_names(&mut self, job: &Job, servers: &Servers, only: &[Pattern]) -> Result<()> {
        let once_excepted = match job.excepted_tables().next() {
            Some(_) => servers.siblings.excepted_tables(&self.control, &servers.target, &self.target).await?,
            None => Vec::new(),
        };
        let mut unmatched = Vec::new();
        for candidate in Unmatched::candidates(job) {
            let name = candidate.name();
            let is_on_record = once_excepted.iter().any(|table| name.matches(table));
            let has_matched = is_on_record || self.is_table_name(name, servers).await;
            match candidate {
                Unmatched::Except(name) if has_matched && !is_on_record => self.newly_excepted.push(name.0),
                _ if has_matched => {}
                _ => unmatched.push(candidate),
            }
        }
        self.plan.hold_back(&unmatched, &self.rows, &once_excepted);
        // An entry that matches nothing has a line in the result already, but a name in `except` has none.
        for candidate in &unmatched {
            if only.is_empty()
                && let Unmatched::Except(name) = candidate
            {
                let hint = suggest(&name.to_string(), self.source.tables.iter().map(|table| &table.name));
                self.plan.add_refused(&name.0, problem::names::except_matches_no_table(name, &hint));
            }
        }
        Ok(())
    }

    /// Says whether a name matches a table or a control row of any of the job's databases. The other databases are
    /// searched last, since that takes requests.
    async fn is_table_name(&self, name: &Pattern, servers: &Servers) -> bool {
        let in_source = self.source.table(&name.0).is_some()
            || self.source.tables.iter().any(|table| (!table.is_view || !name.is_wild()) && name.matches(&table.name));
        in_source
            || self.rows.iter().any(|row| name.matches(&row.name))
            || servers.siblings.tables.iter().any(|table| name.matches(table))
            || servers.siblings.any_has(&servers.home, name).await
    }

    /// Reads as much of the target's catalog as the survey has.
    pub async fn read_target_again(&self, target: &Server) -> Result<Catalog> {
        Catalog::read_schemas_or_all(target, self.schemas.as_ref()).await
    }

    /// Gives the plan's tables the control rows that they lack.
    pub async fn register(&mut self, target: &Server) -> Result<()> {
        let is_new =
            |table: &&Planned| self.rows.find(&table.name).is_none() && self.source.table(&table.name).is_some();
        let new = self.plan.tables.iter().filter(is_new).collect_vec();
        if !new.is_empty() {
            self.control.register(target, &new, &self.identity).await?;
            self.rows = self.control.read(target).await?;
        }
        self.control.record_excepted_tables(target, &self.newly_excepted).await
    }

    /// Says whether a table may wait for its `every` in this run, provided that its admission changes nothing.
    pub fn may_wait(&self, table: &Planned) -> bool {
        let Some(row) = self.rows.find(&table.name).filter(|row| row.is_settled()) else { return false };
        // A run that failed, or copied only some tables, has left the view behind its table.
        let shown_to = self.published.get(&row.id).and_then(|published| published.current_to).map(|at| at.and_utc());
        if table.is_published() && shown_to < row.current_to {
            return false;
        }
        // A run of only some tables may have brought child rows whose parents this table has yet to copy.
        let mut children =
            table.relations.referenced_by.iter().filter_map(|&child| self.rows.find(&self.plan.tables[child].name));
        children.all(|child| child.last_run <= row.last_run)
            && row.state.as_ref().is_some_and(|state| state.may_wait(table.settings.every(), self.clock.now.to_utc()))
    }

    /// Says whether the table has a view that shows a load.
    pub fn is_shown(&self, table: &Planned) -> bool {
        let published = self.rows.find(&table.name).and_then(|row| self.published.get(&row.id));
        table.is_published() && published.is_some_and(|published| published.load.is_some())
    }

    /// Returns the table's stored state, or makes one for a control row that is adopted from another tool. Returns
    /// `None` for a target that we meet for the first time.
    pub fn known_state(&self, table: &Planned, plan: &TablePlan) -> Option<State> {
        let row = self.rows.find(&table.name)?;
        if row.state.is_some() {
            return row.state_of(&table.target).cloned();
        }
        let processed_to = row.processed_to?;
        let target = plan.target.as_ref()?;
        let watermark = Watermark::adopted(processed_to, &self.clock);
        Some(State::adopted(plan.layout(HistoryRange::NotKept), watermark, target.estimated_rows))
    }
}

fn may_have_view(job: &Job, row: &ControlRow) -> bool {
    match &row.state {
        Some(state) => state.layout().reporting.view.is_some(),
        None => job.any_settings(Settings::publishes),
    }
}

/// What both servers have said, before any plan is made.
struct Readings {
    clock: ClockReading,
    source: Catalog,
    target: TargetReading,
    rows: ControlRows,
    /// If this is set, `target` may lack the tables of all other schemas.
    schemas: Option<BTreeSet<String>>,
}

impl Readings {
    async fn take(job: &Job, servers: &Servers) -> Result<Self> {
        let mut readings = if job.databases.is_some() && job.any_settings(Settings::has_target_per_database) {
            // The source's tables decide which schemas of the target are read, so the source comes first.
            let (clock, source) = look_at_source(&servers.source).await?;
            let mut schemas = schemas_written(job, &source);
            let (target, rows) = look_at_target(job, servers, Some(&mut schemas)).await?;
            Self { clock, source, target, rows, schemas: Some(schemas) }
        } else {
            let ((clock, source), (target, rows)) =
                tokio::try_join!(look_at_source(&servers.source), look_at_target(job, servers, None))?;
            Self { clock, source, target, rows, schemas: None }
        };
        let Self { clock, source, rows, .. } = &mut readings;
        let left_behind = &rows.databases_left_behind;
        ensure!(left_behind.is_empty(), problem::source::databases_left_behind(left_behind));
        source.database.hides_transactions = clock.open == OpenTransactions::Hidden;
        // A readable secondary refuses to tell its Change Tracking version.
        if !source.database.read_only && source.tables.iter().any(|table| table.tracking.is_some()) {
            clock.tracking_version = Tracking::current_version(&servers.source).await?;
            source.database.tracking_version = clock.tracking_version;
        }
        Ok(readings)
    }
}

async fn look_at_source(source: &Server) -> Result<(ClockReading, Catalog)> {
    let clock = source.read_clock().await?;
    let catalog = Catalog::read(source).await?;
    Ok((clock, catalog))
}

/// Reads the target's catalog and the control rows. If each database has targets of its own, `schemas` limits the
/// reading to those of one database.
async fn look_at_target(
    job: &Job,
    servers: &Servers,
    mut schemas: Option<&mut BTreeSet<String>>,
) -> Result<(TargetReading, ControlRows)> {
    let control = Control::of(job);
    loop {
        let reading = match schemas.as_deref() {
            Some(schemas) => TargetReading::read(job, &servers.target, Some(schemas)).await?,
            None => servers.last_reading.renewed(job, &servers.target).await?,
        };
        refuse_foreign_tables(&control, &reading.catalog)?;
        let rows = control.peek(&servers.target, &reading.catalog).await?;
        let Some(schemas) = schemas.as_deref_mut() else { return Ok((reading, rows)) };
        // The last run may have had other settings, and written to other schemas. Those have to be read too.
        let schemas_read = schemas.len();
        schemas.extend(schemas_of_last_run(&rows));
        if schemas.len() == schemas_read {
            return Ok((reading, rows));
        }
    }
}

/// Lists the schemas of the targets, histories and views that the stored states name, in lower case.
fn schemas_of_last_run(rows: &ControlRows) -> impl Iterator<Item = String> {
    let layouts = rows.iter().flat_map(|row| &row.state).map(State::layout);
    let objects = layouts.flat_map(|layout| {
        [layout.target.parse().ok(), layout.shaping.history(), layout.reporting.view.clone().map(|view| view.name)]
    });
    objects.flatten().map(|name| name.schema.to_lowercase())
}

/// Lists the schemas in which the job writes for this source database, in lower case.
fn schemas_written(job: &Job, source: &Catalog) -> BTreeSet<String> {
    let mut schemas = BTreeSet::from([job.control_table.schema.to_lowercase()]);
    for table in &source.tables {
        let Some(settings) = job.settings_of(&table.name) else { continue };
        let settings = Settings { database: source.database.name.clone(), ..settings };
        schemas.extend(settings.objects_of(&table.name).map(|name| name.schema.to_lowercase()));
    }
    schemas
}
