//! Takes each table through its guards, before any row is written.

use anyhow::{Context, Result};
use chrono::TimeDelta;
use itertools::Itertools;

use crate::{
    control::{Alters, Publication, Readiness, RecordWrite, RunLog, TargetLock},
    plan::{Standing, TablePlan},
    problem::{self, Hazard, Unaccepted},
    report::Status,
    server::{Activity, retrying},
    sql::Statement,
    state::HistoryRange,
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
            Standing::Runnable(plan) => match Activity::begin("check the guards")
                .on_table(&table.name)
                .during(admit(run, i, plan, expired))
                .await
            {
                Ok(progress) => admitted.push((i, progress)),
                Err(error) => retry::fail(run, i, retry::blame_others(run, i, error).await)?,
            },
        }
    }
    if run.signals_readiness {
        retrying(retries, "initialize", || release_unused_signals(run)).await?;
    }
    let holding = admitted
        .iter()
        .filter(|(i, progress)| run.signals_readiness && holds_signal_now(run, *i, progress))
        .collect_vec();
    for tables in holding.chunks(300) {
        let statements = [reconcile::register(run, tables.iter().map(|(i, progress)| (*i, &progress.state)))];
        retrying(retries, "initialize", || execute(run, &statements)).await?;
    }

    // The foreign keys name their columns.
    let has_renamed =
        admitted.iter().any(|&(i, _)| has_foreign_keys(run.plan(i)) && !run.plan(i).changes.renames.is_empty());
    let renamed = if has_renamed {
        Some(retrying(retries, "initialize", || run.survey.read_target_again(&run.servers.target)).await?)
    } else {
        None
    };
    let foreign_keys = &renamed.as_ref().unwrap_or(&run.survey.target).foreign_keys;
    let mut all = run.tables.iter().map(|_| None).collect_vec();
    for (i, progress) in admitted {
        let mut to = run.plan(i).destination.in_load(run.load.id).among(foreign_keys);
        to.may_hold_foreign_rows = run.plan(i).delete_rules(progress.state.is_inherited()).may_hold_foreign_rows();
        run.tables[i].admit(&progress.state, to);
        all[i] = Some(progress);
    }
    Ok(all)
}

/// A table gets its place in `LoadReady` together with its state. But one that joins a shared target needs it at once, or
/// another job could move the signal past this load before the table has had its turn.
fn holds_signal_now(run: &Run, table: usize, progress: &TableProgress) -> bool {
    let plan = run.plan(table);
    let had_loads = plan.earlier.as_ref().is_some_and(|layout| layout.shaping.any_load_column().is_some());
    let comes_back = run.survey.rows.find(&plan.source.name).is_some_and(|row| row.reload.is_some());
    let is_new_here = !had_loads
        || comes_back && plan.earlier.as_ref().is_some_and(|layout| layout.shaping.constants == plan.shaping.constants);
    progress.reconciliation.is_none() || plan.is_shared() && is_new_here
}

/// A table may be refused after it has taken its place in `LoadReady`, and before it has written a row.
async fn release_unused_signals(run: &Run) -> Result<()> {
    let failed =
        run.survey.plan.tables.iter().zip(&run.tables).filter(|(_, table)| table.tally().status == Status::Failed);
    let rows = failed.filter_map(|(planned, _)| run.survey.rows.find(&planned.name));
    let unused = rows.filter(|row| row.state.is_none() && row.damage.is_none() && row.reload.is_none());
    let ids = unused.map(|row| row.id).collect_vec();
    let release = Readiness(&run.survey.control).release_rows(&run.survey.target, &ids);
    execute(run, &Vec::from_iter(release)).await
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
    let Some((retention, known)) = run.limits.history_retention.zip(oldest) else { return Ok(None) };
    RunLog(&run.survey.control).last_load_before(&run.servers.target, retention, known, &run.load).await.map(Some)
}

