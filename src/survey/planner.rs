//! Makes the plan. A first plan shows what else the servers have to be asked, and their answers go into the next one.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use itertools::Itertools;

use super::Servers;
use crate::{
    catalog::{Catalog, indexes_of_view},
    control::{Control, Publication, Readiness, adopt_claims},
    job::{Job, Pattern, Settings},
    plan::{KeyOrigin, Plan, Planned, Request, Standing, may_have_under_another_name},
    problem::{self, Problem, Refusal},
    server::{Recovery, Server},
    shape::Records,
    sql::{ColumnName, ObjectName, Side},
    state::{ControlRows, SourceIdentity, State},
};

pub(super) struct Planner<'a> {
    pub job: &'a Job,
    pub servers: &'a Servers,
    /// The tables that the command line names. If it names none, all are meant.
    pub only: &'a [Pattern],
    pub control: &'a Control,
    pub identity: &'a SourceIdentity,
    /// The planner adds what the source says of the job's views and expressions to this catalog.
    pub source: &'a mut Catalog,
    pub target: &'a Catalog,
    pub rows: &'a ControlRows,
    pub records: Arc<Records>,
}

impl Planner<'_> {
    pub async fn plan(mut self) -> Result<Plan> {
        let servers = self.servers;
        if self.rows.iter().flat_map(|row| &row.state).any(State::is_adopted) {
            Arc::make_mut(&mut self.records).adopt(self.rows, self.target);
        }
        let mut plan = self.plan_with(&[], &[])?;

        // In a rolling migration, a setting may name a column that this database has yet to get.
        let mut columns_elsewhere = Vec::new();
        let has_control_table = self.target.table(&self.control.table).is_some();
        if self.job.databases.is_some() && has_control_table && plan.tables.iter().any(is_refused) {
            columns_elsewhere = self.columns_elsewhere(&plan).await?;
            plan = self.plan_with(&[], &columns_elsewhere)?;
        }

        let meets_unclaimed = self.writes_unclaimed_table(&plan);
        if meets_unclaimed {
            self.adopt_claims_of_other_jobs(&plan).await?;
        }
        let mut unreadable = Unreadable::new();
        let has_views = refresh_views(&servers.source, self.source, &plan, &mut unreadable).await?;
        let has_expressions = describe_expressions(&servers.source, self.source, &plan, &mut unreadable).await?;
        if meets_unclaimed || has_views || has_expressions {
            plan = self.plan_with(&[], &columns_elsewhere)?;
        }
        refuse_unreadable(&mut plan, &unreadable);

        let without_plain_id = disprove_plain_ids(servers, &plan, self.rows, &mut unreadable).await?;
        if !without_plain_id.is_empty() {
            plan = self.plan_with(&without_plain_id, &columns_elsewhere)?;
        }
        refuse_unreadable(&mut plan, &unreadable);
        Ok(plan)
    }

    /// Makes a plan from what is known so far. The arguments become the fields of [`Request`] that have their names.
    fn plan_with(
        &self,
        without_plain_id: &[ObjectName],
        columns_elsewhere: &[(ObjectName, ColumnName)],
    ) -> Result<Plan, Problem> {
        let siblings = &self.servers.siblings;
        let is_named = |name: &&ObjectName| {
            self.only.iter().any(|wanted| wanted.matches(name)) && self.job.settings_of(name).is_some()
        };
        let tables_elsewhere = siblings.tables.iter().filter(is_named).cloned().collect_vec();
        Plan::new(&Request {
            job: self.job,
            source: self.source,
            target: self.target,
            rows: self.rows,
            records: &self.records,
            shape_holders: &|table| siblings.shape_holders(table, &self.source.database.name),
            identity: self.identity,
            own_tables: &self.own_tables(),
            published_loads: &Publication(self.control).table(),
            only: self.only,
            without_plain_id,
            columns_elsewhere,
            tables_elsewhere: &tables_elsewhere,
        })
    }

    /// Lists the control tables and views that the job keeps in the target.
    fn own_tables(&self) -> Vec<ObjectName> {
        let mut tables = self.control.tables();
        if self.job.has_load_column() {
            tables.extend(Readiness(self.control).objects());
        }
        if self.job.any_settings(Settings::publishes) {
            tables.push(Publication(self.control).table());
        }
        tables
    }

    /// Finds the tables in which other databases of the job have a column that the settings of a refused table name.
    async fn columns_elsewhere(&self, plan: &Plan) -> Result<Vec<(ObjectName, ColumnName)>> {
        let refused = plan.tables.iter().filter(|table| is_refused(table));
        let names = refused.flat_map(|table| table.settings.named_columns()).map(|(_, name)| name);
        let mut found = Vec::new();
        // Each spelling is looked up, since the plan matches the answers to its settings exactly.
        for name in names.unique_by(|name| name.as_str()).collect_vec() {
            for (table, their_columns) in self.control.tables_with_column(&self.servers.target, name).await? {
                let here = self.source.table(&table).zip(self.job.settings_of(&table));
                let may_be_renamed_here = here
                    .is_some_and(|(own, settings)| may_have_under_another_name(own, &settings, name, &their_columns));
                if !may_be_renamed_here {
                    found.push((table, name.clone()));
                }
            }
        }
        Ok(found)
    }

    /// Says whether the plan writes a target or a history that exists, and that has no property to say whose it is.
    fn writes_unclaimed_table(&self, plan: &Plan) -> bool {
        let is_unclaimed = |name: &ObjectName| self.target.table(name).is_some_and(|table| table.properties.is_empty());
        plan.tables.iter().filter(|table| !table.is_switched_off()).any(|table| {
            is_unclaimed(&table.target)
                || table.settings.history_of(&table.name).is_some_and(|name| is_unclaimed(&name))
        })
    }

    async fn adopt_claims_of_other_jobs(&mut self, plan: &Plan) -> Result<()> {
        let own = &self.control.table;
        // A job may copy other jobs' control tables, and the copies claim nothing.
        let is_of_another_job =
            |name: &ObjectName| !name.same_as(own) && !plan.tables.iter().any(|table| table.target.same_as(name));
        adopt_claims(Arc::make_mut(&mut self.records), &self.servers.target, self.target, is_of_another_job).await
    }
}

