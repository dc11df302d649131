//! Reads both catalogs and the control rows, and makes the plan from them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Servers, target::TargetReading};
use crate::{
    catalog::{Catalog, Tracking, indexes_of_view},
    control::{Control, Publication, Published, Readiness, adopt_claims, refuse_foreign_tables},
    job::{Job, Pattern, Settings, suggest},
    plan::{KeyOrigin, Plan, Planned, Request, Standing, TablePlan, Unmatched, may_have_under_another_name},
    problem::{self, Refusal},
    server::{ClockReading, OpenTransactions, Recovery, Server},
    shape::Records,
    sql::{ColumnName, ObjectName, Side},
    state::{ControlRow, ControlRows, HistoryRange, SourceIdentity, State, Watermark},
};

pub struct Survey {
    pub clock: ClockReading,
    pub source: Catalog,
    pub target: Arc<Catalog>,
    /// The target's catalog may have only these.
    schemas: Option<BTreeSet<String>>,
    pub identity: SourceIdentity,
    pub control: Control,
    pub rows: ControlRows,
    /// This is by the ids of the control rows.
    pub published: HashMap<i64, Published>,
    pub plan: Plan,
    /// `except` names these tables, and it is not yet on record that they were there.
    newly_excepted: Vec<ObjectName>,
}

impl Survey {
    pub async fn take(job: &Job, servers: &Servers, only: &[Pattern]) -> Result<Self> {
        Self::take_as_if(job, servers, only, |row| row).await
    }

