//! The changes to a target that take as long as it is large: setting a column, building an index, and pruning.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{attempt::Attempt, progress::Flow, tally::Effect};
use crate::{
    control::{Lock, LockName, TargetLock},
    plan::TablePlan,
    problem,
    server::{Error, Recovery},
    sql::{
        KeyRange, Literal, ObjectName,
        build::{Build, BuildMode},
        ddl,
        read::RowsToSet,
    },
    state::{Fill, Filling, State, Step},
    transfer::{Reader, TargetTransaction},
};

/// A build that waits at low priority holds no reader up, so it can wait long for its lock.
const LOW_PRIORITY_LOCK_WAIT_MILLIS: u32 = 70_000;
/// Readers queue up behind any other build while it waits.
const LOCK_WAIT_MILLIS: u32 = 2_000;

/// Sets the column of the first pending fill, a batch at a time.
pub async fn fill(attempt: &Attempt, state: &mut State) -> Result<Flow> {
    let fills = state.fills().to_vec();
    let fill = &fills[0];
    let Fill { table, column, after, .. } = fill;
    let to = &attempt.to;
    attempt.step(format_args!("{}: {column} in {table}", Step::Fill.name()));
    let is_pending = |name: &str| {
        fills.iter().any(|fill| fill.with == Filling::Constant && fill.table == *table && fill.column == name)
    };
    let name: ObjectName = table.parse().map_err(anyhow::Error::msg)?;
    let is_target = name.same_as(&to.mapping.target);
    let rows = match &fill.of_retired {
        Some(constants) => to.mapping.rows_with(&name, constants),
        None => to.mapping.rows_in(&name, |constant| !is_pending(constant)),
    };
    let target = if is_target {
        attempt.target().with_mapping(rows)
    } else {
        // A history is cut into batches by the loads that ended its versions.
        Reader { seeks: true, ..attempt.target().with_mapping(rows.by_end_load()) }
    };
    let (value, which) = value_to_fill(attempt, fill);
    let mut batch = KeyRange::after(after.clone());
    loop {
        // Without an index in the key's order, each batch would cost the whole table.
        if target.seeks && !target.mapping.key.is_empty() {
            batch.through = target.key_after(attempt.live_limit().rows.get() as u64, &batch).await?;
        }
        let (update, params) = target.read().within(&batch).set(column, value.clone(), which);
        let update = if is_target { to.with_triggers_disabled(&update) } else { update };
        let mut transaction = attempt.begin(&[]).await?;
        transaction.connection.execute(params.finish(update)).await?;
        attempt
            .commit_with(state, transaction, Effect::Change, |state| state.filled_through(batch.through.clone()))
            .await?;
        if batch.through.is_none() {
            return Ok(Flow::GoesOn);
        }
        batch = KeyRange::after(batch.through);
        if attempt.after_chunk()? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
}

/// Returns the value that a fill writes, and which rows get it.
fn value_to_fill(attempt: &Attempt, fill: &Fill) -> (Literal, RowsToSet) {
    let added = &attempt.to.mapping.added;
    match fill.with {
        Filling::Constant => {
            let constant = added.constants.iter().find(|(constant, _)| fill.column == constant.name);
            let (_, value) = constant.expect("admission keeps only possible fills");
            (value.clone(), RowsToSet::Empty)
        }
        Filling::LoadOne => (1.into(), RowsToSet::Empty),
        Filling::ThisLoad => (added.load_id.into(), RowsToSet::All),
        Filling::ThisLoadIfForeign => (added.load_id.into(), RowsToSet::EmptyOrHigher),
        Filling::Null => (Literal::Null, RowsToSet::Filled),
    }
}

/// Makes the next build. On a shared target all sources plan the same builds, and the first that gets to them makes
/// them.
pub async fn build(attempt: &Attempt, state: &mut State) -> Result<()> {
    let target = &attempt.run.servers.target;
    let Some(target_lock) = attempt.table().tally().target_lock.clone() else {
        return run_build(attempt, state, None).await;
    };
    let name = LockName::of_builds(target, &attempt.to.mapping.target);
    let Some(lock) = Lock::try_acquire(target, name, Duration::ZERO).await? else {
        state.leaves_builds_to_others();
        return Ok(());
    };
    let made = run_build(attempt, state, Some(target_lock)).await;
    lock.release().await;
    match made {
        Err(error) if error.downcast_ref().is_some_and(Error::puts_off) => {
            state.puts_off_builds();
            attempt.table().tally().needs_another_pass = true;
            Ok(())
        }
        made => made,
    }
}

async fn run_build(attempt: &Attempt, state: &mut State, mut lock: Option<TargetLock>) -> Result<()> {
    let Build { statement, build_mode, has_low_priority, .. } = attempt.next_build(state);
    let target = &attempt.run.servers.target;
    let lock_wait = if *has_low_priority { LOW_PRIORITY_LOCK_WAIT_MILLIS } else { LOCK_WAIT_MILLIS };
    // In a transaction an online build would keep its last lock, and a resumable one is refused.
    let mut transaction = None;
    if *build_mode == BuildMode::Offline {
        let guard = lock.as_ref().map(TargetLock::for_offline_build).unwrap_or_default();
        transaction = Some(TargetTransaction::begin_with(target, &guard, &[]).await?);
    } else if let Some(lock) = &lock {
        target.connect().await?.execute(lock.expect_same_record()).await?;
    }
    tracing::info!("{}: {}", attempt.to.mapping.source, statement.trim_end());
    let script = ddl::with_lock_wait(lock_wait, statement);
    let done = match &mut transaction {
        Some(transaction) => transaction.connection.execute(script).await,
        None => target.connect().await?.execute(script).await,
    };
    match done.as_ref().err().and_then(Error::code) {
        Some(Error::LOCK_TIMEOUT) => {
            attempt
                .table()
                .note(format!("readers have held the table, so the next run tries `{}` again", statement.trim_end()));
            state.puts_off_builds();
            return Ok(());
        }
        // An earlier attempt has built the index, and only the server's answer was lost.
        Some(Error::INDEX_EXISTS) => transaction = None,
        _ => done.map_err(|error| explain_refusal(attempt.plan(), statement, error))?,
    }
    let mut transaction = match transaction {
        Some(transaction) => transaction,
        None => attempt.begin(&[]).await?,
    };
    if let Some(lock) = &mut lock {
        transaction.connection.execute(lock.count_build()).await?;
    }
    let built = |state: &mut State| {
        state.built();
        Ok(())
    };
    attempt.commit_with(state, transaction, Effect::Change, built).await?;
    attempt.table().tally().target_lock = lock;
    Ok(())
}

/// Adds advice to the error of a statement that defines a target, unless trying again may help.
pub fn explain_refusal(plan: &TablePlan, statement: &str, error: Error) -> anyhow::Error {
    let is_in_the_way = error.code() == Some(Error::COLUMN_HAS_DEPENDENTS) && plan.changes.emptied.is_empty();
    let around_key = if is_in_the_way { plan.script_for_changes_by_hand() } else { None };
    let error = anyhow!(error);
    if Recovery::of(&error) == Recovery::Retry {
        return error;
    }
    error.context(problem::target::change_refused(statement, around_key))
}

/// Deletes the job's versions that have outlived `history_retention`, a batch at a time.
pub async fn prune(attempt: &Attempt, state: &mut State) -> Result<Flow> {
    attempt.step(Step::Prune.name());
    let added = &attempt.to.mapping.added;
    let through = state.prunes_through().expect("it is due");
    let rows = attempt.live_limit().rows.get() as u64;
    loop {
        let mut transaction = attempt.begin(&[]).await?;
        let deleted: u64 = transaction.connection.value(added.prune(through, rows)).await?;
        attempt.commit(transaction, Effect::Change).await?;
        if deleted < rows {
            state.pruned();
            return Ok(Flow::GoesOn);
        }
        attempt.table().tally().finished_chunks += 1;
        if attempt.after_chunk()? == Flow::TurnIsOver {
            return Ok(Flow::TurnIsOver);
        }
    }
}