fn is_refused(table: &Planned) -> bool {
    matches!(table.standing, Standing::Refused(_))
}

/// The tables that the source refuses to read, each with its error.
type Unreadable = HashMap<ObjectName, Refusal>;

fn refuse_unreadable(plan: &mut Plan, unreadable: &Unreadable) {
    for table in &mut plan.tables {
        if let Some(error) = unreadable.get(&table.name) {
            table.standing = Standing::Refused(error.clone());
        }
    }
}

/// Asks the server for the real column types and indexes of the job's views. Returns whether there are any.
async fn refresh_views(
    server: &Server,
    source: &mut Catalog,
    plan: &Plan,
    unreadable: &mut Unreadable,
) -> Result<bool> {
    let mut views = Vec::new();
    for planned in plan.tables.iter().filter(|table| !table.is_switched_off()) {
        if let Some(table) = source.table(&planned.name)
            && table.is_view
        {
            views.push((planned, table.clone()));
        }
    }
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
            Ok(Some(key)) if was_its_key => {
                let problem = candidate.explain_bad_key(Side::Source, Side::Source, &key);
                unreadable.insert(table.name.clone(), problem.into());
            }
            Ok(Some(_)) => disproved.push(table.name.clone()),
            Err(error) => {
                unreadable.insert(table.name.clone(), refusal(error)?);
            }
        }
    }
    Ok(disproved)
}

/// Turns an error into the refusal of one table. A transient error stays an error, so that the caller can retry.
fn refusal(error: anyhow::Error) -> Result<Refusal> {
    if Recovery::of(&error) == Recovery::Retry { Err(error) } else { Ok(Refusal::of(&error)) }
}