    /// Plans as if the control rows were changed in this way.
    pub async fn take_as_if(
        job: &Job,
        servers: &Servers,
        only: &[Pattern],
        changed: impl Fn(ControlRow) -> ControlRow,
    ) -> Result<Self> {
        let control = Control::of(job);
        let look_at_source =
            async { anyhow::Ok((servers.source.read_clock().await?, Catalog::read(&servers.source).await?)) };
        let mut schemas = None;
        let ((mut clock, mut source), (reading, rows)) = match job.databases.is_some()
            && job.anywhere(Settings::has_target_per_database)
        {
            false => tokio::try_join!(look_at_source, look_at_target(job, servers, None))?,
            true => {
                let (clock, source) = look_at_source.await?;
                let target = look_at_target(job, servers, Some(schemas.insert(schemas_written(job, &source)))).await?;
                ((clock, source), target)
            }
        };
        let TargetReading { catalog: target, mut records, changing } = reading;
        ensure!(
            rows.databases_left_behind.is_empty(),
            problem::source::databases_left_behind(&rows.databases_left_behind)
        );
        source.database.hides_transactions = clock.open == OpenTransactions::Hidden;
        // A readable secondary refuses the question.
        if !source.database.read_only && source.tables.iter().any(|table| table.tracking.is_some()) {
            clock.tracking_version = Tracking::current_version(&servers.source).await?;
            source.database.tracking_version = clock.tracking_version;
        }
        let rows = ControlRows::new(rows.table.clone(), rows.iter().cloned().map(changed).collect());

        let identity = SourceIdentity::new(&job.source, &source.database);
        let mut own_tables = control.tables();
        own_tables.extend(Readiness(&control).objects().into_iter().filter(|_| job.marks_loads()));
        let published_loads = Publication(&control).table();
        own_tables.extend(job.anywhere(Settings::publishes).then(|| published_loads.clone()));
        let has_view = |row: &&ControlRow| {
            row.state
                .as_ref()
                .map_or(job.anywhere(Settings::publishes), |state| state.layout().reporting.view.is_some())
        };
        let with_views = rows.iter().filter(has_view).map(|row| row.id).collect_vec();
        let published = Publication(&control).read(&servers.target, &target, &with_views).await?;
        let is_named =
            |name: &&ObjectName| only.iter().any(|wanted| wanted.matches(name)) && job.settings_of(name).is_some();
        let tables_elsewhere = servers.siblings.tables.iter().filter(is_named).cloned().collect_vec();
        let make_plan = |source: &Catalog,
                         records: &Records,
                         without_plain_id: &[ObjectName],
                         columns_elsewhere: &[(ObjectName, ColumnName)]| {
            Plan::new(&Request {
                job,
                source,
                target: &target,
                rows: &rows,
                records,
                shape_holders: &|table| servers.siblings.shape_holders(table, &source.database.name),
                identity: &identity,
                own_tables: &own_tables,
                published_loads: &published_loads,
                only,
                without_plain_id,
                columns_elsewhere,
                tables_elsewhere: &tables_elsewhere,
            })
        };

        if rows.iter().flat_map(|row| &row.state).any(State::is_adopted) {
            Arc::make_mut(&mut records).adopt(&rows, &target);
        }
        let mut plan = make_plan(&source, &records, &[], &[])?;
        let mut elsewhere = Vec::new();
        // In a rolling migration, a setting may name a column that this database has yet to get.
        let refused = plan.tables.iter().filter(|table| matches!(table.standing, Standing::Refused(_)));
        if job.databases.is_some() && target.table(&control.table).is_some() && refused.clone().next().is_some() {
            let names = refused.flat_map(|table| table.settings.named_columns()).map(|(_, name)| name);
            // Each spelling is looked up, since the plan matches the answers to its settings exactly.
            for name in names.unique_by(|name| name.as_str()).collect_vec() {
                let tables = control.tables_with_column(&servers.target, name).await?;
                let is_lacking_here = |(table, theirs): &(ObjectName, Vec<ColumnName>)| {
                    let here = source.table(table).zip(job.settings_of(table));
                    here.is_none_or(|(table, settings)| !may_have_under_another_name(table, &settings, name, theirs))
                };
                elsewhere.extend(tables.into_iter().filter(is_lacking_here).map(|(table, _)| (table, name.clone())));
            }
            plan = make_plan(&source, &records, &[], &elsewhere)?;
        }
        let written =
            |table: &Planned| [table.target.clone()].into_iter().chain(table.settings.history_of(&table.name));
        let active = plan.tables.iter().filter(|table| !table.is_switched_off());
        let meets_unclaimed =
            active.flat_map(written).any(|name| target.table(&name).is_some_and(|table| table.properties.is_empty()));
        if meets_unclaimed {
            // A job may copy other jobs' control tables, and the copies claim nothing.
            let is_foreign = |name: &ObjectName| {
                !name.same_as(&control.table) && !plan.tables.iter().any(|table| table.target.same_as(name))
            };
            adopt_claims(Arc::make_mut(&mut records), &servers.target, &target, is_foreign).await?;
        }
        let mut unreadable = HashMap::new();
        let has_views = refresh_views(&servers.source, &mut source, &plan, &mut unreadable).await?;
        if describe_expressions(&servers.source, &mut source, &plan, &mut unreadable).await?
            || has_views
            || meets_unclaimed
        {
            plan = make_plan(&source, &records, &[], &elsewhere)?;
        }
        let refuse = |plan: &mut Plan, unreadable: &Unreadable| {
            for table in &mut plan.tables {
                if let Some(error) = unreadable.get(&table.name) {
                    table.standing = Standing::Refused(error.clone());
                }
            }
        };
        refuse(&mut plan, &unreadable);
        let disproved = disprove_plain_ids(servers, &plan, &rows, &mut unreadable).await?;
        if !disproved.is_empty() {
            plan = make_plan(&source, &records, &disproved, &elsewhere)?;
        }
        refuse(&mut plan, &unreadable);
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
            let mut here =
                self.source.tables.iter().filter(|table| !table.is_view || !name.is_wild()).map(|table| &table.name);
            let mut met = self.rows.iter().map(|row| &row.name).chain(&servers.siblings.tables);
            let has_matched = is_on_record
                || self.source.table(&name.0).is_some()
                || here.any(|table| name.matches(table))
                || met.any(|table| name.matches(table))
                || servers.siblings.any_has(&servers.home, name).await;
            match candidate {
                Unmatched::Except(name) if has_matched && !is_on_record => self.newly_excepted.push(name.0),
                _ if has_matched => {}
                _ => unmatched.push(candidate),
            }
        }
        self.plan.hold_back(&unmatched, &self.rows, &once_excepted);
        // An entry that matches nothing has a line of its own already.
        for name in
            unmatched.iter().filter(|name| matches!(name, Unmatched::Except(_)) && only.is_empty()).map(Unmatched::name)
        {
            let hint = suggest(&name.to_string(), self.source.tables.iter().map(|table| &table.name));
            self.plan.add_refused(&name.0, problem::names::except_matches_no_table(name, &hint));
        }
        Ok(())
    }

    /// Reads as much of the target's catalog as the survey has.
    pub async fn read_target_again(&self, target: &Server) -> Result<Catalog> {
        Catalog::read_some(target, self.schemas.as_ref()).await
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

    /// Says whether a table may sit this run out, if its plan turns out to be as it was.
    pub fn may_wait(&self, table: &Planned) -> bool {
        let Some(row) = self.rows.find(&table.name).filter(|row| row.is_settled()) else { return false };
        // A run that failed, or copied only some tables, has left the view behind its table.
        let shown_to = self.published.get(&row.id).and_then(|published| published.current_to).map(|at| at.and_utc());
        if table.is_published() && shown_to < row.current_to {
            return false;
        }
        // A run of only some tables may have brought rows that need this one.
        let children =
            table.relations.referenced_by.iter().filter_map(|&child| self.rows.find(&self.plan.tables[child].name));
        children.into_iter().all(|child| child.last_run <= row.last_run)
            && row.state.as_ref().is_some_and(|state| state.may_wait(table.settings.every(), self.clock.now.to_utc()))
    }

    /// Says whether the table has a view that shows a load.
    pub fn is_shown(&self, table: &Planned) -> bool {
        let published = self.rows.find(&table.name).and_then(|row| self.published.get(&row.id));
        table.is_published() && published.is_some_and(|published| published.load.is_some())
    }

    /// The table's stored state, or that of a row adopted from another tool, or `None` for a
    /// target that we meet for the first time.
    pub fn known_state(&self, table: &Planned, plan: &TablePlan) -> Option<State> {
        let row = self.rows.find(&table.name)?;
        match &row.state {
            Some(_) => row.state_of(&table.target).cloned(),
            None => row.processed_to.zip(plan.target.as_ref()).map(|(local, target)| {
                State::adopted(
                    plan.layout(HistoryRange::NotKept),
                    Watermark::adopted(local, &self.clock),
                    target.estimated_rows,
                )
            }),
        }
    }
}

