//! Takes each table through its guards, before any row is written.

use anyhow::{Context, Result};
use chrono::TimeDelta;
use itertools::Itertools;

use crate::{
    control::{Alters, Publication, Published, Readiness, RecordWrite, RunLog, TargetLock},
    plan::{Standing, TablePlan},
    problem::{self, Hazard, Unaccepted},
    report::Status,
    server::{Activity, retrying},
    sql::Statement,
    state::{HistoryRange, State},
    steps::{Fallbacks, KeysToCheck, Reconciliation, Run, TableProgress, reconcile, retry},
    survey::{self, Admission, Consent},
};

/// Returns the progress with which each table begins, or `None` for one that the run does not copy.
pub(super) async fn admit_all(run: &Run) -> Result<Vec<Option<TableProgress>>> {
    let retries = run.limits.retries;
    let mut admitted = Vec::new();
    let expired = retrying(retries, "initialize", || last_expired_load(run)).await?;
    for (i, table) in run.survey.plan.tables.iter().enumerate() {
        run.pause.ended().await;
        run.check_time()?;
        match &table.standing {
            Standing::SwitchedOff => {}
            Standing::Refused(why) | Standing::Gone(why) => retry::refuse(run, i, why),
            Standing::Runnable(plan) => {
                let activity = Activity::begin("check the guards").on_table(&table.name);
                match activity.during(admit(run, i, plan, expired)).await {
                    Ok(progress) => admitted.push((i, progress)),
                    Err(error) => retry::fail(run, i, retry::cause_in_shared_target(run, i, error).await)?,
                }
            }
        }
    }
    if run.signals_readiness {
        retrying(retries, "initialize", || release_unused_signals(run)).await?;
        hold_signals(run, &admitted).await?;
    }
    set_destinations(run, &admitted).await?;

    let mut all = run.tables.iter().map(|_| None).collect_vec();
    for (i, progress) in admitted {
        all[i] = Some(progress);
    }
    Ok(all)
}

/// Gives each admitted table the destination to which its workers write.
async fn set_destinations(run: &Run, admitted: &[(usize, TableProgress)]) -> Result<()> {
    // The foreign keys name their columns, so they are read again if any of their tables has had a column renamed.
    let has_renamed =
        admitted.iter().any(|&(i, _)| has_foreign_keys(run.plan(i)) && !run.plan(i).changes.renames.is_empty());
    let renamed = if has_renamed {
        Some(retrying(run.limits.retries, "initialize", || run.survey.read_target_again(&run.servers.target)).await?)
    } else {
        None
    };
    let foreign_keys = &renamed.as_ref().unwrap_or(&run.survey.target).foreign_keys;
    for (i, TableProgress { state, .. }) in admitted {
        let plan = run.plan(*i);
        let mut destination = plan.destination.in_load(run.load.id).with_foreign_keys(foreign_keys);
        destination.may_hold_foreign_rows = plan.delete_rules(state.is_inherited()).may_hold_foreign_rows();
        run.tables[*i].admit(state, destination);
    }
    Ok(())
}

/// Gives tables their places in `LoadReady`, which keep the signal below this load until they are copied.
async fn hold_signals(run: &Run, admitted: &[(usize, TableProgress)]) -> Result<()> {
    let holding = admitted.iter().filter(|(i, progress)| holds_signal_now(run, *i, progress)).collect_vec();
    for tables in holding.chunks(300) {
        let statements = [reconcile::register(run, tables.iter().map(|(i, progress)| (*i, &progress.state)))];
        retrying(run.limits.retries, "initialize", || execute(run, &statements)).await?;
    }
    Ok(())
}

/// A table whose target is altered in its first turn gets its place in `LoadReady` then, together with its state. But a
/// table that joins a shared target needs its place at once, or another job could move the signal past this load first.
fn holds_signal_now(run: &Run, table: usize, progress: &TableProgress) -> bool {
    let plan = run.plan(table);
    let had_loads = plan.earlier.as_ref().is_some_and(|layout| layout.shaping.any_load_column().is_some());
    let is_reloaded = run.survey.rows.find(&plan.source.name).is_some_and(|row| row.reload.is_some());
    let is_new_here = !had_loads
        || is_reloaded
            && plan.earlier.as_ref().is_some_and(|layout| layout.shaping.constants == plan.shaping.constants);
    progress.reconciliation.is_none() || plan.is_shared() && is_new_here
}

