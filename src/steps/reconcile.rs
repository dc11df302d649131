//! Brings a target to the shape that its plan needs, and stores the state with which its table begins the run.

use anyhow::{Context, Result};

use super::{alter, context::Run, indivisible, progress::Reconciliation};
use crate::{
    control::{Alters, Readiness, RecordWrite, TargetLock},
    plan::TablePlan,
    problem::{self, Problem},
    server::{Connection, Error},
    shape::{Change, Loss, ordered_shapes},
    sql::{Params, Statement, ddl},
    state::{Indivisible, State},
};

/// Every report that comes later queues up behind a change that is waiting for its lock.
const LOCK_WAIT_MILLIS: u32 = 2000;

pub async fn reconcile(run: &Run, table: usize, work: &Reconciliation, state: &State) -> Result<()> {
    if work.reads_every_row() {
        indivisible::attempt(run, table, Indivisible::Reconcile, commit(run, table, work, state)).await?;
    } else {
        commit(run, table, work, state).await?;
    }
    begin_with(run, table, state);
    Ok(())
}

/// Makes all changes in one transaction, since no crash may leave a new column without its fill, or a table without its
/// key or its record. If only the answer to the commit is lost, the next try finds the record changed, and the table is
/// planned again.
async fn commit(run: &Run, table: usize, work: &Reconciliation, state: &State) -> Result<()> {
    let plan = run.plan(table);
    let target = &run.servers.target;
    let fence = run.tables[table].fence.as_ref().ok_or_else(problem::control::row_gone)?;
    let alters = if work.changes.is_empty() {
        Alters::Nothing
    } else if work.changes.iter().any(Change::concerns_others) {
        Alters::Database
    } else {
        Alters::Target
    };
    let update = plan.record.as_ref().filter(|update| update.is_due() || alters > Alters::Nothing);
    let write = update.map(|update| RecordWrite::new(&run.survey.control, target, update, alters));
    let guard = run.tables[table].tally().target_lock.as_ref().map(TargetLock::for_writing).unwrap_or_default();

    let mut connection = target.connect().await?;
    connection.begin(write.as_ref().map_or(&guard, |write| &write.begin)).await?;
    for change in &work.changes {
        let statement = change.statement(plan.dialect);
        tracing::info!("{}: {}", plan.source.name, statement.text.trim_end());
        define(&mut connection, plan, statement.clone())
            .await?
            .map_err(|error| alter::explain_refusal(plan, &statement.text, error))?;
    }
    if let Some(write) = &write {
        write_record(&mut connection, plan, write).await?;
    }
    let loses_values =
        plan.changes.restores_column || work.changes.iter().any(|change| change.loss() == Some(Loss::Values));
    if plan.has_many_databases && loses_values {
        connection.execute(fence.withdraw_namesakes(&plan.source.name)).await?;
    }
    if let Some(publication) = &work.publication {
        connection.execute(publication.clone()).await?;
    }
    if run.signals_readiness {
        connection.execute(register(run, [(table, state)].into_iter())).await?;
    }
    connection.execute(fence.admit(state, run.start())).await?;
    connection.commit("").await?;
    if let Some(write) = write
        && plan.is_shared()
    {
        run.tables[table].tally().target_lock = Some(TargetLock::new(target, &plan.mapping().target, write.version));
    }
    Ok(())
}

async fn write_record(connection: &mut Connection, plan: &TablePlan, write: &RecordWrite) -> Result<()> {
    connection.execute(write.row.clone()).await?;
    if !write.properties.is_empty() {
        define(connection, plan, write.properties.as_str().into())
            .await?
            .with_context(problem::target::cannot_claim)?;
    }
    Ok(())
}

/// Runs a statement that locks a table's definition. The outer error says that the lock was not granted, which is not
/// tried again. The inner error is any other failure.
async fn define(
    connection: &mut Connection,
    plan: &TablePlan,
    mut statement: Statement,
) -> Result<Result<(), Error>, Problem> {
    // No report can be reading a table that is only being created.
    if plan.target.is_none() {
        return Ok(connection.execute(statement).await);
    }
    statement.text = ddl::with_lock_wait(LOCK_WAIT_MILLIS, &statement.text);
    match connection.execute(statement).await {
        Err(error) if error.code() == Some(Error::LOCK_TIMEOUT) => Err(problem::run::table_locked()),
        done => Ok(done),
    }
}

/// Notes that a table's target is as its plan needs it, and that its control row has this state.
pub fn begin_with(run: &Run, table: usize, state: &State) {
    run.tables[table].tally().stored = Some(state.clone());
    tell_siblings(run, table);
}

/// Tells the job's other databases which shape this database has stored. If two databases have left the same shape at
/// once, each has planned as if the other still had it. So the later one is planned again.
fn tell_siblings(run: &Run, table: usize) {
    let plan = run.plan(table);
    if !plan.has_many_databases {
        return;
    }
    let siblings = &run.servers.siblings;
    let name = &plan.source.name;
    let database = &plan.settings.database;
    siblings.note_shape(name, database, &plan.source_shape.id);
    let has_left_a_shape =
        plan.earlier.as_ref().is_some_and(|layout| layout.source_shape.as_ref() != Some(&plan.source_shape.id));
    let present_shapes =
        ordered_shapes(&plan.source_shape, database, &siblings.shape_holders(name, database), &plan.shapes_of_job);
    if has_left_a_shape && present_shapes != plan.shapes_of_job {
        run.tables[table].tally().needs_another_pass = true;
    }
}

/// Returns the statement that gives these tables their rows in `LoadProgress`.
pub fn register<'a>(run: &Run, tables: impl Iterator<Item = (usize, &'a State)>) -> Statement {
    let mut params = Params::default();
    let readiness = Readiness(&run.survey.control);
    let mut text = String::new();
    for (table, state) in tables {
        if let Some(fence) = &run.tables[table].fence {
            text += &readiness.register(&run.load, fence.id(), &run.planned(table).target, state, &mut params);
        }
    }
    params.finish(text)
}