/// Reads the target's catalog and the control rows. Where each database has tables of its own, `schemas` keeps it from reading those of all.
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
        // The last run may have had other settings.
        let layouts = rows.iter().flat_map(|row| &row.state).map(State::layout);
        let earlier = layouts.flat_map(|layout| {
            [layout.target.parse().ok(), layout.shaping.history(), layout.reporting.view.clone().map(|view| view.name)]
        });
        if schemas.as_mut().is_none_or(|schemas| {
            earlier.flatten().filter(|name| schemas.insert(name.schema.to_lowercase())).count() == 0
        }) {
            return Ok((reading, rows));
        }
    }
}

fn schemas_written(job: &Job, source: &Catalog) -> BTreeSet<String> {
    let objects = source.tables.iter().filter_map(|table| {
        Some(
            Settings { database: source.database.name.clone(), ..job.settings_of(&table.name)? }
                .objects_of(&table.name),
        )
    });
    objects.flatten().chain([job.control_table.clone()]).map(|name| name.schema.to_lowercase()).collect()
}

/// The tables that the source refuses to read, each with its error.
type Unreadable = HashMap<ObjectName, Refusal>;

/// Asks the server for the real column types and indexes of the job's views. Returns whether there are any.
async fn refresh_views(
    server: &Server,
    source: &mut Catalog,
    plan: &Plan,
    unreadable: &mut Unreadable,
) -> Result<bool> {
    let views = plan.tables.iter().filter(|table| !table.is_switched_off());
    let views = views
        .filter_map(|table| Some((table, source.table(&table.name).filter(|view| view.is_view)?.clone())))
        .collect_vec();
    let any = !views.is_empty();
    for (table, mut view) in views {
        view.indexes = indexes_of_view(server, source, &view).await?;
        if source.database.dialect.has_stale_views()
            && let Err(error) = view.refresh_view(server, |column| !table.settings.excludes(column)).await
        {
            unreadable.insert(table.name.clone(), refusal(error)?);
        }
        source.replace(view);
    }
    Ok(any)
}

/// Gives the job's tables their computed columns. Returns whether there are any.
async fn describe_expressions(
    server: &Server,
    source: &mut Catalog,
    plan: &Plan,
    unreadable: &mut Unreadable,
) -> Result<bool> {
    let mut any = false;
    for planned in plan.tables.iter().filter(|table| !table.is_switched_off() && !table.settings.expressions.is_empty())
    {
        let Some(mut table) = source.table(&planned.name).cloned() else { continue };
        if let Err(error) = table.compute(server, planned.settings.expressions.iter()).await {
            unreadable.insert(planned.name.clone(), refusal(error.context(problem::source::expressions_refused()))?);
        }
        source.replace(table);
        any = true;
    }
    Ok(any)
}

/// Returns the tables whose column `ID` was taken for their key, and has duplicates or NULLs.
async fn disprove_plain_ids(
    servers: &Servers,
    plan: &Plan,
    rows: &ControlRows,
    unreadable: &mut Unreadable,
) -> Result<Vec<ObjectName>> {
    let mut disproved = Vec::new();
    for (table, candidate) in plan.runnable().filter(|(_, plan)| plan.key_origin == KeyOrigin::PlainId) {
        let reader = servers.reader(Side::Source, candidate, &candidate.destination.mapping);
        // Format 1 did not store the key, but its fingerprint shows whether this was it.
        let state = rows.find(&table.name).and_then(|row| row.state.as_ref());
        let was_its_key = state.is_some_and(|state| state.layout().fingerprint == Some(candidate.fingerprint()));
        match reader.key(reader.read().bad_key(Side::Source)).await {
            Ok(None) => {}
            Ok(Some(key)) if was_its_key => drop(
                unreadable
                    .insert(table.name.clone(), candidate.explain_bad_key(Side::Source, Side::Source, &key).into()),
            ),
            Ok(Some(_)) => disproved.push(table.name.clone()),
            Err(error) => drop(unreadable.insert(table.name.clone(), refusal(error)?)),
        }
    }
    Ok(disproved)
}

/// An error that will pass is not held against one table.
fn refusal(error: anyhow::Error) -> Result<Refusal> {
    if Recovery::of(&error) == Recovery::Retry { Err(error) } else { Ok(Refusal::of(&error)) }
}