/// Frees the places in `LoadReady` of the tables that were refused before they ever stored a state. Such a table may
/// have taken its place, but has written no row.
async fn release_unused_signals(run: &Run) -> Result<()> {
    let failed =
        run.survey.plan.tables.iter().zip(&run.tables).filter(|(_, table)| table.tally().status == Status::Failed);
    let rows = failed.filter_map(|(planned, _)| run.survey.rows.find(&planned.name));
    let unused = rows.filter(|row| row.state.is_none() && row.damage.is_none() && row.reload.is_none());
    let ids = unused.map(|row| row.id).collect_vec();
    let release = Readiness(&run.survey.control).release_rows(&run.survey.target, &ids);
    execute(run, release.as_slice()).await
}

async fn execute(run: &Run, statements: &[Statement]) -> Result<()> {
    for statement in statements {
        run.servers.target.connect().await?.execute(statement.clone()).await?;
    }
    Ok(())
}

/// Returns the last load whose ended versions have outlived `history_retention`.
async fn last_expired_load(run: &Run) -> Result<Option<i64>> {
    let history_ranges = run.survey.plan.runnable().filter_map(|(_, plan)| Some(&plan.earlier.as_ref()?.history_range));
    let oldest = history_ranges.filter_map(HistoryRange::first_load).min();
    let (Some(retention), Some(oldest)) = (run.limits.history_retention, oldest) else { return Ok(None) };
    RunLog(&run.survey.control).last_load_before(&run.servers.target, retention, oldest, &run.load).await.map(Some)
}

/// Takes one table through its guards, and stores the state with which it begins.
async fn admit(run: &Run, i: usize, plan: &TablePlan, expired: Option<i64>) -> Result<TableProgress> {
    let survey = &run.survey;
    if plan.is_shared()
        && let Some(record) = plan.record.as_ref().and_then(|update| update.earlier.clone())
    {
        run.tables[i].tally().target_lock = Some(TargetLock::new(&run.servers.target, &run.planned(i).target, record));
    }
    let mut admission = pass_guards(run, i, plan).await?;
    let builds = if run.leaves_builds && plan.has_many_databases { 0 } else { plan.changes.builds.len() };
    admission.state.update_builds(builds, run.deadline.is_some());
    let row = survey.rows.find(&run.planned(i).name);
    let is_unchanged = admission.changes_nothing(row);
    let Admission { mut state, ddl, mut notes, continues_history, has_checked_source_key, .. } = admission;
    if state.build_outlasted_a_run() {
        let statements = plan.changes.builds.iter().map(|build| build.statement.trim_end()).join(" ");
        notes.push(problem::notes::build_outlasts_a_run(statements));
    }
    for note in notes {
        run.tables[i].note(note.wording(&run.place_of(i)).line());
    }

    let published = row.and_then(|row| survey.published.get(&row.id));
    owe_pruning(run, &mut state, published, expired);
    let is_registered = is_view_registered(plan, published, continues_history);
    let publication = match row {
        Some(row) if !is_registered => {
            Some(Publication(&survey.control).register(row.id, state.layout(), continues_history))
        }
        _ => None,
    };
    let aborts = plan.changes.aborts_before(&ddl).map(|abort| abort.as_str().into()).collect_vec();
    execute(run, &aborts).await.with_context(problem::target::paused_build_stays)?;
    let reconciliation = reconcile_or_postpone(run, i, Reconciliation { changes: ddl, publication }, &state).await?;
    Ok(TableProgress {
        state,
        attempt: None,
        reconciliation,
        waits: run.tables[i].may_wait && is_unchanged && is_registered,
        keys_to_check: if has_checked_source_key { KeysToCheck::Target } else { KeysToCheck::Both },
        fallbacks: Fallbacks::default(),
    })
}