async fn admit(run: &Run, i: usize, plan: &TablePlan, expired: Option<i64>) -> Result<TableProgress> {
    let table = run.planned(i);
    let survey = &run.survey;
    let retries = run.limits.retries;
    if let Some(record) = plan.record.as_ref().and_then(|update| update.earlier.clone()).filter(|_| plan.is_shared()) {
        run.tables[i].tally().target_lock = Some(TargetLock::new(&run.servers.target, &table.target, record));
    }
    let consent = match run.options.full {
        false => Consent::None,
        true if run.options.only.iter().any(|named| named.0.same_as(&table.name)) => Consent::FullByName,
        true => Consent::Full,
    };
    let admission =
        retrying(retries, &table.name, || survey::admit(survey, &run.servers, table, plan, consent, run.load.id)).await;
    let mut admission = match admission {
        Ok(admission) => admission,
        Err(refusal) => {
            return retrying(retries, &table.name, || after_refusal(run, i, &refusal)).await.and(Err(refusal));
        }
    };
    let builds = if run.leaves_builds && plan.has_many_databases { 0 } else { plan.changes.builds.len() };
    admission.state.owes_builds(builds, run.deadline.is_some());
    let row = survey.rows.find(&table.name);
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
    // A view needs every version that has ended since its load.
    let shown = published.and_then(|published| published.load).unwrap_or(i64::MAX);
    let retention = run.limits.history_retention.and_then(|retention| TimeDelta::from_std(retention).ok());
    let expired = expired.max(retention.and_then(|retention| state.expires_loads(run.load.id, run.start(), retention)));
    state.owes_pruning(expired.map(|load| load.min(shown)));
    let earlier_view = plan.earlier.as_ref().and_then(|layout| layout.reporting.view.as_ref());
    let is_registered = match &plan.reporting.view {
        Some(view) => {
            published.is_some_and(|published| !published.is_doubled) && earlier_view == Some(view) && continues_history
        }
        None => published.is_none(),
    };
    let publication = row
        .filter(|_| !is_registered)
        .map(|row| Publication(&survey.control).register(row.id, state.layout(), continues_history));
    let aborts = plan.changes.aborts_before(&ddl);
    let aborts = aborts.map(|abort| abort.as_str().into()).collect_vec();
    execute(run, &aborts).await.with_context(problem::target::paused_build_stays)?;
    let is_stored = row.is_some_and(|row| row.state.as_ref() == Some(&state) && row.reload.is_none());
    let has_record = plan.record.as_ref().is_none_or(|update| !update.is_due());
    let work = Reconciliation { changes: ddl, publication };
    let mut reconciliation = None;
    if work.changes.is_empty() && work.publication.is_none() && has_record && is_stored {
        reconcile::begin_with(run, i, &state);
    } else if waits_for_its_turn(plan, &work) {
        reconciliation = Some(work);
    } else {
        retrying(retries, &table.name, || reconcile::reconcile(run, i, &work, &state)).await?;
    }
    Ok(TableProgress {
        state,
        attempt: None,
        reconciliation,
        waits: run.tables[i].may_wait && is_unchanged && is_registered,
        keys_to_check: if has_checked_source_key { KeysToCheck::Target } else { KeysToCheck::Both },
        fallbacks: Fallbacks::default(),
    })
}

/// A foreign key in the target lets another table's worker write this one, and names its columns. So such a table has its
/// quick changes and its renames made before any worker starts.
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

/// Others have to learn what the table asks for, and that it has lost rows.
async fn after_refusal(run: &Run, i: usize, refusal: &anyhow::Error) -> Result<()> {
    let (plan, Some(fence)) = (run.plan(i), &run.tables[i].fence) else { return Ok(()) };
    let target = &run.servers.target;
    if let Some(update) = plan.record.as_ref().filter(|update| plan.disagreement.is_some() && update.has_changed) {
        RecordWrite::new(&run.survey.control, target, update, Alters::Nothing).commit(target, None).await?;
    }
    let has_lost_rows =
        refusal.downcast_ref().is_some_and(|refused: &Unaccepted| refused.0.iter().any(Hazard::voids_the_time));
    if has_lost_rows && let Some(mut state) = run.survey.known_state(run.planned(i), plan) {
        state.lost_values();
        target.connect().await?.execute(fence.withdraw(&state)).await?;
    }
    Ok(())
}