async fn pass_guards(run: &Run, i: usize, plan: &TablePlan) -> Result<Admission> {
    let table = run.planned(i);
    let retries = run.limits.retries;
    let consent = if !run.options.full {
        Consent::None
    } else if run.options.only.iter().any(|named| named.0.same_as(&table.name)) {
        Consent::FullByName
    } else {
        Consent::Full
    };
    let attempt = || survey::admit(&run.survey, &run.servers, table, plan, consent, run.load.id);
    let admission = retrying(retries, &table.name, attempt).await;
    if let Err(refusal) = &admission {
        retrying(retries, &table.name, || record_refusal(run, i, refusal)).await?;
    }
    admission
}

/// `expired` is the last load that the log of runs shows to have outlived `history_retention`.
fn owe_pruning(run: &Run, state: &mut State, published: Option<&Published>, expired: Option<i64>) {
    let retention = run.limits.history_retention.and_then(|retention| TimeDelta::from_std(retention).ok());
    let expired_by_state = retention.and_then(|retention| state.expires_loads(run.load.id, run.start(), retention));
    // A view needs every version that has ended since the load that it shows.
    let shown = published.and_then(|published| published.load).unwrap_or(i64::MAX);
    state.owes_pruning(expired.max(expired_by_state).map(|load| load.min(shown)));
}

/// Says whether the table's row in `LoadPublished` can stay as it is. A table without a view must have no such row.
fn is_view_registered(plan: &TablePlan, published: Option<&Published>, continues_history: bool) -> bool {
    let Some(view) = &plan.reporting.view else { return published.is_none() };
    let earlier_view = plan.earlier.as_ref().and_then(|layout| layout.reporting.view.as_ref());
    published.is_some_and(|published| !published.is_doubled) && earlier_view == Some(view) && continues_history
}

/// Stores the state together with the changes to the target. Returns the work instead if it waits for the table's turn.
async fn reconcile_or_postpone(
    run: &Run,
    i: usize,
    work: Reconciliation,
    state: &State,
) -> Result<Option<Reconciliation>> {
    let plan = run.plan(i);
    let name = &run.planned(i).name;
    let is_stored =
        run.survey.rows.find(name).is_some_and(|row| row.state.as_ref() == Some(state) && row.reload.is_none());
    let has_record = plan.record.as_ref().is_none_or(|update| !update.is_due());
    if work.changes.is_empty() && work.publication.is_none() && has_record && is_stored {
        reconcile::begin_with(run, i, state);
    } else if waits_for_its_turn(plan, &work) {
        return Ok(Some(work));
    } else {
        retrying(run.limits.retries, name, || reconcile::reconcile(run, i, &work, state)).await?;
    }
    Ok(None)
}

/// A foreign key in the target lets another table's worker write this table, by the names of its columns. So such a
/// table has its quick changes and its renames made before any worker starts.
fn waits_for_its_turn(plan: &TablePlan, work: &Reconciliation) -> bool {
    if has_foreign_keys(plan) {
        work.reads_every_row() && plan.changes.renames.is_empty()
    } else {
        !work.changes.is_empty()
    }
}

fn has_foreign_keys(plan: &TablePlan) -> bool {
    !plan.destination.references.is_empty() || !plan.destination.referenced_by.is_empty()
}

/// Stores what others have to know of a refused table: what it asks of the jobs that share its target, and whether the
/// target has lost rows.
async fn record_refusal(run: &Run, i: usize, refusal: &anyhow::Error) -> Result<()> {
    let plan = run.plan(i);
    let Some(fence) = &run.tables[i].fence else { return Ok(()) };
    let target = &run.servers.target;
    if plan.disagreement.is_some()
        && let Some(update) = &plan.record
        && update.has_changed
    {
        RecordWrite::new(&run.survey.control, target, update, Alters::Nothing).commit(target, None).await?;
    }
    let has_lost_rows =
        refusal.downcast_ref().is_some_and(|refused: &Unaccepted| refused.0.iter().any(Hazard::has_lost_rows));
    if has_lost_rows && let Some(mut state) = run.survey.known_state(run.planned(i), plan) {
        state.lost_values();
        target.connect().await?.execute(fence.withdraw(&state)).await?;
    }
    Ok(())
}
